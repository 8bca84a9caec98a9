//! How an agent or a local program is started.

use std::path::{Path, PathBuf};

use fanwave_plan::{Effort, UnitType};

use super::set_aside::SetAside;
use crate::attempt::enclosure::NO_LANDLOCK;
use crate::attempt::stage::StagedJob;
use crate::capacity::gpu_variables;
use crate::process::{Launch, Outputs};
use crate::runners::presets::{Resumed, Terms, Walls};
use crate::runners::{Configured, Process};
use crate::system::Access;

/// What differs between the sessions of one attempt.
pub struct Opening<'a> {
    /// What it reads on its standard input.
    pub input: String,
    pub nanodollars: Option<u64>,
    pub resumed: Option<Resumed<'a>>,
}

/// Where the runner of these jobs starts.
pub fn folder_of<'a>(jobs: &[&'a StagedJob<'_>]) -> &'a Path {
    match jobs {
        [only] => only.invoker().folder(),
        _ => jobs[0].folders().work().parent().expect("a member's folder is in the group's"),
    }
}

/// One of the agent's own commands that calls no model. `script` has the agent as `$0`, and then `words`.
pub fn chore(staged: &StagedJob<'_>, process: &Process, script: &str, words: &[&str]) -> std::io::Result<Launch> {
    let argv = ["sh", "-c", script, &process.command[0]].into_iter().chain(words.iter().copied());
    let folder = staged.folders().real_tmp();
    let own = [("TMPDIR".to_owned(), folder.display().to_string())];
    let mut launch = Launch {
        argv: argv.map(String::from).collect(),
        env: own.into_iter().chain(login_variables(staged, process)).collect(),
        isolated: true,
        folder: staged.invoker().folder().into(),
        ..Launch::default()
    };
    enclose(&mut launch, &[staged], process)?;
    Ok(launch)
}

pub fn launch(
    jobs: &[&StagedJob<'_>],
    runner: &Configured,
    process: &Process,
    opening: Opening<'_>,
) -> std::io::Result<(Launch, Option<SetAside>)> {
    let first = jobs[0];
    let folder = folder_of(jobs);
    let stdin = first.folders().aside("brief");
    std::fs::write(&stdin, &opening.input)?;
    let terms = terms(jobs, runner, process, opening);
    let mut call = process.preset.map(|preset| preset.invocation(&terms)).unwrap_or_default();
    if let Some((variable, script)) = call.shell_script {
        let path = first.folders().aside("shell-start");
        std::fs::write(&path, script)?;
        call.env.push((variable.into(), path.display().to_string()));
    }
    let store = first.folders().aside("set-aside");
    let set_aside = process.preset.map(|preset| SetAside::new(folder, preset.folder_settings(), store, call.settings));
    let gpus = gpu_variables(jobs.iter().flat_map(|staged| staged.enclosure().gpus()));
    let own = [
        ("PWD", folder.display().to_string()),
        ("FANWAVE_BRIEF", stdin.display().to_string()),
        ("FANWAVE_EFFORT", terms.effort.to_string()),
    ];
    // The owner's settings come last, so that a unit's `env` cannot point the key at another server.
    let units = first.invoker().variables().iter().filter(|(name, _)| !process.login.reads(name)).cloned();
    let env = units
        .chain(own.into_iter().chain(gpus).map(|(name, value)| (name.to_owned(), value)))
        .chain(login_variables(first, process))
        .chain(call.env);
    let mut launch = Launch {
        argv: process.command[..1]
            .iter()
            .cloned()
            .chain(call.args)
            .chain(process.command[1..].iter().cloned())
            .chain(call.resume)
            .collect(),
        env: env.collect(),
        isolated: true,
        folder: folder.into(),
        stdin: Some(stdin),

        has_result: true,
        outputs: Outputs {
            paths: jobs.iter().flat_map(|staged| staged.invoker().output_paths()).collect(),
            has_stdout: false,
        },
        sweep: jobs.iter().all(|staged| staged.procedure().check.is_empty() && staged.procedure().cleanup.is_empty()),
        ..Launch::default()
    };
    enclose(&mut launch, jobs, process)?;
    Ok((launch, set_aside.transpose()?))
}

/// The runner's own variables, but for those that the job's environment or confinement must set.
fn login_variables(staged: &StagedJob<'_>, process: &Process) -> Vec<(String, String)> {
    let enclosure = staged.enclosure();
    let mut variables = process.login.variables().clone();
    if enclosure.is_container() {
        variables.retain(|name, _| name != "PATH" && name != "HOME");
    }
    let path = enclosure.path_before(variables.get("PATH").map_or("", String::as_str));
    let is_the_units = |name: &String| staged.procedure().env.contains_key(name) && !process.login.reads(name);
    variables.extend(enclosure.defaults().iter().filter(|(name, _)| !is_the_units(name)).cloned().chain(path));
    variables.into_iter().collect()
}

/// A runner reaches what each of its jobs does, and its own program and login.
fn enclose(launch: &mut Launch, jobs: &[&StagedJob<'_>], process: &Process) -> std::io::Result<()> {
    // It has been given no shell, and its own tools keep to its folders.
    if jobs[0].enclosure().lacks_landlock() && process.preset.is_some() {
        return Ok(());
    }
    jobs.iter().try_for_each(|staged| staged.enclosure().apply(launch))?;
    if let Some(access) = &mut launch.access {
        allow_runners_own(access, jobs[0], process);
    }
    Ok(())
}

/// All that the job's runner reaches, if it is confined.
pub fn access_of(staged: &StagedJob<'_>, process: &Process) -> Option<Access> {
    let mut access = staged.enclosure().access()?.clone();
    allow_runners_own(&mut access, staged, process);
    Some(access)
}

fn allow_runners_own(access: &mut Access, staged: &StagedJob<'_>, process: &Process) {
    let policy = staged.attempt().site().policy();
    policy.allow_reading(access, process.files_to_read());
    policy.widen(access, &process.widening);
    policy.widen(access, &process.login.state());
}

fn terms<'a>(
    jobs: &[&'a StagedJob<'_>],
    runner: &'a Configured,
    process: &'a Process,
    opening: Opening<'a>,
) -> Terms<'a> {
    let first = jobs[0];
    let briefs = || jobs.iter().filter_map(|staged| staged.job().brief());
    let brief = briefs().next().expect("a model's task has a brief");
    let asks_for = |capability: &str| brief.capabilities.iter().any(|own| own == capability);
    let runs_code = brief.unit_type.is_some_and(UnitType::runs_code);
    let in_place = first.procedure().in_place.iter();
    let in_place =
        in_place.filter_map(|path| Path::new(path).ancestors().find(|folder| folder.is_dir()).map(PathBuf::from));
    let enclosure = first.enclosure();
    let walls = if enclosure.lacks_landlock() {
        Walls::Lacking
    } else if enclosure.has_landlock() || enclosure.is_container() {
        Walls::Fanwaves
    } else {
        Walls::Unwanted
    };
    let wants_shell = process.shell.unwrap_or((runs_code || asks_for("shell")) && !first.job().is_judge());
    if wants_shell && walls == Walls::Lacking {
        first.attempt().note(&format!("its agent has no shell: {NO_LANDLOCK}"));
    }
    Terms {
        model: runner.facts.model.as_deref(),
        login_variables: process.login.variables(),
        hidden_from_shell: process.login.hidden_from_shell(),
        effort: briefs().map(|brief| brief.effort).max().unwrap_or(Effort::Medium),
        folders: first.worktree().into_iter().map(|_| first.folders().work().to_owned()).chain(in_place).collect(),
        shell: wants_shell && walls != Walls::Lacking,
        walls,
        tmp: if enclosure.is_container() { first.folders().real_tmp() } else { first.folders().tmp() },
        web: asks_for("web"),
        delegates: jobs.len() > 1,
        bypass_permissions: process.bypass_permissions && walls != Walls::Lacking,
        tools_allowed: brief.tools_allowed.as_deref(),
        tools_denied: &brief.tools_denied,
        nanodollars: opening.nanodollars,
        resumed: opening.resumed,
        folder: folder_of(jobs),
    }
}
