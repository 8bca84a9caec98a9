//! Laying out an attempt for a person to run by hand.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use fanwave_blobs::{Source, create_file};
use fanwave_plan::environment::Method;

use super::enclosure::Enclosure;
use super::inputs::Inputs;
use super::invoker::{Host, Invoker, Step};
use super::memo::Memo;
use super::model::Briefing;
use super::stage::{given, make_output_folders, on_conflict, write_reviewed};
use super::{items, parts};
use crate::capacity::BookedGpu;
use crate::config::Inherit;
use crate::environments::build_command;
use crate::process::Folders;
use crate::runners::Runners;
use crate::task::{Assignment, InputList, Job, Procedure};
use crate::worktree::{Beginning, Worktree};

/// Stages the attempt's inputs under `root`, beside a script that runs its commands there with
/// its variables. Returns the script's path.
pub fn lay_out(assignment: &Assignment, list: &InputList, source: &dyn Source, root: &Path) -> io::Result<PathBuf> {
    let folders = Folders::at(root.into(), root.into())?;
    let cache = root.join("cache");
    std::fs::create_dir_all(&cache)?;
    let gpus: Vec<_> = (0..assignment.booking.gpus.len() as u32).map(BookedGpu::numbered).collect();
    // A list and a join have no commands, and are laid out with their files alone.
    let no_commands = Procedure::default();
    let job = Job::of(assignment).unwrap_or_else(|| Job::check_only(assignment, &assignment.unit, &no_commands));
    let memo = Memo::default();
    let inputs = Inputs::new(list, source, &memo);
    let staged = inputs.staged()?;
    let items =
        items::of_job(job, &staged, inputs, &folders).map_err(|_| io::Error::other("its items cannot be listed"))?;
    let wanted = parts::wanted(job.procedure, inputs, &staged, &items)?;
    for part in &wanted.shared {
        (part.layout)()?.write(folders.work(), source)?;
    }
    wanted.own.write(folders.work(), source)?;
    make_output_folders(job, !items.names.is_empty(), folders.work())?;
    let beginning = || Beginning { on_conflict: on_conflict(job), draft: None };
    let check_out =
        |tree| Worktree::create(tree, beginning(), list, source, &folders, |layout, root| layout.write(root, source));
    let tree = job.procedure.worktree.as_ref().map(check_out).transpose().map_err(io::Error::other)?;
    let inherited = Inherit::Listed(Vec::new()).variables(&Runners::default());
    let host = Host { worker: "debug", inherited: &inherited };
    let invoker =
        Invoker::prepare(job, items.names, inputs, &folders, host, Enclosure::open(cache, gpus), tree.as_ref())?;
    if job.brief().is_some() {
        let mut given = given(job, inputs);
        given.extend(tree.as_ref().map(|tree| write_reviewed(job, tree, folders.work())).transpose()?.flatten());
        let brief = Briefing::new(&invoker, &given, tree.as_ref()).for_agent(invoker.folder());
        std::fs::write(root.join("brief.md"), brief)?;
    }

    let path = root.join("run.sh");
    let building =
        job.procedure.environment.as_ref().map(|recipe| lay_out_build(&recipe.method, inputs, root)).transpose()?;
    create_file(&path, true)?.write_all(script(&invoker, &building.unwrap_or_default())?.as_bytes())?;
    Ok(path)
}

/// Writes the environment's files. Returns the lines that build it on the script's first run, and then enter it.
fn lay_out_build(method: &Method, inputs: Inputs<'_>, root: &Path) -> io::Result<String> {
    let Some(command) = build_command(method) else {
        return Ok("echo 'This unit has an image, and here it runs without that.' >&2\n".into());
    };
    let folder = root.join("environment");
    std::fs::create_dir_all(folder.join("files"))?;
    inputs.for_environment()?.write(&folder.join("files"), inputs.source())?;
    let (folder, command) = (quote(&[folder.display().to_string()])?, quote(&command)?);
    Ok(format!(
        "export FANWAVE_ENV={folder}/env\n\
         if [ ! -e {folder}/built ]; then (cd {folder}/files; rm -rf ../env; mkdir ../env; {command} >&2; touch ../built); fi\n\
         export PATH=\"$FANWAVE_ENV/bin:$PATH\"\n"
    ))
}

fn quote(words: &[String]) -> io::Result<String> {
    shlex::try_join(words.iter().map(String::as_str)).map_err(io::Error::other)
}

fn assignments<'a>(variables: impl Iterator<Item = &'a (String, String)>) -> Vec<String> {
    variables.map(|(name, value)| format!("{name}={value}")).collect()
}

fn script(invoker: &Invoker<'_>, building: &str) -> io::Result<String> {
    let variables = assignments(invoker.variables().iter()).into_iter().map(|variable| quote(&[variable]));
    let variables = variables.collect::<io::Result<Vec<_>>>()?.join(" \\\n    ");
    let mut script = format!("#!/bin/sh\nset -e\ncd {}\n", quote(&[invoker.folder().display().to_string()])?);
    script += building;
    script += &format!("step() {{\n  env -- {variables} \\\n    \"$@\"\n}}\n");
    script += "# Any arguments are run in place of the unit's commands, for example: ./run.sh bash\n";
    script += "if [ $# -gt 0 ]; then step \"$@\"; exit; fi\n";
    let cleanup = lines_of(invoker, Step::Cleanup)?;
    if !cleanup.is_empty() {
        script += &format!("cleanup() {{\n{cleanup}}}\ntrap cleanup EXIT\n");
    }
    if let Some(tree) = invoker.job().procedure.worktree.as_ref().filter(|tree| !tree.setup.is_empty()) {
        script += &format!("step {}\n", quote(&tree.setup)?);
    }
    for step in [Step::Setup, Step::Run, Step::Check] {
        script += &lines_of(invoker, step)?;
    }
    Ok(script)
}

/// A line for each process of a step, with the variables that it has beyond the usual ones.
fn lines_of(invoker: &Invoker<'_>, step: Step) -> io::Result<String> {
    let mut lines = String::new();
    let Some(command) = invoker.command(step) else { return Ok(lines) };
    for turn in invoker.turns(step, &command) {
        let invocation = invoker.invocation(&command, turn)?;
        let further = invocation.variables.iter().filter(|variable| !invoker.variables().contains(variable));
        lines += &format!("step {}\n", quote(&[assignments(further), invocation.argv].concat())?);
    }
    Ok(lines)
}
