//! Each call of the contract.

use fanwave_core::{Event, Presence, Run, WorkerId};
use fanwave_plan::{Micros, limits};
use fanwave_proto::v1::lab_server::Lab;
use fanwave_proto::{Role, VERSION, v1};
use tonic::{Request, Response, Status, Streaming};

use super::{
    NOTHING, Pages, Reply, Service, blobs, changes, checkpoints, find_task, items, logs, outputs, reports, task_of,
    work,
};
use crate::access::Caller;
use crate::engine::Engine;
use crate::explain::{self, Progress, live};
use crate::gc::{self, Policy};
use crate::run_data::RunData;
use crate::store::Purpose;
use crate::stored::RunRow;
use crate::{Shared, input, intake, pictures, views};

fn caller<T>(request: &Request<T>) -> Caller {
    request.extensions().get::<Caller>().expect("the gate names every caller").clone()
}

fn find_worker(engine: &Engine, name: &str) -> Result<WorkerId, Status> {
    engine.core().lab().id_of(name).ok_or_else(|| {
        let near = fanwave_plan::names::closest(
            name,
            engine.core().lab().iter().map(|(_, worker)| worker.spec().name.as_str()),
        );
        Status::not_found(format!(
            "there is no worker {name:?}{}",
            near.map(|near| format!("; did you mean {near:?}?")).unwrap_or_default()
        ))
    })
}

#[tonic::async_trait]
impl Lab for Service {
    type WorkStream = work::Orders;
    type ListInputsStream = Pages<v1::Inputs>;
    type ListChecksStream = Pages<v1::Check>;
    type GetStream = Pages<v1::Chunk>;
    type WatchStream = Pages<v1::Update>;
    type ReportStream = Pages<v1::ReportPage>;
    type ListOutputsStream = Pages<v1::Outputs>;
    type DescribeStream = Pages<v1::Description>;
    type ListItemsStream = Pages<v1::ItemsPage>;
    type ListAttemptsStream = Pages<v1::Attempts>;

    async fn work(&self, request: Request<Streaming<v1::FromWorker>>) -> Reply<Self::WorkStream> {
        let seen_at = request.extensions().get().copied();
        work::serve(self, caller(&request), seen_at, request.into_inner()).await.map(Response::new)
    }

    async fn list_inputs(&self, request: Request<v1::AttemptRef>) -> Reply<Self::ListInputsStream> {
        let inputs = self.inputs_of(request.into_inner()).await?;
        self.pages(|_, pager| async move {
            for page in input::pages(inputs) {
                pager.send(v1::Inputs { inputs: page }).await?;
            }
            Ok(())
        })
    }

    async fn list_checks(&self, request: Request<v1::AttemptRef>) -> Reply<Self::ListChecksStream> {
        let checks = move |engine: &mut Engine| {
            let (run, task) = task_of(engine, request.into_inner())?;
            Ok(engine.assigner(run).expect("it is in memory").checks(task.unit))
        };
        let checks = self.ask(checks).await?;
        self.pages(|_, pager| async move {
            for check in checks {
                pager.send(check).await?;
            }
            Ok(())
        })
    }

    async fn reserve(&self, request: Request<v1::Reservation>) -> Reply<v1::Grant> {
        work::reserve(self, request.into_inner()).await.map(Response::new)
    }

    async fn save_checkpoint(&self, request: Request<v1::SavedCheckpoint>) -> Reply<v1::Nothing> {
        checkpoints::save(self, request.into_inner()).await.map(|()| Response::new(NOTHING))
    }

    async fn find_missing(&self, request: Request<v1::Digests>) -> Reply<v1::Digests> {
        blobs::find_missing(self, request.into_inner()).await.map(Response::new)
    }

    async fn put(&self, request: Request<Streaming<v1::Chunk>>) -> Reply<v1::Nothing> {
        blobs::put(self, request.into_inner()).await.map(|()| Response::new(NOTHING))
    }

    async fn get(&self, request: Request<v1::GetRequest>) -> Reply<Self::GetStream> {
        blobs::get(self, caller(&request).is(Role::Worker), request.into_inner()).await.map(Response::new)
    }

    async fn locate(&self, request: Request<v1::LocateRequest>) -> Reply<v1::Routes> {
        blobs::locate(self, request.into_inner()).await.map(Response::new)
    }

    async fn vouch(&self, request: Request<v1::VouchRequest>) -> Reply<v1::Nothing> {
        blobs::vouch(self, request.into_inner()).await.map(|()| Response::new(NOTHING))
    }

    async fn submit(&self, request: Request<v1::Submission>) -> Reply<v1::Accepted> {
        let (caller, submission) = (caller(&request), request.into_inner());
        let notes = self.blocking(move |shared| intake::submit(shared, submission, caller.id())).await?;
        Ok(Response::new(v1::Accepted { notes }))
    }

    async fn get_submission(&self, request: Request<v1::RunRef>) -> Reply<v1::Submission> {
        self.show(Some(request.into_inner()), |_, _, data| Ok(data.submission().clone())).await
    }

    async fn list_runs(&self, request: Request<v1::ListRunsRequest>) -> Reply<v1::Runs> {
        let limit = request.get_ref().limit.min(1000);
        let mut rows = self.blocking(move |shared| shared.journal.runs(limit + 1)).await?;
        let has_more = rows.len() > limit as usize;
        rows.truncate(limit as usize);
        let summarise = move |engine: &mut Engine| {
            let summary = |row: &RunRow| match row.summary.is_none().then(|| engine.run(row.id())).flatten() {
                Some((run, data)) => v1::RunSummary { waves: Vec::new(), ..live::summary(engine, run, data) },
                None => views::stored_summary(row),
            };
            Ok(v1::Runs { runs: rows.iter().map(summary).collect(), has_more })
        };
        self.ask(summarise).await.map(Response::new)
    }

    async fn watch(&self, request: Request<v1::WatchRequest>) -> Reply<Self::WatchStream> {
        let id = self.open(request.get_ref().run.as_ref()).await?;
        self.pages(|service, pager| reports::watch(service, id, request.into_inner(), pager))
    }

    async fn report(&self, request: Request<v1::ReportRequest>) -> Reply<Self::ReportStream> {
        let id = self.open(request.get_ref().run.as_ref()).await?;
        self.pages(|service, pager| reports::report(service, id, request.get_ref().everything, pager))
    }

    async fn read_log(&self, request: Request<v1::LogRequest>) -> Reply<v1::LogPiece> {
        logs::read(self, request.into_inner()).await.map(Response::new)
    }

    async fn read_changes(&self, request: Request<v1::TaskRef>) -> Reply<v1::ChangesView> {
        changes::read(self, request.into_inner()).await.map(Response::new)
    }

    async fn list_outputs(&self, request: Request<v1::OutputsRequest>) -> Reply<Self::ListOutputsStream> {
        let id = self.open(request.get_ref().run.as_ref()).await?;
        self.pages(|service, pager| outputs::list(service, id, request.into_inner(), pager))
    }

    async fn mark_fetched(&self, request: Request<v1::RunRef>) -> Reply<v1::Nothing> {
        let id = self.open(Some(request.get_ref())).await?;
        let mark =
            move |shared: &Shared| shared.blobs.reserve.spend_on(Purpose::Records, || shared.journal.mark_fetched(id));
        self.blocking(mark).await.map(|()| Response::new(NOTHING))
    }

    async fn describe(&self, request: Request<v1::TaskRef>) -> Reply<Self::DescribeStream> {
        let id = self.open(request.get_ref().run.as_ref()).await?;
        self.pages(|service, pager| reports::describe(service, id, request.into_inner(), pager))
    }

    async fn why(&self, request: Request<v1::WhyRequest>) -> Reply<v1::Explanation> {
        let v1::WhyRequest { task, wave } = request.into_inner();
        let task = task.unwrap_or_default();
        let id = self.open(task.run.as_ref()).await?;
        let check_wave = move |run: &Run| match wave {
            Some(wave) if wave as usize >= run.waves().len() => {
                Err(Status::not_found(format!("the waves are 0 to {}", run.waves().len() - 1)))
            }
            _ => Ok(()),
        };
        if task.unit.is_empty() {
            let start = move |engine: &Engine, run: &Run, data: &RunData| {
                check_wave(run).map(|()| Progress::new(engine, run, data, wave))
            };
            let progress = self.with_run(id, start).await?;
            return self.blocking(move |_| Ok(progress.finish())).await.map(Response::new);
        }
        let explain = move |engine: &Engine, run: &Run, _: &RunData| {
            check_wave(run)?;
            Ok(explain::task(engine, run, &find_task(run, &task)?))
        };
        self.with_run(id, explain).await.map(Response::new)
    }

    async fn get_graph(&self, request: Request<v1::RunRef>) -> Reply<v1::Graph> {
        let graph =
            |engine: &Engine, run: &Run, _: &RunData| Ok(pictures::graph(run, &pictures::critical_units(engine, run)));
        self.show(Some(request.into_inner()), graph).await
    }

    async fn get_timeline(&self, request: Request<v1::RunRef>) -> Reply<v1::Timeline> {
        let copy = |engine: &Engine, run: &Run, _: &RunData| {
            Ok((run.clone(), pictures::critical_units(engine, run), engine.now()))
        };
        let (run, is_critical, now) = self.with_run(self.open(Some(request.get_ref())).await?, copy).await?;
        self.blocking(move |_| Ok(pictures::timeline(&run, &is_critical, now))).await.map(Response::new)
    }

    async fn list_units(&self, request: Request<v1::UnitsRequest>) -> Reply<v1::Units> {
        let asked = request.into_inner();
        self.show(asked.run.clone(), move |engine, run, data| Ok(pictures::units(engine, run, data, &asked))).await
    }

    async fn get_unit(&self, request: Request<v1::TaskRef>) -> Reply<v1::UnitDetail> {
        let asked = request.into_inner();
        self.show(asked.run.clone(), move |engine, run, data| {
            Ok(pictures::unit(engine, run, data, &find_task(run, &asked)?))
        })
        .await
    }

    async fn list_attempts(&self, request: Request<v1::RunRef>) -> Reply<Self::ListAttemptsStream> {
        let id = self.open(Some(request.get_ref())).await?;
        self.pages(|service, pager| reports::attempts(service, id, pager))
    }

    async fn list_items(&self, request: Request<v1::TaskRef>) -> Reply<Self::ListItemsStream> {
        let id = self.open(request.get_ref().run.as_ref()).await?;
        self.pages(|service, pager| items::list(service, id, request.into_inner().unit, pager))
    }

    async fn recall(&self, request: Request<v1::Timings>) -> Reply<v1::Timings> {
        let known = self.blocking(move |shared| shared.blobs.library.timings(&request.get_ref().keys)).await?;
        Ok(Response::new(v1::Timings {
            keys: Vec::new(),
            micros: known.into_iter().map(|time| time.unwrap_or_default().0).collect(),
        }))
    }

    async fn cancel(&self, request: Request<v1::RunRef>) -> Reply<v1::Nothing> {
        let id = self.open(Some(request.get_ref())).await?;
        self.order(move |_| Ok(Event::Cancel(id))).await
    }

    async fn cancel_item(&self, request: Request<v1::TaskRef>) -> Reply<v1::Nothing> {
        let asked = request.into_inner();
        let item = asked.item.ok_or_else(|| Status::invalid_argument("no item is named"))?;
        let id = self.open(asked.run.as_ref()).await?;
        let unit = self.with_run(id, move |_, run, _| Ok(find_task(run, &asked)?.id.unit)).await?;
        self.order(move |_| Ok(Event::CancelItem(id, unit, item))).await
    }

    async fn approve(&self, request: Request<v1::TaskRef>) -> Reply<v1::Nothing> {
        let id = self.open(request.get_ref().run.as_ref()).await?;
        let unit = self
            .with_run(id, move |_, run, _| run.plan().find(&request.get_ref().unit).map_err(Status::not_found))
            .await?;
        self.order(move |_| Ok(Event::Approve(id, unit))).await
    }

    async fn answer(&self, request: Request<v1::Reply>) -> Reply<v1::Nothing> {
        let v1::Reply { task, text } = request.into_inner();
        let task = task.unwrap_or_default();
        if text.trim().is_empty() || text.len() > limits::ANSWER_BYTES {
            return Err(Status::invalid_argument(format!(
                "an answer is not blank, and has at most {} bytes",
                limits::ANSWER_BYTES
            )));
        }
        let id = self.open(task.run.as_ref()).await?;
        let unit = self.with_run(id, move |_, run, _| run.plan().find(&task.unit).map_err(Status::not_found)).await?;
        self.order(move |_| Ok(Event::Answer(id, unit, text))).await
    }

    async fn identify(&self, request: Request<v1::Nothing>) -> Reply<v1::Identity> {
        let role = match caller(&request) {
            Caller::Owner => "owner".to_owned(),
            Caller::Holder(issued) => issued.role.to_string(),
        };
        Ok(Response::new(v1::Identity { role, version: VERSION.into(), time: crate::clock::wall_time().seconds() }))
    }

    async fn list_workers(&self, _: Request<v1::Nothing>) -> Reply<v1::Workers> {
        self.ask(|engine| Ok(v1::Workers { workers: live::workers(engine) })).await.map(Response::new)
    }

    async fn drain(&self, request: Request<v1::DrainRequest>) -> Reply<v1::Nothing> {
        let v1::DrainRequest { worker, now } = request.into_inner();
        self.order(move |engine| Ok(Event::Drain { worker: find_worker(engine, &worker)?, now })).await
    }

    async fn resume(&self, request: Request<v1::DrainRequest>) -> Reply<v1::Nothing> {
        self.order(move |engine| Ok(Event::Resume(find_worker(engine, &request.get_ref().worker)?))).await
    }

    async fn gc(&self, request: Request<v1::GcRequest>) -> Reply<v1::Collected> {
        if self.0.config.embedded {
            return Err(Status::failed_precondition("an embedded lab shares its blobs with other runs"));
        }
        let v1::GcRequest { dry_run, older_than_seconds, unfetched } = request.into_inner();
        let older_than = std::time::Duration::from_secs(older_than_seconds);
        let policy = Policy { dry_run, older_than, unfetched };
        let collected = self
            .blocking(move |shared| {
                gc::collect(std::slice::from_ref(&shared.config.paths.journal), &shared.config.paths, &policy)
            })
            .await?;
        if !dry_run {
            let removed: Vec<_> = collected.removed_runs.iter().filter_map(|run| run.parse().ok()).collect();
            let forget = move |engine: &mut Engine| {
                removed.into_iter().for_each(|run| engine.evict(run));
                forget_workers(engine, engine.now() - Micros::from(older_than));
                Ok(())
            };
            self.ask(forget).await?;
        }
        Ok(Response::new(collected))
    }
}

/// Forgets the offline workers that were last heard before this time.
fn forget_workers(engine: &mut Engine, heard_before: Micros) {
    let workers = engine.core().lab().iter();
    let gone = workers.filter(|(_, worker)| worker.presence() == Presence::Offline && worker.heard_at() < heard_before);
    for worker in gone.map(|(id, _)| id).collect::<Vec<_>>() {
        engine.obey(Event::Forget(worker)).expect("it is offline");
    }
}
