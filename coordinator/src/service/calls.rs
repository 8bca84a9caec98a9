//! Each call of the contract.

use fanwave_core::{Event, Run, WorkerId};
use fanwave_proto::v1::lab_server::Lab;
use fanwave_proto::{Role, VERSION, v1};
use tonic::{Request, Response, Status, Streaming};

use super::steering::Steered;
use super::{
    NOTHING, Pages, Reply, Service, blobs, changes, checkpoints, find_task, items, logs, outputs, reports, task_of,
    tidying, work,
};
use crate::access::Caller;
use crate::engine::Engine;
use crate::explain::{self, Progress};
use crate::run_data::RunData;
use crate::store::Purpose;
use crate::{Shared, input, intake, pictures};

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
        let id = self.open(Some(request.get_ref())).await?;
        self.with_run(id, |_, _, data| Ok(data.submission().clone())).await.map(Response::new)
    }

    async fn list_runs(&self, request: Request<v1::ListRunsRequest>) -> Reply<v1::Runs> {
        tidying::list(self, request.into_inner()).await.map(Response::new)
    }

    async fn watch(&self, request: Request<v1::WatchRequest>) -> Reply<Self::WatchStream> {
        let id = self.open(request.get_ref().run.as_ref()).await?;
        self.pages(|service, pager| reports::watch(service, id, request.into_inner(), pager))
    }

    async fn report(&self, request: Request<v1::ReportRequest>) -> Reply<Self::ReportStream> {
        let id = self.open_with_forecast(request.get_ref().run.as_ref()).await?;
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
        let is_viewer = caller(&request).is(Role::Viewer);
        let v1::WhyRequest { task, wave, without_commands } = request.into_inner();
        let task = task.unwrap_or_default();
        let scope = explain::Scope { of_item: task.item.is_some(), with_commands: !is_viewer && !without_commands };
        let id = self.open_with_forecast(task.run.as_ref()).await?;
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
            Ok(explain::task(engine, run, &find_task(run, &task)?, scope))
        };
        self.with_run(id, explain).await.map(Response::new)
    }

    async fn get_graph(&self, request: Request<v1::RunRef>) -> Reply<v1::Graph> {
        self.show(Some(request.into_inner()), |engine, run, _| Ok(pictures::graph(engine, run))).await
    }

    async fn get_timeline(&self, request: Request<v1::RunRef>) -> Reply<v1::Timeline> {
        let id = self.open_with_forecast(Some(request.get_ref())).await?;
        let course = self.with_run(id, |engine, run, _| Ok(pictures::Course::of(engine, run))).await?;
        self.blocking(move |_| Ok(course.timeline())).await.map(Response::new)
    }

    async fn list_units(&self, request: Request<v1::UnitsRequest>) -> Reply<v1::Units> {
        let asked = request.into_inner();
        let run = asked.run.clone();
        self.show(run, move |engine, run, data| pictures::units(engine, run, data, &asked).map_err(Status::not_found))
            .await
    }

    async fn get_unit(&self, request: Request<v1::TaskRef>) -> Reply<v1::UnitDetail> {
        let is_viewer = caller(&request).is(Role::Viewer);
        let asked = request.into_inner();
        self.show(asked.run.clone(), move |engine, run, data| {
            let detail = pictures::unit(engine, run, data, find_task(run, &asked)?.id.unit, asked.item);
            Ok(if is_viewer { v1::UnitDetail { commands: Vec::new(), ..detail } } else { detail })
        })
        .await
    }

    async fn list_attempts(&self, request: Request<v1::RunRef>) -> Reply<Self::ListAttemptsStream> {
        let id = self.open_with_forecast(Some(request.get_ref())).await?;
        self.pages(|service, pager| reports::attempts(service, id, pager))
    }

    async fn list_items(&self, request: Request<v1::ItemsRequest>) -> Reply<Self::ListItemsStream> {
        let id = self.open(request.get_ref().run.as_ref()).await?;
        self.pages(|service, pager| items::list(service, id, request.into_inner(), pager))
    }

    async fn recall(&self, request: Request<v1::Timings>) -> Reply<v1::Timings> {
        let known = self.blocking(move |shared| shared.blobs.library.timings(&request.get_ref().keys)).await?;
        Ok(Response::new(v1::Timings {
            keys: Vec::new(),
            micros: known.into_iter().map(|time| time.unwrap_or_default().0).collect(),
        }))
    }

    async fn cancel(&self, request: Request<v1::RunRef>) -> Reply<v1::Nothing> {
        Steered::open(self, caller(&request), Some(request.get_ref())).await?.cancel().await
    }

    async fn cancel_item(&self, request: Request<v1::TaskRef>) -> Reply<v1::Nothing> {
        let run = Steered::open(self, caller(&request), request.get_ref().run.as_ref()).await?;
        run.cancel_item(request.into_inner()).await
    }

    async fn approve(&self, request: Request<v1::TaskRef>) -> Reply<v1::Nothing> {
        let run = Steered::open(self, caller(&request), request.get_ref().run.as_ref()).await?;
        run.approve(request.into_inner().unit).await
    }

    async fn answer(&self, request: Request<v1::Reply>) -> Reply<v1::Nothing> {
        let caller = caller(&request);
        let v1::Reply { task, text } = request.into_inner();
        let task = task.unwrap_or_default();
        Steered::open(self, caller, task.run.as_ref()).await?.answer(task.unit, text).await
    }

    async fn steer(&self, request: Request<v1::Steering>) -> Reply<v1::Nothing> {
        let run = Steered::open(self, caller(&request), request.get_ref().run.as_ref()).await?;
        run.steer(request.into_inner().order).await
    }

    async fn remove(&self, request: Request<v1::RunRef>) -> Reply<v1::Collected> {
        tidying::remove(self, caller(&request), request.into_inner()).await.map(Response::new)
    }

    async fn identify(&self, request: Request<v1::Nothing>) -> Reply<v1::Identity> {
        let role = match caller(&request) {
            Caller::Owner => "owner".to_owned(),
            Caller::Holder(issued) => issued.role.to_string(),
        };
        Ok(Response::new(v1::Identity { role, version: VERSION.into(), time: crate::clock::wall_time().seconds() }))
    }

    async fn list_workers(&self, request: Request<v1::WorkersRequest>) -> Reply<v1::Workers> {
        let with_history = request.get_ref().with_history;
        self.ask(move |engine| Ok(v1::Workers { workers: explain::lab::workers(engine, with_history) }))
            .await
            .map(Response::new)
    }

    async fn drain(&self, request: Request<v1::DrainRequest>) -> Reply<v1::Nothing> {
        let v1::DrainRequest { worker, now } = request.into_inner();
        self.order(move |engine| Ok(Event::Drain { worker: find_worker(engine, &worker)?, now })).await
    }

    async fn resume(&self, request: Request<v1::DrainRequest>) -> Reply<v1::Nothing> {
        self.order(move |engine| Ok(Event::Resume(find_worker(engine, &request.get_ref().worker)?))).await
    }

    async fn gc(&self, request: Request<v1::GcRequest>) -> Reply<v1::Collected> {
        tidying::gc(self, caller(&request), request.into_inner()).await.map(Response::new)
    }

    async fn measure_disk(&self, _: Request<v1::Nothing>) -> Reply<v1::DiskUse> {
        tidying::measure(self).await.map(Response::new)
    }
}
