//! The engine's thread. It takes what is in its inbox, schedules once, and hands each output to the
//! store, the network or a thread for slow work. It never waits for any of them.

use std::sync::{Arc, mpsc};

use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tonic::Status;

use crate::clock::Clock;
use crate::connections::{Connections, Outgoing};
use crate::engine::{Engine, Message, Output};
use crate::store::{Blobs, Writer};

/// A pass is made after this many messages even if more are waiting.
const MESSAGES_PER_PASS: usize = 256;

type Reply = Box<dyn FnOnce()>;

enum Mail {
    Message(Message),
    Call(Box<dyn FnOnce(&mut Engine) -> Reply + Send>),
    Stop,
}

/// The engine has stopped, as the coordinator is closing.
#[derive(Debug, thiserror::Error)]
#[error("the coordinator is stopping")]
pub struct Stopped;

impl From<Stopped> for Status {
    fn from(stopped: Stopped) -> Self {
        Self::unavailable(stopped.to_string())
    }
}

/// The only way to the engine.
#[derive(Clone)]
pub struct EngineHandle(mpsc::Sender<Mail>);

pub struct Inbox {
    mail: mpsc::Receiver<Mail>,
    handle: EngineHandle,
}

impl EngineHandle {
    pub fn new() -> (Self, Inbox) {
        let (sender, mail) = mpsc::channel();
        (Self(sender.clone()), Inbox { mail, handle: Self(sender) })
    }

    pub fn tell(&self, message: Message) {
        self.0.send(Mail::Message(message)).ok();
    }

    /// Runs `call` on the engine's thread, so it must be quick. The answer comes once its outputs have been handed on.
    pub async fn ask<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Engine) -> T + Send + 'static,
    ) -> Result<T, Stopped> {
        self.post(call).await.map_err(|_| Stopped)
    }

    /// The same, from outside async code.
    pub fn ask_blocking<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Engine) -> T + Send + 'static,
    ) -> Result<T, Stopped> {
        self.post(call).blocking_recv().map_err(|_| Stopped)
    }

    fn post<T: Send + 'static>(&self, call: impl FnOnce(&mut Engine) -> T + Send + 'static) -> oneshot::Receiver<T> {
        let (answer, answered) = oneshot::channel();
        let call = move |engine: &mut Engine| -> Reply {
            let value = call(engine);
            Box::new(move || _ = answer.send(value))
        };
        self.0.send(Mail::Call(Box::new(call))).ok();
        answered
    }

    pub fn stop(&self) {
        self.0.send(Mail::Stop).ok();
    }
}

/// Where the engine's outputs go.
pub struct Surroundings {
    pub writer: Arc<Writer>,
    pub blobs: Arc<Blobs>,
    pub connections: Arc<Connections>,
    pub clock: Clock,
    pub runtime: Handle,
}

impl Inbox {
    /// Without `schedules`, the engine only answers questions.
    pub fn serve(self, mut engine: Engine, around: Surroundings, schedules: bool) -> std::io::Result<()> {
        let run = move || {
            while let Ok(first) = self.mail.recv() {
                for mail in [first].into_iter().chain(self.mail.try_iter().take(MESSAGES_PER_PASS)) {
                    engine.set_time(around.clock.now());
                    match mail {
                        Mail::Message(message) => engine.handle(message),
                        Mail::Call(call) => {
                            let reply = call(&mut engine);
                            self.hand_on(&mut engine, &around);
                            reply();
                        }
                        Mail::Stop => return,
                    }
                }
                if schedules {
                    engine.schedule();
                }
                self.hand_on(&mut engine, &around);
            }
        };
        std::thread::Builder::new().name("engine".into()).spawn(run).map(drop)
    }

    fn hand_on(&self, engine: &mut Engine, around: &Surroundings) {
        for output in engine.take_outputs() {
            match output {
                Output::Send(connection, order) => around.connections.send(connection, Outgoing::Order(order)),
                Output::Close(connection) => around.connections.close(connection),
                Output::Store { changes, records, is_urgent } => around.writer.push(changes, records, is_urgent),
                Output::LookUp(lookups) => {
                    let blobs = around.blobs.clone();
                    let engine = self.handle.clone();
                    around.runtime.spawn_blocking(move || {
                        engine.tell(Message::LookedUp(
                            lookups.into_iter().map(|lookup| lookup.answer(&*blobs)).collect(),
                        ));
                    });
                }
                Output::Divide(job) => {
                    let blobs = around.blobs.clone();
                    let engine = self.handle.clone();
                    around
                        .runtime
                        .spawn_blocking(move || engine.tell(Message::Divided(job.run, job.unit, job.answer(&*blobs))));
                }
                Output::Discard(run) => _ = around.runtime.spawn_blocking(move || drop(run)),
            }
        }
    }
}
