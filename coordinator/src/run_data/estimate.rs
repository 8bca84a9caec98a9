//! What the items that `--limit` left out would cost.

use fanwave_core::{Part, Run, TaskId};
use fanwave_plan::{Spend, UnitId};

use super::RunData;
use crate::product::Results;

const UNITS_ESTIMATED: usize = 10;

impl RunData {
    /// A note for each model unit that has tried some of its items.
    pub(super) fn costs_of_the_rest(&self, run: &Run) -> Vec<String> {
        if run.options().limit.is_none() {
            return Vec::new();
        }
        run.all_items().filter_map(|(unit, _)| self.cost_of_the_rest(run, unit)).take(UNITS_ESTIMATED).collect()
    }

    fn cost_of_the_rest(&self, run: &Run, unit: UnitId) -> Option<String> {
        let spent = run.spent_on(unit).filter(|_| run.unit_state(unit).is_final())?;
        let Results::Listed { count, .. } = self.results(TaskId::new(unit, Part::List))? else { return None };
        let items = run.items(unit)?;
        let reused: usize =
            run.completed_batches(unit).filter(|batch| batch.reused).map(|batch| batch.id.part.items().len()).sum();
        let tried = (items.completed + items.failed).checked_sub(reused as u32).filter(|&tried| tried > 0)?;
        let rest = count.checked_sub(items.total).filter(|&rest| rest > 0)?;
        let scaled = |amount: u64| amount as f64 * f64::from(rest) / f64::from(tried);
        let mut costs = vec![format!("{:.0} calls", scaled(spent.calls))];
        if !spent.tokens_unknown {
            costs.push(format!("{:.0} tokens", scaled(spent.input_tokens + spent.output_tokens)));
        }
        if !spent.cost_unknown {
            costs.push(format!("${:.2}", Spend::dollars(scaled(spent.nanodollars) as u64)));
        }
        Some(format!(
            "{}: going by these {tried}, its other {rest} items would take about {}",
            run.plan()[unit].id,
            costs.join(", ")
        ))
    }
}
