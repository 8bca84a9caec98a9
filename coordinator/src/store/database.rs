//! One SQLite file: opened on first use, migrated, and with a reader that never waits for the writer.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, bail};
use rusqlite::config::DbConfig;
use rusqlite::ffi::SQLITE_IOERR_SHMSIZE;
use rusqlite::{Connection, ErrorCode, Transaction, TransactionBehavior};

const BUSY: Duration = Duration::from_secs(60);

pub struct Database {
    path: PathBuf,
    /// The script at position N takes format N to format N + 1. A released script never changes.
    migrations: &'static [&'static str],
    writer: Mutex<Option<Connection>>,
    reader: Mutex<Option<Connection>>,
}

pub fn is_disk_full(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| {
        let in_sqlite = cause.downcast_ref::<rusqlite::Error>().and_then(rusqlite::Error::sqlite_error);
        let in_file = cause.downcast_ref::<std::io::Error>().map(std::io::Error::kind);
        in_sqlite
            .is_some_and(|error| error.code == ErrorCode::DiskFull || error.extended_code.get() == SQLITE_IOERR_SHMSIZE)
            || matches!(in_file, Some(ErrorKind::StorageFull | ErrorKind::QuotaExceeded))
    })
}

impl Database {
    pub fn new(path: PathBuf, migrations: &'static [&'static str]) -> Self {
        Self { path, migrations, writer: Mutex::default(), reader: Mutex::default() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn read<T>(&self, read: impl FnOnce(&Connection) -> anyhow::Result<T>) -> anyhow::Result<T> {
        self.with(&self.reader, |connection| read(connection))
    }

    /// For a read that takes long, and must not keep the shared reader from others.
    pub fn scan<T>(&self, read: impl FnOnce(&Connection) -> anyhow::Result<T>) -> anyhow::Result<T> {
        self.with(&Mutex::default(), |connection| read(connection))
    }

    /// One transaction, which is durable on return.
    pub fn write<T>(&self, write: impl FnOnce(&Transaction<'_>) -> anyhow::Result<T>) -> anyhow::Result<T> {
        self.with(&self.writer, |connection| {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let written = write(&transaction)?;
            transaction.commit()?;
            Ok(written)
        })
    }

    /// Gives the pages of deleted rows back to the file system, a few at a time, as that needs room too.
    pub fn shrink(&self) -> anyhow::Result<()> {
        self.with(&self.writer, |connection| {
            loop {
                connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))?;
                if connection
                    .prepare("PRAGMA incremental_vacuum(128)")?
                    .query_map([], |_| Ok(()))?
                    .try_fold(0, |freed, step| step.map(|()| freed + 1))?
                    == 0
                {
                    return Ok(());
                }
            }
        })
    }

    fn with<T>(
        &self,
        slot: &Mutex<Option<Connection>>,
        work: impl FnOnce(&mut Connection) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let mut slot = slot.lock().expect("no holder panics");
        let opened = match slot.take() {
            Some(connection) => Ok(connection),
            None => self.open(),
        };
        opened.and_then(|connection| work(slot.insert(connection))).with_context(|| self.path.display().to_string())
    }

    fn open(&self) -> anyhow::Result<Connection> {
        if !self.path.exists() {
            self.create()?;
        }
        let mut connection = Connection::open(&self.path)?;
        connection.busy_timeout(BUSY)?;
        // The log is folded in as it grows. Doing so at every exit would cost a short run two syncs.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 8388608")?;
        self.migrate(&mut connection)?;
        Ok(connection)
    }

    /// Builds the file aside, so that processes which start together never see half of one.
    fn create(&self) -> anyhow::Result<()> {
        let folder = self.path.parent().context("it has no folder")?;
        let file = tempfile::NamedTempFile::new_in(folder)?;
        let connection = Connection::open(file.path())?;
        connection
            .execute_batch("PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF; PRAGMA auto_vacuum = INCREMENTAL")?;
        let (scripts, format) = (self.migrations.concat(), self.migrations.len());
        connection.execute_batch(&format!(
            "BEGIN; {scripts} PRAGMA user_version = {format}; COMMIT; PRAGMA journal_mode = WAL"
        ))?;
        drop(connection);
        file.as_file().sync_all()?;
        match file.persist_noclobber(&self.path) {
            Err(error) if !self.path.exists() => Err(error.error.into()),
            _ => Ok(()),
        }
    }

    fn migrate(&self, connection: &mut Connection) -> anyhow::Result<()> {
        let format_of =
            |connection: &Connection| connection.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0));
        let (found, newest) = (format_of(connection)? as usize, self.migrations.len());
        if found > newest {
            bail!("it is in store format {found}, from a newer fanwave; this one reads formats up to {newest}");
        } else if found == newest {
            return Ok(());
        }
        let backup = self.path.with_extension(format!("format-{found}.backup"));
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&backup)?;
        connection
            .execute("VACUUM INTO ?", [backup.to_string_lossy()])
            .context("the backup before migrating failed")?;
        File::open(&backup)?.sync_all()?;
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        // Another process may have migrated it in the meantime.
        transaction.execute_batch(&self.migrations[newest.min(format_of(&transaction)? as usize)..].concat())?;
        transaction.pragma_update(None, "user_version", newest as u32)?;
        Ok(transaction.commit()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: &str = "CREATE TABLE kept (n); INSERT INTO kept VALUES (7);";

    fn query(path: PathBuf, migrations: &'static [&'static str], sql: &str) -> anyhow::Result<i64> {
        Database::new(path, migrations).read(|connection| Ok(connection.query_row(sql, [], |row| row.get(0))?))
    }

    #[test]
    fn an_older_store_is_backed_up_and_then_migrated() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("test.db");
        query(path.clone(), &[FIRST], "SELECT n FROM kept").unwrap();
        let second = &[FIRST, "ALTER TABLE kept RENAME n TO m;"];
        assert_eq!(query(path, second, "SELECT m FROM kept").unwrap(), 7);
        assert_eq!(query(folder.path().join("test.format-1.backup"), &[FIRST], "SELECT n FROM kept").unwrap(), 7);
    }

    #[test]
    fn a_migration_that_fails_changes_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("test.db");
        query(path.clone(), &[FIRST], "SELECT n FROM kept").unwrap();
        query(path.clone(), &[FIRST, "DELETE FROM kept; NONSENSE;"], "SELECT 1").unwrap_err();
        assert_eq!(query(path, &[FIRST], "SELECT n FROM kept").unwrap(), 7);
    }
}
