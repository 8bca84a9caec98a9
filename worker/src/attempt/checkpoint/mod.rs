//! A task's checkpoint: the folder that its next attempt starts with. It is saved about once a minute, and when
//! the attempt ends without a result. A save that could hold a half-written file is dropped.

mod archive;
mod writers;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use fanwave_blobs::{Digest, Parcel, Source, Store, capture};
use tokio_util::sync::CancellationToken;

use super::context::Attempt;
use super::inputs::Inputs;
use crate::control::Control;
use crate::process::{Exit, Folders};
use crate::task::Job;
use crate::wire::Coordinator;
use archive::Contents;
use writers::Writers;

const SAVED_EVERY: Duration = Duration::from_secs(60);
/// A save that is dropped is tried again this soon.
const LOOKED_AT_EVERY: Duration = Duration::from_secs(3);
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
    state: Mutex<State>,
}

struct State {
    /// As of the last save, or as it was given.
    saved: Contents,
    last_archive: Option<Digest>,
    writers: Writers,
    /// Present once the command has been told to stop.
    was_writing_at_stop: Option<bool>,
    was_killed: bool,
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
            was_killed: false,
        };
        Ok(Some(Self {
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
                let mut saved_at = Instant::now();
                while has_ended.recv_timeout(LOOKED_AT_EVERY) == Err(RecvTimeoutError::Timeout) {
                    if !self.is_being_written() && saved_at.elapsed() >= SAVED_EVERY && self.save(&coordinator).is_ok()
                    {
                        saved_at = Instant::now();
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

    pub fn note_exit(&self, exit: &Exit) {
        // A shell reports a signal as an exit code above 128.
        self.state().was_killed = matches!(exit, Exit::Signal(_) | Exit::Code(129..=159));
    }

    /// For an attempt that ends without a result.
    pub fn save_last(&self, attempt: &Attempt<'_>) {
        let State { was_killed, was_writing_at_stop, .. } = *self.state();
        let may_be_torn = was_killed && was_writing_at_stop.unwrap_or_else(|| archive::was_just_written(&self.folder));
        // A stop cancels the attempt's own calls.
        let coordinator = self.coordinator.with_limits(CancellationToken::new(), PATIENCE);
        let saved = if may_be_torn { Err(io::Error::other(HALF_WRITTEN)) } else { self.save(&coordinator) };
        if let Err(error) = saved {
            attempt.note(&format!("its checkpoint was not saved at its end, as {error}; the last whole one stands"));
        }
    }

    fn save(&self, coordinator: &Coordinator) -> io::Result<()> {
        let contents = Contents::of(&self.folder)?;
        if contents.is_empty() || contents == self.state().saved {
            return Ok(());
        }
        archive::pack(&self.folder, &self.archive, self.run)?;
        if Contents::of(&self.folder)? != contents {
            return Err(io::Error::other(HALF_WRITTEN));
        }
        let mut parcel = Parcel::default();
        let digest = capture(&self.archive, &mut parcel)?.digest();
        match self.vault {
            Some(vault) => parcel.read(&[digest], &mut |digest, from| vault.insert(digest, from))?,
            None => coordinator.store().upload(&parcel, &[digest])?,
        }
        coordinator.save_checkpoint(digest)?;
        let mut state = self.state();
        state.saved = contents;
        if let Some((vault, replaced)) = self.vault.zip(state.last_archive.replace(digest)) {
            vault.remove(replaced)?;
        }
        std::fs::remove_file(&self.archive)
    }
}
