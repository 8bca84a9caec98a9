//! A unit's items as a table for a person, and as CSV for a spreadsheet.

use std::collections::{HashMap, HashSet};
use std::io::IsTerminal;

use fanwave_plan::Micros;

use crate::item_rows::{Row, texts_of};
use crate::show;

/// How many characters of a long text the table shows.
const CELL: usize = 60;
const OWN_COLUMNS: [&str; 8] = ["index", "item", "state", "worker", "seconds", "error", "cost", "result"];

/// In the order in which they first appear.
fn distinct(names: impl Iterator<Item = String>) -> Vec<String> {
    let mut seen = HashSet::new();
    names.filter(|name| seen.insert(name.clone())).collect()
}

pub fn metric_names(rows: &[Row]) -> Vec<String> {
    distinct(rows.iter().flat_map(|row| &row.batch().metrics).map(|metric| metric.name.clone()))
}

fn shortened(text: &str) -> String {
    let text = text.trim();
    if text.chars().count() > CELL { format!("{text:.CELL$}…") } else { text.into() }
}

/// Without the noise in a long fraction.
fn rounded(number: f64) -> f64 {
    if number.fract() == 0.0 { number } else { format!("{number:.5e}").parse().unwrap_or(number) }
}

pub fn table(rows: &[Row]) -> String {
    let cells = |row: &Row| {
        let batch = row.batch();
        let metrics: Vec<_> =
            batch.metrics.iter().map(|metric| format!("{}={}", metric.name, rounded(metric.value))).collect();
        [
            row.index().to_string(),
            shortened(&row.label()),
            batch.state.clone(),
            batch.worker.clone().unwrap_or_default(),
            batch.seconds.map(|seconds| Micros::from_seconds(seconds).to_string()).unwrap_or_default(),
            metrics.join(" "),
            row.cost().map(|dollars| format!("${dollars:.4}")).unwrap_or_default(),
            shortened(row.result().unwrap_or_default()),
            batch.error.clone().unwrap_or_default(),
        ]
    };
    show::table(
        ["INDEX", "ITEM", "STATE", "WORKER", "TIME", "METRICS", "COST", "RESULT", "ERROR"],
        rows.iter().map(cells),
    )
}

/// A spreadsheet would run a cell that starts like a formula. An apostrophe before it makes it text.
fn as_text(cell: &str) -> String {
    let is_formula = cell.trim_start_matches(' ').starts_with(['=', '+', '-', '@', '\t', '\r']);
    let is_number = cell.parse::<f64>().is_ok_and(f64::is_finite);
    if is_formula && !is_number { format!("'{cell}") } else { cell.into() }
}

pub fn csv(rows: &[Row]) -> anyhow::Result<()> {
    let fields = distinct(rows.iter().flat_map(Row::field_texts).map(|(name, _)| name));
    let answers = distinct(rows.iter().flat_map(|row| texts_of(row.answer())).map(|(name, _)| name));
    let metrics = metric_names(rows);
    let field_title =
        |name: &String| if OWN_COLUMNS.contains(&name.as_str()) { format!("item.{name}") } else { name.clone() };
    let is_taken = |name: &String| OWN_COLUMNS.contains(&name.as_str()) || fields.contains(name);
    let answer_title = |name: &String| if is_taken(name) { format!("result.{name}") } else { name.clone() };
    let metric_title =
        |name: &String| if is_taken(name) || answers.contains(name) { format!("metrics.{name}") } else { name.clone() };
    let mut header = vec!["index".to_owned()];
    header.extend(fields.iter().map(field_title).chain(fields.is_empty().then(|| "item".into())));
    header.extend(answers.iter().map(answer_title));
    header.extend(["state", "worker", "seconds", "error"].map(String::from));
    header.extend(metrics.iter().map(metric_title).chain(["cost", "result"].map(String::from)));

    let is_terminal = std::io::stdout().is_terminal();
    let mut out = csv::Writer::from_writer(std::io::stdout().lock());
    let mut write = |cells: Vec<String>| {
        let safe = cells.iter().map(|cell| as_text(cell));
        out.write_record(safe.map(|cell| if is_terminal { show::plain(&cell).into() } else { cell }))
    };
    let written =
        write(header).and_then(|()| rows.iter().try_for_each(|row| write(cells_of(row, &fields, &answers, &metrics))));
    written.map_err(|error| match error.into_kind() {
        csv::ErrorKind::Io(error) => anyhow::Error::from(error),
        other => anyhow::anyhow!("{other:?}"),
    })?;
    Ok(out.flush()?)
}

fn cells_of(row: &Row, fields: &[String], answers: &[String], metrics: &[String]) -> Vec<String> {
    let batch = row.batch();
    let cells_in = |own: Vec<(String, String)>, names: &[String]| -> Vec<String> {
        let own: HashMap<_, _> = own.into_iter().collect();
        names.iter().map(|name| own.get(name).cloned().unwrap_or_default()).collect()
    };
    let number = |number: Option<f64>| number.map(|number| number.to_string()).unwrap_or_default();
    let mut cells = vec![row.index().to_string()];
    cells.extend(cells_in(row.field_texts(), fields).into_iter().chain(fields.is_empty().then(|| row.item().into())));
    cells.extend(cells_in(texts_of(row.answer()), answers));
    cells.extend([
        batch.state.clone(),
        batch.worker.clone().unwrap_or_default(),
        number(batch.seconds),
        batch.error.clone().unwrap_or_default(),
    ]);
    cells.extend(metrics.iter().map(|name| number(row.metric(name))));
    cells.extend([number(row.cost()), row.result().unwrap_or_default().trim_end_matches(['\r', '\n']).into()]);
    cells
}
