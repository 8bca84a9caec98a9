//! Listing a lab's runs, measuring them and removing them.

use std::time::Duration;

use fanwave_core::{Event, Presence, RunId};
use fanwave_plan::Micros;
use fanwave_proto::v1;
use tonic::Status;

use super::Service;
use crate::access::Caller;
use crate::actions::{self, ActionKind, Author};
use crate::engine::Engine;
use crate::explain::live;
use crate::gc::{self, Policy, Selection};
use crate::{Shared, listing};

pub async fn list(service: &Service, asked: v1::ListRunsRequest) -> Result<v1::Runs, Status> {
    let to_match = asked.clone();
    let stored = service.blocking(move |shared| listing::candidates(&shared.journal, &to_match)).await?;
    service.forecast().await;
    let bring_up_to_date = move |engine: &mut Engine| {
        let summary = |stored: v1::RunSummary| {
            let id = stored.run.parse().ok().filter(|_| listing::is_live(&stored));
            match id.and_then(|id| engine.run(id)) {
                Some((run, data)) => {
                    v1::RunSummary { waves: Vec::new(), pinned: stored.pinned, ..live::summary(engine, run, data) }
                }
                None => stored,
            }
        };
        Ok(stored.into_iter().map(summary).collect())
    };
    Ok(listing::choose(&asked, service.ask(bring_up_to_date).await?))
}

pub async fn measure(service: &Service) -> Result<v1::DiskUse, Status> {
    require_a_lab(service)?;
    service.blocking(|shared| gc::measure(&journals(shared), &shared.config.paths)).await
}

pub async fn gc(service: &Service, caller: Caller, asked: v1::GcRequest) -> Result<v1::Collected, Status> {
    let v1::GcRequest { dry_run, older_than_seconds, unfetched, workers, user } = asked;
    let older_than = Duration::from_secs(older_than_seconds);
    let selection = Selection::Old { older_than, unfetched };
    let mut collected =
        collect(service, Policy { dry_run, selection, author: Author::new(&user, caller.id()) }).await?;
    let tidy_workers = move |engine: &mut Engine| {
        if !dry_run {
            forget_workers(engine, engine.now() - Micros::from(older_than));
        }
        Ok(if workers { engine.trim_workers(dry_run) } else { Vec::new() })
    };
    collected.workers = service.ask(tidy_workers).await?;
    Ok(collected)
}

/// It takes only a whole id, as a run that cannot be loaded must still be removable.
pub async fn remove(service: &Service, caller: Caller, asked: v1::RunRef) -> Result<v1::Collected, Status> {
    let id: RunId = asked.run.parse().map_err(Status::invalid_argument)?;
    let author = Author::new(&asked.user, caller.id());
    let collected = collect(service, Policy { dry_run: false, selection: Selection::Run(id), author }).await?;
    if collected.removed_runs.is_empty() { Err(no_such_run(service, asked.run).await) } else { Ok(collected) }
}

pub async fn no_such_run(service: &Service, name: String) -> Status {
    let actions = match name.parse() {
        Ok(id) => service.blocking(move |shared| shared.journal.actions(id)).await.unwrap_or_default(),
        Err(_) => Vec::new(),
    };
    Status::not_found(match actions::last_of(&actions, &[ActionKind::Removed]) {
        Some((_, removal)) => {
            let ago = service.0.clock.now() - Micros::from_seconds(removal.time);
            format!("there is no run {name:?}; {} removed it {ago} ago, with ticket {}", removal.user, removal.ticket)
        }
        None => format!("there is no run {name:?}; `fanwave status` lists them"),
    })
}

fn require_a_lab(service: &Service) -> Result<(), Status> {
    if service.0.config.embedded {
        return Err(Status::failed_precondition("an embedded lab shares its blobs with other runs"));
    }
    Ok(())
}

fn journals(shared: &Shared) -> [std::path::PathBuf; 1] {
    [shared.config.paths.journal.clone()]
}

async fn collect(service: &Service, policy: Policy) -> Result<v1::Collected, Status> {
    require_a_lab(service)?;
    let dry_run = policy.dry_run;
    let collected =
        service.blocking(move |shared| gc::collect(&journals(shared), &shared.config.paths, &policy)).await?;
    if !dry_run {
        let removed: Vec<RunId> = collected.removed_runs.iter().filter_map(|run| run.parse().ok()).collect();
        let evict = move |engine: &mut Engine| {
            removed.into_iter().for_each(|run| engine.evict(run));
            Ok(())
        };
        service.ask(evict).await?;
    }
    Ok(collected)
}

/// Forgets the offline workers that were last heard before this time.
fn forget_workers(engine: &mut Engine, heard_before: Micros) {
    let workers = engine.core().lab().iter();
    let gone = workers.filter(|(_, worker)| worker.presence() == Presence::Offline && worker.heard_at() < heard_before);
    for worker in gone.map(|(id, _)| id).collect::<Vec<_>>() {
        engine.obey(Event::Forget(worker)).expect("it is offline");
    }
}
