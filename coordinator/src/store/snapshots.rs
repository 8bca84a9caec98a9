//! The tables of snapshots. Each run has one at most, and its pages are replaced as they change.

use std::sync::Arc;

use fanwave_core::{Page, RunId};
use fanwave_plan::UnitId;
use rusqlite::{Connection, OptionalExtension, Row, params};

use crate::stored::Snapshot;

#[derive(Clone, Copy)]
enum PageKind {
    Tasks = 0,
    Products = 1,
}

fn checksum(bytes: &[u8]) -> i64 {
    fanwave_blobs::short_hash(bytes).cast_signed()
}

/// The row's `bytes`, unless they are damaged.
fn checked(row: &Row<'_>) -> rusqlite::Result<Option<Vec<u8>>> {
    let bytes: Vec<u8> = row.get("bytes")?;
    Ok((checksum(&bytes) == row.get::<_, i64>("checksum")?).then_some(bytes))
}

/// It follows all the entries that the run has so far.
pub(super) fn write(db: &Connection, run: RunId, snapshot: &Snapshot) -> anyhow::Result<()> {
    let run = run.0 as i64;
    db.execute(
        "REPLACE INTO snapshots VALUES (?1, (SELECT max(position) FROM entries WHERE run = ?1), ?2, ?3, ?4)",
        params![run, Snapshot::LAYOUT, checksum(&snapshot.state), snapshot.state],
    )?;
    let mut replace = db.prepare_cached("REPLACE INTO pages VALUES (?, ?, ?, ?, ?, ?)")?;
    for (kind, pages) in [(PageKind::Tasks, &snapshot.task_pages), (PageKind::Products, &snapshot.product_pages)] {
        for Page { unit, number, bytes } in pages {
            replace.execute(params![run, kind as u8, unit.0, number, checksum(bytes), &bytes[..]])?;
        }
    }
    Ok(())
}

/// The run's snapshot with the position of the last entry that it holds, if it has one that is sound.
pub(super) fn read(db: &Connection, run: RunId) -> anyhow::Result<Option<(Snapshot, i64)>> {
    let db = db.unchecked_transaction()?;
    let run = run.0 as i64;
    let sql = "SELECT * FROM snapshots WHERE run = ? AND layout = ?";
    let found = db.query_row(sql, params![run, Snapshot::LAYOUT], |row| Ok((checked(row)?, row.get("position")?)));
    let Some((Some(state), position)) = found.optional()? else { return Ok(None) };
    let page = |row: &Row<'_>| {
        let unit = UnitId(row.get("unit")?);
        let number = row.get("number")?;
        Ok(checked(row)?.map(|bytes| Page { unit, number, bytes: Arc::new(bytes) }))
    };
    let mut select = db.prepare("SELECT * FROM pages WHERE run = ? AND kind = ?")?;
    let mut pages = |kind: PageKind| -> rusqlite::Result<Option<Vec<Page>>> {
        select.query_map(params![run, kind as u8], page)?.collect()
    };
    let both = pages(PageKind::Tasks)?.zip(pages(PageKind::Products)?);
    Ok(both.map(|(task_pages, product_pages)| (Snapshot { state, task_pages, product_pages }, position)))
}
