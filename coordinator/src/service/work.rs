//! A worker's stream: the handshake, then each message to the engine.

use fanwave_core::RunId;
use fanwave_core::{AttemptId, Grant};
use fanwave_plan::names;
use fanwave_proto::v1::from_worker::Message;
use fanwave_proto::{Malformed, PROTOCOLS, Role, VERSION, v1};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use super::blobs::attempt_of;
use super::{Pages, Service};
use crate::access::Caller;
use crate::engine::Engine;
use crate::engine::OUTBOX;

async fn next(notes: &mut Streaming<v1::FromWorker>) -> Result<Option<Message>, Status> {
    Ok(notes.message().await?.ok_or_else(|| Status::unavailable("the stream ended"))?.message)
}

pub async fn serve(
    service: &Service,
    caller: Caller,
    mut notes: Streaming<v1::FromWorker>,
) -> Result<Pages<v1::ToWorker>, Status> {
    let Some(Message::Hello(hello)) = next(&mut notes).await? else { return Err(Malformed("first message").into()) };
    check(service, &caller, &hello)?;
    let mut claims = Vec::new();
    while claims.len() < hello.claims as usize {
        let Some(Message::Claim(claim)) = next(&mut notes).await? else { return Err(Malformed("claim").into()) };
        claims.push(claim);
    }
    let (outbox, orders) = mpsc::channel(OUTBOX);
    let shared = service.0.clone();
    let serial = shared.engine().greet(*hello, claims, outbox)?;
    tokio::spawn(async move {
        shared.stirred.notify_one();
        while let Ok(note) = next(&mut notes).await {
            // A message that this build does not know comes from a newer one, and is passed over.
            let heard = note.map_or(Ok(true), |note| shared.engine().hear(serial, note));
            shared.stirred.notify_one();
            if !heard.inspect_err(|malformed| tracing::warn!("a worker is disconnected: {malformed}")).unwrap_or(false)
            {
                break;
            }
        }
        shared.engine().hung_up(serial);
        shared.stirred.notify_one();
    });
    Ok(ReceiverStream::new(orders))
}

fn check(service: &Service, caller: &Caller, hello: &v1::Hello) -> Result<(), Status> {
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
    let engine = service.0.engine();
    let is_anothers = |run| engine.runs.get(&RunId(run)).is_some_and(|data| data.row.ticket != caller.id());
    let takes_a_workers_name =
        engine.core.lab().id_of(&hello.name).is_some_and(|known| engine.core.lab()[known].spec().shared);
    match hello.submitter_of {
        _ if *caller == Caller::Owner => Ok(()),
        None if hello.shared && caller.is(Role::Worker) => Ok(()),
        Some(run) if !hello.shared && caller.is(Role::Client) && !is_anothers(run) && !takes_a_workers_name => Ok(()),
        Some(_) => Err(Status::permission_denied("only the ticket that submitted a run may run its local units")),
        None => Err(Status::permission_denied("joining a lab needs a worker ticket: fanwave invite worker")),
    }
}

pub fn checks(engine: &Engine, asked: v1::AttemptRef) -> Result<Vec<v1::Check>, Status> {
    let attempt = attempt_of(engine, asked)?;
    Ok(engine.assigner(attempt.run).expect("an attempt's run is live").checks(attempt.task.unit))
}

pub async fn reserve(service: &Service, asked: v1::Reservation) -> Result<v1::Grant, Status> {
    let (grant, records) = {
        let (mut engine, attempt) = (service.0.engine(), asked.attempt.unwrap_or_default());
        attempt_of(&engine, attempt)?;
        (engine.reserve(AttemptId(attempt.attempt), asked).expect("it is running"), engine.core.recorded())
    };
    Ok(match grant {
        Grant::Granted(spend) => {
            service.0.writer.flush(records).await.map_err(super::status)?;
            v1::Grant { granted: Some(spend.into()), refused: None }
        }
        Grant::Wait => v1::Grant::default(),
        Grant::Refused(why) => v1::Grant { granted: None, refused: Some(why) },
    })
}
