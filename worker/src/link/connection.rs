//! The worker's one stream to the coordinator, and when to dial it again.

use std::pin::Pin;
use std::time::Duration;

use fanwave_proto::v1::from_worker::Message;
use fanwave_proto::{Address, v1};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Status;

use crate::system;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// Until the coordinator says otherwise.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Connection {
    address: Address,
    open: Option<OpenStream>,
    dials: u64,
    /// How long it waits after the next break.
    pause: Duration,
    next_dial: Instant,
    /// How long the coordinator may be silent.
    patience: Duration,
}

struct OpenStream {
    /// Bounded by the attempts that the worker holds and the heartbeats of one `patience`.
    outbox: mpsc::UnboundedSender<v1::FromWorker>,
    inbox: Pin<Box<dyn Stream<Item = Result<v1::ToWorker, Status>> + Send>>,
    is_welcomed: bool,
    /// On the clock of [`system::uptime`], so that a suspend counts as silence.
    heard_at: Duration,
}

pub enum Event {
    Received(v1::ToWorker),
    /// With the error, unless the coordinator closed the stream.
    Ended(Option<Status>),
    TimeToDial,
}

impl Connection {
    pub fn new(address: Address) -> Self {
        Self { address, open: None, dials: 0, pause: FIRST_PAUSE, next_dial: Instant::now(), patience: PATIENCE }
    }

    /// Opens the stream with a hello, whose counts are filled in here, its claims and its holdings.
    pub fn dial(&mut self, hello: v1::Hello, claims: Vec<v1::Claim>, holdings: Vec<v1::Holdings>) {
        self.dials += 1;
        let (outbox, messages) = mpsc::unbounded_channel();
        let mut client = self.address.client();
        let call =
            async move { client.work(UnboundedReceiverStream::new(messages)).await.map(tonic::Response::into_inner) };
        let inbox = Box::pin(stream::once(call).try_flatten());
        self.open = Some(OpenStream { outbox, inbox, is_welcomed: false, heard_at: system::uptime() });
        self.send(Message::Hello(Box::new(v1::Hello {
            dial: self.dials,
            claims: claims.len() as u32,
            holdings: holdings.len() as u32,
            ..hello
        })));
        claims.into_iter().for_each(|claim| self.send(Message::Claim(claim)));
        holdings.into_iter().for_each(|page| self.send(Message::Holdings(page)));
    }

    /// For an answer that takes a while. It is lost if the connection ends first.
    pub fn answerer(&self) -> impl FnOnce(Message) + Send + use<> {
        let outbox = self.open.as_ref().map(|open| open.outbox.downgrade());
        move |message| {
            _ = outbox.and_then(|outbox| outbox.upgrade()?.send(v1::FromWorker { message: Some(message) }).ok())
        }
    }

    /// What is not delivered is said again in the next hello.
    pub fn send(&self, message: Message) {
        if let Some(open) = &self.open {
            open.outbox.send(v1::FromWorker { message: Some(message) }).ok();
        }
    }

    /// Loses nothing if it is cancelled.
    pub async fn next_event(&mut self) -> Event {
        let Some(open) = &mut self.open else {
            sleep_until(self.next_dial).await;
            return Event::TimeToDial;
        };
        match open.inbox.next().await {
            Some(Ok(message)) => {
                open.heard_at = system::uptime();
                Event::Received(message)
            }
            Some(Err(status)) => Event::Ended(Some(status)),
            None => Event::Ended(None),
        }
    }

    pub fn mark_welcomed(&mut self, patience: Duration) {
        if let Some(open) = &mut self.open {
            open.is_welcomed = true;
        }
        self.pause = FIRST_PAUSE;
        self.patience = patience;
    }

    pub fn is_welcomed(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.is_welcomed)
    }

    pub fn is_first_dial(&self) -> bool {
        self.dials == 1
    }

    pub fn has_gone_silent(&self) -> bool {
        self.open.as_ref().is_some_and(|open| system::uptime().saturating_sub(open.heard_at) > self.patience)
    }

    pub fn hang_up(&mut self) {
        self.open = None;
        self.next_dial = Instant::now() + self.pause.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
    }
}
