//! Workers that speak the real protocol and run nothing, so that a benchmark measures the coordinator alone.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use fanwave_blobs::Digest;
use fanwave_proto::transfer::Remote;
use fanwave_proto::v1::completed::Results;
use fanwave_proto::v1::from_worker::Message;
use fanwave_proto::v1::result::Outcome;
use fanwave_proto::v1::to_worker::Message as Order;
use fanwave_proto::{Address, PROTOCOLS, digest, v1};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio_stream::wrappers::UnboundedReceiverStream;

use crate::lab::Lab;

const SESSION: u64 = 1;
const REDIAL_PAUSE: Duration = Duration::from_millis(100);

/// What the stand-ins do with their assignments.
pub trait Script: Send + Sync {
    fn answer(&self, assignment: &v1::Assignment) -> Answer;

    /// Called for each assignment that arrives on a connection other than a stand-in's first.
    fn started_after_redial(&self) {}
}

pub type Calls = Box<dyn FnOnce(&Remote) -> anyhow::Result<Results> + Send>;

pub enum Answer {
    Now(Box<v1::Result>),
    /// It takes calls to the coordinator, which are made on a thread of their own. An error fails the unit.
    After(Calls),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Redial {
    Never,
    /// As a real worker does, claiming all that has not been released.
    Always,
}

/// For a command that printed a few bytes. They travel inline, as its output and its log.
pub fn printed(stdout: Vec<u8>) -> Answer {
    let blob = digest::encode(Digest::of(&stdout));
    let made = v1::Made { stdout: Some(blob.clone()), ..Default::default() };
    let inline = if stdout.is_empty() { Vec::new() } else { vec![stdout.into()] };
    let outcome = Some(completed(Results::Made(made)));
    Answer::Now(Box::new(v1::Result { outcome, log: blob, inline, ..Default::default() }))
}

fn completed(results: Results) -> Outcome {
    Outcome::Completed(v1::Completed { results: Some(results), ..Default::default() })
}

/// They share one thread.
pub fn start(lab: &Lab, count: u64, script: Arc<dyn Script>, redial: Redial) -> anyhow::Result<Running> {
    let address = Address::Lab(lab.invite("worker")?.parse()?);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    for number in 0..count {
        let stand_in = StandIn {
            address: address.clone(),
            number,
            script: script.clone(),
            dials: 0,
            held: HashMap::new(),
            calls: JoinSet::new(),
        };
        runtime.spawn(stand_in.run(redial));
    }
    let (stop, stopped) = oneshot::channel();
    std::thread::spawn(move || runtime.block_on(stopped));
    Ok(Running { _stop: stop })
}

/// The stand-ins stop when this is dropped.
pub struct Running {
    _stop: oneshot::Sender<()>,
}

struct StandIn {
    address: Address,
    number: u64,
    script: Arc<dyn Script>,
    dials: u64,
    held: HashMap<u64, v1::Claim>,
    calls: JoinSet<v1::Result>,
}

impl StandIn {
    async fn run(mut self, redial: Redial) {
        loop {
            let _broken = self.serve().await;
            if redial == Redial::Never {
                return;
            }
            tokio::time::sleep(REDIAL_PAUSE).await;
        }
    }

    fn hello(&self) -> v1::Hello {
        let total = v1::Resources { millicores: 1000 << (self.number % 4), ..Default::default() };
        v1::Hello {
            oldest_protocol: *PROTOCOLS.end(),
            newest_protocol: *PROTOCOLS.end(),
            name: format!("w{}", self.number),
            capacity: Some(v1::Capacity { total: Some(total), gpus: Vec::new() }),
            shared: true,
            home: self.number,
            session: SESSION,
            dial: self.dials,
            claims: self.held.len() as u32,
            ..Default::default()
        }
    }

    async fn serve(&mut self) -> anyhow::Result<()> {
        self.dials += 1;
        let (outbox, messages) = mpsc::unbounded_channel();
        let send =
            |message| outbox.send(v1::FromWorker { message: Some(message) }).ok().context("the stream has closed");
        send(Message::Hello(Box::new(self.hello())))?;
        self.held.values().try_for_each(|claim| send(Message::Claim(claim.clone())))?;
        let mut orders = self.address.client().work(UnboundedReceiverStream::new(messages)).await?.into_inner();
        loop {
            let reply = tokio::select! {
                order = orders.message() => self.carry_out(order?.context("the stream has closed")?),
                Some(result) = self.calls.join_next() => Some(self.finish(result?)),
            };
            reply.into_iter().try_for_each(send)?;
        }
    }

    fn carry_out(&mut self, order: v1::ToWorker) -> Option<Message> {
        match order.message? {
            Order::Start(assignment) => self.accept(*assignment),
            Order::Ping(_) => Some(Message::Load(v1::Load::default())),
            Order::Release(release) => {
                release.attempts.iter().for_each(|attempt| _ = self.held.remove(attempt));
                None
            }
            _ => None,
        }
    }

    fn accept(&mut self, assignment: v1::Assignment) -> Option<Message> {
        if self.dials > 1 {
            self.script.started_after_redial();
        }
        let answer = self.script.answer(&assignment);
        let attempt = assignment.attempt.as_ref()?.id;
        self.held.insert(attempt, v1::Claim { attempt: assignment.attempt, ..Default::default() });
        match answer {
            Answer::Now(result) => Some(self.finish(v1::Result { attempt, ..*result })),
            Answer::After(calls) => {
                let mut remote = Remote::new(self.address.client(), Duration::from_secs(120));
                remote.attempt = Some(v1::AttemptRef { attempt, session: SESSION });
                self.calls.spawn_blocking(move || {
                    let failed =
                        |error| Outcome::Failed(v1::Failed { message: format!("{error:#}"), ..Default::default() });
                    v1::Result {
                        attempt,
                        outcome: Some(calls(&remote).map_or_else(failed, completed)),
                        ..Default::default()
                    }
                });
                None
            }
        }
    }

    fn finish(&mut self, result: v1::Result) -> Message {
        if let Some(claim) = self.held.get_mut(&result.attempt) {
            claim.result = Some(result.clone());
        }
        Message::Result(result)
    }
}
