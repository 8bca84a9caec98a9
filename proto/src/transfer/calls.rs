//! Waiting for a call from a blocking thread, with its status carried in an I/O error.

use std::io;

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tonic::{Code, Status};

use crate::describe;

pub(super) fn wait<T>(
    runtime: &Handle,
    cancel: &CancellationToken,
    call: impl Future<Output = Result<T, Status>>,
) -> io::Result<T> {
    let answer =
        runtime.block_on(cancel.run_until_cancelled(call)).unwrap_or_else(|| Err(Status::aborted("it was stopped")));
    answer.map_err(|status| match status.code() {
        Code::ResourceExhausted => io::Error::new(io::ErrorKind::StorageFull, CallError(status)),
        _ => io::Error::other(CallError(status)),
    })
}

/// Shows a status as its message.
#[derive(Debug, thiserror::Error)]
#[error("{}", describe(.0))]
struct CallError(Status);

/// The status behind an error of a transfer.
pub fn status_in(error: &io::Error) -> Option<&Status> {
    error.get_ref()?.downcast_ref().map(|CallError(status)| status)
}
