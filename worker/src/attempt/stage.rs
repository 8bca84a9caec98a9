//! A task in its folder: stage, `setup`, its command or its model, `check`, collect, `cleanup`.

use std::io;
use std::time::Instant;

use fanwave_blobs::{Layout, Source};
use fanwave_proto::v1;
use fanwave_proto::v1::failed::Kind;
use fanwave_proto::v1::input::Role;
use fanwave_proto::v1::result::Outcome;

use super::collect::Stdout;
use super::environment::{Environment, Host, Step};
use super::inputs::Inputs;
use super::{Attempt, Made, failed_by, items, model};
use crate::cache::Lease;
use crate::process::{Folders, Launcher};
use crate::worktree::Worktree;

pub(super) struct Stage<'a> {
    pub attempt: &'a Attempt<'a>,
    /// The attempt's own, or in a merge that of the writer whose check is being run.
    pub spec: &'a v1::Assignment,
    pub folders: &'a Folders,
    pub environment: Environment<'a>,
    /// The staged names of what it reads, and for a judge of what it judges.
    pub inputs: Vec<(String, Role)>,
    /// The inputs that a sub-plan can be given as they are.
    pub whole_inputs: Vec<v1::Input>,
    pub worktree: Option<Worktree>,
    pub start: Instant,
    /// What other tasks have left running in its slot must outlive it.
    pub shares_slot: bool,
    leases: Vec<Lease>,
}

impl<'a> Attempt<'a> {
    /// With `tree`, its commands run in that worktree and it gets none of its own.
    pub(super) fn stage(
        &'a self,
        spec: &'a v1::Assignment,
        inputs: &Inputs<'_>,
        folders: &'a Folders,
        tree: Option<&Worktree>,
    ) -> Result<Stage<'a>, Outcome> {
        let host = Host { worker: &self.site.name, cache: &self.site.unit_cache, gpus: self.gpus };
        let own_items = items::in_turn(spec, inputs, folders)?;
        let prepared = Environment::prepare(spec, own_items, inputs, folders, &host);
        let (mut environment, layout) = prepared.map_err(failed_by(Kind::CouldNotStart))?;
        let mut leases =
            vec![self.lay_out(layout, &folders.work, inputs.source).map_err(failed_by(Kind::CouldNotStart))?];
        let worktree = spec
            .worktree
            .as_ref()
            .filter(|_| tree.is_none())
            .map(|tree| self.check_out(tree, inputs, folders, &mut leases))
            .transpose()?;
        worktree.iter().chain(tree).for_each(|tree| environment.enter(tree));
        if self.control.stop().is_some() {
            return Err(Outcome::Declined(v1::Nothing {}));
        }
        self.control.begin();
        self.passed(|phases| &mut phases.staged);
        let named = inputs
            .list
            .iter()
            .filter(|input| spec.brief.is_some() && matches!(input.role(), Role::Staged | Role::Judged));
        let whole_inputs = inputs
            .with_role(Role::Staged)
            .filter(|input| spec.may_decompose && input.within.is_empty())
            .cloned()
            .collect();
        let inputs = named.map(|input| (input.name.clone(), input.role())).collect();
        Ok(Stage {
            attempt: self,
            spec,
            folders,
            environment,
            inputs,
            whole_inputs,
            worktree,
            start: Instant::now(),
            shares_slot: false,
            leases,
        })
    }

    fn lay_out(&self, layout: Layout, root: &std::path::Path, source: &dyn Source) -> io::Result<Lease> {
        let mut lease = Lease::default();
        layout.create(root, |mut files| {
            let large = files.extract_if(|digest, _| !digest.is_small()).collect();
            lease = self.site.cache.stage(large, source, self.spec.private_inputs, &self.control.transfers)?;
            Layout::fill(&files, source, false)
        })?;
        Ok(lease)
    }

    pub(super) fn check_out(
        &self,
        spec: &v1::Worktree,
        inputs: &Inputs<'_>,
        folders: &Folders,
        leases: &mut Vec<Lease>,
    ) -> Result<Worktree, Outcome> {
        Worktree::create(spec, inputs, folders, |layout, root| {
            self.lay_out(layout, root, inputs.source).map(|lease| leases.push(lease))
        })
        .map_err(super::merge::failure)
    }
}

impl Stage<'_> {
    pub fn perform(mut self, launcher: &mut Launcher) -> Result<Made, Outcome> {
        let ran = self.run_step(Step::Setup, launcher, &mut Stdout::Logged).and_then(|()| match self.spec.brief {
            Some(_) => model::consult(&[&self], launcher).remove(0).map(|()| Stdout::of(self.spec, self.folders)),
            None => self.run_command(launcher),
        });
        self.finish(ran, launcher)
    }

    /// Everything after the unit's own work.
    pub fn finish(self, ran: Result<Stdout, Outcome>, launcher: &mut Launcher) -> Result<Made, Outcome> {
        let (attempt, cache) = (self.attempt, &self.attempt.site.cache);
        attempt.passed(|phases| &mut phases.executed);
        let made =
            ran.and_then(
                |stdout| if self.has_sub_plan() { self.collect_sub_plan() } else { self.collect(stdout, launcher) },
            );
        // An output may be an input under another name, so the inputs are checked after it is read.
        let is_sound = self.leases.iter().all(|lease| cache.is_unchanged(lease));
        let made = if is_sound { made } else { Err(Outcome::InputChanged(v1::Nothing {})) };
        let made = made.and_then(|mut made| attempt.deliver(&mut made).map(|()| made));
        self.clean_up(launcher);
        if let (Ok(made), true) = (&made, self.spec.cleanup.is_empty() && !self.shares_slot) {
            for (digest, path) in made.sent.files().filter(|(digest, _)| !digest.is_small()) {
                let _only_a_saving = cache.adopt(digest, path);
            }
        }
        made
    }
}
