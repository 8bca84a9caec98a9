//! A task in its folder: stage, `setup`, its command or its model, `check`, collect, `cleanup`.

use std::collections::HashSet;
use std::io;
use std::path::Path;
use std::time::Instant;

use fanwave_blobs::{Layout, Thing, paths};
use fanwave_plan::{Name, names};
use fanwave_proto::v1::failed::Kind;
use fanwave_proto::v1::input::Role;
use fanwave_proto::v1::result::Outcome;
use fanwave_proto::{Malformed, v1};

use super::changes::Originals;
use super::collect::Stdout;
use super::environment::{Environment, Host, SUB_PLAN, Step};
use super::inputs::{Inputs, Staged};
use super::{Attempt, Made, failed_by, items, model, parts};
use crate::cache::Supply;
use crate::process::{Folders, Launcher};
use crate::remove_tree;
use crate::staging::{Part, Tenancy, Wanted};
use crate::worktree::Worktree;

pub(super) struct Stage<'a> {
    pub attempt: &'a Attempt<'a>,
    /// The attempt's own, or in a merge that of the writer whose check is being run.
    pub spec: &'a v1::Assignment,
    pub folders: &'a Folders,
    pub environment: Environment<'a>,
    /// The staged names of what it reads, and for a judge of what it judges.
    pub inputs: Vec<(String, Role)>,
    pub originals: Originals,
    /// The paths of its items' companions, if its results are the files that it changes.
    pub companions: Vec<Vec<u8>>,
    pub worktree: Option<Worktree>,
    pub start: Instant,
    /// What other tasks have left running in its slot must outlive it.
    pub shares_slot: bool,
    files: Tenancy,
    /// What its worktree is made from.
    repository: Vec<Tenancy>,
}

/// Makes the folders that a task's outputs go in, where its inputs have not brought them.
pub(super) fn make_output_folders(spec: &v1::Assignment, has_items: bool, work: &Path) -> io::Result<()> {
    if spec.attempt.as_ref().is_some_and(|head| head.part() == v1::Part::Finish) {
        return Ok(());
    }
    for output in &spec.outputs {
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
fn overlapping(spec: &v1::Assignment, inputs: &Inputs<'_>, staged: &[Staged]) -> io::Result<Vec<Staged>> {
    let overlaps = |input: &&Staged| {
        let is_within = |inner: &str, outer: &str| inner == outer || names::inside(inner, outer).is_some();
        spec.outputs.iter().any(|output| is_within(output, &input.name) || is_within(&input.name, output))
    };
    let is_finishing = spec.attempt.as_ref().is_some_and(|head| head.part() == v1::Part::Finish);
    let with_manifest = |input: &Staged| inputs.manifest(input).map(|_| input.clone());
    staged.iter().filter(|_| !is_finishing).filter(overlaps).map(with_manifest).collect()
}

fn companions_in(own: &Layout, spec: &v1::Assignment, items: &[Name]) -> Vec<Vec<u8>> {
    if spec.outputs != [names::WHOLE_FOLDER] {
        return Vec::new();
    }
    let items: HashSet<&[u8]> = items.iter().map(|item| item.trim_start_matches("./").as_bytes()).collect();
    let is_in_item =
        |path: &[u8]| items.contains(path) || paths::folders_above(path).any(|folder| items.contains(folder));
    let files = own.iter().filter(|(path, placed)| matches!(placed.thing, Thing::File(_)) && !is_in_item(path));
    files.map(|(path, _)| path.into()).collect()
}

impl<'a> Attempt<'a> {
    fn supply<'s>(&'s self, inputs: &Inputs<'s>) -> Supply<'s> {
        Supply { source: inputs.source, stop: &self.control.transfers }
    }

    /// With `tree`, its commands run in that worktree and it gets none of its own.
    pub(super) fn stage(
        &'a self,
        spec: &'a v1::Assignment,
        inputs: &Inputs<'_>,
        folders: &'a Folders,
        launcher: &mut Launcher,
        tree: Option<&Worktree>,
    ) -> Result<Stage<'a>, Outcome> {
        let not_started = failed_by(Kind::CouldNotStart);
        let staged = inputs.staged().map_err(&not_started)?;
        let items = items::of_task(spec, &staged, inputs, folders)?;
        let wanted = parts::wanted(spec, *inputs, &staged, &items).map_err(&not_started)?;
        let companions = companions_in(&wanted.own, spec, &items);
        let files = match spec.brief {
            // An agent's settings are moved out of its folder, which cannot be done across an overlay's edge.
            Some(_) => self.site.stager.stage_in_plain_view(wanted, &folders.work, self.supply(inputs)),
            None => self.site.stager.stage(wanted, folders, launcher, self.supply(inputs)),
        };
        let files = files.map_err(&not_started)?;
        make_output_folders(spec, !items.is_empty(), files.view()).map_err(&not_started)?;
        if staged.first().is_some_and(|input| input.path().is_empty())
            || staged.iter().any(|input| input.name == SUB_PLAN)
        {
            remove_tree(&files.view().join(SUB_PLAN)).map_err(&not_started)?;
        }
        let originals = Originals::new(overlapping(spec, inputs, &staged).map_err(&not_started)?);
        let mut repository = Vec::new();
        let own_tree = spec.worktree.as_ref().filter(|_| tree.is_none());
        let worktree = own_tree.map(|tree| self.check_out(tree, inputs, folders, &mut repository)).transpose()?;
        let (site, tree) = (self.site, worktree.as_ref().or(tree));
        let host =
            Host { worker: &site.name, cache: &site.unit_cache, gpus: self.gpus, inherited: site.slots.inherited() };
        let environment = Environment::prepare(spec, items, inputs, folders, host, tree).map_err(&not_started)?;
        environment.notes().for_each(|note| self.remark(note.clone()));
        if self.control.stop().is_some() {
            return Err(Outcome::Declined(v1::Nothing {}));
        }
        self.control.begin();
        self.passed(|phases| &mut phases.staged);
        let list = parts::list_file(spec);
        let is_given = |input: &&v1::Input| match input.role() {
            Role::Staged => input.declared || list.as_deref() != Some(&input.name),
            role => role == Role::Judged,
        };
        let inputs = inputs.list.iter().filter(is_given).map(|input| (input.name.clone(), input.role())).collect();
        let start = Instant::now();
        Ok(Stage {
            attempt: self,
            spec,
            folders,
            environment,
            inputs,
            originals,
            companions,
            worktree,
            start,
            shares_slot: false,
            files,
            repository,
        })
    }

    pub(super) fn check_out(
        &self,
        spec: &v1::Worktree,
        inputs: &Inputs<'_>,
        folders: &Folders,
        tenancies: &mut Vec<Tenancy>,
    ) -> Result<Worktree, Outcome> {
        // The repository's objects are in a folder, and are the same for every attempt of the run.
        let lay_out = |layout: Layout, root: &Path| {
            let objects = Part::of(layout.filtered(|path| path.contains(&b'/')));
            let wanted = Wanted { shared: vec![objects], own: layout.filtered(|path| !path.contains(&b'/')) };
            self.site.stager.stage_in_plain_view(wanted, root, self.supply(inputs)).map(|files| tenancies.push(files))
        };
        Worktree::create(spec, inputs, folders, lay_out).map_err(super::merge::failure)
    }

    /// Lets later attempts take over what they can, unless some process may still be using it.
    pub(super) fn release(&self, tenancies: impl IntoIterator<Item = Tenancy>, launcher: &Launcher) {
        if launcher.is_swept() {
            tenancies.into_iter().for_each(|tenancy| self.site.stager.release(tenancy));
        }
    }
}

impl Stage<'_> {
    /// Where this process finds the files that its commands have in [`Folders::work`].
    pub fn view(&self) -> &Path {
        self.files.view()
    }

    pub fn is_overlay(&self) -> bool {
        self.files.is_overlay()
    }

    pub fn perform(self, launcher: &mut Launcher) -> Result<Made, Outcome> {
        let ran = self.run_step(Step::Setup, launcher, &mut Stdout::Logged).and_then(|()| match self.spec.brief {
            Some(_) => model::consult(&[&self], launcher).remove(0).map(|()| Stdout::of(self.spec, self.folders)),
            None => self.run_command(launcher),
        });
        self.finish(ran, launcher)
    }

    /// Everything after the unit's own work.
    pub fn finish(self, ran: Result<Stdout, Outcome>, launcher: &mut Launcher) -> Result<Made, Outcome> {
        let attempt = self.attempt;
        attempt.passed(|phases| &mut phases.executed);
        let collect =
            |stdout| if self.has_sub_plan() { self.collect_sub_plan() } else { self.collect(stdout, launcher) };
        let made = ran.and_then(collect).and_then(|mut made| attempt.deliver(&mut made).map(|()| made));
        let has_writers_left = !launcher.is_swept();
        self.clean_up(launcher);
        if let Some(made) = made.as_ref().ok().filter(|_| self.spec.cleanup.is_empty() && !has_writers_left) {
            for (digest, path) in made.sent.files().filter(|(digest, _)| !digest.is_small()) {
                let written = path.strip_prefix(self.view()).map_or(path.into(), |name| self.folders.work.join(name));
                let _only_a_saving = attempt.site.stager.cache().adopt(digest, &written);
            }
        }
        attempt.release(self.repository.into_iter().chain([self.files]), launcher);
        made
    }
}
