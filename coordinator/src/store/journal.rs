//! Runs, their entries, and the workers.

use std::collections::BTreeMap;
use std::path::PathBuf;

use fanwave_blobs::Digest;
use fanwave_core::{Entry, RunId, WorkerRecord};
use fanwave_plan::{Micros, UnitId};
use fanwave_proto::v1;
use prost::Message;
use rusqlite::{Row, params};
use serde::{Deserialize, Serialize};

use super::database::Database;
use super::{Change, StoredProduct};
use crate::product::Product;

const MIGRATIONS: &[&str] = &[
    "
    CREATE TABLE boots (boot INTEGER PRIMARY KEY);
    CREATE TABLE workers (name TEXT PRIMARY KEY, record TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE runs (
        id INTEGER PRIMARY KEY,
        submitted INTEGER NOT NULL,
        user TEXT NOT NULL,
        ticket TEXT NOT NULL,
        submission BLOB NOT NULL,
        item_lists TEXT NOT NULL,
        summary BLOB,
        fetched INTEGER NOT NULL DEFAULT 0
    );
    -- A row holds the entries of one commit, as lines of JSON.
    CREATE TABLE entries (position INTEGER PRIMARY KEY, run INTEGER NOT NULL, lines TEXT NOT NULL);
    CREATE INDEX entries_by_run ON entries (run);
",
    "
    -- Artifacts may have stamps and be links. Those of format 1 read as they are.
",
];

/// An entry, with what its attempt left behind.
#[derive(Serialize, Deserialize)]
pub struct Line<P = Product>(pub Entry, pub Option<P>);

#[derive(Clone)]
pub struct RunRow {
    pub submission: v1::Submission,
    pub submitted: Micros,
    /// The id of the ticket that submitted it.
    pub ticket: String,
    /// For each unit whose map lists its items, that list as a blob.
    pub item_lists: BTreeMap<UnitId, Digest>,
    /// Present once the run has ended.
    pub summary: Option<v1::RunSummary>,
    pub fetched: bool,
}

impl RunRow {
    pub fn id(&self) -> RunId {
        RunId(self.submission.run)
    }

    fn read(row: &Row<'_>) -> anyhow::Result<Self> {
        let summary: Option<Vec<u8>> = row.get("summary")?;
        Ok(Self {
            submission: v1::Submission::decode(row.get_ref("submission")?.as_blob()?)?,
            submitted: Micros(row.get::<_, i64>("submitted")? as u64),
            ticket: row.get("ticket")?,
            item_lists: serde_json::from_str(row.get_ref("item_lists")?.as_str()?)?,
            summary: summary.map(|bytes| v1::RunSummary::decode(&bytes[..])).transpose()?,
            fetched: row.get("fetched")?,
        })
    }
}

pub struct Journal(Database);

impl Journal {
    pub fn new(path: PathBuf) -> Self {
        Self(Database::new(path, MIGRATIONS))
    }

    pub(crate) fn next_boot(&self) -> anyhow::Result<u32> {
        self.0.write(|db| Ok(db.query_row("INSERT INTO boots DEFAULT VALUES RETURNING boot", [], |row| row.get(0))?))
    }

    pub(crate) fn workers(&self) -> anyhow::Result<Vec<WorkerRecord>> {
        self.0.read(|db| {
            db.prepare("SELECT record FROM workers")?
                .query_and_then([], |row| Ok(serde_json::from_str(row.get_ref(0)?.as_str()?)?))?
                .collect()
        })
    }

    /// Says whether the run is new.
    pub(crate) fn add_run(&self, run: &RunRow) -> anyhow::Result<bool> {
        let sql = "INSERT OR IGNORE INTO runs (id, submitted, user, ticket, submission, item_lists) VALUES (?, ?, ?, ?, ?, ?)";
        let (submission, lists) = (&run.submission, serde_json::to_string(&run.item_lists)?);
        let values = params![
            submission.run as i64,
            run.submitted.0 as i64,
            submission.user,
            run.ticket,
            submission.encode_to_vec(),
            lists
        ];
        self.0.write(|db| Ok(db.execute(sql, values)? == 1))
    }

    fn select(&self, condition: &str, values: impl rusqlite::Params, limit: u32) -> anyhow::Result<Vec<RunRow>> {
        let sql = format!("SELECT * FROM runs WHERE {condition} ORDER BY submitted DESC LIMIT {limit}");
        self.0.read(|db| db.prepare(&sql)?.query_and_then(values, RunRow::read)?.collect())
    }

    /// Newest first, like every list of runs.
    pub fn runs(&self, limit: u32) -> anyhow::Result<Vec<RunRow>> {
        self.select("TRUE", [], limit)
    }

    pub(crate) fn unfinished_runs(&self) -> anyhow::Result<Vec<RunRow>> {
        self.select("summary IS NULL", [], u32::MAX)
    }

    pub(crate) fn run(&self, id: RunId) -> anyhow::Result<Option<RunRow>> {
        Ok(self.select("id = ?", [id.0 as i64], 1)?.pop())
    }

    /// The runs, two at most, that `name` may mean.
    pub(crate) fn runs_named(&self, name: &str, user: &str) -> anyhow::Result<Vec<RunRow>> {
        match name {
            "last" => self.select("user = ?", [user], 1),
            start => self.select("instr(printf('%010x', id), ?) = 1", [start], 2),
        }
    }

    pub(crate) fn replay(
        &self,
        run: RunId,
        mut each: impl FnMut(Line<StoredProduct>) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        self.0.scan(|db| {
            let mut select = db.prepare("SELECT lines FROM entries WHERE run = ? ORDER BY position")?;
            let mut rows = select.query([run.0 as i64])?;
            while let Some(row) = rows.next()? {
                row.get_ref(0)?.as_str()?.lines().try_for_each(|line| each(serde_json::from_str(line)?))?;
            }
            Ok(())
        })
    }

    pub(crate) fn mark_fetched(&self, run: RunId) -> anyhow::Result<()> {
        self.0.write(|db| {
            Ok(db
                .execute("UPDATE runs SET fetched = 1 WHERE id = ? AND summary IS NOT NULL", [run.0 as i64])
                .map(drop)?)
        })
    }

    pub(crate) fn remove(&self, runs: &[RunId]) -> anyhow::Result<()> {
        self.0.write(|db| {
            for run in runs {
                db.execute("DELETE FROM entries WHERE run = ?", [run.0 as i64])?;
                db.execute("DELETE FROM runs WHERE id = ?", [run.0 as i64])?;
            }
            Ok(())
        })
    }

    pub(crate) fn shrink(&self) -> anyhow::Result<()> {
        self.0.shrink()
    }

    pub(super) fn commit(&self, changes: &[Change]) -> anyhow::Result<()> {
        let mut lines: BTreeMap<RunId, Vec<u8>> = BTreeMap::new();
        for change in changes {
            if let Change::Line(run, line) = change {
                let text = lines.entry(*run).or_default();
                serde_json::to_writer(&mut *text, line)?;
                text.push(b'\n');
            }
        }
        self.0.write(|db| {
            for (run, text) in &lines {
                db.prepare_cached("INSERT INTO entries (run, lines) VALUES (?, ?)")?
                    .execute(params![run.0 as i64, str::from_utf8(text)?])?;
            }
            for change in changes {
                match change {
                    Change::Ended(run, summary) => db.execute(
                        "UPDATE runs SET summary = ? WHERE id = ?",
                        params![summary.encode_to_vec(), run.0 as i64],
                    )?,
                    Change::Worker(record) => db.execute(
                        "REPLACE INTO workers VALUES (?, ?)",
                        [record.spec.name.as_str(), &serde_json::to_string(record)?],
                    )?,
                    Change::Forget(name) => db.execute("DELETE FROM workers WHERE name = ?", [name.as_str()])?,
                    Change::Line(..)
                    | Change::Blob(..)
                    | Change::Cached(..)
                    | Change::Timings(_)
                    | Change::Wrote(..) => 0,
                };
            }
            Ok(())
        })
    }
}
