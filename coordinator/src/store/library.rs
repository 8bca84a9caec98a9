//! What runs share: small blobs, cached results, how long units have taken, and who wrote in place.

use std::path::PathBuf;

use fanwave_blobs::Digest;
use fanwave_core::RunId;
use fanwave_plan::Micros;
use rusqlite::{OptionalExtension, params};

use super::database::Database;

use crate::clock::wall_time;
use crate::product::{Product, ReuseKey, StoredProduct};
use crate::reuse::Write;
use crate::stored::Change;

const MIGRATIONS: &[&str] = &["
    CREATE TABLE blobs (digest BLOB NOT NULL UNIQUE, used INTEGER NOT NULL, content BLOB NOT NULL);
    CREATE TABLE cached (key BLOB PRIMARY KEY, used INTEGER NOT NULL, product TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE timings (key INTEGER PRIMARY KEY, used INTEGER NOT NULL, micros INTEGER NOT NULL);
", "
    -- A later row is a later write.
    CREATE TABLE writes (path TEXT NOT NULL, unit TEXT NOT NULL, run INTEGER NOT NULL, used INTEGER NOT NULL, UNIQUE (path, unit, run));
", "
    -- Cached results have named parts. Those of earlier formats read as they are.
"];

/// A timing or a write that no run has renewed for this long is dropped.
const TIMINGS_KEPT: Micros = Micros::from_secs(180 * 24 * 3600);

pub struct Library(Database);

impl Library {
    pub fn new(path: PathBuf) -> Self {
        Self(Database::new(path, MIGRATIONS))
    }

    /// Finds out now whether it can be read, which would otherwise show on first use.
    pub(crate) fn open(&self) -> anyhow::Result<()> {
        self.0.read(|_| Ok(()))
    }

    pub(super) fn blob(&self, digest: Digest) -> anyhow::Result<Option<Vec<u8>>> {
        self.0.read(|db| {
            Ok(db
                .prepare_cached("SELECT content FROM blobs WHERE digest = ?")?
                .query_row([digest.to_bytes()], |row| row.get(0))
                .optional()?)
        })
    }

    pub(crate) fn cached(&self, key: ReuseKey) -> anyhow::Result<Option<StoredProduct>> {
        self.0.read(|db| {
            let text: Option<String> = db
                .prepare_cached("SELECT product FROM cached WHERE key = ?")?
                .query_row([key.0], |row| row.get(0))
                .optional()?;
            Ok(text.map(|text| serde_json::from_str(&text)).transpose()?)
        })
    }

    /// Those to `path`, to what it holds and to what holds it, newest first.
    pub(crate) fn writes(&self, path: &str) -> anyhow::Result<Vec<Write>> {
        const SQL: &str = "SELECT unit, run FROM writes
            WHERE path IN (SELECT value FROM json_each(?2)) OR (path > ?1 || '/' AND path < ?1 || '0') ORDER BY rowid DESC";
        let around = serde_json::to_string(&std::path::Path::new(path).ancestors().collect::<Vec<_>>())?;
        let read = |row: &rusqlite::Row<'_>| {
            Ok(Write { unit: row.get_ref(0)?.as_str()?.into(), run: RunId(row.get::<_, i64>(1)? as u64) })
        };
        self.0.read(|db| db.prepare_cached(SQL)?.query_and_then([path, &around], read)?.collect())
    }

    pub fn timings(&self, keys: &[u64]) -> anyhow::Result<Vec<Option<Micros>>> {
        self.0.read(|db| {
            let snapshot = db.unchecked_transaction()?;
            let mut select = snapshot.prepare("SELECT micros FROM timings WHERE key = ?")?;
            let one = |&key: &u64| {
                Ok(select
                    .query_row([key as i64], |row| row.get::<_, i64>(0))
                    .optional()?
                    .map(|micros| Micros(micros as u64)))
            };
            keys.iter().map(one).collect()
        })
    }

    /// `results` are those of the changes for the cache, under their keys.
    pub(super) fn commit(&self, changes: &[Change], results: &[(ReuseKey, &Product)]) -> anyhow::Result<()> {
        let now = wall_time().0 as i64;
        let mut blobs = Vec::new();
        for change in changes {
            if let Change::Blob(digest, bytes) = change {
                blobs.push((digest, bytes));
            }
        }
        // In the order of the index, so that each of its pages is written once.
        blobs.sort_unstable_by_key(|(digest, _)| digest.hash);
        self.0.write(|db| {
            let mut blob = db.prepare_cached("INSERT INTO blobs VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET used = ?2, content = ?3")?;
            let mut cached = db.prepare_cached("REPLACE INTO cached VALUES (?, ?, ?)")?;
            // Each new measurement counts as much as all the earlier ones together.
            let mut timing = db.prepare_cached("INSERT INTO timings VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET used = ?2, micros = (micros + ?3) / 2")?;
            for (digest, bytes) in &blobs {
                blob.execute(params![digest.to_bytes(), now, &bytes[..]])?;
            }
            for (key, product) in results {
                cached.execute(params![key.0, now, serde_json::to_string(product)?])?;
            }
            for change in changes {
                match change {
                    Change::Timings(times) => times.iter().try_for_each(|(key, time)| timing.execute([*key as i64, now, time.0 as i64]).map(drop))?,
                    Change::Wrote(path, Write { unit, run }) => _ = db.execute("REPLACE INTO writes VALUES (?, ?, ?, ?)", params![path, unit.as_str(), run.0 as i64, now])?,
                    Change::Blob(..) | Change::Cached(_) | Change::Line(..) | Change::Snapshot(..) | Change::Ended(..) | Change::Action(..) | Change::Worker(_) | Change::Forget(_) => {}
                }
            }
            Ok(())
        })
    }

    /// Each cached result, with when it was last used.
    pub(crate) fn all_cached(&self) -> anyhow::Result<Vec<(StoredProduct, Micros)>> {
        self.0.scan(|db| {
            let read = |row: &rusqlite::Row<'_>| {
                Ok((serde_json::from_str(row.get_ref(0)?.as_str()?)?, Micros(row.get::<_, i64>(1)? as u64)))
            };
            db.prepare("SELECT product, used FROM cached")?.query_and_then([], read)?.collect()
        })
    }

    pub(crate) fn all_blobs(&self) -> anyhow::Result<Vec<(Option<Digest>, Micros)>> {
        self.0.scan(|db| {
            let read = |row: &rusqlite::Row<'_>| {
                Ok((Digest::from_bytes(row.get_ref(0)?.as_blob()?), Micros(row.get::<_, i64>(1)? as u64)))
            };
            db.prepare("SELECT digest, used FROM blobs")?.query_and_then([], read)?.collect()
        })
    }

    /// Removes cached results that were last used before `cached_before`, and each of `blobs`
    /// unless it has been used since the time beside it.
    pub(crate) fn sweep(&self, blobs: &[(Digest, Micros)], cached_before: Micros) -> anyhow::Result<()> {
        self.0.write(|db| {
            let mut delete = db.prepare("DELETE FROM blobs WHERE digest = ? AND used <= ?")?;
            blobs
                .iter()
                .try_for_each(|(digest, used)| delete.execute(params![digest.to_bytes(), used.0 as i64]).map(drop))?;
            db.execute("DELETE FROM cached WHERE used < ?", [cached_before.0 as i64])?;
            let long_ago = [(wall_time() - TIMINGS_KEPT).0 as i64];
            db.execute("DELETE FROM writes WHERE used < ?", long_ago)?;
            Ok(db.execute("DELETE FROM timings WHERE used < ?", long_ago).map(drop)?)
        })
    }

    pub(crate) fn shrink(&self) -> anyhow::Result<()> {
        self.0.shrink()
    }
}
