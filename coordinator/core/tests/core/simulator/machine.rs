//! A worker that keeps the protocol, and whose every result differs from every other.

use std::collections::BTreeMap;

use fanwave_core::*;
use fanwave_plan::Micros;
use fastrand::Rng;

use super::{Down, LEASE, Oracle, Up, Wire};
use crate::story::exit_1;

struct Held {
    start: Start,
    started: Micros,
    ends: Micros,
    stopped: bool,
    report: Option<Report>,
}

pub struct Machine {
    index: usize,
    pub spec: WorkerSpec,
    session: u64,
    dials: u64,
    pub wire: Option<usize>,
    heard_at: Micros,
    beat_at: Micros,
    pub cut_off_until: Micros,
    held: BTreeMap<AttemptId, Held>,
}

impl Machine {
    pub fn new(index: usize, spec: WorkerSpec) -> Self {
        let (heard_at, beat_at, cut_off_until, held) = Default::default();
        Self { index, spec, session: 1, dials: 0, wire: None, heard_at, beat_at, cut_off_until, held }
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    /// Running attempts die. Results survive if they had been written down.
    pub fn crash(&mut self, back_at: Micros, keeps_results: bool) {
        self.held.retain(|_, held| keeps_results && held.report.is_some());
        (self.session, self.dials, self.wire, self.cut_off_until) = (self.session + 1, 0, None, back_at);
    }

    pub fn hear(&mut self, wire: usize, message: Down, now: Micros, random: &mut Rng, oracle: &mut Oracle) {
        if self.wire != Some(wire) {
            return;
        }
        self.heard_at = now;
        match message {
            Down::Start(start) if !self.held.contains_key(&start.attempt) => {
                oracle.began(&start);
                let ends = now + Micros::from_millis(if random.u8(..10) == 0 { 15_000 } else { random.u64(..3000) });
                self.held.insert(start.attempt, Held { start, started: now, ends, stopped: false, report: None });
            }
            Down::Stop(attempt) => self
                .held
                .get_mut(&attempt)
                .into_iter()
                .for_each(|held| (held.stopped, held.ends) = (true, held.ends.min(now))),
            Down::Release(attempt) => self.held.retain(|&id, held| id != attempt || held.report.is_none()),
            Down::Start(_) | Down::Welcome | Down::Ping => {}
        }
    }

    pub fn step(&mut self, now: Micros, wires: &mut Vec<Wire>, random: &mut Rng, oracle: &mut Oracle) {
        let mut said = Vec::new();
        for (&id, held) in self.held.iter_mut().filter(|(_, held)| held.report.is_none() && held.ends <= now) {
            let outcome = match random.u8(..40) {
                _ if held.stopped => Outcome::Interrupted,
                0 | 1 => exit_1(),
                2 => Outcome::OutOfMemory { peak_bytes: 1 << 29 },
                _ => Outcome::Completed(Yield {
                    fingerprint: id.0,
                    items: if held.start.task.part == Part::List { 7 } else { 0 },
                }),
            };
            oracle.ran(&held.start);
            said.push(Up::Result(
                id,
                held.report.insert(Report { spent: Default::default(), outcome, took: now - held.started }).clone(),
            ));
        }
        if now - self.beat_at >= Micros::from_secs(1) {
            self.beat_at = now;
            said.push(Up::Beat);
        }
        let is_cut_off = now < self.cut_off_until;
        if let Some(wire) = self.wire {
            wires[wire].up.extend(said);
            wires[wire].broken |= is_cut_off;
        }
        if !is_cut_off
            && (self.wire.is_none()
                || now - self.heard_at > (Config { lease: LEASE }).patience()
                || random.u8(..10) == 0 && wires[self.wire.unwrap()].broken)
        {
            self.dial(now, wires);
        }
    }

    fn dial(&mut self, now: Micros, wires: &mut Vec<Wire>) {
        (self.dials, self.heard_at, self.wire) = (self.dials + 1, now, Some(wires.len()));
        let claim = |Held { start, started, report, .. }: &Held| {
            let Start { attempt, run, task, basis, booking, .. } = start.clone();
            Claim { attempt, run, task, basis, booking, age: now - *started, report: report.clone() }
        };
        let claims = self.held.values().map(claim).collect();
        let hello = Hello {
            spec: self.spec.clone(),
            home: self.index as u64,
            session: self.session,
            dial: self.dials,
            load: Load::default(),
            claims,
        };
        let up = [Up::Hello(Box::new(hello))].into();
        wires.push(Wire { machine: self.index, up, down: Default::default(), broken: false, stalled_until: now });
    }
}
