//! A worker's stream: the handshake, then each message to the engine. Messages are converted here, and
//! a sub-plan's map is parsed here, so the engine does neither.

use std::net::IpAddr;
use std::pin::Pin;

use fanwave_core::{AttemptId, Call, Grant, RunId};
use fanwave_plan::names;
use fanwave_proto::v1::from_worker::Message as Said;
use fanwave_proto::{Malformed, PROTOCOLS, Role, VERSION, v1};
use tokio_stream::wrappers::ReceiverStream;
use tokio_stream::{Stream, StreamExt};
use tonic::{Status, Streaming};

use super::{Service, task_of};
use crate::Shared;
use crate::access::Caller;
use crate::convert::{self, Greeting, Note, Opening};
use crate::engine::{ConnectionId, Engine, Message, Turnaway};

pub type Orders = Pin<Box<dyn Stream<Item = Result<v1::ToWorker, Status>> + Send>>;

async fn next(stream: &mut Streaming<v1::FromWorker>) -> Result<Option<Said>, Status> {
    Ok(stream.message().await?.ok_or_else(|| Status::unavailable("the stream ended"))?.message)
}

pub async fn serve(
    service: &Service,
    caller: Caller,
    seen_at: Option<IpAddr>,
    mut stream: Streaming<v1::FromWorker>,
) -> Result<Orders, Status> {
    let Some(Said::Hello(hello)) = next(&mut stream).await? else { return Err(Malformed("first message").into()) };
    check_hello(&hello)?;
    let mut claims = Vec::new();
    while claims.len() < hello.claims as usize {
        let Some(Said::Claim(claim)) = next(&mut stream).await? else { return Err(Malformed("claim").into()) };
        claims.push(claim);
    }
    let mut holdings = Vec::new();
    while holdings.len() < hello.holdings as usize {
        let Some(Said::Holdings(page)) = next(&mut stream).await? else { return Err(Malformed("holdings").into()) };
        holdings.push(page);
    }
    let results = || claims.iter().filter_map(|claim| claim.result.as_ref());
    results().for_each(|result| hold(&service.0, &result.inline));
    let is_slow = results().any(|result| convert::has_sub_plan(result) || !result.kept.is_empty());
    let blobs = service.0.blobs.clone();
    let convert = move || {
        let mut greeting = convert::greeting(Opening { hello: *hello, claims, holdings, seen_at })?;
        greeting.leave_out_stored(|blob| blobs.files.renew(blob));
        Ok(greeting)
    };
    let greeting = converted(is_slow, convert).await?;

    let shared = service.0.clone();
    let (connection, outgoing) = shared.connections.open();
    // The engine hears of the end even if this call is dropped while it waits.
    let open = OpenConnection { service: service.clone(), connection };

    let greet = move |engine: &mut Engine| {
        check_caller(engine, &caller, &greeting)?;

        engine.greet(connection, greeting).map_err(|turnaway| match turnaway {
            Turnaway::NotYet(why) => Status::unavailable(why),
            Turnaway::Taken(why) => Status::already_exists(why),
        })
    };
    shared.engine.ask(greet).await??;
    tokio::spawn(open.listen(stream));
    Ok(Box::pin(ReceiverStream::new(outgoing).map(move |message| Ok(message.into_message(&shared.blobs)))))
}

async fn converted<T: Send + 'static>(
    is_slow: bool,
    convert: impl FnOnce() -> Result<T, Malformed> + Send + 'static,
) -> Result<T, Malformed> {
    if is_slow { tokio::task::spawn_blocking(convert).await.expect("converting does not panic") } else { convert() }
}

/// Makes small blobs available at once. They are written before any entry that names them.
fn hold(shared: &Shared, inline: &[bytes::Bytes]) {
    if !inline.is_empty() {
        shared.writer.push(inline.iter().map(|bytes| shared.blobs.hold(bytes)).collect(), 0, false);
    }
}

struct OpenConnection {
    service: Service,
    connection: ConnectionId,
}

impl OpenConnection {
    async fn listen(self, mut stream: Streaming<v1::FromWorker>) {
        let shared = &self.service.0;
        while let Ok(said) = next(&mut stream).await
            && shared.connections.is_open(self.connection)
        {
            match self.read(said).await {
                Ok(Some(note)) => shared.engine.tell(Message::Heard(self.connection, note)),
                Ok(None) => {}
                Err(malformed) => return tracing::warn!("a worker is disconnected: {malformed}"),
            }
        }
    }

    /// `None` if the engine need not hear of it.
    async fn read(&self, said: Option<Said>) -> Result<Option<Note>, Malformed> {
        // A message that this build does not know comes from a newer one, and is passed over.
        let Some(said) = said else { return Ok(None) };
        Ok(Some(match said {
            Said::Result(result) => {
                hold(&self.service.0, &result.inline);
                Note::Result(Box::new(
                    converted(convert::has_sub_plan(&result), move || convert::returned(&result)).await?,
                ))
            }
            Said::Load(mut load) => Note::Load { warning: load.warning.take(), load: convert::load(load) },
            Said::Remeasured(capacity) => {
                Note::Remeasured(Box::new(convert::with_capacity(Default::default(), capacity)))
            }
            Said::Holdings(page) => Note::Holds(convert::holdings(&page)?),
            Said::TransferEnded(ended) => convert::transfer_ended(ended),
            Said::Progress(progress) => convert::progress(&progress),
            Said::Surveyed(id) => Note::Surveyed(id),
            Said::Goodbye(_) => Note::Goodbye,
            Said::Log(data) => {
                self.service.0.connections.answer_log_query(self.connection, data);
                return Ok(None);
            }
            Said::Hello(_) | Said::Claim(_) => return Err(Malformed("place in the stream")),
        }))
    }
}

impl Drop for OpenConnection {
    fn drop(&mut self) {
        self.service.0.connections.close(self.connection);
        self.service.0.engine.tell(Message::HungUp(self.connection));
    }
}

fn check_hello(hello: &v1::Hello) -> Result<(), Status> {
    if hello.oldest_protocol > *PROTOCOLS.end() || hello.newest_protocol < *PROTOCOLS.start() {
        let (theirs, ours) = (hello.oldest_protocol..=hello.newest_protocol, PROTOCOLS);
        let speaks = |range: std::ops::RangeInclusive<u32>| format!("protocol {} to {}", range.start(), range.end());
        let message = format!(
            "the worker ({}) speaks {}, and the coordinator ({VERSION}) {}; upgrade the older",
            hello.version,
            speaks(theirs),
            speaks(ours)
        );
        return Err(Status::failed_precondition(message));
    }
    if !names::is_id(&hello.name) {
        return Err(Status::invalid_argument("a worker's name has only letters, digits, `_`, `.` and `-`"));
    }
    Ok(())
}

fn check_caller(engine: &Engine, caller: &Caller, greeting: &Greeting) -> Result<(), Status> {
    let spec = &greeting.hello.spec;
    let lab = engine.core().lab();
    let is_anothers = |run: RunId| engine.run(run).is_some_and(|(_, data)| data.sent().row.ticket != caller.id());
    let takes_a_workers_name = lab.id_of(&spec.name).is_some_and(|known| lab[known].spec().shared);
    match spec.submitter_of {
        _ if *caller == Caller::Owner => Ok(()),
        None if spec.shared && caller.is(Role::Worker) => Ok(()),
        Some(run) if !spec.shared && caller.is(Role::Client) && !is_anothers(run) && !takes_a_workers_name => Ok(()),
        Some(_) => Err(Status::permission_denied("only the ticket that submitted a run may run its local units")),
        None => Err(Status::permission_denied("joining a lab needs a worker ticket: fanwave invite worker")),
    }
}

pub async fn reserve(service: &Service, asked: v1::Reservation) -> Result<v1::Grant, Status> {
    let attempt = asked.attempt.unwrap_or_default();
    let spent = asked.spent.unwrap_or_default().into();
    let call = Call { spent, most: asked.call.unwrap_or_default().into(), can_be_capped: asked.can_be_capped };
    let reserve = move |engine: &mut Engine| {
        task_of(engine, attempt)?;
        engine
            .reserve_call(AttemptId(attempt.attempt), call)
            .ok_or_else(|| Status::permission_denied("it is no attempt"))
    };
    let (grant, records) = service.ask(reserve).await?;
    Ok(match grant {
        Grant::Granted(spend) => {
            service.0.writer.wait_for(records).await.map_err(super::status)?;
            v1::Grant { granted: Some(spend.into()), refused: None }
        }
        Grant::Wait => v1::Grant::default(),
        Grant::Refused(why) => v1::Grant { granted: None, refused: Some(why) },
    })
}
