//! `doctor`: what is wrong with this machine or its way to the lab, and how to mend it.

mod runners;

use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow, bail, ensure};
use fanwave_plan::{Resources, gb, size};
use fanwave_proto::{Role, Ticket, VERSION, WorkerState, v1};
use fanwave_worker::git::Git;
use fanwave_worker::{Preference, Way};
use serde::Serialize;

use crate::args::{Doctor, Global};
use crate::exit::{self, Exit, is_unreachable};
use crate::home::{self, Home};
use crate::lab::Lab;
use crate::show::{self, count, some, table};
use crate::submit::Orders;
use crate::views;

const CLOCK_ERROR: Duration = Duration::from_secs(5);
const LEAST_DISK: u64 = 1 << 30;
const OLDEST_GIT: [u32; 2] = [2, 35];

#[derive(Serialize)]
struct Check {
    check: String,
    ok: bool,
    detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<String>,
}

impl Check {
    fn new(check: impl ToString, result: anyhow::Result<String>, fix: &str) -> Self {
        let ok = result.is_ok();
        let fix = result.is_err().then(|| fix.into());
        Self { check: check.to_string(), ok, fix, detail: result.unwrap_or_else(|error| exit::message(&error)) }
    }
}

pub async fn doctor(global: &Global, args: Doctor) -> anyhow::Result<Exit> {
    let home = Home::find()?;
    let mut checks = match home
        .ticket(global, false)
        .and_then(|ticket| ticket.map_or_else(|| home.ticket(global, true), |ticket| Ok(Some(ticket))))
    {
        Ok(Some(ticket)) => lab(ticket).await,
        Ok(None) => vec![Check::new("ticket", Ok("none, so runs use this machine alone".into()), "")],
        Err(error) => vec![Check::new(
            "ticket",
            Err(error),
            "copy the whole line that `fanwave invite` printed; `fanwave login --forget` removes a saved one",
        )],
    };
    let (capacity, load) = fanwave_worker::measure(&Orders::default().probe(&home)?)?;
    checks.push(Check::new(
        "disk",
        disk(&home, &capacity, &load),
        "`fanwave gc` removes old runs, and FANWAVE_HOME can name another folder",
    ));
    checks.push(Check::new(
        "staging",
        staging(&home),
        "unset FANWAVE_STAGING, and let FANWAVE_HOME name a folder of yours",
    ));
    checks.push(Check::new(
        "gpus",
        gpus(&capacity, &load),
        "install or reload the NVIDIA driver until `nvidia-smi` works, or declare the cards with --gpu NAME:VRAM_GB",
    ));
    checks.push(Check::new("git", git(), "install git 2.35 or later, which only worktrees need"));
    let config = Orders { config: home::config_file(global)?, ..Orders::default() }.probe(&home);
    // The runners' check reports a faulty file.
    if let Ok(config) = config {
        checks.push(Check::new("environments", fanwave_worker::try_environments(&config), ""));
        checks.push(Check::new(
            "confinement",
            confinement(&home, &config),
            "use Linux 5.13 or later with `landlock` in its `lsm=` list, or set `confine = false` in fanwave.toml",
        ));
    }
    checks.extend(runners::check(global, args.agent).await?);
    let rows = checks.iter().flat_map(|check| {
        let fix = check.fix.iter().map(|fix| [String::new(), "to fix".into(), fix.clone()]);
        [[check.check.clone(), if check.ok { "ok" } else { "FAILED" }.to_owned(), check.detail.clone()]]
            .into_iter()
            .chain(fix)
    });
    if global.json {
        show::print_json(&serde_json::json!({"checks": checks}))
    } else {
        show::print(table(["CHECK", "RESULT", ""], rows))
    }?;
    Ok(if checks.iter().all(|check| check.ok) { Exit::Done } else { Exit::Failed })
}

async fn lab(ticket: Ticket) -> Vec<Check> {
    let mut client = Lab::remote(ticket.clone()).client;
    let asked = SystemTime::now();
    let identity = match client.identify(v1::Nothing {}).await.map_err(anyhow::Error::from) {
        Ok(identity) => identity.into_inner(),
        Err(error) if is_unreachable(&error) => {
            let fix = "start the coordinator and open its port; if this machine knows it by another name, restart it with --advertise HOST:PORT and invite again";
            return vec![Check::new("lab", Err(error.context(format!("cannot reach {}", ticket.address))), fix)];
        }
        Err(error) => {
            return vec![Check::new("ticket", Err(error), "get a new one from `fanwave invite` on the coordinator")];
        }
    };
    let took = asked.elapsed().unwrap_or_default();
    let skew =
        (identity.time - (asked + took).duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs_f64()).abs();
    let clock = format!("{skew:.1} s from the coordinator's");
    let clock = if skew <= (CLOCK_ERROR + took).as_secs_f64() {
        Ok(clock)
    } else {
        Err(anyhow!("{clock}, which shifts --hours and units' own spans"))
    };
    let workers = client
        .list_workers(v1::WorkersRequest::default())
        .await
        .map(|listed| listed.into_inner().workers)
        .unwrap_or_default();
    let mut checks = vec![
        Check::new("ticket", Ok(format!("a valid {} ticket", identity.role)), ""),
        Check::new("lab", Ok(format!("{} answers in {} ms", ticket.address, took.as_millis())), ""),
        Check::new(
            "versions",
            versions(&identity, &workers),
            "install the same release everywhere, the coordinator first",
        ),
        Check::new("clock", clock, "keep both machines' time with NTP, as with `timedatectl set-ntp true`"),
    ];
    if ticket.role != Role::Worker {
        let fix = "start `fanwave worker` on a machine; `fanwave workers` says why one takes no work";
        checks.push(Check::new("workers", online(&workers), fix));
    }
    checks
}

fn versions(coordinator: &v1::Identity, workers: &[v1::WorkerView]) -> anyhow::Result<String> {
    let theirs = workers
        .iter()
        .filter(|worker| !worker.version.is_empty())
        .map(|worker| (worker.name.as_str(), &worker.version));
    let others: Vec<String> = [("the coordinator", &coordinator.version)]
        .into_iter()
        .chain(theirs)
        .filter(|(_, version)| *version != VERSION)
        .map(|(name, version)| format!("{name} has {version}"))
        .collect();
    ensure!(others.is_empty(), "this is {VERSION}, and {}", some(&others, others.len()));
    Ok(format!("all {VERSION}"))
}

fn online(workers: &[v1::WorkerView]) -> anyhow::Result<String> {
    let online = workers.iter().filter(|worker| views::worker_state(worker) == Some(WorkerState::Online)).count();
    ensure!(online > 0 || workers.is_empty(), "none of {} is online", count(workers.len(), "worker"));
    Ok(if online == 0 {
        "none yet, so a run needs a pool or --wait-for-workers".into()
    } else {
        format!("{online} of {} online", workers.len())
    })
}

fn disk(home: &Home, capacity: &v1::Capacity, load: &v1::Load) -> anyhow::Result<String> {
    let free =
        (Resources::from(capacity.total.unwrap_or_default()) - load.outside.unwrap_or_default().into()).disk_bytes;
    home::private_folder(home.path())?;
    tempfile::tempfile_in(home.path()).with_context(|| format!("cannot write in {}", home.path().display()))?;
    let words = format!("{} free in {}", size(free), home.path().display());
    if free < LEAST_DISK { bail!("only {words}") } else { Ok(words) }
}

/// How a large input gets into an attempt's folder, on the disk of this user's embedded runs.
fn staging(home: &Home) -> anyhow::Result<String> {
    let scratch = tempfile::tempdir_in(home.path())?;
    Ok(format!(
        "large inputs are given by {}",
        Way::find(Preference::of_this_process()?, &scratch.path().join("trial"))
    ))
}

fn confinement(home: &Home, config: &fanwave_worker::Config) -> anyhow::Result<String> {
    fanwave_worker::try_confinement(config, tempfile::tempdir_in(home.path())?.path())
}

fn gpus(capacity: &v1::Capacity, load: &v1::Load) -> anyhow::Result<String> {
    let cards: Vec<String> =
        capacity.gpus.iter().map(|gpu| format!("{} with {:.0} GB", gpu.name, gb(gpu.vram_bytes))).collect();
    match &load.warning {
        Some(warning) => bail!("{warning}"),
        None if cards.is_empty() => Ok("none".into()),
        None => Ok(some(&cards, cards.len())),
    }
}

fn git() -> anyhow::Result<String> {
    let version = Git::isolated("/".as_ref()).run(&["--version"])?;
    let numbers: Vec<u32> = version.split([' ', '.']).filter_map(|part| part.parse().ok()).collect();
    ensure!(numbers[..] >= OLDEST_GIT[..], "{version} is too old");
    Ok(version)
}
