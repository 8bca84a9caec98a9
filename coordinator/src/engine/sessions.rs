//! The workers' streams, and what comes in over them.

use fanwave_core::{AttemptId, Event, Hello, Refused, Report, RunId, TaskId, WorkerId};
use fanwave_plan::Micros;
use fanwave_proto::v1::from_worker::Message as Note;
use fanwave_proto::v1::to_worker::Message;
use fanwave_proto::{Malformed, PROTOCOLS, v1};
use foldhash::HashMap;
use tokio::sync::{mpsc, oneshot};
use tonic::Status;

use super::Engine;
use crate::convert;

/// A worker that falls this many messages behind is disconnected, and catches up by its next hello.
pub const OUTBOX: usize = 8192;

/// A worker that is heard this long after another process has asked to take its place was alive at the time.
const OUTLIVES_CHALLENGE: Micros = Micros::from_millis(500);

/// Tells one connection of a worker's from its others.
#[derive(Clone, Copy, PartialEq)]
pub struct Serial(WorkerId, u64, u64);

type Outbox = mpsc::Sender<Result<v1::ToWorker, Status>>;

pub struct Session {
    serial: Serial,
    outbox: Option<Outbox>,
    /// Names the worker's state folder.
    home: u64,
    /// When another process with that state folder first asked to join.
    challenged_at: Option<Micros>,
    pub version: String,
    pub warning: Option<String>,
}

#[derive(Default)]
pub struct Sessions {
    by_worker: HashMap<WorkerId, Session>,
    releases: HashMap<WorkerId, Vec<u64>>,
    log_queries: HashMap<u64, (WorkerId, oneshot::Sender<v1::LogData>)>,
    queries_made: u64,
}

impl Sessions {
    pub fn get(&self, worker: WorkerId) -> Option<&Session> {
        self.by_worker.get(&worker)
    }

    /// Whether `session` is the secret number of the worker's process.
    pub fn is_of(&self, worker: WorkerId, session: u64) -> bool {
        self.get(worker).is_some_and(|known| known.serial.1 == session)
    }

    fn is_current(&self, serial: Serial) -> bool {
        self.get(serial.0).is_some_and(|session| session.serial == serial && session.outbox.is_some())
    }

    pub fn send(&mut self, worker: WorkerId, message: Message) {
        if let Some(session) = self.by_worker.get_mut(&worker) {
            session.outbox.take_if(|outbox| outbox.try_send(Ok(v1::ToWorker { message: Some(message) })).is_err());
        }
    }

    pub fn broadcast(&mut self, message: &Message) {
        self.by_worker
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|worker| self.send(worker, message.clone()));
    }

    pub(super) fn ping(&mut self) {
        self.broadcast(&Message::Ping(v1::Nothing {}));
        self.log_queries.retain(|_, (_, asker)| !asker.is_closed());
    }

    pub(super) fn close(&mut self, worker: WorkerId) {
        self.by_worker.get_mut(&worker).into_iter().for_each(|session| session.outbox = None);
    }

    pub(super) fn release(&mut self, worker: WorkerId, attempt: AttemptId) {
        self.releases.entry(worker).or_default().push(attempt.0);
    }

    pub(super) fn send_releases(&mut self) {
        if !self.releases.is_empty() {
            for (worker, attempts) in std::mem::take(&mut self.releases) {
                self.send(worker, Message::Release(v1::Release { attempts }));
            }
        }
    }

    pub fn read_log(&mut self, worker: WorkerId, attempt: AttemptId, offset: u64) -> oneshot::Receiver<v1::LogData> {
        let (answer, answered) = oneshot::channel();
        self.queries_made += 1;
        self.log_queries.insert(self.queries_made, (worker, answer));
        self.send(worker, Message::ReadLog(v1::LogQuery { query: self.queries_made, attempt: attempt.0, offset }));
        answered
    }
}

impl Engine {
    /// Two processes with one state folder are a worker that has restarted, whose old connection is
    /// dead, or a copy of a live one. The newcomer dials again until that is clear.
    fn refuse_a_copy(&mut self, hello: &v1::Hello) -> Result<(), Status> {
        let is_rival = |session: &&mut Session| {
            session.home == hello.home && session.serial.1 != hello.session && session.outbox.is_some()
        };
        let Some(rival) = self.sessions.by_worker.values_mut().find(is_rival) else { return Ok(()) };
        let (worker, challenged_at) =
            (&self.core.lab()[rival.serial.0], *rival.challenged_at.get_or_insert(self.clock.now()));
        let name = &worker.spec().name;
        if worker.heard_at() <= challenged_at + OUTLIVES_CHALLENGE {
            return Err(Status::unavailable(format!(
                "the lab still has a connection from {name:?}, with this state folder"
            )));
        }
        rival.challenged_at = None;
        Err(Status::already_exists(format!(
            "its state folder is a copy of that of the live worker {name:?}; remove the file worker-id from it, and give it a --name of its own"
        )))
    }

    pub fn greet(&mut self, hello: v1::Hello, wire_claims: Vec<v1::Claim>, outbox: Outbox) -> Result<Serial, Status> {
        self.refuse_a_copy(&hello)?;
        let mut claims = Vec::new();
        for v1::Claim { attempt, age_micros, result } in wire_claims {
            let mut claim = convert::claim(attempt.ok_or(Malformed("claim"))?, age_micros);
            claim.report = result.map(|result| self.offer(&result, Some((claim.run, claim.task)))).transpose()?;
            claims.push(claim);
        }
        let (spec, load) = (convert::spec(&hello), hello.load.unwrap_or_default());
        let warning = load.warning.clone();
        let greeting = Hello {
            spec,
            home: hello.home,
            session: hello.session,
            dial: hello.dial,
            load: convert::load(load),
            claims,
        };
        // The session must be in place before the effects of the hello are carried out.
        self.core
            .handle(self.clock.now(), Event::Hello(Box::new(greeting)))
            .map_err(|Refused(why)| Status::already_exists(why))?;
        let worker = self.core.lab().id_of(&hello.name).expect("it has just joined");
        let serial = Serial(worker, hello.session, hello.dial);
        self.sessions.by_worker.insert(
            worker,
            Session {
                serial,
                outbox: Some(outbox),
                home: hello.home,
                challenged_at: None,
                version: hello.version,
                warning,
            },
        );
        let protocol = hello.newest_protocol.min(*PROTOCOLS.end());
        self.sessions
            .send(worker, Message::Welcome(v1::Welcome { protocol, patience_micros: self.core.config().patience().0 }));
        self.carry_out();
        self.pools.iter_mut().for_each(|pool| pool.welcome(&self.core, worker));
        Ok(serial)
    }

    /// Takes a message, and says whether the stream goes on.
    pub fn hear(&mut self, serial: Serial, note: Note) -> Result<bool, Malformed> {
        let worker = serial.0;
        if !self.sessions.is_current(serial) {
            return Ok(false);
        }
        match note {
            Note::Result(result) => {
                let id = AttemptId(result.attempt);
                match self.core.attempt(id).map(|attempt| (attempt.worker, attempt.run, attempt.task)) {
                    Some((holder, ..)) if holder != worker => {}
                    known => {
                        let report = self.offer(&result, known.map(|(_, run, task)| (run, task)))?;
                        self.tell(Event::Finished(worker, id, report));
                    }
                }
            }
            Note::Load(mut load) => {
                self.sessions.by_worker.get_mut(&worker).expect("it is current").warning = load.warning.take();
                self.tell(Event::Heard(worker, convert::load(load)));
            }
            Note::Remeasured(capacity) => {
                self.tell(Event::Remeasured(worker, convert::with_capacity(Default::default(), capacity)))
            }
            Note::Log(data) => {
                if let Some((_, asker)) =
                    self.sessions.log_queries.remove(&data.query).filter(|(asked, _)| *asked == worker)
                {
                    asker.send(data).ok();
                }
            }
            Note::Goodbye(_) => {
                tracing::info!(worker = %self.core.lab()[worker].spec().name, "left");
                self.sessions.close(worker);
                self.tell(Event::Left(worker));
                return Ok(false);
            }
            Note::Hello(_) | Note::Claim(_) => return Err(Malformed("place in the stream")),
        }
        Ok(true)
    }

    pub fn hung_up(&mut self, serial: Serial) {
        if self.sessions.get(serial.0).is_some_and(|session| session.serial == serial) {
            self.sessions.close(serial.0);
            self.tell(Event::Disconnected(serial.0));
        }
    }

    /// Keeps what a result brings until the core has decided on it.
    fn offer(&mut self, result: &v1::Result, task: Option<(RunId, TaskId)>) -> Result<Report, Malformed> {
        let known =
            task.and_then(|(run, task)| Some((self.core.run(run)?.plan.units.get(task.unit.index())?, task.part)));
        let (report, product) = convert::report(result, known)?;
        self.changes.extend(result.inline.iter().map(|bytes| self.blobs.hold(bytes)));
        self.tracer
            .iter_mut()
            .zip(result.phases)
            .for_each(|(tracer, phases)| _ = tracer.phases.insert(AttemptId(result.attempt), phases));
        self.offered.entry(AttemptId(result.attempt)).or_insert(product);
        Ok(report)
    }
}
