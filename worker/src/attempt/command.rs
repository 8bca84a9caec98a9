//! Running a unit's commands: stage, `setup`, `run`, `check`, collect, `cleanup`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use fanwave_blobs::{Artifact, Capture, Digest, Layout, Manifest, Node, Source, at, capture};
use fanwave_plan::{Micros, names};
use fanwave_proto::v1;
use fanwave_proto::v1::failed::Kind;
use fanwave_proto::v1::result::Outcome;
use rustix::process::Signal;

use super::environment::{Environment, Host, Step};
use super::inputs::Inputs;
use super::{Attempt, Control, Made, Stop, failed, failed_by};
use crate::cache::Lease;
use crate::process::{Capped, Ending, Exit, Folders, Launch, Slot, Watch};

/// A standard output that no unit reads keeps this much of its start, and of its end.
const UNREAD_STDOUT_KEEPS: usize = 8 << 20;

const CLEANUP_LIMIT: Duration = Duration::from_secs(600);
const CLEANUP_LIMIT_AFTER_STOP: Duration = Duration::from_secs(20);

/// Where `run`'s standard output goes, besides the log.
enum Stdout {
    Logged,
    Capped(Capped),
    Small(Vec<u8>, PathBuf),
    Large(File, PathBuf),
    Failed(io::Error),
}

impl Stdout {
    fn push(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Logged | Self::Failed(_) => {}
            Self::Capped(capped) => capped.push(bytes),
            Self::Small(held, _) if (held.len() + bytes.len()) as u64 <= Digest::SMALL_BYTES => held.extend(bytes),
            Self::Small(held, path) => {
                let mut file = File::create(&path)?;
                file.write_all(&[held, bytes].concat())?;
                *self = Self::Large(file, std::mem::take(path));
            }
            Self::Large(file, _) => file.write_all(bytes)?,
        }
        Ok(())
    }
}

struct Watcher<'a> {
    control: &'a Control,
    stdout: &'a mut Stdout,
    /// A cleanup runs even though the attempt has been stopped.
    stoppable: bool,
}

impl Watch for Watcher<'_> {
    fn output(&mut self, is_stdout: bool, bytes: &[u8]) {
        self.control.log().push(bytes);
        if let Some(Err(error)) = is_stdout.then(|| self.stdout.push(bytes)) {
            *self.stdout = Stdout::Failed(error);
        }
    }

    fn wants_stop(&self) -> Option<Duration> {
        let cannot_write = matches!(self.stdout, Stdout::Failed(_)).then_some(Duration::ZERO);
        self.control.stop().filter(|_| self.stoppable).map(Stop::grace).or(cannot_write)
    }
}

impl Attempt<'_> {
    pub(super) fn run_commands(
        &self,
        slot: &mut Slot,
        inputs: &Inputs<'_>,
        result: &mut v1::Result,
    ) -> Result<Made, Outcome> {
        let (environment, lease) = self.stage(&slot.folders, inputs).map_err(failed_by(Kind::CouldNotStart))?;
        if self.control.stop().is_some() {
            return Err(Outcome::Declined(v1::Nothing {}));
        }
        self.control.enter(Some(slot));
        let made = self.run_steps(slot, &environment).and_then(|stdout| self.collect(&slot.folders, stdout));
        // An output may be an input under another name, so the inputs are checked after it is read.
        let made = if self.site.cache.is_unchanged(&lease) { made } else { Err(Outcome::InputChanged(v1::Nothing {})) };
        let made = made.and_then(|mut made| self.deliver(&mut made, result).map(|()| made));
        self.clean_up(slot, &environment);
        self.control.enter(None);
        if let (Ok(made), true) = (&made, self.spec.cleanup.is_empty()) {
            for (digest, path) in made.sent.files().filter(|(digest, _)| !digest.is_small()) {
                let _only_a_saving = self.site.cache.adopt(digest, path);
            }
        }
        made
    }

    fn stage(&self, folders: &Folders, inputs: &Inputs<'_>) -> io::Result<(Environment<'_>, Lease)> {
        let host = Host { worker: &self.site.name, cache: &self.site.unit_cache, gpu_mask: self.gpu_mask };
        let (environment, layout) = Environment::prepare(self.spec, inputs, folders, &host)?;
        let mut lease = Lease::default();
        layout.create(&folders.work, |mut files| {
            let large = files.extract_if(|digest, _| !digest.is_small()).collect();
            lease = self.site.cache.stage(large, inputs.source, self.spec.private_inputs, &self.control.transfers)?;
            Layout::fill(&files, inputs.source, false)
        })?;
        Ok((environment, lease))
    }

    fn run_steps(&self, slot: &mut Slot, environment: &Environment<'_>) -> Result<Stdout, Outcome> {
        let mut stdout = match self.spec.stdout() {
            v1::Stdout::Logged => Stdout::Logged,
            v1::Stdout::Capped => Stdout::Capped(Capped::new(UNREAD_STDOUT_KEEPS)),
            v1::Stdout::Whole => Stdout::Small(Vec::new(), slot.folders.aside("stdout")),
        };
        let start = Instant::now();
        self.run_step(Step::Setup, slot, environment, start, &mut Stdout::Logged)?;
        let ran = self.run_step(Step::Run, slot, environment, start, &mut stdout);
        if let Stdout::Failed(error) = stdout {
            return Err(failed_by(Kind::BadOutput)(error));
        }
        ran?;
        if let Some(missing) = self.spec.outputs.iter().find(|output| !slot.folders.work.join(output).exists()) {
            return Err(failed(Kind::MissingOutput, format!("it did not write its output {missing:?}")));
        }
        if !self.spec.check.is_empty() {
            self.show_stdout(&slot.folders, &stdout).map_err(failed_by(Kind::Check))?;
            self.run_step(Step::Check, slot, environment, start, &mut Stdout::Logged)?;
        }
        Ok(stdout)
    }

    fn run_step(
        &self,
        step: Step,
        slot: &mut Slot,
        environment: &Environment<'_>,
        start: Instant,
        stdout: &mut Stdout,
    ) -> Result<(), Outcome> {
        let Some(argv) = environment.argv(step) else { return Ok(()) };
        let limit =
            self.spec.timeout_micros.map(|micros| Duration::from_micros(micros).saturating_sub(start.elapsed()));
        // What `setup` starts in the background, such as a server, lives until the last step has ended.
        let is_last =
            self.spec.cleanup.is_empty() && (step == Step::Check || (step == Step::Run && self.spec.check.is_empty()));
        let program = argv[0].clone();
        let launch = Launch {
            argv,
            env: environment.variables.clone(),
            folder: slot.folders.work.clone(),
            has_result: step == Step::Run,
            sweep: is_last,
        };
        let ending = slot.run(launch, limit, &mut Watcher { control: self.control, stdout, stoppable: true });
        self.judge(step, &program, ending.map_err(failed_by(Kind::CouldNotStart))?)
    }

    fn judge(&self, step: Step, program: &str, ending: Ending) -> Result<(), Outcome> {
        const KILLED: i32 = Signal::KILL.as_raw();
        let (kind, what) = match ending.exit {
            // A command that is asked to stop may exit 0 with its work half done.
            _ if self.control.stop().is_some() => return Err(Outcome::Interrupted(v1::Nothing {})),
            _ if ending.timed_out => {
                return Err(failed(
                    Kind::Timeout,
                    format!("timed out after {}", Micros(self.spec.timeout_micros.unwrap_or(0))),
                ));
            }
            Exit::Code(0) => return Ok(()),
            Exit::Signal(KILLED) if self.kernel_killed_one() => return Err(self.control.out_of_memory()),
            Exit::Code(code) if code == 128 + KILLED && self.kernel_killed_one() => {
                return Err(self.control.out_of_memory());
            }
            Exit::Code(code) => (Kind::ExitCode, format!("exit code {code}")),
            Exit::Signal(signal) => {
                let name = signal_hook::low_level::signal_name(signal).unwrap_or("unknown");
                (Kind::Signal, format!("killed by signal {signal} ({name})"))
            }
            Exit::NotStarted(error) => (Kind::CouldNotStart, format!("could not start {program:?}: {error}")),
        };
        Err(match step {
            Step::Setup => failed(Kind::Setup, format!("setup failed: {what}")),
            Step::Check => failed(Kind::Check, format!("check failed: {what}")),
            Step::Run | Step::Cleanup => failed(kind, what),
        })
    }

    /// Lets `check` read an implicit output under its name, as it can a declared one.
    fn show_stdout(&self, folders: &Folders, stdout: &Stdout) -> io::Result<()> {
        let path = folders.work.join(&*names::staged(&self.spec.unit));
        match stdout {
            _ if !self.spec.outputs.is_empty() || path.symlink_metadata().is_ok() => Ok(()),
            Stdout::Capped(capped) => fs::write(&path, capped.since(0)),
            Stdout::Small(bytes, _) => fs::write(&path, bytes),
            Stdout::Large(_, file) => fs::copy(file, &path).map(drop),
            Stdout::Logged | Stdout::Failed(_) => Ok(()),
        }
        .map_err(at(&path))
    }

    fn collect(&self, folders: &Folders, stdout: Stdout) -> Result<Made, Outcome> {
        let mut made = Made::default();
        let add = |made: &mut Made, path: PathBuf, boundary| {
            let artifact = capture(&path, Capture::within(boundary), made.parcel(self.spec))
                .map_err(failed_by(Kind::BadOutput))?;
            made.results.push(artifact);
            Ok(())
        };
        self.spec.outputs.iter().try_for_each(|output| add(&mut made, folders.work.join(output), &folders.work))?;
        if self.head().part() == v1::Part::Batch && !self.spec.outputs.is_empty() {
            require_files(&self.spec.outputs, &made)?;
        }
        match &stdout {
            Stdout::Capped(capped) => made.add_bytes(self.spec, capped.since(0)),
            Stdout::Small(bytes, _) => made.add_bytes(self.spec, bytes.clone()),
            Stdout::Large(_, path) => add(&mut made, path.clone(), path)?,
            Stdout::Logged | Stdout::Failed(_) => {}
        }
        Ok(made)
    }

    fn clean_up(&self, slot: &mut Slot, environment: &Environment<'_>) {
        let mut watcher =
            Watcher { control: self.control, stdout: &mut Stdout::Logged, stoppable: self.control.stop().is_none() };
        if let Some(argv) = environment.argv(Step::Cleanup) {
            let limit = if watcher.stoppable { CLEANUP_LIMIT } else { CLEANUP_LIMIT_AFTER_STOP };
            let launch = Launch {
                argv,
                env: environment.variables.clone(),
                folder: slot.folders.work.clone(),
                has_result: false,
                sweep: true,
            };
            let exit = slot.run(launch, Some(limit), &mut watcher).map(|ending| ending.exit);
            if !matches!(exit, Ok(Exit::Code(0))) {
                self.control.log().push(b"[fanwave: cleanup failed]\n");
            }
        }
        let _closed_if_broken = slot.sweep(&mut watcher);
    }
}

/// A batch's outputs are folders, and it must put something in at least one.
fn require_files(outputs: &[String], made: &Made) -> Result<(), Outcome> {
    let mut wrote = false;
    for (name, artifact) in outputs.iter().zip(&made.results) {
        let Artifact::Folder(digest) = *artifact else {
            return Err(failed(
                Kind::BadOutput,
                format!("it replaced the folder {name:?} with a file; write each item's files into it"),
            ));
        };
        let bytes = made.sent.bytes(digest).or_else(|_| made.kept.bytes(digest));
        let manifest = bytes.and_then(|bytes| Manifest::decode(&bytes)).map_err(failed_by(Kind::BadOutput))?;
        wrote |= manifest.entries.iter().any(|entry| entry.node != Node::Folder);
    }
    wrote.then_some(()).ok_or_else(|| failed(Kind::MissingOutput, format!("it wrote no file into {:?}", outputs[0])))
}
