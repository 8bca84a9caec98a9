//! The client's connection to a coordinator: a lab's, or an embedded run's in this or another process.

use std::fs::File;
use std::time::Duration;

use anyhow::{Context, bail};
use fanwave_blobs::{Layered, Source};
use fanwave_coordinator::{Config, Coordinator};
use fanwave_core::RunId;
use fanwave_proto::transfer::Remote;
use fanwave_proto::{Address, Client, Ticket, v1};
use fanwave_worker::system;
use tokio::net::{UnixListener, UnixStream};

use crate::args::{Global, TaskName};
use crate::exit::is_unreachable;
use crate::home::{self, Home, RunFolder};
use crate::show::transfer::TransferBar;

/// Whoever calls an embedded run's socket is its owner. Before Linux 7.1 a confined command can call any
/// socket that it can name, so the name is this and a random number. It cannot list the folder.
const SOCKET: &str = "socket-";
/// Every process can see the name that a socket was bound at.
const BOUND_AT: &str = "new-socket";

/// How long a transfer waits for a coordinator that has gone away.
const TRANSFER_WAIT: Duration = Duration::from_secs(60);

pub const REDIAL: Duration = Duration::from_millis(200);

pub struct Lab {
    pub address: Address,
    pub client: Client,
    /// The folder of the embedded run that this is the lab of.
    pub embedded: Option<RunFolder>,
    coordinator: Option<Coordinator>,
    /// Keeps the path to the socket valid.
    _folder: Option<File>,
}

impl Lab {
    fn at(address: Address) -> Self {
        Self { client: address.client(), address, embedded: None, coordinator: None, _folder: None }
    }

    pub fn remote(ticket: Ticket) -> Self {
        Self::at(Address::Lab(ticket))
    }

    /// The lab of the user's ticket, for a command that makes no sense without one.
    pub fn required(global: &Global) -> anyhow::Result<Self> {
        let ticket = Home::find()?.ticket(global, false)?;
        Ok(Self::remote(
            ticket.context("this needs a lab's ticket; set FANWAVE_TICKET, or see `fanwave login --help`")?,
        ))
    }

    /// Starts an embedded run's coordinator in this process.
    pub fn host(run: &RunFolder, read_only: bool) -> anyhow::Result<Self> {
        let lease = fanwave_core::Config::default().lease.into();
        let coordinator = Coordinator::open(Config {
            paths: run.store(),
            lease,
            uptime: system::uptime,
            embedded: true,
            pools: Vec::new(),
            instance: run.id.to_string(),
            read_only,
        })?;
        if !read_only {
            let folder = File::open(&run.path)?;
            let bound_at = system::short_path(&folder, BOUND_AT);
            sockets(run)
                .map(|name| run.path.join(name))
                .chain([bound_at.clone()])
                .for_each(|stale| _ = std::fs::remove_file(stale));
            coordinator.serve_socket(UnixListener::bind(&bound_at)?);
            std::fs::rename(
                bound_at,
                run.path.join(format!("{SOCKET}{}", hex::encode(fanwave_proto::random::<16>()))),
            )?;
        }
        let address = coordinator.in_process();
        Ok(Self { embedded: Some(run.clone()), coordinator: Some(coordinator), ..Self::at(address) })
    }

    /// The process that hosts an embedded run, if one does.
    pub async fn visit(run: &RunFolder) -> anyhow::Result<Option<Self>> {
        let folder = File::open(&run.path)?;
        let Some(name) = sockets(run).next() else { return Ok(None) };
        let socket = system::short_path(&folder, &name);
        let answers = UnixStream::connect(&socket).await.is_ok();
        Ok(answers.then(|| Self {
            embedded: Some(run.clone()),
            _folder: Some(folder),
            ..Self::at(Address::Socket(socket))
        }))
    }

    async fn of_embedded(run: &RunFolder) -> anyhow::Result<Self> {
        Self::visit(run).await?.map_or_else(|| Self::host(run, true), Ok)
    }

    /// Whether this process is the coordinator.
    pub fn is_hosted(&self) -> bool {
        self.coordinator.is_some()
    }

    pub fn blobs(&self) -> Remote {
        Remote::new(self.client.clone(), if self.embedded.is_some() { Duration::ZERO } else { TRANSFER_WAIT })
    }

    pub async fn close(self) -> anyhow::Result<()> {
        match self.coordinator {
            Some(coordinator) => coordinator.close().await,
            None => Ok(()),
        }
    }
}

fn sockets(run: &RunFolder) -> impl Iterator<Item = String> {
    let entries = run.path.read_dir().into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok()).filter(|name| name.starts_with(SOCKET))
}

/// One run, and the lab that has it.
pub struct Handle {
    pub lab: Lab,
    pub folder: RunFolder,
}

impl Handle {
    /// Finds the run that `name` means, among this user's embedded runs or in the lab.
    pub async fn open(global: &Global, name: &str) -> anyhow::Result<Self> {
        let (folder, lab) = Self::find(global, name).await?;
        let lab = match lab {
            Some(lab) => lab,
            None => Lab::of_embedded(&folder).await?,
        };
        Ok(Self { lab, folder })
    }

    /// Likewise, without opening an embedded run. The lab is absent for one.
    pub async fn find(global: &Global, name: &str) -> anyhow::Result<(RunFolder, Option<Lab>)> {
        if name.is_empty() {
            bail!("the run's id is empty; give an id, the start of one, or `last`");
        }
        let home = Home::find()?;
        let ticket = home.ticket(global, false)?;
        if let Some(folder) = embedded_run(&home, name, ticket.is_some())? {
            return Ok((folder, None));
        }
        let Some(ticket) = ticket else {
            bail!("there is no embedded run {name:?}, and no ticket for a lab; `fanwave status` lists the runs")
        };
        let mut lab = Lab::remote(ticket);
        let id = match name.parse() {
            Ok(id) => id,
            Err(_) => {
                let run = Some(v1::RunRef { run: name.into(), user: home::user() });
                let mut pages = lab.client.report(v1::ReportRequest { run, everything: false }).await?.into_inner();
                let summary = pages.message().await?.and_then(|page| page.summary).unwrap_or_default();
                summary.run.parse().map_err(anyhow::Error::msg)?
            }
        };
        Ok((home.run(id), Some(lab)))
    }

    /// Another handle on the same run. It works only while this one keeps its lab open.
    pub fn share(&self) -> Self {
        Self {
            lab: Lab {
                client: self.client(),
                embedded: self.lab.embedded.clone(),
                ..Lab::at(self.lab.address.clone())
            },
            folder: self.folder.clone(),
        }
    }

    pub fn id(&self) -> RunId {
        self.folder.id
    }

    pub fn client(&self) -> Client {
        self.lab.client.clone()
    }

    pub fn run(&self) -> v1::RunRef {
        v1::RunRef { run: self.id().to_string(), user: home::user() }
    }

    pub fn task(&self, task: &TaskName) -> v1::TaskRef {
        v1::TaskRef { run: Some(self.run()), unit: task.unit.clone(), item: task.item }
    }

    pub async fn submission(&self) -> anyhow::Result<v1::Submission> {
        Ok(self.client().get_submission(self.run()).await?.into_inner())
    }

    /// The text of the map that `submission` names.
    pub async fn map_of(&self, submission: &v1::Submission) -> anyhow::Result<String> {
        let map = fanwave_proto::digest::decode(&submission.map)?;
        self.with_blobs(move |blobs| Ok(String::from_utf8(blobs.bytes(map)?)?)).await
    }

    /// Goes back to an embedded run's store, or to its new host.
    pub async fn reopen(&mut self) -> anyhow::Result<()> {
        if self.lab.embedded.is_some() {
            self.lab = Lab::of_embedded(&self.folder).await?;
        }
        Ok(())
    }

    /// An embedded run's host exits when the run ends, perhaps in the middle of `ask`. In that case
    /// this opens the run's store and asks again.
    pub async fn ask<T>(&mut self, ask: impl AsyncFn(&Self) -> anyhow::Result<T>) -> anyhow::Result<T> {
        match ask(self).await {
            Err(error) if is_unreachable(&error) && self.lab.embedded.is_some() && !self.lab.is_hosted() => {
                tokio::time::sleep(REDIAL / 10).await;
                self.reopen().await?;
                ask(self)
                    .await
                    .with_context(|| format!("the process of run {} does not answer; is it suspended?", self.id()))
            }
            answer => answer,
        }
    }

    /// Runs `work` on a blocking thread, with the run's blobs wherever they are.
    pub fn with_blobs<T, W>(&self, work: W) -> impl Future<Output = anyhow::Result<T>> + use<T, W>
    where
        T: Send + 'static,
        W: FnOnce(&dyn Source) -> anyhow::Result<T> + Send + 'static,
    {
        let vault = self.folder.vault();
        let remote = self.lab.blobs();
        let work = move || {
            let _bar = TransferBar::start("Fetching", remote.tally.clone());
            work(&Layered(vec![&vault, &remote]))
        };
        async move { tokio::task::spawn_blocking(work).await? }
    }
}

/// With a ticket, `last` is an embedded run only if that was the last one submitted from here.
fn embedded_run(home: &Home, name: &str, has_ticket: bool) -> anyhow::Result<Option<RunFolder>> {
    if let Ok(id) = name.parse() {
        return Ok(Some(home.run(id)).filter(RunFolder::is_embedded));
    }
    let mut runs = home.runs().into_iter();
    if name == "last" {
        return Ok(if has_ticket {
            runs.next().filter(RunFolder::is_embedded)
        } else {
            runs.find(RunFolder::is_embedded)
        });
    }
    let mut named = runs.filter(|run| run.id.to_string().starts_with(&name.to_lowercase()) && run.is_embedded());
    match (named.next(), named.next()) {
        (_, Some(_)) => bail!("several runs' ids start with {name:?}"),
        (only, None) => Ok(only),
    }
}
