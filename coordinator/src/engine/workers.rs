//! What workers say to the engine.

use fanwave_core::{Claim, Event, Failure, FailureKind, Hello, Outcome, Refused, Report, RunId, TaskId, WorkerId};

use super::{ConnectionId, Engine, Order, Output, Turnaway};
use crate::convert::{Greeting, Note, Returned};
use crate::product::{Product, Results, StoredResults};

impl Engine {
    pub fn greet(&mut self, connection: ConnectionId, greeting: Greeting) -> Result<(), Turnaway> {
        let Greeting { hello, claims, version, protocol, warning, peer_address } = greeting;
        self.sessions.refuse_a_copy(&hello, self.core.lab(), self.now)?;
        let mut products = Vec::new();
        let with_report = |(claim, result): (Claim, Option<Returned>)| {
            let report = result.map(|result| {
                let (report, product) = self.check(result, Some((claim.run, claim.task)));
                products.push((claim.attempt, product));
                report
            });
            Claim { report, ..claim }
        };
        let claims = claims.into_iter().map(with_report).collect();
        let name = hello.spec.name.clone();
        let (home, process) = (hello.home, hello.session);
        let hello = Event::Hello(Box::new(Hello { claims, ..hello }));
        self.core.handle(self.now, hello).map_err(|Refused(why)| Turnaway::Taken(why))?;

        // The session and the products must be in place before the hello's effects are carried out.
        let worker = self.core.lab().id_of(&name).expect("it has just joined");
        self.disconnect(worker);
        self.sessions.open(worker, connection, home, process, version, peer_address);
        self.sessions.set_warning(worker, warning);
        self.offered.retain(|(holder, _), _| *holder != worker);
        self.offered.extend(products.into_iter().map(|(attempt, product)| ((worker, attempt), product)));
        self.send(worker, Order::Welcome { protocol, patience: self.core.config().patience() });
        self.carry_out();
        self.pools.iter_mut().for_each(|pool| pool.welcome(&self.core, worker));
        Ok(())
    }

    pub(super) fn hear(&mut self, connection: ConnectionId, note: Note) {
        let Some(worker) = self.sessions.worker_on(connection) else { return };
        match note {
            Note::Result(result) => {
                let id = result.attempt;
                let own = self.core.attempt(id).filter(|attempt| attempt.worker == worker);
                let (report, product) = self.check(*result, own.map(|attempt| (attempt.run, attempt.task)));
                self.offered.entry((worker, id)).or_insert(product);
                self.tell(Event::Finished(worker, id, report));
            }
            Note::Load { load, warning } => {
                self.sessions.set_warning(worker, warning);
                self.tell(Event::Heard(worker, load));
            }
            Note::Remeasured(spec) => self.tell(Event::Remeasured(worker, *spec)),
            Note::Progress(id, progress) => self.tell(Event::Progressed(worker, id, progress)),
            Note::Surveyed(id) => {
                self.surveys.note_answer(worker, id);
                self.lookups.resume_postponed();
            }
            Note::Holds(holdings) => self.tell(Event::Holds(worker, holdings)),
            Note::TransferEnded(id, fault) => self.tell(Event::TransferEnded(worker, id, fault)),
            Note::Goodbye => {
                tracing::info!(worker = %self.core.lab()[worker].spec().name, "left");
                self.disconnect(worker);
                self.tell(Event::Left(worker));
            }
        }
    }

    pub(super) fn hung_up(&mut self, connection: ConnectionId) {
        if let Some(worker) = self.sessions.worker_on(connection) {
            self.disconnect(worker);
            self.tell(Event::Disconnected(worker));
        }
    }

    pub(super) fn disconnect(&mut self, worker: WorkerId) {
        self.surveys.forget_worker(worker);
        self.outputs.extend(self.sessions.close(worker).map(Output::Close));
    }

    /// Tells each of the lab's workers that is connected to give up what it caches. Returns their names.
    pub fn trim_workers(&mut self, dry_run: bool) -> Vec<String> {
        let connected = self.core.lab().iter().filter(|(_, worker)| worker.spec().shared && worker.is_connected());
        let (ids, names): (Vec<WorkerId>, Vec<String>) =
            connected.map(|(id, worker)| (id, worker.spec().name.to_string())).unzip();
        if !dry_run {
            ids.into_iter().for_each(|worker| self.send(worker, Order::Trim));
        }
        names
    }

    /// What a worker misses while it has no connection, its next hello makes up for.
    pub(super) fn send(&mut self, worker: WorkerId, order: Order) {
        let connection = self.sessions.get(worker).and_then(|session| session.connection());
        self.outputs.extend(connection.map(|connection| Output::Send(connection, order)));
    }

    /// Holds a result against its task, if that is known. It is not for a unit of a sub-plan that has
    /// yet to be grafted again.
    fn check(&self, result: Returned, task: Option<(RunId, TaskId)>) -> (Report, Offered) {
        let Returned { mut report, product, phases, .. } = result;
        let known =
            task.and_then(|(run, task)| Some((self.core.run(run)?.plan().units.get(task.unit.index())?, task.part)));
        let product = product.map_results(|results| {
            let Some((unit, part)) = known else {
                return if let StoredResults::Named(results) = results { results } else { None };
            };
            let checked = match results {
                StoredResults::Named(None) => return None,
                StoredResults::Named(Some(results)) => Some(results).filter(|results| results.fits(unit, part)),
                StoredResults::Positional(old) => {
                    let results = old.into_results(unit, part).map(Results::shared);
                    results.inspect(|results| report.outcome = Outcome::Completed(results.to_yield()))
                }
            };
            if checked.is_none() {
                let message = "its worker reported other results than it has";
                report.outcome = Outcome::Failed(Failure::new(FailureKind::BadOutput, message));
            }
            checked
        });
        (report, Offered { task, product, phases })
    }
}

/// What a reported attempt left, until the core records its end or releases it.
pub(super) struct Offered {
    /// Absent if the attempt was waiting for its run's recovery when it reported.
    pub task: Option<(RunId, TaskId)>,
    pub product: Product,
    pub phases: Option<fanwave_proto::v1::Phases>,
}
