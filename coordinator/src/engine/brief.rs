//! The facts that a model is told about its task.

use fanwave_core::{Part, TaskId};
use fanwave_plan::{Effort, Items, Name, Origin, names};
use fanwave_proto::v1;

use super::Assigner;

impl Assigner<'_> {
    pub(super) fn brief(self, task: TaskId) -> Option<v1::Brief> {
        let (plan, budget) = (&self.run.plan, self.run.options.budget);
        let (unit, is_judge) = (&plan[task.unit], task.part == Part::Judge);
        if !self.run.needs_model(task) {
            return None;
        }
        let settings = &unit.settings;
        // A path in the submitter's checkout means nothing in a worktree.
        let checkout = self.data.checkout.as_ref().filter(|_| unit.tree.is_some());
        let told = |text: &str| checkout.map_or_else(|| text.to_owned(), |checkout| checkout.relative(text));
        let told_if = |text: &Option<String>| text.as_deref().map(told).unwrap_or_default();
        let clauses =
            plan.clauses.iter().filter(|clause| settings.clauses.contains(&clause.id) && !clause.text.is_empty());
        let (sent, described): (Vec<&Name>, Vec<_>) =
            unit.sources().partition(|name| self.source(task.unit, &unit.source_key(name)).is_some());
        let made = plan.inputs(task.unit).filter(|input| input.origin != Origin::Source).map(|input| input.name);
        let staged =
            made.chain(unit.outputs.iter().cloned()).map(|name| (names::staged(&name).into_owned(), name.to_string()));
        let staged = staged.chain(sent.into_iter().map(|name| (names::staged_source(name).into(), told(name))));
        let (item_list, item_glob) = match &settings.items {
            Some(Items::Lines { lines, .. }) => (lines.clone(), String::new()),
            Some(Items::Glob { glob, .. }) => (String::new(), glob.clone()),
            _ => Default::default(),
        };
        let any = v1::Brief {
            ask: told_if(&plan.ask),
            clauses: clauses.map(|clause| told(&clause.text)).collect(),
            verify: told_if(&settings.verify),
            described: described.into_iter().map(|name| told(name)).collect(),
            true_names: staged.filter(|(staged, name)| staged != name).collect(),
            effort: Effort::Medium.to_string(),
            budgeted: budget.is_set(),
            has_dollar_budget: budget.nanodollars.is_some(),
            ..Default::default()
        };
        Some(match is_judge {
            true => any,
            false => v1::Brief {
                r#type: settings.unit_type.map(|kind| kind.to_string()).unwrap_or_default(),
                prompt: told_if(&settings.prompt),
                note: told_if(&settings.note),
                item_count: settings.item_count.filter(|&count| count > 1).unwrap_or(0),
                item_list,
                item_glob,
                is_invalidator: settings.is_invalidator,
                effort: unit.effort().to_string(),
                capabilities: settings.needs.capabilities.clone(),
                in_place: unit.paths.iter().map(ToString::to_string).collect(),
                last_error: self.run.last_error(task).unwrap_or_default().into(),
                tools_allowed: settings.tools_allowed.clone().map(|names| v1::Tools { names }),
                tools_denied: settings.tools_denied.clone(),
                ..any
            },
        })
    }
}
