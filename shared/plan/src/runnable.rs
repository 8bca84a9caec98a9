//! The rules that a plan must meet to be run, and need not to be planned.

use crate::{Plan, Shape, Unit, limits};

impl Plan {
    /// What is sound in a plan on paper, and cannot be run.
    pub fn unrunnable(&self) -> Vec<String> {
        type Test = fn(&Unit) -> bool;
        const RULES: [(Test, &str); 7] = [
            (
                |unit| unit.run.is_none() && (unit.settings.warm || unit.settings.checkpoint.is_some()),
                "has `warm` or a `checkpoint`, which only a unit with `run` takes",
            ),
            (
                |unit| unit.settings.warm && (unit.tree.is_some() || !unit.split),
                "starts in a worktree, so it cannot be `warm`",
            ),
            (
                |unit| unit.run.is_some() && unit.settings.prompt.is_some(),
                "has a `prompt`, which only model units take",
            ),
            (
                |unit| {
                    unit.run.is_some()
                        && (unit.settings.tools_allowed.is_some() || !unit.settings.tools_denied.is_empty())
                },
                "has tool limits, which only model units take",
            ),
            (
                |unit| {
                    unit.run.is_some()
                        && matches!(unit.settings.dispatch_hint, Some(Shape::BulkPrompt | Shape::Subagents))
                },
                "has a `dispatch_hint` that only model units take",
            ),
            (
                |unit| unit.split && unit.settings.item_count > Some(limits::ITEMS_PER_UNIT),
                "has more items than the limit of 10000000",
            ),
            (
                |unit| unit.lists_items() && !unit.split && unit.settings.allow_failures > 0,
                "does all its items in one task, so it cannot have `allow_failures`",
            ),
        ];
        let told =
            self.ask.iter().chain(self.clauses.iter().map(|clause| &clause.text)).map(String::len).sum::<usize>();
        let too_long = (told > limits::COMMAND_BYTES && self.units.iter().any(Unit::is_model))
            .then(|| format!("the ask and its clauses are longer than the limit of {} bytes", limits::COMMAND_BYTES));
        let first_breach = |&(test, what): &(Test, &str)| {
            let mut breaches = self.units.iter().filter(|unit| test(unit));
            let (first, more) = (breaches.next()?, breaches.count());
            Some(format!(
                "{} {what}{}",
                first.id,
                if more > 0 { format!(" (and so for {more} more)") } else { String::new() }
            ))
        };
        RULES.iter().filter_map(first_breach).chain(too_long).collect()
    }
}
