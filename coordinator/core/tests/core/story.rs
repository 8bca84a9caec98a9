//! The words that the tests are told in: a lab, a plan, events, and what starts where.

use std::sync::Arc;

use fanwave_core::*;
use fanwave_plan::{Links, Micros, Plan, Resources, Thresholds, UnitMap, bytes_from_gb};
use serde_json::{Value, json};

pub const GB: u64 = 1 << 30;

pub fn worker(name: &str, cpu: u64, ram_gb: u64) -> WorkerSpec {
    let total = Resources { millicores: cpu * 1000, ram_bytes: ram_gb * GB, disk_bytes: 100 * GB };
    WorkerSpec { name: name.into(), total, shared: true, ..Default::default() }
}

pub fn with_gpus(spec: WorkerSpec, vram_gb: &[f64]) -> WorkerSpec {
    let gpu = |(n, gb): (usize, &f64)| Gpu {
        id: format!("{}-gpu{n}", spec.name).into(),
        name: "gpu".into(),
        vram_bytes: bytes_from_gb(*gb),
        kind: GpuKind::Card,
    };
    WorkerSpec { gpus: vram_gb.iter().enumerate().map(gpu).collect(), ..spec.clone() }
}

/// A plan of command units, which need not spell out `run`.
pub fn plan(units: Value) -> Arc<Plan> {
    let with_run = |unit: &Value| {
        let mut unit = unit.clone();
        unit["run"] = json!("true");
        unit
    };
    let map = json!({"units": units.as_array().unwrap().iter().map(with_run).collect::<Vec<_>>()});
    Arc::new(UnitMap::new(map.to_string()).check(Links::Ignore, &Thresholds::default()).unwrap())
}

/// `count` units named `prefix0`, `prefix1` and so on.
pub fn many(prefix: &str, count: usize, needs: Value) -> Vec<Value> {
    (0..count).map(|n| json!({"id": format!("{prefix}{n}"), "needs": needs})).collect()
}

pub fn new_run(id: RunId, plan: &Arc<Plan>, options: RunOptions, lab: &[WorkerSpec]) -> Run {
    Run::new(id, plan.clone(), options, Estimates::new(plan), lab)
}

pub fn completed() -> Outcome {
    Outcome::Completed(Yield::default())
}

pub fn exit_1() -> Outcome {
    Outcome::Failed(Failure::new(FailureKind::ExitCode, "exit code 1"))
}

pub struct Story {
    pub core: Core,
    pub now: Micros,
    /// Started and not finished, oldest first.
    pub running: Vec<Start>,
    pub stopped: Vec<AttemptId>,
    pub transfers: Vec<(WorkerId, AttemptId, Transfer)>,
    pub prefetches: Vec<Start>,
    pub journal: Vec<(RunId, Entry)>,
    pub remembered: Vec<WorkerRecord>,
    /// While set, nothing becomes durable.
    pub disk_is_stuck: bool,
    unseen: Vec<String>,
    runs: u64,
    dials: u64,
}

impl Story {
    pub fn on(lab: impl IntoIterator<Item = WorkerSpec>) -> Self {
        let mut story = Self::with(Core::new(Config::default(), AttemptId(1), Micros::ZERO));
        lab.into_iter().for_each(|spec| story.join(spec, Vec::new()));
        story
    }

    pub fn with(core: Core) -> Self {
        let (running, stopped, journal, remembered, unseen) = Default::default();
        Self {
            core,
            now: Micros::ZERO,
            running,
            stopped,
            journal,
            remembered,
            disk_is_stuck: false,
            transfers: Vec::new(),
            prefetches: Vec::new(),
            unseen,
            runs: 0,
            dials: 0,
        }
    }

    pub fn hello(&mut self, spec: WorkerSpec, claims: Vec<Claim>) -> Hello {
        self.dials += 1;
        Hello { spec, home: 1, session: 1, dial: self.dials, claims, ..Hello::default() }
    }

    pub fn join(&mut self, spec: WorkerSpec, claims: Vec<Claim>) {
        let hello = self.hello(spec, claims);
        self.tell(Event::Hello(Box::new(hello)));
    }

    pub fn id(&self, worker: &str) -> WorkerId {
        self.core.lab().id_of(worker).unwrap()
    }

    pub fn submit(&mut self, units: impl Into<Value>) -> RunId {
        self.submit_with(units, RunOptions::default())
    }

    pub fn submit_with(&mut self, units: impl Into<Value>, options: RunOptions) -> RunId {
        self.runs += 1;
        let mut run = new_run(RunId(self.runs), &plan(units.into()), options, &self.core.lab().specs());
        run.set_submitted_at(self.now);
        self.tell(Event::Submitted(Box::new(run)));
        RunId(self.runs)
    }

    pub fn tell(&mut self, event: Event) {
        self.core.handle(self.now, event).unwrap();
        self.core.assert_invariants();
        self.core.schedule(self.now);
        self.core.assert_invariants();
        let (mut effects, mut wants_sync) = (Vec::new(), false);
        self.core.take_effects(&mut effects);
        for effect in effects {
            match effect {
                Effect::Start(start) => {
                    self.unseen.push(format!("{}@{}", self.name(&start), self.core.lab()[start.worker].spec().name));
                    self.running.push(start);
                }
                Effect::Stop(_, attempt) => self.stopped.push(attempt),
                Effect::Record(run, entry) => self.journal.push((run, entry)),
                Effect::Remember(record) => self.remembered.push(record),
                Effect::Sync => wants_sync = true,
                Effect::Transfer(worker, id, transfer) => self.transfers.push((worker, id, transfer)),
                Effect::Prefetch(start) => self.prefetches.push(start),
                Effect::Produced { .. }
                | Effect::Discarded(..)
                | Effect::Unpin(..)
                | Effect::Forget(_)
                | Effect::Release(..)
                | Effect::Disconnect(_)
                | Effect::WarmUp(_)
                | Effect::Divide(..)
                | Effect::LookUp(..) => {}
            }
        }
        if wants_sync && !self.disk_is_stuck {
            self.tell(Event::Synced(self.core.recorded()));
        }
    }

    pub fn name(&self, start: &Start) -> String {
        let unit = &self.core.run(start.run).unwrap().plan()[start.task.unit].id;
        match start.task.part {
            Part::Whole => unit.to_string(),
            Part::List => format!("{unit}:list"),
            Part::Join => format!("{unit}:join"),
            Part::Judge => format!("{unit}:judge"),
            Part::Finish => format!("{unit}:finish"),
            Part::Batch { first, count } => format!("{unit}[{first}+{count}]"),
        }
    }

    /// What has started since this was last asked, as `task@worker`.
    pub fn started(&mut self) -> Vec<String> {
        std::mem::take(&mut self.unseen)
    }

    pub fn start_of(&self, task: &str) -> Start {
        self.running
            .iter()
            .find(|start| self.name(start) == task)
            .unwrap_or_else(|| panic!("{task} is not running"))
            .clone()
    }

    pub fn end(&mut self, task: &str, outcome: Outcome) {
        self.report(task, Report::new(outcome, Micros::ZERO));
    }

    pub fn report(&mut self, task: &str, report: Report) {
        let start = self.start_of(task);
        self.running.retain(|other| *other != start);
        self.tell(Event::Finished(start.worker, start.attempt, report));
    }

    pub fn complete(&mut self, task: &str) {
        self.end(task, completed());
    }

    pub fn oldest(&self) -> Option<String> {
        self.running.first().map(|start| self.name(start))
    }

    /// Time passes, with a tick each second, and a heartbeat from each worker but the `silent` ones.
    pub fn wait(&mut self, seconds: u64, silent: &[&str]) {
        for _ in 0..seconds {
            self.now += Micros::from_secs(1);
            let heard = self.core.lab().iter().filter(|(_, worker)| !silent.contains(&worker.spec().name.as_str()));
            let beats: Vec<_> = heard.map(|(id, worker)| Event::Heard(id, worker.load().clone())).collect();
            beats.into_iter().chain([Event::Tick]).for_each(|event| self.tell(event));
        }
    }

    pub fn run(&self, id: RunId) -> &Run {
        self.core.run(id).unwrap()
    }

    pub fn state(&self, run: RunId, unit: &str) -> UnitState {
        self.run(run).unit_state(self.run(run).plan().find(unit).unwrap())
    }

    pub fn failure(&self, run: RunId, unit: &str) -> &Failure {
        self.run(run).failures_of(self.run(run).plan().find(unit).unwrap()).next_back().unwrap().1
    }

    /// Each worker's answer to a waiting unit.
    pub fn why(&self, run: RunId, unit: &str) -> Vec<Option<Obstacle>> {
        let run = self.run(run);
        let obstacles = self.core.obstacles(run, run.next_task(run.plan().find(unit).unwrap()).id, self.now);
        obstacles.into_iter().map(|(_, obstacle)| obstacle).collect()
    }
}
