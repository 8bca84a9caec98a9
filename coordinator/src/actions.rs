//! What people have done to runs, and who they were.

use fanwave_core::RunId;
use fanwave_plan::Micros;
use fanwave_proto::v1;

/// How much of the name that a caller gives is kept.
const USER_CHARS: usize = 100;

/// It is stored as its word.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum ActionKind {
    Cancelled,
    Held,
    Released,
    Prioritised,
    Approved,
    Answered,
    Pinned,
    Unpinned,
    Retried,
    Removed,
}

/// A person who gives an order. The name is their own word, and the ticket has been checked.
#[derive(Clone)]
pub struct Author {
    user: String,
    ticket: String,
}

impl Author {
    pub fn new(user: &str, ticket: &str) -> Self {
        Self { user: format!("{:.USER_CHARS$}", user.replace(char::is_control, " ")), ticket: ticket.into() }
    }

    pub(crate) fn did(&self, kind: ActionKind, subject: Option<String>, at: Micros) -> v1::Action {
        let Self { user, ticket } = self.clone();
        v1::Action { kind: kind.to_string(), subject, user, ticket, time: at.seconds() }
    }
}

pub(crate) fn last_of<'a>(actions: &'a [v1::Action], kinds: &[ActionKind]) -> Option<(ActionKind, &'a v1::Action)> {
    let mut known = actions.iter().rev().filter_map(|action| Some((action.kind.parse().ok()?, action)));
    known.find(|(kind, _)| kinds.contains(kind))
}

pub(crate) fn is_pinned(actions: &[v1::Action]) -> bool {
    matches!(last_of(actions, &[ActionKind::Pinned, ActionKind::Unpinned]), Some((ActionKind::Pinned, _)))
}

pub(crate) fn is_held(actions: &[v1::Action]) -> bool {
    matches!(last_of(actions, &[ActionKind::Held, ActionKind::Released]), Some((ActionKind::Held, _)))
}

pub(crate) fn priority(actions: &[v1::Action]) -> Option<i32> {
    last_of(actions, &[ActionKind::Prioritised])?.1.subject.as_ref()?.parse().ok()
}

/// The run that retries this one.
pub(crate) fn retry(actions: &[v1::Action]) -> Option<RunId> {
    last_of(actions, &[ActionKind::Retried])?.1.subject.as_ref()?.parse().ok()
}

/// Fills in what only a run's actions tell.
pub(crate) fn add_to(summary: &mut v1::RunSummary, actions: &[v1::Action]) {
    summary.pinned = is_pinned(actions);
    summary.retried_by = retry(actions).map(|run| run.to_string());
}
