//! The facts that a model is told about its task.

use std::collections::HashMap;

use fanwave_core::{Exchange, Part, TaskId};
use fanwave_plan::{Effort, Name, Origin, UnitId, UnitType, names};
use fanwave_proto::v1;

use super::Assigner;

const MAKERS_NAMED: usize = 200;
const PURPOSES_TOLD: usize = 100;
const PURPOSE_CHARS: usize = 1500;

/// The part of a brief that says what is asked, and so belongs in the task's reuse key.
#[derive(Default)]
pub(super) struct Statement {
    pub ask: String,
    pub clauses: Vec<String>,
    pub unit_type: String,
    pub prompt: String,
    pub note: String,
    pub verify: String,
    /// Inputs that are words about something, and no file.
    pub described: Vec<String>,
    pub item_count: u64,
}

impl Assigner<'_> {
    /// A path in the submitter's checkout means nothing in a worktree, so it is made relative.
    fn as_told(self, unit: UnitId, text: &str) -> String {
        match &self.data.sent().checkout {
            Some(checkout) if self.run.plan()[unit].tree.is_some() => checkout.relative(text),
            _ => text.to_owned(),
        }
    }

    fn was_sent(self, unit: UnitId, source: &Name) -> bool {
        self.source(unit, &self.run.plan()[unit].source_key(source)).is_some()
    }

    pub(super) fn statement(self, task: TaskId) -> Statement {
        let plan = self.run.plan();
        let unit = &plan[task.unit];
        let settings = &unit.settings;
        let told = |text: &Option<String>| text.as_ref().map(|text| self.as_told(task.unit, text)).unwrap_or_default();
        let clauses =
            plan.clauses.iter().filter(|clause| settings.clauses.contains(&clause.id) && !clause.text.is_empty());
        let described = unit.sources().filter(|name| !self.was_sent(task.unit, name));
        let for_judge = Statement {
            ask: told(&plan.ask),
            clauses: clauses.map(|clause| self.as_told(task.unit, &clause.text)).collect(),
            verify: told(&settings.verify),
            described: described.map(|name| self.as_told(task.unit, name)).collect(),
            ..Statement::default()
        };
        if task.part == Part::Judge {
            return for_judge;
        }
        Statement {
            unit_type: settings.unit_type.map(|kind| kind.to_string()).unwrap_or_default(),
            prompt: told(&settings.prompt),
            note: told(&settings.note),
            item_count: settings.item_count.filter(|&count| count > 1).unwrap_or(0),
            ..for_judge
        }
    }

    /// The map's name for each input or output that is staged under another.
    fn true_names(self, id: UnitId) -> HashMap<String, String> {
        let plan = self.run.plan();
        let made = plan.inputs(id).filter(|input| input.origin != Origin::Source).map(|input| input.name);
        let made = made.chain(plan[id].outputs.iter().cloned());
        let made = made.map(|name| (names::staged(&name).into_owned(), name.to_string()));
        let sent = plan[id].sources().filter(|name| self.was_sent(id, name));
        let sent = sent.map(|name| (names::staged_source(name).into(), self.as_told(id, name)));
        made.chain(sent).filter(|(staged, name)| staged != name).collect()
    }

    fn makers(self, id: UnitId) -> HashMap<String, String> {
        let plan = self.run.plan();
        let maker = |input: fanwave_plan::Input| match input.origin {
            Origin::Output { unit, .. } => Some((names::staged(&input.name).into_owned(), plan[unit].id.to_string())),
            Origin::Source => None,
        };
        plan.inputs(id).filter_map(maker).take(MAKERS_NAMED).collect()
    }

    /// A private unit's words go only to a model that may have them.
    fn purposes(self, id: UnitId) -> Vec<String> {
        let plan = self.run.plan();
        let may_be_told = |&other: &UnitId| !plan[other].settings.local_only || plan[id].settings.local_only;
        let purpose = |other: UnitId| {
            let unit = &plan[other];
            let mut parts = vec![unit.id.to_string()];
            let mut add = |label: &str, text: &str| {
                parts.push(format!("{label} {:?}", format!("{:.PURPOSE_CHARS$}", self.as_told(other, text))))
            };
            unit.settings.prompt.iter().for_each(|prompt| add("was told", prompt));
            for (label, command) in [("ran", &unit.run), ("must pass", &unit.settings.check)] {
                command.iter().for_each(|command| add(label, &command.argv().join(" ")));
            }
            for exchange in self.exchanges(TaskId::new(other, Part::Whole)) {
                add("asked", &exchange.question);
                add("was answered", &exchange.answer);
            }
            parts.join("; ")
        };
        plan.reviewed_by(id).chain(plan.merged_by(id)).filter(may_be_told).take(PURPOSES_TOLD).map(purpose).collect()
    }

    fn exchanges(self, task: TaskId) -> Vec<v1::Exchange> {
        let answered = |exchange: &Exchange| {
            Some(v1::Exchange { question: exchange.question.clone(), answer: exchange.answer.clone()? })
        };
        self.run.exchanges_of(task).iter().filter_map(answered).collect()
    }

    /// For a task that needs a model.
    pub(super) fn brief(self, task: TaskId) -> v1::Brief {
        let unit = &self.run.plan()[task.unit];
        let settings = &unit.settings;
        let budget = self.run.options().budget;
        let Statement { ask, clauses, unit_type, prompt, note, verify, described, item_count } = self.statement(task);
        let for_judge = v1::Brief {
            ask,
            clauses,
            r#type: unit_type,
            prompt,
            note,
            verify,
            described,
            item_count,
            true_names: self.true_names(task.unit),
            makers: self.makers(task.unit),
            effort: Effort::Medium.to_string(),
            budgeted: budget.is_set(),
            has_dollar_budget: budget.nanodollars.is_some(),
            ..Default::default()
        };
        if task.part == Part::Judge {
            return for_judge;
        }
        v1::Brief {
            r#type: if unit.is_merge() { UnitType::Coding.to_string() } else { for_judge.r#type.clone() },
            reviews: settings.reviews.iter().map(ToString::to_string).collect(),
            may_ask: self.run.may_ask(task) && !self.data.submission().unattended && !self.is_private(task.unit),
            exchanges: self.exchanges(task),
            purposes: self.purposes(task.unit),
            may_be_sent_back: self.run.plan().may_be_sent_back(task.unit),
            is_invalidator: settings.is_invalidator,
            effort: unit.effort().to_string(),
            capabilities: settings.needs.capabilities.clone(),

            last_error: self.run.last_error(task).unwrap_or_default().into(),
            tools_allowed: settings.tools_allowed.clone().map(|names| v1::Tools { names }),
            tools_denied: settings.tools_denied.clone(),
            ..for_judge
        }
    }
}
