//! Exit statuses, and which one an error gives.

use std::io;

use fanwave_core::RunId;
use fanwave_proto::{describe, is_transient, transfer};
use tonic::Status;

use crate::show::note;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    Refused = 2,
    NoRecipe = 3,
    Unreachable = 4,
    Interrupted = 130,
}

/// Marks an error that came after units had started, and so is no refusal.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct AfterStart(String);

#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted;

#[derive(Debug, thiserror::Error)]
#[error(
    "there is no recipe for a card of the kind {0:?}; write a step plan by the schema on standard output, and see `plan --save-recipe`"
)]
pub struct NoRecipe(pub String);

impl AfterStart {
    pub fn from(error: anyhow::Error, run: RunId) -> anyhow::Error {
        if is_broken_pipe(&error) { error } else { Self(format!("run {run}: {}", message(&error))).into() }
    }
}

/// Whoever read the output has had enough of it, as `head` does.
fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

pub fn status_of(error: &anyhow::Error) -> Option<&Status> {
    error.downcast_ref::<Status>().or_else(|| error.downcast_ref().and_then(transfer::status_in))
}

pub fn is_unreachable(error: &anyhow::Error) -> bool {
    status_of(error).is_some_and(is_transient)
}

pub fn message(error: &anyhow::Error) -> String {
    let causes: Vec<_> = error.chain().collect();
    let first_status = causes.iter().position(|cause| cause.is::<Status>()).unwrap_or(causes.len());
    let words = causes
        .iter()
        .take(first_status + 1)
        .map(|cause| cause.downcast_ref().map_or_else(|| cause.to_string(), describe));
    words.collect::<Vec<_>>().join(": ")
}

pub fn report(error: &anyhow::Error) -> Exit {
    if is_broken_pipe(error) {
        return Exit::Done;
    } else if error.is::<Interrupted>() {
        return Exit::Interrupted;
    }
    let (exit, lead) = match is_unreachable(error) {
        true => (Exit::Unreachable, "cannot reach the lab: "),
        false if error.is::<NoRecipe>() => (Exit::NoRecipe, ""),
        false if error.is::<AfterStart>() => (Exit::Failed, ""),
        false => (Exit::Refused, ""),
    };
    message(error).lines().for_each(|line| note(format_args!("error: {lead}{line}")));
    exit
}
