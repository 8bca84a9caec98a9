//! The merge task: every writer's changes in one tree, and each writer's `check` on that.

use std::collections::HashMap;
use std::io;

use fanwave_proto::v1;
use fanwave_proto::v1::failed::Kind;
use fanwave_proto::v1::result::Outcome;

use super::collect::Stdout;
use super::environment::Step;
use super::inputs::Inputs;
use super::{Attempt, Made, failed, failed_by};
use crate::process::{Folders, Launcher};
use crate::worktree::{Fault, Worktree};

pub(super) fn failure(fault: Fault) -> Outcome {
    match fault {
        Fault::Git(error) => failed_by(Kind::CouldNotStart)(error),
        Fault::Conflict(_) => failed(Kind::Merge, fault.to_string()),
        Fault::Outside(_) | Fault::Filtered { .. } | Fault::Submodule { .. } | Fault::InnerRepository(_) => {
            failed(Kind::Paths, fault.to_string())
        }
        Fault::HoldsKey(_) => failed(Kind::BadOutput, fault.to_string()),
    }
}

impl Attempt<'_> {
    pub(super) fn merge(
        &self,
        inputs: &Inputs<'_>,
        folders: &Folders,
        launcher: &mut Launcher,
    ) -> Result<Made, Outcome> {
        let spec = self.spec.worktree.as_ref().expect("a merge has a worktree");
        let mut tenancies = Vec::new();
        let tree = self.check_out(spec, inputs, folders, &mut tenancies)?;
        let bundle = tree.bundle().map_err(failed_by(Kind::Merge))?;
        let mut by_writer: HashMap<&str, Vec<v1::Input>> = HashMap::new();
        inputs.list.iter().for_each(|input| by_writer.entry(&input.for_unit).or_default().push(input.clone()));
        for (position, check) in self.list_checks().map_err(failed_by(Kind::CouldNotStart))?.iter().enumerate() {
            let own = Inputs { list: by_writer.get(check.unit.as_str()).map_or(&[], Vec::as_slice), ..*inputs };
            let folders = folders.for_member(&position.to_string()).map_err(failed_by(Kind::CouldNotStart))?;
            self.check_merged(check, &own, &folders, &tree, launcher).map_err(|outcome| match outcome {
                Outcome::Failed(failure) => {
                    failed(Kind::Merge, format!("on the merged tree, {}: {}", check.unit, failure.message))
                }
                other => other,
            })?;
        }
        self.release(tenancies, launcher);
        let mut made = Made::default();
        made.add_bytes(self.spec, Vec::new());
        made.add_file(self.spec, &bundle).map(|()| made)
    }

    fn check_merged(
        &self,
        check: &v1::Assignment,
        inputs: &Inputs<'_>,
        folders: &Folders,
        tree: &Worktree,
        launcher: &mut Launcher,
    ) -> Result<(), Outcome> {
        self.note(format_args!("the check of {}", check.unit));
        let stage = self.stage(check, inputs, folders, launcher, Some(tree))?;
        let checked = [Step::Setup, Step::Check]
            .into_iter()
            .try_for_each(|step| stage.run_step(step, launcher, &mut Stdout::Logged));
        stage.clean_up(launcher);
        checked
    }

    fn list_checks(&self) -> io::Result<Vec<v1::Assignment>> {
        self.remote.gather(async |mut client| client.list_checks(self.remote.attempt.unwrap_or_default()).await)
    }
}
