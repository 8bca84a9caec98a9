//! A worker that keeps the protocol, and whose every result differs from every other.

use std::collections::BTreeMap;

use fanwave_core::{Config, WorkerSpec};
use fanwave_plan::Micros;
use fanwave_proto::v1::assignment::Work;
use fanwave_proto::v1::completed::Results;
use fanwave_proto::v1::result::Outcome;
use fanwave_proto::{PROTOCOLS, digest, v1};

use super::network::{Up, name_of};
use super::oracle::Execution;
use super::{Context, LEASE, plans};
use crate::convert;
use crate::engine::{ConnectionId, Order};

const GB: u64 = 1 << 30;

struct Held {
    assignment: v1::Assignment,
    execution: Execution,
    started: Micros,
    ends: Micros,
    is_stopped: bool,
    result: Option<v1::Result>,
}

pub struct Machine {
    index: usize,
    has_gpu: bool,
    home_lab: usize,
    lab: usize,
    session: u64,
    dials: u64,
    link: Option<ConnectionId>,
    heard_at: Micros,
    beat_at: Micros,
    cut_off_until: Micros,
    held: BTreeMap<u64, Held>,
}

impl Machine {
    pub fn new(index: usize, lab: usize, has_gpu: bool) -> Self {
        let (heard_at, beat_at, cut_off_until, held) = Default::default();
        Self {
            index,
            has_gpu,
            home_lab: lab,
            lab,
            session: 1,
            dials: 0,
            link: None,
            heard_at,
            beat_at,
            cut_off_until,
            held,
        }
    }

    fn name(&self) -> String {
        name_of(self.index)
    }

    fn capacity(&self) -> v1::Capacity {
        let total = v1::Resources {
            millicores: 2000 + 1000 * (self.index as u64 % 3),
            ram_bytes: 8 * GB,
            disk_bytes: 100 * GB,
        };
        let gpu = v1::Gpu { id: "gpu".into(), vram_bytes: 24 * GB, ..Default::default() };
        v1::Capacity { total: Some(total), gpus: self.has_gpu.then_some(gpu).into_iter().collect() }
    }

    pub fn spec(&self) -> WorkerSpec {
        convert::with_capacity(
            WorkerSpec { name: self.name().into(), shared: true, ..Default::default() },
            self.capacity(),
        )
    }

    pub fn home_lab(&self) -> usize {
        self.home_lab
    }

    pub fn link(&self) -> Option<ConnectionId> {
        self.link
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    pub fn cut_off_until(&mut self, time: Micros) {
        self.cut_off_until = time;
    }

    /// Running attempts die. Results survive if they had been written down.
    pub fn crash(&mut self, back_at: Micros, keeps_results: bool) {
        self.held.retain(|_, held| keeps_results && held.result.is_some());
        self.restart();
        self.cut_off_until = back_at;
    }

    fn restart(&mut self) {
        self.session += 1;
        self.dials = 0;
        self.link = None;
    }

    /// It takes along all that it holds.
    pub fn change_labs(&mut self, context: &mut Context) {
        context.oracle.saw_if(!self.held.is_empty(), "leftovers taken to another lab");
        self.lab = 1 - self.lab;
        self.restart();
    }

    pub fn go_home(&mut self) {
        if std::mem::replace(&mut self.lab, self.home_lab) != self.home_lab {
            self.restart();
        }
    }

    pub fn hear(&mut self, link: ConnectionId, order: &Order, context: &mut Context) {
        if self.link != Some(link) {
            return;
        }
        self.heard_at = context.now;
        match order {
            Order::Start(assigned) => self.start(&assigned.assignment, context),
            Order::Stop(attempt) => {
                if let Some(held) = self.held.get_mut(&attempt.0) {
                    held.is_stopped = true;
                    held.ends = held.ends.min(context.now);
                }
            }
            Order::Release(attempts) => {
                self.held.retain(|id, held| held.result.is_none() || attempts.iter().all(|released| released.0 != *id));
            }
            Order::Welcome { .. } | Order::Ping => {}
        }
    }

    fn start(&mut self, assignment: &v1::Assignment, context: &mut Context) {
        let id = assignment.attempt.as_ref().expect("it has one").id;
        if let Some(held) = self.held.get(&id) {
            return assert_eq!(
                held.assignment, *assignment,
                "no start has the id of something else that its worker holds"
            );
        }
        let execution = context.oracle.began(assignment, &self.name());
        let takes = Micros::from_millis(if context.one_in(10) { 15_000 } else { context.random.u64(..3000) });
        let ends = context.now + takes.times(if assignment.unit == plans::LONG_LIST { 0.02 } else { 1.0 });
        let held = Held {
            assignment: assignment.clone(),
            execution,
            started: context.now,
            ends,
            is_stopped: false,
            result: None,
        };
        self.held.insert(id, held);
    }

    pub fn step(&mut self, context: &mut Context) {
        let now = context.now;
        let mut said = Vec::new();
        for (&attempt, held) in self.held.iter_mut().filter(|(_, held)| held.result.is_none() && held.ends <= now) {
            let outcome = Some(held.outcome(context));
            let result = v1::Result { attempt, took_micros: (now - held.started).0, outcome, ..Default::default() };
            said.push(Up::Result(Box::new(held.result.insert(result).clone())));
        }
        if now - self.beat_at >= Micros::from_secs(1) {
            self.beat_at = now;
            said.push(Up::Load);
        }
        if now < self.cut_off_until {
            return self.link.into_iter().for_each(|link| context.network.cut(link));
        }
        let Some(link) = self.link else { return self.dial(context) };
        said.into_iter().for_each(|message| context.network.send_up(link, message));
        let notices_the_end = !context.network.is_open(link) && context.one_in(10);
        if notices_the_end || now - self.heard_at > (Config { lease: LEASE }).patience() {
            self.dial(context);
        }
    }

    fn dial(&mut self, context: &mut Context) {
        self.dials += 1;
        self.heard_at = context.now;
        let claim = |held: &Held| v1::Claim {
            attempt: held.assignment.attempt.clone(),
            age_micros: (context.now - held.started).0,
            result: held.result.clone(),
        };
        let claims = self.held.values().map(claim).collect();
        let hello = v1::Hello {
            newest_protocol: *PROTOCOLS.end(),
            name: self.name(),
            capacity: Some(self.capacity()),
            shared: true,
            home: self.index as u64,
            session: self.session,
            dial: self.dials,
            ..Default::default()
        };
        self.link = Some(context.network.dial(self.index, self.lab, Up::Hello(Box::new(hello), claims)));
    }
}

impl Held {
    fn outcome(&self, context: &mut Context) -> Outcome {
        let made = digest::encode(self.execution.digest());
        let results = match (context.random.u8(..40), self.assignment.work.as_ref().expect("it has work")) {
            _ if self.is_stopped => return Outcome::Interrupted(v1::Nothing {}),
            (0 | 1, _) => {
                return Outcome::Failed(v1::Failed {
                    kind: v1::failed::Kind::ExitCode.into(),
                    message: "exit code 1".into(),
                });
            }
            (2, _) => return Outcome::OutOfMemory(GB / 2),
            (3 | 4, Work::Command(command)) if command.may_decompose => {
                let map = plans::sub_plan(self.execution);
                Results::SubPlan(v1::SubPlan { map, sources: Some(Default::default()), changes: None }.into())
            }
            (_, Work::List(_)) => Results::Listed(v1::Listed {
                items: made.clone(),
                marks: made,
                count: plans::item_count(&self.assignment.unit),
            }),
            (_, Work::Join(_)) => {
                Results::Joined(v1::Joined { outputs: Vec::new(), stdout: made.clone(), failed_items: made })
            }
            _ => Results::Made(v1::Made { stdout: Some(made), ..Default::default() }),
        };
        Outcome::Completed(v1::Completed { results: Some(results), ..Default::default() })
    }
}
