//! `items`: each of a unit's items, and what has become of it.

mod choose;
mod print;

use anyhow::bail;
use fanwave_core::UnitState;
use fanwave_plan::names;

use crate::args::{Global, Items};
use crate::item_rows::{ItemReader, Row, Wanted};
use crate::lab::Handle;
use crate::show;
pub use choose::choose;

pub async fn items(global: &Global, args: Items) -> anyhow::Result<()> {
    let mut run = Handle::open(global, &args.run).await?;
    let wanted = Wanted::in_state(args.failed.then_some(UnitState::Failed)).with_results();
    let mut rows = run.ask(async |run| ItemReader::new(run, &args.unit).read(wanted.clone()).await).await?;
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
