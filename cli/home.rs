//! `FANWAVE_HOME`: this user's tickets, embedded runs, and notes on runs submitted to a lab.

use std::fs;
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use fanwave_blobs::Store;
use fanwave_coordinator::Paths;
use fanwave_core::RunId;
use fanwave_plan::text;
use fanwave_proto::{Role, Ticket};

use fanwave_worker::Runners;

use crate::args::Global;
use crate::show::note;

pub const TICKET_VARIABLE: &str = "FANWAVE_TICKET";

#[derive(Clone)]
pub struct Home(PathBuf);

/// Makes a folder that only its owner can enter.
pub fn private_folder(path: &Path) -> anyhow::Result<()> {
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .with_context(|| format!("cannot make {}", path.display()))
}

pub fn user() -> String {
    std::env::var("USER")
        .or_else(|_| std::env::var("LOGNAME"))
        .unwrap_or_else(|_| format!("uid{}", rustix::process::getuid().as_raw()))
}

/// This machine's name, as a worker may have it.
pub fn host() -> String {
    let name = sysinfo::System::host_name().ok().filter(|name| fanwave_plan::names::is_id(name));
    name.unwrap_or_else(|| "localhost".to_owned())
}

/// The file of this machine's runners. One in the working folder is not read unasked, as it can
/// name programs to run and servers to send keys to.
pub fn config_file(global: &Global) -> std::io::Result<Option<PathBuf>> {
    let given =
        global.config.as_ref().filter(|path| !path.as_os_str().is_empty()).map(std::path::absolute).transpose()?;
    Ok(given.or_else(|| default_config_file().filter(|path| path.exists())))
}

pub fn default_config_file() -> Option<PathBuf> {
    Some(dirs::config_dir()?.join("fanwave/fanwave.toml"))
}

pub fn runners(config: Option<&Path>, agent: Option<&str>) -> anyhow::Result<Runners> {
    Runners::load(config, agent)
        .inspect(|runners| runners.warnings.iter().for_each(|line| note(format_args!("warning: {line}"))))
}

/// A ticket that was given to this command, as opposed to a saved one.
pub fn given_ticket(global: &Global) -> anyhow::Result<Option<Ticket>> {
    match (&global.ticket_file, std::env::var(TICKET_VARIABLE).ok().filter(|line| !line.is_empty())) {
        (Some(path), _) => read_ticket(path).map(Some),
        (None, Some(line)) => line.parse().map(Some).context(TICKET_VARIABLE),
        (None, None) => Ok(None),
    }
}

fn read_ticket(path: &Path) -> anyhow::Result<Ticket> {
    let read = || anyhow::Ok(text::read(path)?.parse()?);
    read().with_context(|| path.display().to_string())
}

impl Home {
    pub fn find() -> anyhow::Result<Self> {
        let given = std::env::var_os("FANWAVE_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
        let path = given
            .or_else(|| Some(dirs::state_dir()?.join("fanwave")))
            .context("there is no home folder; set FANWAVE_HOME")?;
        Ok(Self(std::path::absolute(path)?))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// A machine may be a worker and its user a client, so the two tickets are saved apart.
    fn ticket_path(&self, for_worker: bool) -> PathBuf {
        self.0.join(if for_worker { "worker-ticket" } else { "ticket" })
    }

    pub fn ticket(&self, global: &Global, for_worker: bool) -> anyhow::Result<Option<Ticket>> {
        if global.local {
            return Ok(None);
        }
        let saved = Some(self.ticket_path(for_worker)).filter(|path| path.exists());
        let ticket = given_ticket(global)?.map(Ok).or_else(|| saved.map(|path| read_ticket(&path))).transpose()?;
        Ok(ticket.map(|ticket| Ticket { forwarding: Some(self.forwarding(&ticket)), ..ticket }))
    }

    fn forwarding(&self, ticket: &Ticket) -> PathBuf {
        self.0.join("addresses").join(ticket.fingerprint.to_string())
    }

    /// Lets this user's submitters, whose tickets may name an older address, find the lab at this one's.
    pub fn note_address(&self, ticket: &Ticket) -> anyhow::Result<()> {
        private_folder(&self.0.join("addresses"))?;
        Ok(fs::write(self.forwarding(ticket), &ticket.address)?)
    }

    /// The folder with a history for each folder that results were written to.
    pub fn histories(&self) -> PathBuf {
        self.0.join("delivered")
    }

    pub fn save_ticket(&self, ticket: &Ticket) -> anyhow::Result<PathBuf> {
        private_folder(&self.0)?;
        let (mut file, path) =
            (tempfile::NamedTempFile::new_in(&self.0)?, self.ticket_path(ticket.role == Role::Worker));
        writeln!(file, "{}", ticket.reveal())?;
        file.persist(&path)?;
        Ok(path)
    }

    pub fn forget_tickets(&self) -> std::io::Result<()> {
        [false, true]
            .map(|for_worker| self.ticket_path(for_worker))
            .iter()
            .filter(|path| path.exists())
            .try_for_each(fs::remove_file)
    }

    pub fn run(&self, id: RunId) -> RunFolder {
        RunFolder { id, path: self.0.join("runs").join(id.to_string()), home: self.clone() }
    }

    /// The journal of each embedded run. None is passed over for being unreadable.
    pub fn journals(&self) -> std::io::Result<Vec<PathBuf>> {
        let mut journals = Vec::new();
        for entry in self.0.join("runs").read_dir()? {
            let Ok(id) = entry?.file_name().to_string_lossy().parse() else { continue };
            let journal = self.run(id).store().journal;
            if journal.try_exists().map_err(fanwave_blobs::at(&journal))? {
                journals.push(journal);
            }
        }
        Ok(journals)
    }

    /// The runs submitted from here, newest first.
    pub fn runs(&self) -> Vec<RunFolder> {
        let folders = self.0.join("runs").read_dir().into_iter().flatten().flatten();
        let runs = folders.filter_map(|folder| Some(self.run(folder.file_name().to_str()?.parse().ok()?)));
        let mut dated: Vec<_> =
            runs.filter_map(|run| Some((run.orders().metadata().ok()?.modified().ok()?, run))).collect();
        dated.sort_by_key(|(submitted, _)| std::cmp::Reverse(*submitted));
        dated.into_iter().map(|(_, run)| run).collect()
    }
}

/// What this machine keeps of one run.
#[derive(Clone)]
pub struct RunFolder {
    pub id: RunId,
    pub path: PathBuf,
    pub home: Home,
}

impl RunFolder {
    pub fn orders(&self) -> PathBuf {
        self.path.join("submitter.json")
    }

    pub fn store(&self) -> Paths {
        Paths::new(&self.path, self.home.path())
    }

    pub fn is_embedded(&self) -> bool {
        self.store().journal.exists()
    }

    pub fn vault_path(&self) -> PathBuf {
        self.path.join("private")
    }

    /// The blobs of `local_only` units, which the lab never sees.
    pub fn vault(&self) -> Store {
        Store::new(self.vault_path())
    }
}
