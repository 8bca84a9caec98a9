//! Who may do what: a lab's certificate, its tickets, and the roles that each call is open to.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use fanwave_proto::tls::Identity;
use fanwave_proto::{Role, Secret, Ticket};

const ID_DIGITS: usize = 8;
pub const HEALTH: &str = "/grpc.health.v1.Health/";

/// Who is making a call.
#[derive(Clone, Debug, PartialEq)]
pub enum Caller {
    /// Reached an embedded lab, which only its own user can.
    Owner,
    Holder(Issued),
}

/// What is kept of a ticket.
#[derive(Clone, Debug, PartialEq)]
pub struct Issued {
    pub role: Role,
    hash: String,
}

impl Issued {
    pub fn id(&self) -> &str {
        &self.hash[..ID_DIGITS]
    }

    pub(crate) fn hash(&self) -> &str {
        &self.hash
    }
}

impl Caller {
    pub fn is(&self, role: Role) -> bool {
        matches!(self, Self::Holder(issued) if issued.role == role)
    }

    pub fn id(&self) -> &str {
        match self {
            Self::Owner => "owner",
            Self::Holder(issued) => issued.id(),
        }
    }
}

/// A call that is not listed here is open to nobody.
pub fn roles_for(path: &str) -> &'static [Role] {
    use Role::{Client, Viewer, Worker};
    if path.starts_with(HEALTH) {
        return &[Worker, Client, Viewer];
    }
    match path.strip_prefix("/fanwave.v1.Lab/").unwrap_or_default() {
        // A client is a worker for its own run's local units.
        "Work" | "ListInputs" | "ListChecks" | "Reserve" | "SaveCheckpoint" | "FindMissing" | "Put" | "Locate" => {
            &[Worker, Client]
        }
        "Vouch" => &[Worker],
        "Get" | "Identify" => &[Worker, Client, Viewer],
        "Steer" | "Remove" | "Submit" | "MarkFetched" | "Cancel" | "CancelItem" | "Approve" | "Answer" | "Drain"
        | "Resume" | "Gc" | "GetSubmission" | "Describe" => &[Client],
        "MeasureDisk" | "ListRuns" | "Watch" | "Report" | "ReadLog" | "ReadChanges" | "ListOutputs" | "Why"
        | "GetGraph" | "GetTimeline" | "ListUnits" | "GetUnit" | "ListAttempts" | "ListItems" | "Recall"
        | "ListWorkers" => &[Client, Viewer],
        _ => &[],
    }
}

/// The part of a coordinator's state folder that `invite` and `revoke` share with it. A ticket is
/// a file named by its secret's hash, so either works while the coordinator runs.
#[derive(Clone)]
pub struct LabHome(PathBuf);

impl LabHome {
    pub fn new(state: &Path) -> Self {
        Self(state.into())
    }

    /// Makes the folder, for its owner only, and the certificate if there is none.
    pub fn create(state: &Path) -> anyhow::Result<Self> {
        let home = Self::new(state);
        let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(home.tickets());
        made.with_context(|| format!("cannot use the folder {}", state.display()))?;
        if !home.identity_path().exists() {
            home.write(&home.identity_path(), &serde_json::to_vec(&Identity::generate()?)?, false)?;
        }
        Ok(home)
    }

    fn tickets(&self) -> PathBuf {
        self.0.join("tickets")
    }

    fn identity_path(&self) -> PathBuf {
        self.0.join("identity.json")
    }

    /// Whole or not at all, and readable by its owner only.
    fn write(&self, path: &Path, content: &[u8], replace: bool) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.0)?;
        file.write_all(content).and_then(|()| file.as_file().sync_all())?;
        match if replace { file.persist(path) } else { file.persist_noclobber(path) } {
            Err(error) if error.error.kind() != io::ErrorKind::AlreadyExists => Err(error.error),
            _ => fs::File::open(path.parent().unwrap_or(&self.0))?.sync_all(),
        }
    }

    pub(crate) fn identity(&self) -> anyhow::Result<Identity> {
        let path = self.identity_path();
        serde_json::from_slice(&fs::read(&path)?).with_context(|| format!("{} is damaged", path.display()))
    }

    /// The `HOST:PORT` that new tickets carry.
    pub fn address(&self) -> Option<String> {
        fs::read_to_string(self.0.join("address")).ok()
    }

    /// Writes nothing if the address is as it was, so that a coordinator can start on a full disk.
    pub fn advertise(&self, address: &str) -> io::Result<()> {
        if self.address().as_deref() == Some(address) {
            return Ok(());
        }
        self.write(&self.0.join("address"), address.as_bytes(), true)
    }

    pub fn invite(&self, role: Role) -> anyhow::Result<(Ticket, Issued)> {
        let Some(address) = self.address() else {
            bail!("no coordinator has run with --state {}; start one first", self.0.display());
        };
        let fingerprint = self.identity()?.fingerprint();
        let ticket = Ticket { role, address, fingerprint, secret: Secret::generate(), forwarding: None };
        let issued = Issued { role, hash: ticket.secret.hash() };
        self.write(&self.tickets().join(&issued.hash), role.to_string().as_bytes(), true)?;
        Ok((ticket, issued))
    }

    /// The worker ticket that pools hand out. It is the one secret that is kept whole, and another is
    /// made if it has been revoked.
    pub(crate) fn pool_ticket(&self) -> anyhow::Result<Ticket> {
        let path = self.0.join("pool-ticket");
        let saved = fs::read_to_string(&path).ok().and_then(|line| line.parse::<Ticket>().ok());
        if let Some(ticket) = saved.filter(|ticket| {
            self.recognise(&ticket.secret).is_some() && Some(&ticket.address) == self.address().as_ref()
        }) {
            return Ok(ticket);
        }
        let (ticket, _) = self.invite(Role::Worker)?;
        Ok(self.write(&path, ticket.reveal().as_bytes(), true).map(|()| ticket)?)
    }

    /// A few letters that tell this lab's jobs from another's.
    pub(crate) fn mark(&self) -> anyhow::Result<String> {
        Ok(blake3::hash(&serde_json::to_vec(&self.identity()?.fingerprint())?).to_hex()[..6].to_owned())
    }

    pub fn recognise(&self, secret: &Secret) -> Option<Issued> {
        self.read(secret.hash())
    }

    fn read(&self, hash: String) -> Option<Issued> {
        Some(Issued { role: fs::read_to_string(self.tickets().join(&hash)).ok()?.parse().ok()?, hash })
    }

    pub(crate) fn is_revoked(&self, hash: &str) -> bool {
        matches!(self.tickets().join(hash).try_exists(), Ok(false))
    }

    pub fn issued(&self) -> anyhow::Result<Vec<Issued>> {
        let files = self
            .tickets()
            .read_dir()
            .with_context(|| format!("{} is not a coordinator's state folder", self.0.display()))?;
        let names = files
            .flatten()
            .filter_map(|file| file.file_name().into_string().ok())
            .filter(|name| name.len() > ID_DIGITS);
        Ok(names.filter_map(|hash| self.read(hash)).collect())
    }

    pub fn revoke(&self, issued: &Issued) -> io::Result<()> {
        fs::remove_file(self.tickets().join(&issued.hash))?;
        fs::File::open(self.tickets())?.sync_all()
    }
}
