//! Workers coming and going: hellos, leases and drains.

use foldhash::HashSet;

use super::attempts::End;
use super::{Core, Deferred, Refused};
use crate::{AttemptId, Claim, Effect, Hello, Load, Presence, Worker, WorkerId, WorkerRecord, WorkerSpec};

impl Core {
    pub(super) fn hello(&mut self, hello: Hello) -> Result<(), Refused> {
        let Hello { spec, home, session, dial, load, claims, network, holdings } = hello;
        let is_back = self.lab.id_of(&spec.name).is_some_and(|known| self.lab[known].presence == Presence::Offline);
        let id = self.identify(&spec, home, session, dial)?;
        if is_back {
            self.last_return = Some(self.now);
        }
        for offer in self.lab.on_offer.iter_mut().filter(|offer| offer.largest.pool == spec.pool) {
            offer.largest.surroundings = spec.surroundings;
        }
        let worker = &mut self.lab[id];
        let same_process = worker.session == session;
        let before = worker.record.clone();
        worker.session = session;
        worker.dial = dial;
        worker.heard_at = self.now;
        worker.network = network;
        worker.load = load;
        worker.presence = Presence::Joining;
        worker.record.home = home;
        worker.record.leased = true;
        worker.record.last_seen = None;
        worker.set_spec(spec);
        if !same_process {
            worker.health = Default::default();
        }
        self.lab.changed();
        self.forget_holdings_of(id);
        self.holds_blobs(id, holdings);
        // An attempt is not held if the worker has something else under its id.
        let is_known = |claim: &&Claim| {
            let awaits_recovery = self.claimed.get(&(claim.attempt, id)).is_some_and(|known| known.is_of(claim));
            awaits_recovery || self.running.claimed_by(id, claim).is_some()
        };
        let held: HashSet<AttemptId> = claims.iter().filter(is_known).map(|claim| claim.attempt).collect();
        // The same process would have told of any start that reached it.
        self.clear(id, |attempt| !held.contains(&attempt), same_process);
        claims.into_iter().for_each(|claim| self.take_claim(id, claim));
        if self.lab[id].record != before {
            self.remember(id);
        }
        self.when_durable(Deferred::Admit(id));
        Ok(())
    }

    fn identify(&mut self, spec: &WorkerSpec, home: u64, session: u64, dial: u64) -> Result<WorkerId, Refused> {
        let Some(id) = self.lab.id_of(&spec.name) else {
            let record = WorkerRecord { spec: spec.clone(), home, drained: false, leased: false, last_seen: None };
            return Ok(self.lab.add(Worker::new(record, Presence::Offline, self.now)));
        };
        let known = &self.lab[id];
        if known.is_connected() && known.record.home != home {
            return Err(Refused(format!("another live worker is named {:?}; choose another --name", spec.name)));
        }
        if known.session == session && known.dial >= dial {
            return Err(Refused("a later connection has replaced this one".to_owned()));
        }
        Ok(id)
    }

    /// Ends the attempts on `worker` that it turns out not to hold.
    fn clear(&mut self, worker: WorkerId, gone: impl Fn(AttemptId) -> bool, never_arrived: bool) {
        let booked: Vec<AttemptId> = self.lab[worker].attempts().map(|(id, _)| id).filter(|&id| gone(id)).collect();
        for id in booked {
            if self.running.on(worker, id).is_some() {
                self.end(id, if never_arrived { End::UNSTARTED } else { End::WorkerLost }, self.now);
            }
            self.unbook(worker, id);
        }
        self.claimed.retain(|&(id, holder), _| holder != worker || !gone(id));
    }

    fn remember(&mut self, id: WorkerId) {
        self.outbox.push(Effect::Remember(self.lab[id].record.clone()));

        self.lab.changed();
    }

    pub(super) fn admit(&mut self, id: WorkerId) {
        if self.lab[id].presence == Presence::Joining && !self.outbox.will_admit(id) {
            self.lab[id].presence = Presence::Online;
            self.lab.changed();
            self.passes.ask();
        }
    }

    pub(super) fn heard(&mut self, id: WorkerId, load: Load) {
        let worker = &mut self.lab[id];
        let before = std::mem::replace(&mut worker.load, load);
        worker.heard_at = self.now;
        if before.paused != worker.load.paused || before.is_leaving != worker.load.is_leaving {
            self.produced.note_change();
            self.lab.changed();
        } else if before != worker.load {
            self.lab.gained_room(id);
        } else {
            return;
        }
        self.passes.ask();
    }

    pub(super) fn remeasured(&mut self, id: WorkerId, spec: WorkerSpec) {
        let known = self.lab[id].spec().clone();
        self.lab[id].set_spec(WorkerSpec { total: spec.total, gpus: spec.gpus, ..known });
        self.remember(id);
    }

    pub(super) fn disconnected(&mut self, id: WorkerId) {
        if self.lab[id].is_connected() {
            self.lab[id].presence = Presence::Silent;
            self.forget_transfers_of(id);
            self.want_what_it_keeps(id);
            self.lab.changed();
        }
    }

    pub(super) fn left(&mut self, id: WorkerId) {
        self.end_lease(id, true);
    }

    fn end_lease(&mut self, id: WorkerId, said_goodbye: bool) {
        if self.lab[id].presence == Presence::Awaited {
            self.want_all_that_is_not_safe();
        }
        let worker = &mut self.lab[id];
        worker.record.last_seen = worker.last_seen();
        worker.presence = Presence::Offline;
        worker.record.leased = false;
        worker.reservation = None;
        self.clear(id, |_| true, said_goodbye);
        self.forget_holdings_of(id);
        match self.lab[id].spec().shared && self.lab[id].spec().pool.is_none() {
            true => self.remember(id),
            false => self.remove(id),
        }
    }

    pub(super) fn forget(&mut self, id: WorkerId) -> Result<(), Refused> {
        if self.lab[id].presence != Presence::Offline {
            return Err(Refused(format!("{} is not offline", self.lab[id].spec().name)));
        }
        self.remove(id);
        Ok(())
    }

    fn remove(&mut self, id: WorkerId) {
        self.outbox.push(Effect::Forget(self.lab[id].spec().name.clone()));

        self.lab.remove(id);
    }

    pub(super) fn tick(&mut self) {
        let (now, patience) = (self.now, self.config.patience());
        // After the coordinator's own sleep, silence says nothing about the workers.
        let slept = now - std::mem::replace(&mut self.last_tick, now) > patience;
        self.passes.note_tick();
        self.lab.end_rests(now);
        // Whether a retry has another worker to go to depends on other people's load too.
        if self.live.iter().any(|run| run.shuns_any_worker()) {
            self.lab.changed();
        }
        for id in self.lab.iter().map(|(id, _)| id).collect::<Vec<_>>() {
            if self.lab[id].health.is_in_question() {
                self.lab[id].health.pass_time(now);
                self.lab.changed();
            }
            let worker = &mut self.lab[id];
            let (silence, connected) = (now - worker.heard_at, worker.is_connected());
            if worker.presence == Presence::Offline {
                continue;
            } else if slept {
                worker.heard_at = now;
            } else if silence > self.config.lease && !connected {
                self.end_lease(id, false);
            }
            if connected && silence > patience {
                self.outbox.push(Effect::Disconnect(id));
                self.disconnected(id);
            }
        }
    }

    pub(super) fn drain(&mut self, id: WorkerId, now: bool) {
        self.lab[id].record.drained = true;
        self.produced.note_change();
        self.remember(id);
        let movable = |attempt: &AttemptId| {
            self.running
                .on(id, *attempt)
                .is_some_and(|attempt| self.run(attempt.run).is_some_and(|run| !run.starts_once(attempt.task)))
        };
        let moving: Vec<_> = self.lab[id].attempts().map(|(id, _)| id).filter(|_| now).filter(movable).collect();
        moving.into_iter().for_each(|attempt| self.stop(attempt));
    }

    pub(super) fn resume(&mut self, id: WorkerId) {
        let worker = &mut self.lab[id];
        (worker.record.drained, worker.health) = (false, Default::default());
        self.remember(id);
    }
}
