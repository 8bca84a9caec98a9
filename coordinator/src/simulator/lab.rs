//! The real engine, with a disk that loses whatever has not been synced and answers late.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use fanwave_blobs::Digest;
use fanwave_core::{
    AttemptId, Config, Core, Event, Hold, Load, Record, Resolved, Run, RunId, RunOptions, RunState, TaskState, Wish,
    WorkerSpec,
};
use fanwave_plan::Micros;
use fanwave_proto::v1;

use super::disk::Disk;
use super::network::Up;
use super::oracle::Credits;
use super::{Context, LEASE, plans};
use crate::convert::{self, Note};
use crate::engine::{ConnectionId, Engine, Message, Order, Output, Settings, StoreState};
use crate::reuse::{Dividing, Earlier, Lookup};
use crate::run_data::RunData;
use crate::stored::{Change, RunRow, StoredPlan};

const MOST_RUNS: usize = 6;

/// What is lost in a crash.
struct Process {
    engine: Engine,
    first_attempt: u64,
    /// Each commit is written whole or not at all. Beside it is the count of records that it completes.
    unsynced: VecDeque<(Vec<Change>, u64)>,
    synced: u64,
    lookups: Vec<Vec<Lookup>>,
    divisions: Vec<Dividing>,
    links: BTreeSet<ConnectionId>,
    ticked_at: Micros,
}

pub struct Lab {
    index: usize,
    workers: Vec<WorkerSpec>,
    ids_collide: bool,
    disk: Disk,
    older_copy: Option<Disk>,
    full_until: Micros,
    has_written: bool,
    process: Option<Process>,
}

impl Lab {
    pub fn new(index: usize, workers: Vec<WorkerSpec>, ids_collide: bool) -> Self {
        Self {
            index,
            workers,
            ids_collide,
            disk: Disk::default(),
            older_copy: None,
            full_until: Micros::ZERO,
            has_written: false,
            process: None,
        }
    }

    pub fn engine_mut(&mut self) -> Option<&mut Engine> {
        self.process.as_mut().map(|process| &mut process.engine)
    }

    pub fn is_done(&self) -> bool {
        self.process.as_ref().is_some_and(|own| own.engine.core().live_runs().is_empty() && own.unsynced.is_empty())
    }

    /// Some of what was not known to be durable may have reached the disk.
    pub fn crash(&mut self, context: &mut Context) {
        let Some(mut process) = self.process.take() else { return };
        let written = if context.random.bool() { 0 } else { context.random.usize(..=process.unsynced.len()) };
        context.oracle.saw_if(written < process.unsynced.len(), "lost writes");
        process.write(written, &mut self.disk, context);
        process.links.into_iter().for_each(|link| context.network.close(link));
    }

    pub fn fill_disk_until(&mut self, time: Micros) {
        self.full_until = time;
    }

    pub fn copy_store(&mut self) {
        self.older_copy = Some(self.disk.clone());
    }

    pub fn put_back_older_store(&mut self, context: &mut Context) {
        let Some(copy) = self.older_copy.clone() else { return };
        self.crash(context);
        // The machines would otherwise still get starts from the lost part of the store's history.
        context.network.cut_all_to(self.index);
        context.oracle.forget_starts(&self.disk.credits, &copy.credits);
        context.oracle.saw_if(true, "stores put back");
        // The large blobs are files, which stay.
        let blobs = std::mem::take(&mut self.disk.blobs);
        self.disk = copy;
        self.disk.blobs = blobs;
    }

    fn boot(&mut self, context: &mut Context) {
        let now = context.now;
        let first_attempt = if self.ids_collide {
            self.disk.next_boot(Micros::ZERO, 0)
        } else {
            self.disk.next_boot(now, context.random.u32(..))
        };
        let mut core = Core::new(Config { lease: LEASE }, first_attempt, now);
        self.disk.workers().for_each(|record| core.restore_worker(record.clone()));
        let mut engine = Engine::new(
            Settings { embedded: false, lines_per_snapshot: 20, lines_per_snapshot_record: 0 },
            core,
            Vec::new(),
            now,
        );
        for id in self.disk.run_ids().filter(|&id| !self.disk.has_ended(id)) {
            let uses_snapshot = !context.one_in(4);
            context.oracle.saw_if(uses_snapshot && self.disk.has_snapshot(id), "restarts from a snapshot");
            let mut loaded = self.disk.load(id, uses_snapshot);
            loaded.prepare(Earlier::default(), &[]);
            engine.handle(Message::Restored(Box::new(loaded)));
        }
        let (unsynced, lookups, links) = Default::default();
        self.process = Some(Process {
            engine,
            first_attempt: first_attempt.0,
            unsynced,
            synced: 0,
            divisions: Vec::new(),
            lookups,
            links,
            ticked_at: now,
        });
    }

    pub fn step(&mut self, context: &mut Context) {
        let is_full = context.now < self.full_until;
        let Some(process) = &mut self.process else {
            if context.one_in(20) {
                self.boot(context);
            }
            return;
        };
        process.engine.set_time(context.now);
        if !process.unsynced.is_empty() && context.one_in(if context.is_stormy { 12 } else { 2 }) {
            context.oracle.saw_if(is_full, "writes to a full disk");
            self.has_written = true;
            process.write(if is_full { 0 } else { process.unsynced.len() }, &mut self.disk, context);
            let error = is_full.then(|| "the disk is full".to_owned());
            process.engine.handle(Message::Stored(StoreState {
                records: process.synced,
                error,
                is_short_of_disk: is_full,
            }));
        }
        if !process.lookups.is_empty() && context.one_in(3) {
            let batch = process.lookups.swap_remove(context.random.usize(..process.lookups.len()));
            process
                .engine
                .handle(Message::LookedUp(batch.into_iter().map(|lookup| lookup.answer(&self.disk)).collect()));
        }
        if !process.divisions.is_empty() && context.one_in(3) {
            let job = process.divisions.swap_remove(context.random.usize(..process.divisions.len()));
            process.engine.handle(Message::Divided(job.run, job.unit, job.answer(&self.disk)));
        }
        if context.now - process.ticked_at >= Micros::from_millis(500) {
            process.ticked_at = context.now;
            process.engine.handle(Message::Tick { is_short_of_disk: is_full });
        }
        if let Some(&link) = process.links.iter().find(|&&link| !context.network.is_open(link))
            && context.one_in(30)
        {
            process.links.remove(&link);
            process.engine.handle(Message::HungUp(link));
        }
        let live = process.engine.core().live_runs();
        if let Some(approval) = live.iter().find_map(|run| Some(Event::Approve(run.id(), run.awaiting_approval()?)))
            && context.one_in(4)
        {
            process.engine.obey(approval).unwrap();
        }
        let held = process.engine.core().live_runs().iter().find(|run| run.is_held()).map(|run| run.id());
        if let Some(run) = held
            && context.one_in(8)
        {
            process.engine.obey(Event::Hold(run, None)).unwrap();
        }
        process.engine.schedule();
        process.hand_on(&self.disk, context);
    }

    pub fn submit(&mut self, context: &mut Context) {
        let Some(process) = self.process.as_mut().filter(|_| self.disk.run_ids().len() < MOST_RUNS) else { return };
        let id = RunId(context.random.u64(1..1 << 40));
        let plan = Arc::new(plans::random_plan(&mut context.random, &self.workers[0].name));
        let options = RunOptions::default();
        let stored = StoredPlan { resolved: Resolved::new(id, plan, &options, &self.workers), options };
        let submission = v1::Submission { run: id.0, ..Default::default() };
        let row = RunRow {
            submission,
            submitted: context.now,
            ticket: String::new(),
            item_lists: Default::default(),
            summary: None,
            fetched: false,
            age: fanwave_plan::Age::New,
        };
        self.disk.add_run(row, &stored);
        let mut loaded = self.disk.load(id, false);
        loaded.prepare(Earlier::default(), &[]);
        process.engine.set_time(context.now);
        process.engine.handle(Message::Submitted(Box::new(loaded)));
    }

    pub fn hear(&mut self, link: ConnectionId, message: &Up, context: &mut Context) {
        let Some(process) = &mut self.process else { return context.network.close(link) };
        process.engine.set_time(context.now);
        match message {
            Up::Hello(opening) => {
                if !context.network.is_open(link) || !process.links.insert(link) {
                    return;
                }
                let mut greeting = convert::greeting((**opening).clone()).unwrap();
                greeting.leave_out_stored(|blob| self.disk.blobs.contains(&blob));
                if process.engine.greet(link, greeting).is_err() {
                    context.network.close(link);
                }
            }
            Up::Load => {
                process.engine.handle(Message::Heard(link, Note::Load { load: Load::default(), warning: None }))
            }
            Up::Holds(holdings) => {
                process.engine.handle(Message::Heard(link, Note::Holds(convert::holdings(holdings).unwrap())))
            }
            Up::TransferEnded(ended) => {
                process.engine.handle(Message::Heard(link, convert::transfer_ended(ended.clone())))
            }
            Up::Result(result) => {
                process.engine.handle(Message::Heard(link, Note::Result(Box::new(convert::returned(result).unwrap()))));
            }
        }
        process.hand_on(&self.disk, context);
    }

    /// What people do to a lab while it works.
    pub fn meddle(&mut self, context: &mut Context) {
        let Some(process) = &mut self.process else { return };
        let core = process.engine.core();
        let worker = context.random.choice(core.lab().iter().map(|(id, _)| id).collect::<Vec<_>>());
        let event = match context.random.u8(..9) {
            0 => context.random.choice(core.live_runs()).map(|run| Event::Cancel(run.id())),
            1 => worker.map(|worker| Event::Drain { worker, now: context.random.bool() }),
            2 => worker.map(Event::Forget),
            3 => {
                let hold = if context.random.bool() { Hold::StopRunning } else { Hold::LetFinish };
                context.random.choice(core.live_runs()).map(|run| Event::Hold(run.id(), Some(hold)))
            }
            4 => context
                .random
                .choice(core.live_runs())
                .map(|run| Event::Prioritise(run.id(), context.random.i32(-1..2))),
            _ => worker.map(Event::Resume),
        };
        let _refused_if_the_worker_is_there = event.map(|event| process.engine.obey(event));
        process.hand_on(&self.disk, context);
    }

    pub fn heal(&mut self, context: &mut Context) {
        let Some(process) = &mut self.process else { return };
        let drained = process.engine.core().lab().iter().find(|(_, worker)| worker.is_drained()).map(|(id, _)| id);
        if let Some(worker) = drained {
            process.engine.obey(Event::Resume(worker)).unwrap();
            process.hand_on(&self.disk, context);
        }
    }

    /// Every acknowledged run has ended, and its journal, its snapshot and memory tell the same story.
    pub fn assert_store_holds_every_run(&self, context: &mut Context) {
        for id in self.disk.run_ids() {
            let replayed = self.disk.load(id, false);
            assert_ne!(replayed.run().state(), RunState::InProgress, "no acknowledged run is lost");
            let story = story_of(replayed.run(), replayed.data());
            super::answers::check_times(replayed.run(), &context.oracle);
            let resumed = self.disk.load(id, true);
            assert_eq!(story_of(resumed.run(), resumed.data()), story, "a snapshot stands for its lines");
            if let Some((run, data)) = self.process.as_ref().and_then(|process| process.engine.run(id)) {
                assert_eq!(story_of(run, data), story, "the journal rebuilds the run");
            }
            context.oracle.saw_if(replayed.run().state() == RunState::Completed, "completed runs");
        }
    }
}

/// The calls about large blobs.
impl Lab {
    pub fn credits(&self) -> &Credits {
        &self.disk.credits
    }

    pub fn take_has_written(&mut self) -> bool {
        std::mem::take(&mut self.has_written)
    }

    pub fn has_blob(&self, blob: Digest) -> bool {
        self.disk.blobs.contains(&blob)
    }

    /// Says whether there was room.
    pub fn store_blob(&mut self, blob: Digest, context: &mut Context) -> bool {
        if context.now < self.full_until && !self.has_blob(blob) {
            return false;
        }
        self.disk.blobs.insert(blob);
        if let Some(process) = &mut self.process {
            process.engine.handle(Message::InStore(vec![blob]));
            process.hand_on(&self.disk, context);
        }
        true
    }

    pub fn locate(
        &mut self,
        worker: &str,
        id: AttemptId,
        wish: Wish,
        failed: &[String],
        context: &mut Context,
    ) -> Option<v1::Routes> {
        let process = self.process.as_mut()?;
        let core = process.engine.core();
        core.fetcher(id).filter(|(own, _)| core.lab().id_of(worker) == Some(*own))?;
        let routes = process.engine.locate(id, &[wish], failed, &[]);
        process.hand_on(&self.disk, context);
        routes
    }

    pub fn vouches(&self, pass: &v1::Pass, session: u64, worker: &str, blob: Digest) -> bool {
        let request = v1::PeerRequest { name: worker.into(), secret: pass.secret.clone(), ..Default::default() };
        let asked = v1::VouchRequest { name: pass.name.clone(), session, request: Some(request) };
        self.process.as_ref().is_some_and(|process| process.engine.vouches(&asked, &[blob]))
    }

    pub fn is_lost(&mut self, blob: Digest) -> bool {
        self.process.as_mut().is_some_and(|process| process.engine.want(&[blob]).is_some())
    }
}

fn story_of(run: &Run, data: &RunData) -> impl PartialEq + std::fmt::Debug + use<> {
    let completed = run.tasks().filter(|task| task.state == TaskState::Completed);
    let mut completed: Vec<_> =
        completed.map(|task| (task.id, task.placement, task.ended, data.products().get(task.id))).collect();
    completed.sort_by_key(|(task, ..)| *task);
    let units: Vec<_> = run.plan().ids().map(|unit| (run.plan()[unit].id.clone(), run.unit_state(unit))).collect();
    (run.state(), run.settled().to_vec(), units, completed)
}

impl Process {
    fn write(&mut self, commits: usize, disk: &mut Disk, context: &mut Context) {
        for (changes, records) in self.unsynced.drain(..commits) {
            for change in changes {
                if let Change::Line(id, line) = &change
                    && line.0.record.task().is_some()
                {
                    let run = self.engine.core().run(*id).expect("a run stays in memory until it is durable");
                    context.oracle.stored(&mut disk.credits, *id, run.plan(), line);
                    let is_inherited = matches!(&line.0.record, Record::Ended { placement, .. } if placement.attempt.0 < self.first_attempt);
                    context.oracle.saw_if(is_inherited, "attempts that outlived their coordinator");
                }
                disk.write(change);
            }
            self.synced = records;
        }
    }

    fn hand_on(&mut self, disk: &Disk, context: &mut Context) {
        let outputs = self.engine.take_outputs();
        if outputs.iter().any(|output| !matches!(output, Output::Send(_, Order::Ping))) && context.one_in(8) {
            self.engine.core().assert_invariants();
        }
        let mut orders = Vec::new();
        for output in outputs {
            match output {
                Output::Send(link, order) => orders.push((link, order)),
                Output::Close(link) => context.network.close(link),
                Output::Store { changes, records, .. } => self.unsynced.push_back((changes, records)),
                Output::LookUp(lookups) => self.lookups.push(lookups),
                Output::Divide(job) => self.divisions.push(*job),
                Output::Discard(_) => {}
            }
        }
        for (link, order) in orders {
            self.check(&order, disk, context.network.machine_on(link));
            context.network.send_down(link, order);
        }
        for run in self.engine.runs_in_memory() {
            assert!(
                !self.engine.durable(run.id()).has_ended || disk.has_ended(run.id()),
                "an end is shown only once it is durable"
            );
        }
    }

    fn check(&self, order: &Order, disk: &Disk, machine: Option<String>) {
        match order {
            Order::Start(assigned) => {
                let start = convert::claim(assigned.assignment.attempt.clone().expect("it has one"), 0);
                assert!(!disk.credits.has_result_for(start.run, start.task), "no completed task runs again");
                let is_irreversible = assigned.assignment.attempt.as_ref().is_some_and(|head| head.starts_once);
                assert!(
                    !is_irreversible || disk.credits.stands_behind(start.run, &assigned.assignment),
                    "an irreversible unit starts only on safe outputs"
                );
            }
            Order::Release(attempts) => {
                let is_released = |change: &Change| {
                    let Change::Line(_, line) = change else { return false };
                    let Record::Ended { placement, ending: fanwave_core::Ending::Completed(_), .. } = &line.0.record
                    else {
                        return false;
                    };
                    attempts.contains(&placement.attempt) && machine.as_deref() == Some(placement.worker.as_str())
                };
                let mut unsynced = self.unsynced.iter().flat_map(|(changes, _)| changes);
                assert!(!unsynced.any(is_released), "a worker keeps a result until it is durable");
            }
            Order::Unpin(blobs) => {
                assert!(blobs.iter().all(|blob| disk.blobs.contains(blob)), "only what is stored is unpinned")
            }
            Order::Welcome { .. }
            | Order::Stop(_)
            | Order::Ping
            | Order::Trim
            | Order::Prefetch(_)
            | Order::WarmUp(_)
            | Order::Survey(_)
            | Order::Transfer(..) => {}
        }
    }
}
