//! Laying out an attempt for a person to run by hand.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use fanwave_blobs::{Source, create_file};
use fanwave_proto::v1;
use fanwave_proto::v1::input::Role;

use super::environment::{Environment, Host, Step};
use super::inputs::{Inputs, Memo};
use super::model::Task;
use super::stage::make_output_folders;
use super::{items, parts};
use crate::Inherit;
use crate::process::Folders;
use crate::worktree::Worktree;

/// Stages the attempt's inputs under `root`, beside a script that runs its commands there with
/// its variables. Returns the script's path.
pub fn lay_out(spec: &v1::Assignment, inputs: &[v1::Input], source: &dyn Source, root: &Path) -> io::Result<PathBuf> {
    let (folders, cache) = (Folders::at(root.into(), root.into())?, root.join("cache"));
    std::fs::create_dir_all(&cache)?;
    let booked = spec.attempt.iter().flat_map(|attempt| &attempt.booking).flat_map(|booking| &booking.gpus).count();
    let gpus: Vec<_> = (0..booked as u32).map(crate::capacity::BookedGpu::numbered).collect();
    let inputs = Inputs { list: inputs, source, memo: &Memo::default() };
    let staged = inputs.staged()?;
    let items =
        items::of_task(spec, &staged, &inputs, &folders).map_err(|_| io::Error::other("its items cannot be listed"))?;
    let wanted = parts::wanted(spec, inputs, &staged, &items)?;
    for part in &wanted.shared {
        (part.layout)()?.write(&folders.work, source)?;
    }
    wanted.own.write(&folders.work, source)?;
    make_output_folders(spec, !items.is_empty(), &folders.work)?;
    let check_out = |tree| Worktree::create(tree, &inputs, &folders, |layout, root| layout.write(root, source));
    let tree = spec.worktree.as_deref().map(check_out).transpose().map_err(io::Error::other)?;
    let inherited = Inherit::Listed(Vec::new()).variables(&crate::Runners::default());
    let host = Host { worker: "debug", cache: &cache, gpus: &gpus, inherited: &inherited };
    let environment = Environment::prepare(spec, items, &inputs, &folders, host, tree.as_ref())?;
    if spec.brief.is_some() {
        let named: Vec<_> = inputs.with_role(Role::Staged).map(|input| (input.name.clone(), Role::Staged)).collect();
        let task = Task { spec, environment: &environment, inputs: &named, folders: &folders };
        std::fs::write(root.join("brief.md"), task.for_agent(&environment.folder))?;
    }

    let path = root.join("run.sh");
    create_file(&path, true)?.write_all(script(&environment)?.as_bytes())?;
    Ok(path)
}

fn quote(words: &[String]) -> io::Result<String> {
    shlex::try_join(words.iter().map(String::as_str)).map_err(io::Error::other)
}

fn assignments<'a>(variables: impl Iterator<Item = &'a (String, String)>) -> Vec<String> {
    variables.map(|(name, value)| format!("{name}={value}")).collect()
}

fn script(environment: &Environment<'_>) -> io::Result<String> {
    let variables = assignments(environment.variables.iter()).into_iter().map(|variable| quote(&[variable]));
    let variables = variables.collect::<io::Result<Vec<_>>>()?.join(" \\\n    ");
    let mut script = format!("#!/bin/sh\nset -e\ncd {}\n", quote(&[environment.folder.display().to_string()])?);
    script += &format!("step() {{\n  env -- {variables} \\\n    \"$@\"\n}}\n");
    script += "# Any arguments are run in place of the unit's commands, for example: ./run.sh bash\n";
    script += "if [ $# -gt 0 ]; then step \"$@\"; exit; fi\n";
    let cleanup = lines_of(environment, Step::Cleanup)?;
    if !cleanup.is_empty() {
        script += &format!("cleanup() {{\n{cleanup}}}\ntrap cleanup EXIT\n");
    }
    for step in [Step::Setup, Step::Run, Step::Check] {
        script += &lines_of(environment, step)?;
    }
    Ok(script)
}

/// A line for each process of a step, with the variables that it has beyond the usual ones.
fn lines_of(environment: &Environment<'_>, step: Step) -> io::Result<String> {
    let (Some(command), mut lines) = (environment.command(step), String::new()) else { return Ok(String::new()) };
    for turn in environment.turns(step, &command) {
        let invocation = environment.invocation(&command, turn)?;
        let further = invocation.variables.iter().filter(|variable| !environment.variables.contains(variable));
        lines += &format!("step {}\n", quote(&[assignments(further), invocation.argv].concat())?);
    }
    Ok(lines)
}
