//! A worker that keeps the protocol, and whose every result differs from every other.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};

use fanwave_blobs::{Artifact, Content, Digest, Stamps};
use fanwave_core::{AttemptId, Claim, Config, WorkerSpec};
use fanwave_plan::Micros;
use fanwave_proto::v1::assignment::Work;
use fanwave_proto::v1::completed::Results;
use fanwave_proto::v1::result::Outcome;
use fanwave_proto::{PROTOCOLS, digest, v1};

use super::network::{Up, name_of};
use super::oracle::{Execution, large_inputs};
use super::shelf::Shelf;
use super::{Context, LEASE, plans};
use crate::convert::{self, Opening};
use crate::engine::{ConnectionId, Order};

const GB: u64 = 1 << 30;

struct Held {
    assignment: v1::Assignment,
    execution: Execution,
    started: Micros,
    ends: Micros,
    is_stopped: bool,
    /// The large inputs that it has yet to get.
    absent: Vec<Digest>,
    lacks_an_input: bool,
    result: Option<v1::Result>,
}

/// What it has to do with large blobs.
struct Site {
    address: IpAddr,
    is_borrowed: bool,
    has_firewall: bool,
    /// By lab.
    shelves: [Shelf; 2],
    /// What was on its disks that have been destroyed. Those were the one loss that must be survived.
    destroyed: BTreeSet<Digest>,
}

pub struct Machine {
    site: Site,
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
    pub fn new(index: usize, lab: usize, has_gpu: bool, random: &mut fastrand::Rng) -> Self {
        // Some workers share a machine with the one before.
        let host = if random.u8(..5) == 0 { index } else { index + 1 };
        let site = Site {
            address: Ipv4Addr::new(192, 0, 2, host as u8).into(),
            is_borrowed: !has_gpu && random.u8(..6) == 0,
            has_firewall: random.u8(..6) == 0,
            shelves: Default::default(),
            destroyed: BTreeSet::new(),
        };
        let (heard_at, beat_at, cut_off_until, held) = Default::default();
        Self {
            site,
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

    pub fn name(&self) -> String {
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
        self.held.is_empty() && !self.shelf().has_pins()
    }

    /// The attempts that have not ended, each with whether it has been told to stop.
    pub fn at_work(&self) -> impl Iterator<Item = (Claim, bool)> {
        self.held.values().filter(|held| held.result.is_none()).map(|held| (held.claim(), held.is_stopped))
    }

    pub fn lab(&self) -> usize {
        self.lab
    }

    pub fn session(&self) -> u64 {
        self.session
    }

    pub fn shelf(&self) -> &Shelf {
        &self.site.shelves[self.lab]
    }

    pub fn shelf_mut(&mut self) -> &mut Shelf {
        &mut self.site.shelves[self.lab]
    }

    pub fn has_firewall(&self) -> bool {
        self.site.has_firewall
    }

    pub fn is_cut_off(&self, now: Micros) -> bool {
        now < self.cut_off_until
    }

    /// Its address, if it is one of a lab's own and keeps the blob, or did until it was destroyed.
    pub fn own_address_with(&self, lab: usize, blob: Digest) -> Option<IpAddr> {
        let keeps = self.site.shelves[lab].keeps(blob) || self.site.destroyed.contains(&blob);
        (keeps && !self.site.is_borrowed).then_some(self.site.address)
    }

    /// One for each attempt and prefetch that lacks any.
    pub fn absent_inputs(&mut self) -> Vec<(AttemptId, Digest)> {
        let shelf = &self.site.shelves[self.lab];
        self.held.values_mut().for_each(|held| held.absent.retain(|&blob| !shelf.has(blob)));
        let running = self.held.iter().filter(|(_, held)| held.result.is_none());
        let attempts = running.filter_map(|(&id, held)| Some((AttemptId(id), *held.absent.first()?)));
        let prefetches = shelf
            .prefetches
            .iter()
            .filter_map(|(&id, blobs)| Some((id, *blobs.iter().find(|&&blob| !shelf.has(blob))?)));
        attempts.chain(prefetches).collect()
    }

    pub fn give_up_on_inputs(&mut self, id: AttemptId) {
        self.shelf_mut().prefetches.remove(&id);
        if let Some(held) = self.held.get_mut(&id.0) {
            held.absent.clear();
            held.lacks_an_input = true;
        }
    }

    /// Another takes its place, with an empty disk.
    pub fn destroy(&mut self, back_at: Micros, context: &mut Context) {
        let shelves = std::mem::take(&mut self.site.shelves);
        context.oracle.saw_if(shelves.iter().any(Shelf::has_pins), "outputs destroyed with a machine");
        self.site.destroyed.extend(shelves.iter().flat_map(Shelf::kept));
        self.crash(back_at, false);
    }

    pub fn cut_off_until(&mut self, time: Micros) {
        self.cut_off_until = time;
    }

    /// Running attempts die. Results survive if they had been written down.
    pub fn crash(&mut self, back_at: Micros, keeps_results: bool) {
        self.held.retain(|_, held| keeps_results && held.result.is_some());
        if !keeps_results {
            self.site.shelves.iter_mut().for_each(Shelf::cut_the_power);
        }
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
            Order::Prefetch(assigned) => {
                let id = AttemptId(assigned.assignment.attempt.as_ref().expect("it has one").id);
                context.oracle.saw_if(true, "prefetches");
                self.shelf_mut().prefetches.insert(id, large_inputs(&assigned.assignment));
            }
            Order::Transfer(id, transfer) => _ = self.shelf_mut().transfers.insert(*id, transfer.clone()),
            Order::Unpin(blobs) => blobs.iter().for_each(|&blob| self.shelf_mut().unpin(blob)),
            Order::Stop(attempt) => {
                self.shelf_mut().transfers.remove(attempt);
                self.shelf_mut().prefetches.remove(attempt);
                if let Some(held) = self.held.get_mut(&attempt.0) {
                    held.is_stopped = true;
                    held.absent.clear();
                    held.ends = held.ends.min(context.now);
                }
            }
            Order::Release(attempts) => {
                self.held.retain(|id, held| held.result.is_none() || attempts.iter().all(|released| released.0 != *id));
            }
            Order::WarmUp(_) => context.oracle.saw_if(true, "warm processes started early"),
            Order::Welcome { .. } | Order::Ping | Order::Trim | Order::Survey(_) => {}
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
            absent: large_inputs(assignment),
            lacks_an_input: false,
            result: None,
        };
        self.held.insert(id, held);
    }

    pub fn step(&mut self, context: &mut Context) {
        let now = context.now;
        let mut said = Vec::new();
        let shelf = &mut self.site.shelves[self.lab];
        shelf.step(context);
        for (&attempt, held) in
            self.held.iter_mut().filter(|(_, held)| held.result.is_none() && held.ends <= now && held.absent.is_empty())
        {
            let (outcome, kept) = held.outcome(context);
            context.oracle.ended(&held.claim(), now - held.started);
            kept.into_iter().for_each(|blob| shelf.add(blob, true));
            let (outcome, kept) = (Some(outcome), digest::encode_all(kept.as_slice()));
            let result =
                v1::Result { attempt, took_micros: (now - held.started).0, outcome, kept, ..Default::default() };
            said.push(Up::Result(Box::new(held.result.insert(result).clone())));
        }
        said.splice(..0, shelf.take_untold().map(Up::Holds));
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
            pool: self.site.is_borrowed.then(|| "pool".into()),
            peer_address: Some(v1::PeerAddress { address: "0.0.0.0:1".into(), ..Default::default() }),
            ..Default::default()
        };
        let opening = Opening {
            hello,
            claims,
            holdings: self.shelf_mut().start_anew().into_iter().collect(),
            seen_at: Some(self.site.address),
        };
        self.link = Some(context.network.dial(self.index, self.lab, Up::Hello(Box::new(opening))));
    }
}

impl Held {
    fn claim(&self) -> Claim {
        convert::claim(self.assignment.attempt.clone().expect("it has one"), 0)
    }

    /// With the large blob that it keeps, if it makes one.
    fn outcome(&self, context: &mut Context) -> (Outcome, Option<Digest>) {
        let is_large = self.assignment.may_keep
            && matches!(&self.assignment.work, Some(Work::Command(work)) if !has_outputs(work))
            && context.random.bool();
        let made = if is_large { self.execution.large_digest() } else { self.execution.digest() };
        let outcome = self.outcome_with(made, context);
        let is_made = matches!(outcome, Outcome::Completed(v1::Completed { results: Some(Results::Made(_)), .. }));
        (outcome, (is_large && is_made).then_some(made))
    }

    fn outcome_with(&self, made: Digest, context: &mut Context) -> Outcome {
        let folder = Artifact::new(Content::Folder(made), Stamps::None);
        let made = digest::encode(made);
        let results = match (context.random.u8(..40), self.assignment.work.as_ref().expect("it has work")) {
            _ if self.is_stopped => return Outcome::Interrupted(v1::Nothing {}),
            _ if self.lacks_an_input => {
                return Outcome::Failed(v1::Failed { message: "an input is lost".into(), ..Default::default() });
            }
            (0 | 1, _) => {
                return Outcome::Failed(v1::Failed {
                    kind: v1::failed::Kind::ExitCode.into(),
                    message: "exit code 1".into(),
                    ..Default::default()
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
            (_, Work::Command(work)) if has_outputs(work) => {
                Results::Made(v1::Made { outputs: vec![folder.into()], stdout: Some(made), changes: None })
            }
            (_, Work::Join(join)) => Results::Joined(v1::Joined {
                outputs: vec![folder.into(); join.outputs.len()],
                stdout: made.clone(),
                failed_items: made,
            }),
            _ => Results::Made(v1::Made { stdout: Some(made), ..Default::default() }),
        };
        Outcome::Completed(v1::Completed { results: Some(results), ..Default::default() })
    }
}

fn has_outputs(work: &v1::CommandWork) -> bool {
    work.procedure.as_ref().is_some_and(|procedure| !procedure.outputs.is_empty())
}
