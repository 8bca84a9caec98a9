//! `items`: each of a unit's items, and what has become of it.

mod choose;
mod print;
mod rows;

use anyhow::bail;
use fanwave_core::UnitState;
use fanwave_plan::names;

use crate::args::{Global, Items};
use crate::lab::Handle;
use crate::show;
pub use choose::choose;
use rows::{Row, Wanted};

pub async fn items(global: &Global, args: Items) -> anyhow::Result<()> {
    let mut run = Handle::open(global, &args.run).await?;
    let wanted = Wanted { state: args.failed.then_some(UnitState::Failed), results: true };
    let mut rows = run.ask(async |run| rows::read(run, &args.unit, wanted).await).await?;
    if let Some(metric) = &args.sort {
        sort(&mut rows, metric)?;
    }
    if global.json {
        #[derive(serde::Serialize)]
        struct Printed {
            items: Vec<Row>,
        }
        show::print_json(&Printed { items: rows })?;
    } else if args.csv {
        print::csv(&rows)?;
    } else if rows.is_empty() {
        show::print(if args.failed { "No item has failed." } else { "It has no items so far." })?;
    } else {
        show::print(print::table(&rows))?;
    }
    Ok(())
}

/// Items that lack the metric come last.
fn sort(rows: &mut [Row], by: &str) -> anyhow::Result<()> {
    let (name, sign) = by.strip_prefix('-').map_or((by, 1.0), |name| (name, -1.0));
    let known = print::metric_names(rows);
    if !known.is_empty() && rows.iter().all(|row| row.number(name).is_none()) {
        bail!("no item has reported {name:?}; the metrics are {}", names::some(&known, known.len(), 20));
    }
    let key = |row: &Row| row.number(name).map_or(f64::INFINITY, |number| number * sign);
    rows.sort_by(|a, b| key(a).total_cmp(&key(b)));
    Ok(())
}
