//! An agent's own record of its session. It is taken out of the agent's folder after each session and
//! travels in the draft, so the session can be resumed on any worker, and none piles up in the home folder.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::launch::{access_of, chore};
use crate::attempt::stage::StagedJob;
use crate::process::{Exit, Folders, Launcher, Unwatched};
use crate::runners::presets::{Keeping, Preset, Resumed, Session, Totals};
use crate::runners::{Access, Process};

const CHORE_LIMIT: Duration = Duration::from_secs(60);

#[derive(Clone, Serialize, Deserialize)]
pub struct Transcript {
    preset: String,
    session: String,
    /// Where the agent had it, in its folder of sessions.
    place: PathBuf,
    totals: Totals,
}

impl Transcript {
    /// Where it is between sessions. The agent can write there, and Claude Code goes on in that very file.
    pub fn file(&self, folders: &Folders) -> PathBuf {
        folders.real_tmp().join("fanwave-session").join(format!("{}.jsonl", self.session))
    }

    pub(super) fn resumed(&self, folders: &Folders) -> Resumed<'_> {
        Resumed { session: &self.session, file: self.file(folders), totals: self.totals }
    }
}

/// Moves one job's transcript to and from its agent.
pub(super) struct Keeper<'a> {
    staged: &'a StagedJob<'a>,
    process: &'a Process,
    preset: Preset,
}

/// Call before the job's draft is saved.
pub fn export_transcript(staged: &StagedJob<'_>, launcher: &mut dyn Launcher) {
    if let Some(Access::Process(process)) = staged.attempt().runner().map(|runner| &runner.access)
        && let Some(keeper) = Keeper::new(staged, process)
        && let Keeping::Database { export, .. } = keeper.preset.keeping()
        && let Some(transcript) = keeper.transcript()
        && keeper.run(export, &transcript, launcher).is_err()
    {
        keeper.forget();
    }
}

impl<'a> Keeper<'a> {
    /// A container's sessions end with it.
    pub fn new(staged: &'a StagedJob<'a>, process: &'a Process) -> Option<Self> {
        Some(Self { staged, process, preset: process.preset.filter(|_| !staged.enclosure().is_container())? })
    }

    /// The job's, if this agent can go on from it.
    pub fn transcript(&self) -> Option<Transcript> {
        self.staged.draft().notes().transcript.clone().filter(|own| own.preset == self.preset.to_string())
    }

    pub fn forget(&self) {
        self.staged.draft().notes_mut().transcript = None;
    }

    /// Puts the transcript where the agent will look for it.
    pub fn offer(&self, launcher: &mut dyn Launcher) -> Option<Transcript> {
        let transcript = self.transcript()?;
        let file = transcript.file(self.staged.folders());
        let offered = match self.preset.keeping() {
            Keeping::Files { is_found_by_id: true, .. } if transcript.place.is_empty() => return None,
            Keeping::Files { folder, is_found_by_id: true } => {
                let place = self.process.login.state_folder(folder).join(&transcript.place);
                self.as_the_agent(|| copy_file(&file, &place))
            }
            Keeping::Database { import, .. } if file.exists() => self.run(import, &transcript, launcher),
            Keeping::Files { .. } | Keeping::Database { .. } => Ok(()),
        };
        offered.ok().map(|()| transcript)
    }

    /// Notes the session that has just ended, and takes its file from the agent.
    pub fn take_back(&self, session: &Session) {
        let Some(id) = session.id() else { return };
        let mut transcript = Transcript {
            preset: self.preset.to_string(),
            session: id.into(),
            place: PathBuf::new(),
            totals: session.totals(),
        };
        let file = transcript.file(self.staged.folders());
        let is_kept = match self.preset.keeping() {
            Keeping::Files { folder, .. } => {
                let (sessions, name) = (self.process.login.state_folder(folder), self.preset.end_of_transcript(id));
                transcript.place = self.as_the_agent(|| take_file(&sessions, &name, &file)).unwrap_or_default();
                file.exists()
            }
            Keeping::Database { .. } => true,
        };
        self.staged.draft().notes_mut().transcript = is_kept.then_some(transcript);
    }

    /// No link that the agent has made leads `work` anywhere that the agent could not go.
    fn as_the_agent<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        match access_of(self.staged, self.process) {
            Some(access) => access.within(work),
            None => work(),
        }
    }

    /// `script` has the session as `$1` and its file as `$2`.
    fn run(&self, script: &str, transcript: &Transcript, launcher: &mut dyn Launcher) -> io::Result<()> {
        let file = transcript.file(self.staged.folders());
        let launch = chore(self.staged, self.process, script, &[&transcript.session, &file.to_string_lossy()])?;
        match launcher.run(launch, Some(CHORE_LIMIT), &mut Unwatched)?.exit {
            Exit::Code(0) => Ok(()),
            _ => Err(io::Error::other("the agent's command failed")),
        }
    }
}

fn copy_file(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to.parent().unwrap_or(to))?;
    fs::copy(from, to).map(drop)
}

/// Moves the file under `sessions` whose name ends with `name` to `to`, and says where it was.
fn take_file(sessions: &Path, name: &str, to: &Path) -> io::Result<PathBuf> {
    let mut files = fanwave_blobs::walk(sessions).into_iter().flatten().filter(|entry| entry.file_type().is_file());
    let found =
        files.find(|entry| entry.file_name().to_string_lossy().ends_with(name)).ok_or(io::ErrorKind::NotFound)?;
    copy_file(found.path(), to)?;
    fs::remove_file(found.path())?;
    Ok(found.path().strip_prefix(sessions).map_err(io::Error::other)?.into())
}
