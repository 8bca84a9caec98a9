//! The items that `retry --items` means.

use anyhow::bail;
use fanwave_plan::Span;
use fanwave_proto::v1;

use crate::item_rows::{ItemReader, Row, Wanted};
use crate::lab::Handle;

/// A grid's `1.0` is also meant by `1`.
fn is_same_value(own: &str, given: &str) -> bool {
    own == given || (own.contains('.') && own.parse::<f64>().is_ok_and(|number| given.parse() == Ok(number)))
}

/// A number or a range, an item's text, or `FIELD=VALUE`.
fn means(word: &str, span: Option<Span>, row: &Row) -> bool {
    let is_in_span = || span.zip(row.item().parse().ok()).is_some_and(|(span, number)| span.contains(number));
    let has_field = || {
        word.split_once('=')
            .zip(row.fields())
            .is_some_and(|((field, value), own)| own.get(field).is_ok_and(|own| is_same_value(&own, value)))
    };
    row.item() == word || is_in_span() || has_field()
}

pub async fn choose(run: &Handle, unit: &str, lists: &[String]) -> anyhow::Result<Vec<v1::RedoneItems>> {
    let rows = ItemReader::new(run, unit).read(Wanted::default()).await?;
    let mut chosen = std::collections::BTreeSet::new();
    for list in lists {
        // An item may have a comma in it.
        let is_one_item = rows.iter().any(|row| means(list, None, row));
        for word in if is_one_item { vec![list.as_str()] } else { list.split(',').map(str::trim).collect() } {
            let span = word.parse().ok();
            let meant: Vec<u32> = rows.iter().filter(|row| means(word, span, row)).map(Row::index).collect();
            if meant.is_empty() {
                let of_rows =
                    if rows.iter().any(|row| row.fields().is_some()) { "name a row as FIELD=VALUE; " } else { "" };
                bail!("--items: {unit} has no item {word:?}; {of_rows}`fanwave items {} {unit}` lists them", run.id());
            }
            chosen.extend(meant);
        }
    }
    let chosen = Vec::from_iter(chosen);
    let stretch =
        |indices: &[u32]| v1::RedoneItems { unit: unit.into(), first: indices[0], count: indices.len() as u32 };
    Ok(chosen.chunk_by(|a, b| a + 1 == *b).map(stretch).collect())
}
