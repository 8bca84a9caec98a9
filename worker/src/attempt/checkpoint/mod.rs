//! A task's checkpoint: the folder that its next attempt starts with. It is saved about once a minute, and when
//! the attempt ends without a result. A save that could hold a half-written file is dropped.

pub(super) mod archive;
mod writers;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use fanwave_blobs::{Digest, Parcel, Source, Store, capture};
use rustix::process::Signal;
use tokio_util::sync::CancellationToken;

use super::context::Attempt;
use super::enclosure;
use super::inputs::Inputs;
use crate::control::Control;
use crate::process::{Exit, Folders};
use crate::system::{self, Access, Right};
use crate::task::Job;
use crate::wire::Coordinator;
use archive::Contents;
use writers::Writers;

const SAVED_EVERY: Duration = Duration::from_secs(60);
/// A save that is dropped is tried again this soon, or after this many times as long as it took.
const LOOKED_AT_EVERY: Duration = Duration::from_secs(3);
const RESTS_FOR: u32 = 4;
/// How long the last save waits for a coordinator that is away.
const PATIENCE: Duration = Duration::from_secs(30);
const HALF_WRITTEN: &str = "one of its files was being written";

pub struct Checkpoint<'a> {
    /// As this process sees it.
    folder: PathBuf,
    archive: PathBuf,
    run: u64,
    control: &'a Control,
    coordinator: &'a Coordinator,
    /// Where a private unit's is kept.
    vault: Option<&'a Store>,
    /// For a confined job, which could otherwise lead the worker elsewhere by a link.
    access: Option<Access>,
    state: Mutex<State>,
}

struct State {
    /// As of the last save, or as it was given.
    saved: Contents,
    last_archive: Option<Digest>,
    writers: Writers,
    /// Present once the command has been told to stop.
    was_writing_at_stop: Option<bool>,
    /// Of the last of its processes to end.
    exit: Exit,
}

impl<'a> Checkpoint<'a> {
    /// Makes the job's checkpoint folder, if it has one, with what an earlier attempt saved.
    pub fn restore(
        attempt: &'a Attempt<'a>,
        job: Job<'_>,
        inputs: Inputs<'_>,
        folders: &Folders,
        view: &Path,
    ) -> io::Result<Option<Self>> {
        let Some(name) = job.procedure.checkpoint.as_ref().filter(|_| !job.is_warm_start()) else { return Ok(None) };
        let folder = view.join(name);
        let archive = folders.aside("checkpoint.tar");
        if let Some(saved) = inputs.list().checkpoint {
            archive::unpack(saved, inputs.source(), &archive, &folder)?;
            attempt.log(format_args!("it goes on from its checkpoint of {}", fanwave_plan::size(saved.size)));
        }
        std::fs::create_dir_all(&folder).map_err(fanwave_blobs::at(&folder))?;
        let state = State {
            saved: Contents::of(&folder)?,
            last_archive: None,
            writers: Writers::in_folder(folders.work().canonicalize()?.join(name)),
            was_writing_at_stop: None,
            exit: Exit::Code(0),
        };
        let access = (enclosure::is_confined(attempt, job) && system::landlock_version().is_some()).then(|| {
            let mut access = Access::default();
            access.allow(folders.workspace(), Right::Write);
            access
        });
        Ok(Some(Self {
            access,
            folder,
            archive,
            run: job.assignment.run,
            control: attempt.control(),
            coordinator: attempt.coordinator(),
            vault: attempt.site().vault().filter(|_| job.assignment.private.details),
            state: Mutex::new(state),
        }))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }

    pub fn saving_during<T>(&self, work: impl FnOnce() -> T) -> T {
        let (working, has_ended) = mpsc::channel::<()>();
        let cancel = self.control.stopped().child_token();
        let coordinator = self.coordinator.with_limits(cancel.clone(), Duration::MAX);
        std::thread::scope(|threads| {
            threads.spawn(move || {
                let mut due = Instant::now() + SAVED_EVERY;
                while has_ended.recv_timeout(LOOKED_AT_EVERY) == Err(RecvTimeoutError::Timeout) {
                    let start = Instant::now();
                    if !self.is_being_written() && start >= due {
                        let rest =
                            self.save(&coordinator).map_or_else(|_| start.elapsed() * RESTS_FOR, |()| SAVED_EVERY);
                        due = Instant::now() + rest;
                    }
                }
            });
            let done = work();
            drop(working);
            cancel.cancel();
            done
        })
    }

    fn is_being_written(&self) -> bool {
        self.state().writers.are_at_work(self.control.root_process())
    }

    pub fn note_stopping(&self) {
        let was_writing = self.is_being_written();
        self.state().was_writing_at_stop = Some(was_writing);
    }

    pub fn note_exit(&self, exit: Exit) {
        self.state().exit = exit;
    }

    /// Its supervisor has gone, and with that the command is killed.
    pub fn note_killed(&self) {
        self.note_exit(Exit::Signal(Signal::KILL.as_raw()));
    }

    fn may_be_torn(&self) -> bool {
        let state = self.state();
        let signal = match state.exit {
            Exit::Signal(signal) => Some(signal),
            // A shell reports a signal as an exit code above 128.
            Exit::Code(code @ 129..=159) => Some(code - 128),
            _ => None,
        };
        match (state.was_writing_at_stop, signal) {
            (Some(true), _) => true,
            (Some(false), Some(signal)) if signal == Signal::TERM.as_raw() => false,
            (_, Some(_)) => archive::was_just_written(&self.folder),
            (_, None) => false,
        }
    }

    /// For an attempt that ends without a result.
    pub fn save_last(&self, attempt: &Attempt<'_>) {
        // A stop cancels the attempt's own calls.
        let coordinator = self.coordinator.with_limits(CancellationToken::new(), PATIENCE);
        let saved = if self.may_be_torn() { Err(io::Error::other(HALF_WRITTEN)) } else { self.save(&coordinator) };
        if let Err(error) = saved {
            attempt.note(&format!("its checkpoint was not saved at its end, as {error}; the last whole one stands"));
        }
    }

    fn save(&self, coordinator: &Coordinator) -> io::Result<()> {
        let contents = Contents::of(&self.folder)?;
        if contents.is_empty() || contents == self.state().saved {
            return Ok(());
        }
        let (folder, archive, run) = (&self.folder, &self.archive, self.run);
        let pack = || archive::pack(folder, archive, run);
        self.access.as_ref().map_or_else(pack, |access| access.within(pack))?;
        if Contents::of(&self.folder)?.differs_from(&contents, |name| self.state().writers.is_log(name)) {
            return Err(io::Error::other(HALF_WRITTEN));
        }
        let digest = record(&self.archive, self.vault, coordinator)?;
        let mut state = self.state();
        state.saved = contents;
        if let Some((vault, replaced)) = self.vault.zip(state.last_archive.replace(digest)) {
            vault.remove(replaced)?;
        }
        std::fs::remove_file(&self.archive)
    }
}

/// Stores an archive, and makes it the task's checkpoint. A private unit's goes into `vault`.
fn record(archive: &Path, vault: Option<&Store>, coordinator: &Coordinator) -> io::Result<Digest> {
    let mut parcel = Parcel::default();
    let digest = capture(archive, &mut parcel)?.digest();
    match vault {
        Some(vault) => parcel.read(&[digest], &mut |digest, from| vault.insert(digest, from))?,
        None => coordinator.store().upload(&parcel, &[digest])?,
    }
    coordinator.save_checkpoint(digest)?;
    Ok(digest)
}

/// The same for an attempt that is about to report. It waits for a coordinator that is away, unless it has been stopped.
pub fn save_at_end(attempt: &Attempt<'_>, archive: &Path) -> io::Result<()> {
    let vault = attempt.site().vault().filter(|_| attempt.assignment().private.details);
    let saved = record(archive, vault, attempt.coordinator());
    if saved.is_err() && attempt.control().stop().is_some() {
        record(archive, vault, &attempt.coordinator().with_limits(CancellationToken::new(), PATIENCE))?;
        return Ok(());
    }
    saved.map(drop)
}
