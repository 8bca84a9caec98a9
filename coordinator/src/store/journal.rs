//! Runs, with their plans, entries and snapshots, and the workers.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::ControlFlow;
use std::path::PathBuf;

use fanwave_core::{AttemptId, RunId, WorkerRecord};
use fanwave_plan::{Age, Micros};
use fanwave_proto::v1;
use prost::Message;
use rusqlite::{Connection, Row, params};

use super::database::Database;
use super::snapshots;
use crate::stored::{Change, RunRow, Snapshot, StoredLine};

/// SQLite copies a value whole, so a large plan is stored in pieces.
const PLAN_PIECE_BYTES: usize = 4 << 20;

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
    "
    -- A run of an earlier format gets its plan when it is first loaded. Results have named parts.
    CREATE TABLE plans (run INTEGER NOT NULL, piece INTEGER NOT NULL, bytes BLOB NOT NULL, UNIQUE (run, piece));
    ALTER TABLE runs ADD COLUMN is_from_format_1 INTEGER NOT NULL DEFAULT 0;
    UPDATE runs SET is_from_format_1 = (SELECT user_version = 1 FROM pragma_user_version);
    -- `position` is that of the last entry that the snapshot holds.
    CREATE TABLE snapshots (
        run INTEGER PRIMARY KEY, position INTEGER NOT NULL, layout INTEGER NOT NULL, checksum INTEGER NOT NULL, bytes BLOB NOT NULL
    );
    CREATE TABLE pages (
        run INTEGER NOT NULL, kind INTEGER NOT NULL, unit INTEGER NOT NULL, number INTEGER NOT NULL,
        checksum INTEGER NOT NULL, bytes BLOB NOT NULL, UNIQUE (run, kind, unit, number)
    );
    -- A boot is now the first attempt id that it gave.
    UPDATE boots SET boot = boot << 40;
",
    "
    -- What people have done to each run. Of a run that has been removed, only that is kept.
    CREATE TABLE actions (
        run INTEGER NOT NULL, kind TEXT NOT NULL, subject TEXT, user TEXT NOT NULL, ticket TEXT NOT NULL, time REAL NOT NULL
    );
    CREATE INDEX actions_by_run ON actions (run);
    CREATE INDEX runs_by_age ON runs (submitted);
    CREATE INDEX live_runs ON runs (submitted) WHERE summary IS NULL;
",
];

fn read_row(row: &Row<'_>) -> anyhow::Result<RunRow> {
    let summary: Option<Vec<u8>> = row.get("summary")?;
    Ok(RunRow {
        submission: v1::Submission::decode(row.get_ref("submission")?.as_blob()?)?,
        submitted: Micros(row.get::<_, i64>("submitted")? as u64),
        ticket: row.get("ticket")?,
        item_lists: serde_json::from_str(row.get_ref("item_lists")?.as_str()?)?,
        summary: summary.map(|bytes| v1::RunSummary::decode(&bytes[..])).transpose()?,
        fetched: row.get("fetched")?,
        age: if row.get("is_from_format_1")? { Age::FromFormat1 } else { Age::Stored },
    })
}

fn add_plan(db: &Connection, run: RunId, plan: &[u8]) -> anyhow::Result<()> {
    for (piece, bytes) in (0u32..).zip(plan.chunks(PLAN_PIECE_BYTES)) {
        db.execute("INSERT INTO plans VALUES (?, ?, ?)", params![run.0 as i64, piece, bytes])?;
    }
    Ok(())
}

fn add_entries(db: &Connection, run: RunId, lines: &[u8]) -> anyhow::Result<()> {
    let mut insert = db.prepare_cached("INSERT INTO entries (run, lines) VALUES (?, ?)")?;
    Ok(insert.execute(params![run.0 as i64, str::from_utf8(lines)?]).map(drop)?)
}

fn read_actions(db: &Connection, run: RunId) -> anyhow::Result<Vec<v1::Action>> {
    let read = |row: &Row<'_>| {
        Ok(v1::Action {
            kind: row.get("kind")?,
            subject: row.get("subject")?,
            user: row.get("user")?,
            ticket: row.get("ticket")?,
            time: row.get("time")?,
        })
    };
    db.prepare_cached("SELECT * FROM actions WHERE run = ? ORDER BY rowid")?
        .query_and_then([run.0 as i64], read)?
        .collect()
}

fn add_action(db: &Connection, run: RunId, action: &v1::Action) -> anyhow::Result<()> {
    let v1::Action { kind, subject, user, ticket, time } = action;
    db.execute(
        "INSERT INTO actions VALUES (?, ?, ?, ?, ?, ?)",
        params![run.0 as i64, kind, subject, user, ticket, time],
    )?;
    Ok(())
}

pub struct Journal(Database);

impl Journal {
    pub fn new(path: PathBuf) -> Self {
        Self(Database::new(path, MIGRATIONS))
    }

    /// For a step that spans transactions or journals. Closing the database's own file would drop SQLite's locks.
    pub(crate) fn lock_folder(&self) -> std::io::Result<File> {
        let folder = File::open(self.0.path().parent().expect("a journal is in a folder"))?;
        folder.lock().map(|()| folder)
    }

    /// Records a boot, and returns the first attempt id that it gives.
    pub(crate) fn next_boot(&self, now: Micros) -> anyhow::Result<AttemptId> {
        self.0.write(|db| {
            let previous: i64 = db.query_row("SELECT coalesce(max(boot), 0) FROM boots", [], |row| row.get(0))?;
            let random = u32::from_le_bytes(fanwave_proto::random());
            let first = AttemptId::first_of_boot(AttemptId(previous as u64), now, random);
            db.execute("INSERT INTO boots VALUES (?)", [first.0 as i64])?;
            Ok(first)
        })
    }

    pub(crate) fn workers(&self) -> anyhow::Result<Vec<WorkerRecord>> {
        self.0.read(|db| {
            db.prepare("SELECT record FROM workers")?
                .query_and_then([], |row| Ok(serde_json::from_str(row.get_ref(0)?.as_str()?)?))?
                .collect()
        })
    }

    /// Says whether the run is new.
    pub(crate) fn add_run(&self, run: &RunRow, plan: &[u8]) -> anyhow::Result<bool> {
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
        self.0.write(|db| {
            let is_new = db.execute(sql, values)? == 1;
            if is_new {
                add_plan(db, run.id(), plan)?;
            }
            Ok(is_new)
        })
    }

    /// For a run of an earlier format. It fails if another process has just done the same.
    pub(crate) fn add_plan(&self, run: RunId, plan: &[u8]) -> anyhow::Result<()> {
        self.0.write(|db| add_plan(db, run, plan))
    }

    pub(crate) fn plan(&self, run: RunId) -> anyhow::Result<Option<Vec<u8>>> {
        self.0.read(|db| {
            let mut select = db.prepare("SELECT bytes FROM plans WHERE run = ? ORDER BY piece")?;
            let mut rows = select.query([run.0 as i64])?;
            let mut plan = Vec::new();
            while let Some(row) = rows.next()? {
                plan.extend(row.get_ref(0)?.as_blob()?);
            }
            Ok(Some(plan).filter(|plan| !plan.is_empty()))
        })
    }

    /// With the position to replay from.
    pub(crate) fn snapshot(&self, run: RunId) -> anyhow::Result<Option<(Snapshot, i64)>> {
        self.0.scan(|db| snapshots::read(db, run))
    }

    fn select(&self, condition: &str, values: impl rusqlite::Params, limit: u32) -> anyhow::Result<Vec<RunRow>> {
        let sql = format!("SELECT * FROM runs WHERE {condition} ORDER BY submitted DESC LIMIT {limit}");
        self.0.read(|db| db.prepare(&sql)?.query_and_then(values, read_row)?.collect())
    }

    /// Newest first, like every list of runs.
    pub(crate) fn runs(&self) -> anyhow::Result<Vec<RunRow>> {
        self.select("TRUE", [], u32::MAX)
    }

    pub(crate) fn each_ended_run(&self, mut each: impl FnMut(RunRow) -> ControlFlow<()>) -> anyhow::Result<()> {
        self.0.read(|db| {
            let mut select = db.prepare("SELECT * FROM runs WHERE summary IS NOT NULL ORDER BY submitted DESC")?;
            for row in select.query_and_then([], read_row)? {
                if each(row?).is_break() {
                    break;
                }
            }
            Ok(())
        })
    }

    /// Oldest first.
    pub(crate) fn actions(&self, run: RunId) -> anyhow::Result<Vec<v1::Action>> {
        self.0.read(|db| read_actions(db, run))
    }

    /// Says whether the run is still there.
    pub(crate) fn add_action(&self, run: RunId, action: &v1::Action) -> anyhow::Result<bool> {
        self.0.write(|db| {
            let is_there = db.prepare("SELECT 1 FROM runs WHERE id = ?")?.exists([run.0 as i64])?;
            if is_there {
                add_action(db, run, action)?;
            }
            Ok(is_there)
        })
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

    /// The lines after a position. The first is after 0.
    pub(crate) fn replay(
        &self,
        run: RunId,
        after: i64,
        mut each: impl FnMut(StoredLine) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        self.0.scan(|db| {
            let mut select =
                db.prepare("SELECT lines FROM entries WHERE run = ? AND position > ? ORDER BY position")?;
            let mut rows = select.query([run.0 as i64, after])?;
            while let Some(row) = rows.next()? {
                row.get_ref(0)?.as_str()?.lines().try_for_each(|line| each(StoredLine::parse(line)?))?;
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

    pub(crate) fn remove(&self, runs: &[RunId], removal: &v1::Action) -> anyhow::Result<()> {
        self.0.write(|db| {
            for run in runs {
                if crate::actions::is_pinned(&read_actions(db, *run)?) {
                    anyhow::bail!("run {run} was pinned just now, so no data was removed; try again");
                }
                for table in ["entries", "plans", "snapshots", "pages", "actions"] {
                    db.execute(&format!("DELETE FROM {table} WHERE run = ?"), [run.0 as i64])?;
                }
                db.execute("DELETE FROM runs WHERE id = ?", [run.0 as i64])?;
                add_action(db, *run, removal)?;
            }
            Ok(())
        })
    }

    pub(crate) fn shrink(&self) -> anyhow::Result<()> {
        self.0.shrink()
    }

    pub(super) fn commit(&self, changes: &[Change]) -> anyhow::Result<()> {
        self.0.write(|db| {
            let mut lines: BTreeMap<RunId, Vec<u8>> = BTreeMap::new();
            for change in changes {
                match change {
                    Change::Line(run, line) => {
                        let text = lines.entry(*run).or_default();
                        serde_json::to_writer(&mut *text, line)?;
                        text.push(b'\n');
                    }
                    Change::Snapshot(run, snapshot) => {
                        if let Some(text) = lines.remove(run) {
                            add_entries(db, *run, &text)?;
                        }
                        snapshots::write(db, *run, snapshot)?;
                    }
                    Change::Ended(run, summary) => {
                        db.execute(
                            "UPDATE runs SET summary = ? WHERE id = ?",
                            params![summary.encode_to_vec(), run.0 as i64],
                        )?;
                    }
                    Change::Action(run, action) => add_action(db, *run, action)?,
                    Change::Worker(record) => {
                        let json = serde_json::to_string(record)?;
                        db.execute("REPLACE INTO workers VALUES (?, ?)", [record.spec.name.as_str(), &json])?;
                    }
                    Change::Forget(name) => _ = db.execute("DELETE FROM workers WHERE name = ?", [name.as_str()])?,
                    Change::Blob(..) | Change::Cached(_) | Change::Timings(_) | Change::Wrote(..) => {}
                }
            }
            lines.iter().try_for_each(|(run, text)| add_entries(db, *run, text))
        })
    }
}
