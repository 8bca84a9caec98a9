//! A submitter in the background: after `--detach`, or when `watch` finds that the first has died.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, bail};
use fanwave_proto::Address;
use fanwave_worker::system;

use super::deliver::Written;
use super::orders;
use crate::home::{RunFolder, TICKET_VARIABLE};
use crate::lab::Lab;
use crate::show::note;

const POLL_EVERY: Duration = Duration::from_millis(5);
const SAY_AFTER: Duration = Duration::from_secs(3);

static IN_BACKGROUND: AtomicBool = AtomicBool::new(false);

pub fn is_this_process() -> bool {
    IN_BACKGROUND.load(Ordering::Relaxed)
}

/// Makes this process a background submitter, which no terminal's signals reach.
pub fn enter() {
    IN_BACKGROUND.store(true, Ordering::Relaxed);
    rustix::process::setsid().ok();
}

pub fn is_attended(run: &RunFolder) -> bool {
    orders::lock_file(run).is_ok_and(|lock| lock.try_lock_shared().is_err())
}

fn log_path(run: &RunFolder) -> PathBuf {
    run.path.join("submitter.log")
}

/// Starts a submitter for a run of this user's that lacks one and still needs it.
pub async fn resume(run: &RunFolder, lab: &Address) -> anyhow::Result<()> {
    if !run.orders().exists() || orders::is_delivered(run) || is_attended(run) {
        return Ok(());
    }
    let log = File::create(log_path(run))?;
    let mut command = Command::new(system::own_program());
    command.arg0("fanwave").args(["attend", &run.id.to_string()]).env("FANWAVE_HOME", run.home.path());
    match lab {
        Address::Lab(ticket) => command.env(TICKET_VARIABLE, ticket.reveal()),
        Address::Socket(_) | Address::InProcess(_) => command.arg("--local"),
    };
    let mut child = command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn()?;
    while !(is_attended(run) && (!run.is_embedded() || Lab::visit(run).await?.is_some())) {
        match child.try_wait()? {
            Some(_) if orders::is_delivered(run) => break,
            Some(_) => bail!("{}", logged_errors(run)),
            None => tokio::time::sleep(POLL_EVERY).await,
        }
    }
    Ok(())
}

fn logged_errors(run: &RunFolder) -> String {
    let log = fs::read_to_string(log_path(run)).unwrap_or_default();
    let errors: Vec<&str> = log.lines().filter_map(|line| line.strip_prefix("error: ")).collect();
    if errors.is_empty() {
        "the run's submitter stopped before it had written the results".to_owned()
    } else {
        errors.join("\n")
    }
}

/// Waits for the submitter of a run that has ended, and returns what it wrote.
pub async fn written(run: &RunFolder, lab: &Address) -> anyhow::Result<Written> {
    if !run.orders().exists() {
        return Ok(Written::default());
    }
    wait_for_submitter(run).await;
    // If the submitter died while the run went on, a new one writes the results.
    resume(run, lab).await?;
    wait_for_submitter(run).await;
    let receipt = fs::read(orders::receipt(run)).ok().with_context(|| logged_errors(run))?;
    Ok(serde_json::from_slice(&receipt)?)
}

async fn wait_for_submitter(run: &RunFolder) {
    let left = async {
        while is_attended(run) {
            tokio::time::sleep(POLL_EVERY).await;
        }
    };
    tokio::pin!(left);
    if tokio::time::timeout(SAY_AFTER, &mut left).await.is_err() {
        note("The run has ended. Waiting for its submitter, another fanwave process here, to write the results.");
        left.await;
    }
}
