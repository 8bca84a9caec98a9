//! The running stage for a warm unit: its task is handed to a process that serves one after another.

mod line;
mod pool;
mod process;

use std::time::Instant;

use super::command::{CLEANUP_LIMIT, CLEANUP_LIMIT_AFTER_STOP};
use super::context::Attempt;
use super::stage::StagedJob;
use super::stdout::Stdout;
use crate::task::{Incomplete, Job};
pub use pool::{Seat, WarmPool};
use process::{Served, WarmProcess};

/// Waits for the task's turn, and starts the process if there is none.
pub fn serve(staged: &StagedJob<'_>) -> Result<Stdout, Incomplete> {
    let attempt = staged.attempt();
    let seat = attempt.take_seat().expect("a warm task has a seat");
    let served = take_turn(staged, &seat);
    attempt.control().detach();
    pool::release(seat, attempt.site());
    served
}

fn take_turn(staged: &StagedJob<'_>, seat: &Seat) -> Result<Stdout, Incomplete> {
    let attempt = staged.attempt();
    let asked = Instant::now();
    let mut turn = attempt.wait_for(seat.turn())?;
    attempt.leave_out(asked.elapsed());
    if attempt.control().stop().is_some() {
        return Err(Incomplete::Interrupted);
    }
    loop {
        let is_new = turn.is_none();
        let mut process = turn.take().map_or_else(|| start(attempt, staged.job(), seat), Ok)?;
        let served = process.serve(staged, is_new);
        if process.is_alive() {
            *turn = Some(process);
        } else {
            let is_stopped = attempt.control().stop().is_some();
            process.close(attempt.site(), if is_stopped { CLEANUP_LIMIT_AFTER_STOP } else { CLEANUP_LIMIT });
        }
        match served {
            Served::Ended(ended) => return ended,
            Served::NotTaken(why) => attempt.log(format_args!("the warm process {why}, so another is started")),
        }
    }
}

fn start(attempt: &Attempt<'_>, task: Job<'_>, seat: &Seat) -> Result<WarmProcess, Incomplete> {
    let process = WarmProcess::start(attempt, task.warm_start().expect("it is a warm task"))?;
    seat.note_root(attempt.control().root_process());
    Ok(process)
}

/// Starts the process ahead of its first task. Whatever goes wrong is left for that to find.
pub fn warm_up(attempt: &Attempt<'_>) {
    let Some(seat) = attempt.take_seat() else { return };
    if let Some(job) = Job::of(attempt.assignment())
        && await_room(attempt).is_ok()
        && let Ok(mut turn) = attempt.wait_for(seat.turn())
        && turn.is_none()
    {
        *turn = start(attempt, job, &seat).ok();
    }
    pool::release(seat, attempt.site());
}

/// For an attempt that has ended before its turn.
pub fn give_up_seat(attempt: &Attempt<'_>) {
    if let Some(seat) = attempt.take_seat() {
        pool::release(seat, attempt.site());
    }
}

/// Waits for the processes that have been told to leave, as they may hold what the attempt has booked.
pub fn await_room(attempt: &Attempt<'_>) -> Result<(), Incomplete> {
    if pool::holds_memory(&attempt.assignment().booking) {
        attempt.wait_for(attempt.site().warm().all_have_left())
    } else {
        Ok(())
    }
}
