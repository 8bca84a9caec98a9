//! The first stage: giving a job its files, its worktree and its variables.

use std::cell::Cell;
use std::collections::HashSet;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use fanwave_blobs::{Boundary, Layout, Thing, paths};
use fanwave_plan::{Micros, Name, names};
use fanwave_proto::Malformed;

use super::build::Order;
use super::changes::Originals;
use super::checkpoint::Checkpoint;
use super::context::Attempt;
use super::draft::Draft;
use super::enclosure::{self, Enclosure};
use super::inputs::{Inputs, StagedInput};
use super::invoker::{Invoker, REPORT, SUB_PLAN};
use super::items::OwnItems;
use super::{items, parts};

use crate::environments::Ready;
use crate::process::{Folders, Launcher};
use crate::runners::Keys;
use crate::staging::{Part, StagedFiles, Wanted};
use crate::system::remove_tree;
use crate::task::{FailureKind, Incomplete, Job, Phase, Procedure, Role, WorktreeSpec, failed, failed_by, paths_of};
use crate::worktree::{Beginning, OnConflict, Worktree};

/// The file in which a review finds the changes that it is about.
pub const REVIEWED: &str = "fanwave-review.diff";

/// A job that is ready for its first command.
pub struct StagedJob<'a> {
    attempt: &'a Attempt<'a>,
    invoker: Invoker<'a>,
    files: StagedFiles,
    checked_out: Option<CheckedOut>,
    given: Vec<(Name, Role)>,
    originals: Originals,
    companions: Vec<Vec<u8>>,
    checkpoint: Option<Checkpoint<'a>>,
    draft: Draft,
    has_begun: Cell<bool>,
    start: Cell<Instant>,
    is_beside_setups: bool,
}

/// Which worktree a job's commands run in.
#[derive(Clone, Copy)]
pub enum Tree<'a> {
    /// One is made for it, if its procedure asks for one.
    Own,
    Merged(&'a Worktree),
}

impl<'a> StagedJob<'a> {
    pub fn new(
        attempt: &'a Attempt<'a>,
        job: Job<'a>,
        inputs: Inputs<'_>,
        folders: &'a Folders,
        launcher: &mut dyn Launcher,
        tree: Tree<'_>,
    ) -> Result<Self, Incomplete> {
        let not_started = failed_by(FailureKind::CouldNotStart);
        let is_confined = enclosure::is_confined(attempt, job);
        let order = job.procedure.environment.as_ref().map(|recipe| Order { attempt, recipe, inputs, is_confined });
        let ready = order.map(|order| order.obtain(launcher)).transpose()?;
        let staged = inputs.staged().map_err(&not_started)?;
        let own = items::of_job(job, &staged, inputs, folders)?;
        attempt.note_items(&own.names);
        let mut wanted = parts::wanted(job.procedure, inputs, &staged, &own).map_err(&not_started)?;
        let OwnItems { names: mut items, arrived } = own;
        // A warm process has the unit's whole inputs, and each of its tasks has only its own items.
        if job.is_warm_start() {
            wanted.own = Layout::default();
            items.clear();
        } else if job.starts_no_process() {
            wanted.shared.clear();
        }
        let companions = companions_in(&wanted.own, job.procedure, &items);
        let stager = attempt.site().stager();
        // An agent's settings are moved out of its folder, which cannot be done across an overlay's edge.
        // A warm process would not see an overlay that is mounted for one of its tasks, nor would a container,
        // nor the confined thread that saves a checkpoint.
        let is_seen_from_outside = job.is_warm_task()
            || matches!(ready, Some(Ready::Image(_)))
            || (is_confined && job.procedure.checkpoint.is_some());
        let files = if job.brief().is_some() || is_seen_from_outside {
            stager.stage_in_plain_view(wanted, folders.work(), attempt.supply(inputs))
        } else {
            stager.stage(wanted, folders, launcher, attempt.supply(inputs))
        };
        let files = files.map_err(&not_started)?;
        make_output_folders(job, !items.is_empty(), files.view()).map_err(&not_started)?;
        // An input must not pass for a sub-plan that the job has written.
        if staged.iter().any(|input| input.path().is_empty() || input.name() == SUB_PLAN) {
            remove_tree(&files.view().join(SUB_PLAN)).map_err(&not_started)?;
        }
        let checkpoint = Checkpoint::restore(attempt, job, inputs, folders, files.view()).map_err(&not_started)?;
        let mut all_inputs = staged.clone();
        all_inputs.extend(arrived);
        all_inputs.sort_by(|a, b| a.path().cmp(b.path()));
        let originals = Originals::new(overlapping(job, inputs, &all_inputs).map_err(&not_started)?);
        let draft = Draft::restore(attempt, job, inputs, folders, files.view()).map_err(&not_started)?;
        let checked_out = match (tree, &job.procedure.worktree) {
            (Tree::Own, Some(spec)) => Some(CheckedOut::new(
                attempt,
                spec,
                Beginning { on_conflict: on_conflict(job), draft: draft.changes() },
                inputs,
                folders,
            )?),
            _ => None,
        };
        let worktree = match tree {
            Tree::Own => checked_out.as_ref().map(CheckedOut::worktree),
            Tree::Merged(merged) => Some(merged),
        };
        let enclosure =
            Enclosure::new(attempt, job, folders, worktree.map(Worktree::root), ready).map_err(&not_started)?;
        let host = attempt.site().host();
        let invoker = Invoker::prepare(job, items, inputs, folders, host, enclosure, worktree).map_err(&not_started)?;
        invoker.notes().for_each(|note| attempt.note(note));
        if attempt.control().stop().is_some() {
            return Err(Incomplete::Declined);
        }
        attempt.control().mark_started();
        if !job.is_warm_start() {
            attempt.end_phase(Phase::Staging);
        }
        if !job.is_warm_start() && !job.is_warm_task() {
            attempt.follow_progress(folders.aside(REPORT), 0);
        }
        let mut given = given(job, inputs);
        if let Some(tree) = checked_out.as_ref().map(CheckedOut::worktree) {
            given.extend(write_reviewed(job, tree, files.view()).map_err(&not_started)?);
            if job.procedure.is_writer() || job.is_merge() {
                *attempt.control().tree() = Some(tree.watch(invoker.enclosure().for_the_worker(folders)));
            }
        }
        Ok(Self {
            attempt,
            invoker,
            files,
            checked_out,
            given,
            originals,
            companions,
            checkpoint,
            draft,
            has_begun: Cell::new(false),
            start: Cell::new(Instant::now()),
            is_beside_setups: false,
        })
    }

    pub fn beside_setups(self, is_beside_setups: bool) -> Self {
        Self { is_beside_setups, ..self }
    }

    /// If so, it is in a group, and what other jobs' setups have left running in its workspace must outlive it.
    pub fn is_beside_setups(&self) -> bool {
        self.is_beside_setups
    }

    pub fn attempt(&self) -> &'a Attempt<'a> {
        self.attempt
    }

    pub fn invoker(&self) -> &Invoker<'a> {
        &self.invoker
    }

    pub fn enclosure(&self) -> &Enclosure {
        self.invoker.enclosure()
    }

    pub fn job(&self) -> Job<'a> {
        self.invoker.job()
    }

    pub fn procedure(&self) -> &'a Procedure {
        self.job().procedure
    }

    pub fn folders(&self) -> &'a Folders {
        self.invoker.folders()
    }

    /// The staged names of what it reads, and of what it checks or judges.
    pub fn given(&self) -> &[(Name, Role)] {
        &self.given
    }

    pub fn originals(&self) -> &Originals {
        &self.originals
    }

    /// The paths of its items' companions, if its results are the files that it changes.
    pub fn companions(&self) -> &[Vec<u8>] {
        &self.companions
    }

    pub fn worktree(&self) -> Option<&Worktree> {
        self.checked_out.as_ref().map(CheckedOut::worktree)
    }

    /// Where this process finds the files that its commands have in [`Folders::work`].
    pub fn view(&self) -> &Path {
        self.files.view()
    }

    pub fn is_overlay(&self) -> bool {
        self.files.is_overlay()
    }

    /// The job's folder, outside which nothing is collected.
    pub fn boundary(&self) -> Boundary<'_> {
        Boundary::new(self.view()).known_as(self.folders().work())
    }

    /// The keys that a model might have written down.
    pub fn keys(&self) -> Option<&Keys> {
        self.job().brief().map(|_| self.attempt.site().keys())
    }

    pub fn checkpoint(&self) -> Option<&Checkpoint<'a>> {
        self.checkpoint.as_ref()
    }

    pub fn draft(&self) -> &Draft {
        &self.draft
    }

    /// From now on its files may be its own work.
    pub fn begin(&self) {
        self.has_begun.set(true);
    }

    pub fn has_begun(&self) -> bool {
        self.has_begun.get()
    }

    /// Its timeout counts from now.
    pub fn restart_clock(&self) {
        self.start.set(Instant::now());
    }

    /// For a warm process, which outlives the attempt that has started it.
    pub fn into_files(self) -> StagedFiles {
        self.files
    }

    pub fn time_left(&self) -> Option<Duration> {
        self.procedure().timeout.map(|timeout| timeout.saturating_sub(self.start.get().elapsed()))
    }

    pub fn timed_out(&self) -> Incomplete {
        let timeout = Micros(self.procedure().timeout.unwrap_or_default().as_micros() as u64);
        failed(FailureKind::Timeout, format!("timed out after {timeout}"))
    }

    /// Where a file that is at `path` in the job's view really is.
    pub fn real_path(&self, path: &Path) -> std::path::PathBuf {
        path.strip_prefix(self.view()).map_or(path.into(), |name| self.folders().work().join(name))
    }

    pub fn release(self, launcher: &dyn Launcher) {
        if let Some(checked_out) = self.checked_out {
            *self.attempt.control().tree() = None;
            checked_out.release(self.attempt, launcher);
        }
        release(self.attempt, self.files, launcher);
    }
}

/// A worktree, and the staged objects that it borrows.
struct CheckedOut {
    worktree: Worktree,
    objects: Option<StagedFiles>,
}

impl CheckedOut {
    fn new(
        attempt: &Attempt<'_>,
        spec: &WorktreeSpec,
        beginning: Beginning,
        inputs: Inputs<'_>,
        folders: &Folders,
    ) -> Result<Self, Incomplete> {
        let mut objects = None;
        // The repository's objects are in a folder, and are the same for every attempt of the run.
        let lay_out = |layout: Layout, root: &Path| {
            let shared = vec![Part::of(layout.filtered(|path| path.contains(&b'/')))];
            let wanted = Wanted { shared, own: layout.filtered(|path| !path.contains(&b'/')) };
            objects = Some(attempt.site().stager().stage_in_plain_view(wanted, root, attempt.supply(inputs))?);
            Ok(())
        };
        let worktree = Worktree::create(spec, beginning, inputs.list(), inputs.source(), folders, lay_out)?;
        Ok(Self { worktree, objects })
    }

    fn worktree(&self) -> &Worktree {
        &self.worktree
    }

    fn release(self, attempt: &Attempt<'_>, launcher: &dyn Launcher) {
        if let Some(objects) = self.objects {
            release(attempt, objects, launcher);
        }
    }
}

/// Lets later attempts take the files over, unless some process may still be using them.
fn release(attempt: &Attempt<'_>, files: StagedFiles, launcher: &dyn Launcher) {
    if launcher.is_swept() {
        attempt.site().stager().release(files);
    }
}

/// A review can do without a merged tree, as it has each writer's patch.
pub fn on_conflict(job: Job<'_>) -> OnConflict {
    if job.resolves_conflicts() {
        OnConflict::Mark
    } else if !job.reviews().is_empty() {
        OnConflict::LeaveOut
    } else {
        OnConflict::Fail
    }
}

/// Gives a review the patches of the writers that it is about.
pub fn write_reviewed(job: Job<'_>, tree: &Worktree, view: &Path) -> io::Result<Option<(Name, Role)>> {
    let patches = tree.patches_of(job.reviews())?;
    if patches.is_empty() {
        return Ok(None);
    }
    remove_tree(&view.join(REVIEWED))?;
    std::fs::write(view.join(REVIEWED), patches)?;
    Ok(Some((REVIEWED.into(), Role::ToCheck)))
}

/// The files that the job is told about.
pub fn given(job: Job<'_>, inputs: Inputs<'_>) -> Vec<(Name, Role)> {
    let list_file = job.procedure.list_file();
    let files = inputs.list().files.iter().filter(|file| !file.is_only_the_list(list_file.as_deref()));
    let arrived = inputs.list().arrived.first().map(|part| (part.name.clone(), Role::Read));
    files.map(|file| (file.name.clone(), file.role)).chain(arrived).collect()
}

/// Makes the folders that a job's outputs go in, where its inputs have not brought them.
pub fn make_output_folders(job: Job<'_>, has_items: bool, work: &Path) -> io::Result<()> {
    if job.is_finish() || job.is_warm_start() {
        return Ok(());
    }
    for output in &job.procedure.outputs {
        let output = names::relative_path(output).ok_or(Malformed("output name"))?;
        let own = has_items.then_some(output.as_bytes());
        let mut folders: Vec<&[u8]> = own.into_iter().chain(paths::folders_above(output.as_bytes())).collect();
        while let Some(folder) = folders.pop().map(|folder| paths::under(work, folder)) {
            match folder.symlink_metadata() {
                Ok(found) if found.is_dir() => {}
                Ok(_) => break,
                Err(_) => std::fs::create_dir(&folder).map_err(fanwave_blobs::at(&folder))?,
            }
        }
    }
    Ok(())
}

/// The inputs that hold an output or lie in one, with their manifests loaded.
fn overlapping(job: Job<'_>, inputs: Inputs<'_>, staged: &[StagedInput]) -> io::Result<Vec<StagedInput>> {
    if job.is_finish() {
        return Ok(Vec::new());
    }
    let overlaps = |input: &&StagedInput| {
        let mut outputs = job.procedure.outputs.iter().map(|output| paths::of_name(output));
        outputs
            .any(|output| paths::strip(output, input.path()).is_some() || paths::strip(input.path(), output).is_some())
    };
    let with_manifest = |input: &StagedInput| inputs.manifest(input).map(|_| input.clone());
    staged.iter().filter(overlaps).map(with_manifest).collect()
}

fn companions_in(own: &Layout, procedure: &Procedure, items: &[Name]) -> Vec<Vec<u8>> {
    if procedure.outputs != [names::WHOLE_FOLDER] {
        return Vec::new();
    }
    let files = items.iter().flat_map(|item| paths_of(procedure.item_source.as_ref(), item));
    let items: HashSet<Vec<u8>> = files.map(|file| file.trim_start_matches("./").into()).collect();
    let is_in_item = |path: &[u8]| paths::is_at_or_inside(path, |own| items.contains(own));
    let files = own.iter().filter(|(path, placed)| matches!(placed.thing, Thing::File(_)) && !is_in_item(path));
    files.map(|(path, _)| path.into()).collect()
}
