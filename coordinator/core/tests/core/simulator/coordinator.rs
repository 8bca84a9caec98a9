//! The real core in a shell whose disk loses whatever has not been synced.

use std::collections::BTreeMap;
use std::sync::Arc;

use fanwave_core::*;
use fanwave_plan::{Micros, Name, Plan};
use fastrand::Rng;

use super::{Down, LEASE, Oracle, Up, Wire};
use crate::story::new_run;

struct Stored {
    plan: Arc<Plan>,
    lab: Vec<WorkerSpec>,
    submitted: Micros,
    /// As JSON, which is how the real store has them.
    entries: Vec<String>,
}

impl Stored {
    fn replay(&self, id: RunId) -> Run {
        let mut run = new_run(id, &self.plan, RunOptions::default(), &self.lab);
        run.submitted_at = self.submitted;
        self.entries.iter().for_each(|entry| run.apply(&serde_json::from_str(entry).unwrap()).unwrap());
        run
    }
}

#[derive(Default)]
pub struct Coordinator {
    boots: u32,
    runs: BTreeMap<RunId, Stored>,
    workers: BTreeMap<Name, WorkerRecord>,
    /// The rest is lost in a crash.
    core: Option<Core>,
    unsynced: Vec<Effect>,
    /// What the oracle has yet to hear of, in order.
    news: Vec<Effect>,
    wires: BTreeMap<WorkerId, usize>,
    ticked_at: Micros,
}

impl Coordinator {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn submissions(&self) -> usize {
        self.runs.len()
    }

    pub fn is_done(&self) -> bool {
        self.core.as_ref().is_some_and(|core| core.live_runs().is_empty()) && self.unsynced.is_empty()
    }

    /// Some of what was not known to be durable may have reached the disk.
    pub fn crash(&mut self, wires: &mut [Wire], random: &mut Rng, oracle: &mut Oracle) {
        self.unsynced.truncate(if random.bool() { 0 } else { random.usize(..=self.unsynced.len()) });
        self.write(oracle);
        oracle.crashed();
        self.core = None;
        std::mem::take(&mut self.wires).into_values().for_each(|wire| wires[wire].broken = true);
    }

    fn write(&mut self, oracle: &mut Oracle) {
        self.news.drain(..).for_each(|effect| oracle.decided(&effect, |run| self.runs[&run].plan.clone()));
        for effect in self.unsynced.drain(..) {
            match effect {
                Effect::Record(run, entry) => {
                    oracle.stored(run, &entry, self.boots);
                    self.runs.get_mut(&run).unwrap().entries.push(serde_json::to_string(&entry).unwrap());
                }
                Effect::Remember(record) => _ = self.workers.insert(record.spec.name.clone(), record),
                Effect::Forget(name) => _ = self.workers.remove(&name),
                other => unreachable!("{other:?} is not stored"),
            }
        }
    }

    fn boot(&mut self, now: Micros) {
        self.boots += 1;
        let mut core = Core::new(Config { lease: LEASE }, self.boots, now);
        self.workers.values().for_each(|record| core.restore_worker(record.clone()));
        self.runs.iter().for_each(|(&id, stored)| core.restore_run(stored.replay(id)));
        self.core = Some(core);
    }

    pub fn step(&mut self, now: Micros, syncs: bool, wires: &mut [Wire], random: &mut Rng, oracle: &mut Oracle) {
        let Some(core) = &self.core else {
            return if random.u8(..20) == 0 {
                self.boot(now)
            };
        };
        let recorded = core.recorded();
        self.news.drain(..).for_each(|effect| oracle.decided(&effect, |run| self.runs[&run].plan.clone()));
        if syncs {
            self.write(oracle);
            self.tell(Event::Synced(recorded), now, wires, random);
        }
        if now - self.ticked_at >= Micros::from_millis(500) {
            self.ticked_at = now;
            self.wires.values().for_each(|&wire| wires[wire].down.push_back(Down::Ping));
            self.tell(Event::Tick, now, wires, random);
        }
        self.core.as_mut().unwrap().schedule(now);
        self.carry_out(now, wires, random);
        self.news.drain(..).for_each(|effect| oracle.decided(&effect, |run| self.runs[&run].plan.clone()));
    }

    pub fn submit(&mut self, plan: Arc<Plan>, lab: Vec<WorkerSpec>, now: Micros, wires: &mut [Wire], random: &mut Rng) {
        if self.core.is_some() {
            let id = RunId(self.runs.len() as u64);
            let run =
                self.runs.entry(id).or_insert(Stored { plan, lab, submitted: now, entries: Vec::new() }).replay(id);
            self.tell(Event::Submitted(Box::new(run)), now, wires, random);
        }
    }

    pub fn hear(&mut self, wire: usize, message: Up, now: Micros, wires: &mut [Wire], random: &mut Rng) {
        let Some(core) = &mut self.core else { return wires[wire].broken = true };
        let known = self.wires.iter().find(|(_, current)| **current == wire).map(|(worker, _)| *worker);
        match (message, known) {
            (Up::Hello(hello), None) => {
                let name = hello.spec.name.clone();
                match core.handle(now, Event::Hello(hello)) {
                    Ok(()) => _ = self.wires.insert(core.lab().id_of(&name).unwrap(), wire),
                    Err(_) => wires[wire].broken = true,
                }
                wires[wire].down.push_back(Down::Welcome);
                self.carry_out(now, wires, random);
            }
            (Up::Beat, Some(worker)) => self.tell(Event::Heard(worker, Load::default()), now, wires, random),
            (Up::Result(attempt, report), Some(worker)) => {
                self.tell(Event::Finished(worker, attempt, report), now, wires, random)
            }
            (Up::Hello(_), Some(_)) | (_, None) => {}
        }
    }

    /// What people do to a lab while it works.
    pub fn meddle(&mut self, now: Micros, wires: &mut [Wire], random: &mut Rng) {
        let Some(core) = &self.core else { return };
        let worker = random.choice(core.lab().iter().map(|(id, _)| id).collect::<Vec<_>>());
        let event = match random.u8(..6) {
            0 => random.choice(core.live_runs()).map(|run| Event::Cancel(run.id)),
            1 => worker.map(|worker| Event::Drain { worker, now: random.bool() }),
            _ => worker.map(Event::Resume),
        };
        event.into_iter().for_each(|event| self.tell(event, now, wires, random));
    }

    pub fn heal(&mut self, now: Micros, wires: &mut [Wire], random: &mut Rng) {
        let drained = self
            .core
            .iter()
            .flat_map(|core| core.lab().iter())
            .find(|(_, worker)| worker.is_drained())
            .map(|(id, _)| id);
        drained.into_iter().for_each(|worker| self.tell(Event::Resume(worker), now, wires, random));
    }

    fn tell(&mut self, event: Event, now: Micros, wires: &mut [Wire], random: &mut Rng) {
        self.core.as_mut().unwrap().handle(now, event).unwrap();
        self.carry_out(now, wires, random);
    }

    fn carry_out(&mut self, now: Micros, wires: &mut [Wire], random: &mut Rng) {
        let (core, mut effects) = (self.core.as_mut().unwrap(), Vec::new());
        core.take_effects(&mut effects);
        if !effects.is_empty() {
            core.assert_invariants();
        }
        let approvals =
            core.live_runs().iter().filter_map(|run| Some(Event::Approve(run.id, run.awaiting_approval()?)));
        let mut answers: Vec<Event> = approvals.take(usize::from(random.u8(..4) == 0)).collect();
        for effect in effects {
            self.news.push(effect.clone());
            let (worker, message) = match effect {
                Effect::Start(start) => (start.worker, Down::Start(start)),
                Effect::Stop(worker, attempt) => (worker, Down::Stop(attempt)),
                Effect::Release(worker, attempt) => (worker, Down::Release(attempt)),
                other => {
                    match other {
                        Effect::Disconnect(worker) => {
                            self.wires.remove(&worker).into_iter().for_each(|wire| wires[wire].broken = true)
                        }
                        Effect::LookUp(run, task) => {
                            let hit = Reuse::Hit(Yield { fingerprint: random.u64(..2), items: 0 }, None);
                            answers.push(Event::LookedUp(run, task, if random.bool() { hit } else { Reuse::Miss }));
                        }
                        Effect::Sync => {}
                        stored => self.unsynced.push(stored),
                    }
                    continue;
                }
            };
            self.wires.get(&worker).into_iter().for_each(|&wire| wires[wire].down.push_back(message.clone()));
        }
        answers.into_iter().for_each(|answer| self.tell(answer, now, wires, random));
    }

    /// Every acknowledged run has ended, and its journal alone tells the same story as memory does.
    pub fn assert_store_holds_every_run(&self) {
        for (&id, stored) in &self.runs {
            let (replayed, live) =
                (stored.replay(id), self.core.as_ref().unwrap().run(id).expect("no acknowledged run is lost"));
            let states = |run: &Run| {
                (
                    run.state(),
                    run.settled().to_vec(),
                    run.plan.ids().map(|unit| run.unit_state(unit)).collect::<Vec<_>>(),
                )
            };
            assert_ne!(replayed.state(), RunState::InProgress);
            assert_eq!(states(&replayed), states(live), "the journal rebuilds run {id}");
        }
    }
}
