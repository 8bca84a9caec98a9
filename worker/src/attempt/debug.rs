//! Laying out an attempt for a person to run by hand.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use fanwave_blobs::{Source, create_file};
use fanwave_proto::v1;
use fanwave_proto::v1::input::Role;

use super::environment::{Environment, Host, Step};
use super::inputs::{Inputs, Memo};
use super::model::Task;
use crate::process::Folders;
use crate::worktree::Worktree;

/// Stages the attempt's inputs under `root`, beside a script that runs its commands there with
/// its variables. Returns the script's path.
pub fn lay_out(spec: &v1::Assignment, inputs: &[v1::Input], source: &dyn Source, root: &Path) -> io::Result<PathBuf> {
    let (folders, cache) = (Folders::create(root.into())?, root.join("cache"));
    std::fs::create_dir_all(&cache)?;
    let booked = spec.attempt.iter().flat_map(|attempt| &attempt.booking).flat_map(|booking| &booking.gpus).count();
    let gpus: Vec<_> = (0..booked as u32).map(crate::capacity::BookedGpu::numbered).collect();
    let inputs = Inputs { list: inputs, source, memo: &Memo::default() };
    let own_items =
        super::items::in_turn(spec, &inputs, &folders).map_err(|_| io::Error::other("its items cannot be listed"))?;
    let host = Host { worker: "debug", cache: &cache, gpus: &gpus };
    let (mut environment, layout) = Environment::prepare(spec, own_items, &inputs, &folders, &host)?;
    layout.write(&folders.work, source)?;
    if let Some(tree) = &spec.worktree {
        environment.enter(
            &Worktree::create(tree, &inputs, &folders, |layout, root| layout.write(root, source))
                .map_err(io::Error::other)?,
        );
    }
    if spec.brief.is_some() {
        let named: Vec<_> = inputs.with_role(Role::Staged).map(|input| (input.name.clone(), Role::Staged)).collect();
        let task = Task { spec, environment: &environment, inputs: &named, folders: &folders };
        std::fs::write(root.join("brief.md"), task.for_agent(&environment.folder))?;
    }

    let quote = |words: &[String]| shlex::try_join(words.iter().map(String::as_str)).map_err(io::Error::other);
    let variables = environment.variables.iter().map(|(name, value)| quote(&[format!("{name}={value}")]));
    let variables = variables.collect::<io::Result<Vec<_>>>()?.join(" \\\n    ");
    let mut script = format!("#!/bin/sh\nset -e\ncd {}\n", quote(&[environment.folder.display().to_string()])?);
    script += &format!("step() {{\n  env -- {variables} \\\n    \"$@\"\n}}\n");
    script += "# Any arguments are run in place of the unit's commands, for example: ./run.sh bash\n";
    script += "if [ $# -gt 0 ]; then step \"$@\"; exit; fi\n";
    if let Some(argv) = environment.argv(Step::Cleanup) {
        script += &format!("cleanup() {{ step {}; }}\ntrap cleanup EXIT\n", quote(&argv)?);
    }
    for argv in [Step::Setup, Step::Run, Step::Check].into_iter().filter_map(|step| environment.argv(step)) {
        script += &format!("step {}\n", quote(&argv)?);
    }
    let path = root.join("run.sh");
    create_file(&path, true, true)?.write_all(script.as_bytes())?;
    Ok(path)
}
