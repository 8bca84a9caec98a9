//! A session of an agent, or one run of a local program.

use std::path::{Path, PathBuf};
use std::time::Duration;

use fanwave_plan::{Effort, RunnerKind, Spend, UnitType};

use super::brief::{self, Briefing};
use super::budget;
use super::set_aside::SetAside;
use super::verdict::Verdict;
use crate::attempt::command::require_success;
use crate::attempt::enclosure::NO_LANDLOCK;
use crate::attempt::invoker::Step;
use crate::attempt::stage::StagedJob;
use crate::capacity::gpu_variables;
use crate::control::Stop;
use crate::process::{Ending, Exit, Launch, Launcher, Outputs, ProcessTree, Stream, Watch};
use crate::runners::presets::{Cause, Failure, Preset, Session, Terms, Walls};
use crate::runners::{Configured, Keys, Process, Shortage};
use crate::task::{FailureKind, Incomplete, failed, failed_by};

/// A longer line is logged in pieces, and is no event.
const LINE_BYTES: usize = 16 << 20;

/// Takes output a line at a time, so that no key is split between two pieces.
struct Listener<'a> {
    jobs: &'a [&'a StagedJob<'a>],
    preset: Option<Preset>,
    keys: &'a Keys,
    /// For each [`Stream`].
    unfinished: [Vec<u8>; 2],
    session: Session,
    /// The lines that are verdicts, in order.
    lines: Vec<Verdict>,
    /// The folder's own settings, until the agent is under way.
    set_aside: Option<SetAside>,
    put_back: std::io::Result<()>,
}

impl Listener<'_> {
    fn hear(&mut self, stream: Stream, line: &[u8]) {
        self.jobs.iter().for_each(|staged| staged.enclosure().hear(line));
        let line = String::from_utf8_lossy(line);
        let is_stdout = stream == Stream::Stdout;
        let event = self.preset.filter(|_| is_stdout).zip(serde_json::from_str(&line).ok());
        let said = event.map_or_else(|| line.to_string(), |(preset, event)| preset.hear(&event, &mut self.session));
        if is_stdout && self.preset.is_none() {
            self.lines.extend(serde_json::from_str::<Verdict>(&line).ok().filter(|verdict| verdict.task.is_some()));
            self.session.prints(&line);
        }
        if self.session.is_under_way() {
            self.put_settings_back();
        }
        let said = self.keys.hide(&said);
        self.jobs.iter().for_each(|staged| staged.attempt().control().log().push(said.as_bytes()));
    }

    fn put_settings_back(&mut self) {
        if let Some(set_aside) = self.set_aside.take() {
            self.put_back = set_aside.put_back();
        }
    }

    fn flush(&mut self, stream: Stream) {
        let line = std::mem::take(&mut self.unfinished[stream as usize]);
        self.hear(stream, &line);
    }
}

impl Watch for Listener<'_> {
    fn starting(&mut self, tree: &ProcessTree) {
        for (position, staged) in self.jobs.iter().enumerate() {
            staged.attempt().control().attach(tree, position == 0);
        }
    }

    fn output(&mut self, stream: Stream, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            let unfinished = &mut self.unfinished[stream as usize];
            unfinished.extend(piece);
            if piece.ends_with(b"\n") || unfinished.len() > LINE_BYTES {
                self.flush(stream);
            }
        }
    }

    fn wants_stop(&self) -> Option<Duration> {
        self.jobs.iter().find_map(|staged| staged.attempt().control().stop()).map(Stop::grace)
    }
}

pub fn run(
    jobs: &[&StagedJob<'_>],
    runner: &Configured,
    process: &Process,
    launcher: &mut dyn Launcher,
) -> Result<Vec<Result<(), Incomplete>>, Incomplete> {
    let first = jobs[0].attempt();
    let facts = &runner.facts;
    let is_capped = facts.caps_cost && facts.price.is_none_or(fanwave_plan::Price::is_by_token);
    let call = budget::priced(facts, (0, 0));
    let reserved = budget::reserve(
        first,
        if is_capped { Spend { nanodollars: process.session_nanodollars, ..call } } else { call },
        is_capped,
    )?;
    let cap = (is_capped && Briefing::of(jobs[0]).brief().has_dollar_budget).then_some(reserved.nanodollars);
    let (launch, set_aside) = launch(jobs, runner, process, cap).map_err(failed_by(FailureKind::CouldNotStart))?;
    let mut listener = Listener {
        jobs,
        preset: process.preset,
        keys: first.site().keys(),
        unfinished: Default::default(),
        session: Session::default(),
        lines: Vec::new(),
        set_aside,
        put_back: Ok(()),
    };
    let limit = jobs.iter().map(|staged| staged.time_left()).try_fold(Duration::ZERO, |sum, left| Some(sum + left?));
    let ending = launcher.run(launch, limit, &mut listener);
    listener.flush(Stream::Stderr);
    listener.flush(Stream::Stdout);
    listener.put_settings_back();
    let ending = ending.map_err(failed_by(FailureKind::CouldNotStart))?;
    if !matches!(ending.exit, Exit::NotStarted(_)) && !listener.session.was_turned_away() {
        let reserved = if cap.is_some() { reserved } else { call };
        let tokens = listener.session.tokens().or((facts.kind == RunnerKind::Program).then_some((0, 0)));
        first.pay(budget::settled(facts, reserved, tokens, listener.session.dollars()));
    }
    if listener.wants_stop().is_some() {
        return Err(Incomplete::Interrupted);
    }
    conclude(listener, runner, &process.command[0], &ending)
}

/// An agent's exit status alone shows nothing, as some exit 0 whatever happened.
fn conclude(
    listener: Listener<'_>,
    runner: &Configured,
    program: &str,
    ending: &Ending,
) -> Result<Vec<Result<(), Incomplete>>, Incomplete> {
    let Listener { jobs, session, mut lines, keys, put_back, .. } = listener;
    let name = &runner.facts.name;
    put_back.map_err(failed_by(FailureKind::BadOutput))?;
    if let Some(Failure { why, cause }) = session.failure().filter(|_| !ending.timed_out) {
        let why = format!("{name}: {:.1000}", keys.hide(why));
        return Err(match *cause {
            Cause::Budget => failed(FailureKind::Budget, format!("{name} stopped at its share of the run's budget")),
            Cause::Shortage(Shortage::Rate(None)) => Shortage::Rate(Some(runner.gate.next_rest())).outcome(why),
            Cause::Shortage(shortage) => shortage.outcome(why),
            Cause::Other => failed(FailureKind::Model, why),
        });
    }
    runner.gate.note_success();
    lines.reverse();
    let closing = Verdict::ending(session.answer());
    let of = |staged: &&StagedJob<'_>| {
        let label = brief::label(staged.job().assignment);
        let exit = require_success(staged, Step::Run, &[program.into()], ending);
        match runner.facts.kind {
            // A verdict that a program has printed counts, even if the program crashes on a later task.
            RunnerKind::Program => {
                Verdict::about(&label, &lines).map_or(exit, |verdict| Verdict::accept(Some(verdict), name))
            }
            _ if jobs.len() == 1 => exit.and_then(|()| Verdict::accept(closing.first(), name)),
            _ => exit.and_then(|()| Verdict::accept(Verdict::about(&label, &closing), name)),
        }
    };
    Ok(jobs.iter().map(of).collect())
}

fn launch(
    jobs: &[&StagedJob<'_>],
    runner: &Configured,
    process: &Process,
    cap: Option<u64>,
) -> std::io::Result<(Launch, Option<SetAside>)> {
    let first = jobs[0];
    let tasks: Vec<_> = jobs.iter().map(|staged| Briefing::of(staged)).collect();
    let folder = if jobs.len() == 1 {
        first.invoker().folder()
    } else {
        first.folders().work().parent().expect("a member's folder is in the group's")
    };
    let input = match (runner.facts.kind, &tasks[..]) {
        (RunnerKind::Program, _) => tasks.iter().map(|task| format!("{}\n", task.for_program())).collect(),
        (_, [only]) => only.for_agent(folder),
        (_, group) => brief::for_group(group, folder),
    };
    let stdin = first.folders().aside("brief");
    std::fs::write(&stdin, input)?;
    let terms = terms(jobs, runner, process, cap);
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
        let policy = jobs[0].attempt().site().policy();
        policy.allow_reading(access, process.files_to_read());
        policy.widen(access, &process.widening);
        policy.widen(access, &process.login.state());
    }
    Ok(())
}

fn terms<'a>(
    jobs: &[&'a StagedJob<'_>],
    runner: &'a Configured,
    process: &'a Process,
    nanodollars: Option<u64>,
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
        nanodollars,
    }
}
