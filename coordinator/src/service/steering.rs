//! The orders that people give to one run. Each is recorded with who gave it.

use fanwave_core::{Event, Hold, RunId};
use fanwave_plan::{UnitId, limits};
use fanwave_proto::v1;
use fanwave_proto::v1::steering::Order;
use tonic::{Response, Status};

use super::{NOTHING, Reply, Service, find_task};
use crate::Shared;
use crate::access::Caller;
use crate::actions::{self, ActionKind, Author};
use crate::store::Purpose;

/// A run, and who is giving it an order.
pub struct Steered {
    service: Service,
    run: RunId,
    author: Author,
}

impl Steered {
    pub async fn open(service: &Service, caller: Caller, asked: Option<&v1::RunRef>) -> Result<Self, Status> {
        let author = Author::new(asked.map_or("", |asked| &asked.user), caller.id());
        Ok(Self { service: service.clone(), run: service.open(asked).await?, author })
    }

    pub async fn cancel(self) -> Reply<v1::Nothing> {
        self.give(Event::Cancel(self.run), ActionKind::Cancelled, None).await
    }

    pub async fn cancel_item(self, asked: v1::TaskRef) -> Reply<v1::Nothing> {
        let item = asked.item.ok_or_else(|| Status::invalid_argument("no item is named"))?;
        let subject = format!("{}[{item}]", asked.unit);
        let unit = self.service.with_run(self.run, move |_, run, _| Ok(find_task(run, &asked)?.id.unit)).await?;
        self.give(Event::CancelItem(self.run, unit, item), ActionKind::Cancelled, Some(subject)).await
    }

    pub async fn approve(self, name: String) -> Reply<v1::Nothing> {
        let unit = self.find_unit(name.clone()).await?;
        self.give(Event::Approve(self.run, unit), ActionKind::Approved, Some(name)).await
    }

    pub async fn answer(self, name: String, text: String) -> Reply<v1::Nothing> {
        if text.trim().is_empty() || text.len() > limits::ANSWER_BYTES {
            let why = format!("an answer is not blank, and has at most {} bytes", limits::ANSWER_BYTES);
            return Err(Status::invalid_argument(why));
        }
        let unit = self.find_unit(name.clone()).await?;
        self.give(Event::Answer(self.run, unit, text), ActionKind::Answered, Some(name)).await
    }

    pub async fn steer(self, order: Option<Order>) -> Reply<v1::Nothing> {
        let run = self.run;
        match order.ok_or_else(|| Status::invalid_argument("no order is given"))? {
            Order::Hold(_) => self.give(Event::Hold(run, Some(Hold::LetFinish)), ActionKind::Held, None).await,
            Order::HoldNow(_) => self.give(Event::Hold(run, Some(Hold::StopRunning)), ActionKind::Held, None).await,
            Order::Release(_) => self.give(Event::Hold(run, None), ActionKind::Released, None).await,
            Order::Priority(priority) => {
                self.give(Event::Prioritise(run, priority), ActionKind::Prioritised, Some(priority.to_string())).await
            }
            Order::Pinned(is_wanted) => self.set_pinned(is_wanted).await,
        }
    }

    /// Only `gc` cares about a pin, so the engine is not told.
    async fn set_pinned(self, is_wanted: bool) -> Reply<v1::Nothing> {
        self.service.require_writable()?;
        let Self { service, run, author } = self;
        let pin = move |shared: &Shared| {
            if actions::is_pinned(&shared.journal.actions(run)?) == is_wanted {
                return Ok(true);
            }
            let kind = if is_wanted { ActionKind::Pinned } else { ActionKind::Unpinned };
            let action = author.did(kind, None, shared.clock.now());
            shared.blobs.reserve.spend_on(Purpose::Recovery, || shared.journal.add_action(run, &action))
        };
        if service.blocking(pin).await? {
            Ok(Response::new(NOTHING))
        } else {
            Err(super::tidying::no_such_run(&service, run.to_string()).await)
        }
    }

    async fn find_unit(&self, name: String) -> Result<UnitId, Status> {
        self.service.with_run(self.run, move |_, run, _| run.plan().find(&name).map_err(Status::not_found)).await
    }

    async fn give(&self, event: Event, kind: ActionKind, subject: Option<String>) -> Reply<v1::Nothing> {
        let (run, action) = (self.run, self.author.did(kind, subject, self.service.0.clock.now()));
        self.service.durably(move |engine| Ok(engine.obey_as(event, run, action))).await
    }
}
