//! `decompose`: a model writes a unit map, which is checked and sent back until it is sound.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, bail};
use fanwave_core::{Estimates, FailureKind, Run, RunId, RunOptions, WorkerSpec};
use fanwave_plan::{
    Name, Plan, Runner, RunnerKind, Speed, Thresholds, UnitMap, UnitSpec, UnitType, Worktree, cores, gb,
};
use serde_json::{Value, json};

use super::{forecast, plan, review};
use crate::args::{Capacity, Decompose, Global};
use crate::exit::Exit;
use crate::home::Home;
use crate::lab::Lab;
use crate::map_file::Checked;
use crate::repository::Repository;
use crate::show::{self, note};
use crate::submit::{self, Answer, Job, ModelCaller, Orders, Rejection};
use crate::views;

const OUTPUT: &str = "map.json";
const SURVEY: &str = "repository.md";
/// How many kinds of worker the model is told about.
const WORKERS_TOLD: usize = 20;

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("the model gave no plan: {0}")]
    NoPlan(String),
    #[error("the model's plan is empty")]
    Empty,
    #[error("the model's plan has a malformed unit:\n{0}")]
    Malformed(String),
    #[error("the budget is spent, and there is no sound plan: {0}")]
    Budget(String),
}

/// What a map is written for.
#[derive(Clone, Copy)]
struct Setting<'a> {
    args: &'a Decompose,
    orders: &'a Orders,
    lab: &'a [WorkerSpec],
    repository: Option<&'a Repository>,
}

pub async fn decompose(global: &Global, args: Decompose) -> anyhow::Result<Exit> {
    let orders = Orders::new(&args.submit, Path::new("."), &args.capacity)?;
    if args.goal.trim().is_empty() {
        bail!("the goal is blank");
    } else if let Some(file) = args.save.as_ref().filter(|file| file.exists() && !args.submit.overwrite) {
        bail!("{} exists; give --overwrite, or another --save", file.display());
    } else if let Some(input) = args.input.iter().find(|input| !orders.dir.join(input).exists()) {
        bail!("--input: {} does not hold {input:?}", orders.dir.display());
    }
    let mut caller = ModelCaller::new(global, &args.models);
    let workers = lab(global, &args.capacity, args.models.agent.clone()).await?;
    let repository = if args.no_repo { None } else { Repository::around(&orders.dir)?.filter(Repository::has_commits) };
    let setting = Setting { args: &args, orders: &orders, lab: &workers, repository: repository.as_ref() };
    let mut checked = write_map(&mut caller, setting).await?;
    if args.review && review::gate(&checked).is_err() {
        checked = review::review(&mut caller, checked).await?;
    }
    let mut text = format!("{:#}\n", with_commands_confined(&checked)?);
    if args.edit {
        checked = edited(&text, checked.thresholds)?;
        text = checked.map.text().into();
    }
    match &args.save {
        Some(file) => std::fs::write(file, &text).with_context(|| format!("cannot write {}", file.display()))?,
        None if args.run => note(text.trim_end()),
        None if global.json => std::io::stdout().write_all(text.as_bytes())?,
        None => show::print(&text)?,
    }
    if !args.run {
        if args.save.is_some() {
            plan::print(checked, false, global.json, false)?;
        }
        return Ok(Exit::Done);
    }
    if !args.review {
        review::gate(&checked)?;
    }
    let mut job =
        Job::new(checked, &format!("{:.60}", args.goal), orders, &args.submit).with_models(&args.models, caller.budget);
    job.submission.by_a_model = true;
    submit::run(global, job, args.submit.detach, None).await
}

/// The map says so itself, as it may be saved and run later.
fn with_commands_confined(checked: &Checked) -> anyhow::Result<Value> {
    let mut map: Value = serde_json::from_str(checked.map.text())?;
    let written = map["units"].as_array_mut().into_iter().flatten();
    for (written, _) in written
        .zip(&checked.plan.units)
        .filter(|(_, unit)| unit.acts_unchecked() || !checked.plan.tree_rules.is_empty())
    {
        written["confine"] = true.into();
    }
    Ok(map)
}

/// A map with a fault is left in its file, so that no edit is lost.
fn edited(text: &str, thresholds: Thresholds) -> anyhow::Result<Checked> {
    let (_, file) = tempfile::Builder::new().prefix("fanwave-map-").suffix(".json").tempfile()?.keep()?;
    std::fs::write(&file, text)?;
    let status =
        std::process::Command::new("sh").args(["-c", "${VISUAL:-${EDITOR:-vi}} \"$0\""]).arg(&file).status()?;
    if !status.success() {
        bail!("the editor ended with {status}; the map is in {}", file.display());
    }
    let checked = Checked::new(UnitMap::new(crate::text_file::read(&file)?), &file, thresholds)?;
    std::fs::remove_file(file)?;
    Ok(checked)
}

async fn lab(global: &Global, capacity: &Capacity, agent: Option<String>) -> anyhow::Result<Vec<WorkerSpec>> {
    match Home::find()?.ticket(global, false)? {
        Some(ticket) => forecast::online_workers(&mut Lab::remote(ticket).client).await,
        None => Ok(vec![forecast::this_machine(global, capacity, agent, true)?]),
    }
}

fn describe(worker: &WorkerSpec) -> String {
    let runners = worker.runners.iter().map(|runner| json!({"kind": runner.kind, "types": runner.types, "speed": runner.speed, "capabilities": runner.capabilities}));
    let vram: Vec<f64> = worker.gpus.iter().map(|gpu| gb(gpu.vram_bytes)).collect();
    let cpu = cores(worker.total.millicores);
    let ram = gb(worker.total.ram_bytes).floor();
    json!({"cpu": cpu, "ram_gb": ram, "gpus_vram_gb": vram, "capabilities": worker.capabilities, "runners": runners.collect::<Vec<_>>()}).to_string()
}

async fn write_map(caller: &mut ModelCaller<'_>, setting: Setting<'_>) -> anyhow::Result<Checked> {
    let Setting { args, lab, repository, .. } = setting;
    let workers: std::collections::BTreeSet<String> = lab.iter().map(describe).collect();
    let workers = workers.into_iter().take(WORKERS_TOLD).collect::<Vec<_>>().join("\n");
    let prompt = format!(
        "{}{}\nThe goal: {}\n\nThe files: {}\n\nThe lab's workers:\n{workers}",
        include_str!("decompose.md"),
        repository.map_or("", |_| include_str!("decompose_repository.md")),
        args.goal,
        json!(args.input)
    );
    // An empty plan is told apart here, so the schema lets it through.
    let mut schema = fanwave_plan::schema();
    schema["properties"]["units"].as_object_mut().map(|units| units.remove("minItems"));
    // A model writes a plain map.
    for field in ["name", "vars", "defaults"] {
        schema["properties"].as_object_mut().map(|fields| fields.shift_remove(field));
    }
    let is_usable = |runner: &&Runner| args.models.agent.as_ref().is_none_or(|name| runner.is_named(name));
    let has_agent =
        lab.iter().flat_map(|worker| &worker.runners).filter(is_usable).any(|runner| runner.kind == RunnerKind::Agent);
    let unit = UnitSpec {
        id: Some("decompose".into()),
        unit_type: Some(UnitType::Reasoning),
        speed: Some(Speed::Frontier),
        prompt: Some(prompt),
        outputs: Some(vec![OUTPUT.into()]),
        worktree: (repository.is_some() && has_agent).then_some(Worktree::Read),
        schemas: Some([(OUTPUT.to_owned(), schema)].into()),
        ..UnitSpec::default()
    };
    let accept = |answer: Answer| match check(&answer, setting) {
        Ok(checked) => Ok(Ok(checked)),
        Err(fault @ Fault::Budget(_)) => bail!(fault),
        Err(fault) => {
            let earlier = answer.text.unwrap_or_default();
            let feedback =
                format!("\n\nAn earlier answer was:\n\n{earlier}\n\nMend this, and leave out no unit: {fault}");
            Ok(Err(Rejection { feedback, error: fault.into() }))
        }
    };
    let survey = repository.map(Repository::survey).transpose()?;
    if let Some(repository) = repository {
        note(format_args!(
            "The model is shown the repository {}; --no-repo leaves that out.",
            repository.root.display()
        ));
        caller.repository = Some(repository.root.clone());
    }
    let files: Vec<_> = survey.iter().map(|survey| (SURVEY, survey.as_str())).collect();
    caller.ask_with_repairs("a plan", unit, &files, args.repairs, accept).await
}

/// A path may be new, but the folder that it goes in must exist, or come from a unit.
fn unreal_paths(plan: &Plan, repository: Option<&Repository>) -> Vec<String> {
    let all = || plan.units.iter().flat_map(|unit| unit.paths.iter().map(move |path| (unit, path)));
    let is_real = |path: &Name| {
        let folder = Path::new(path).parent().unwrap_or(Path::new(""));
        let is_made = || all().any(|(_, other)| folder.starts_with(other));
        path.starts_with('/') || repository.is_some_and(|repository| repository.root.join(folder).is_dir() || is_made())
    };
    let unreal = all().filter(|(_, path)| !is_real(path));
    unreal.map(|(unit, path)| format!("{} writes {path:?}, whose folder is not in the repository", unit.id)).collect()
}

fn check(answer: &Answer, setting: Setting<'_>) -> Result<Checked, Fault> {
    let Setting { args, orders, lab, repository } = setting;
    let why = answer.unit.error.clone().unwrap_or_default();
    let text = match (&answer.text, views::failure_kind(&answer.unit)) {
        (Some(text), _) => text,
        (None, Some(FailureKind::Budget)) => return Err(Fault::Budget(why)),
        (None, Some(FailureKind::Schema)) if why.contains("at /units/") => return Err(Fault::Malformed(why)),
        (None, _) => return Err(Fault::NoPlan(why)),
    };
    if serde_json::from_str::<Value>(text).is_ok_and(|map| map["units"] == json!([])) {
        return Err(Fault::Empty);
    }
    let checked = crate::recipe_store::load()
        .and_then(|recipes| Checked::new(UnitMap::new(text.clone()), Path::new(""), recipes.plan_defaults));
    let checked = checked.map_err(|error| Fault::Malformed(error.to_string()))?;
    let mut refusals = checked.plan.unrunnable();
    refusals.extend(unreal_paths(&checked.plan, repository));
    if !checked.plan.tree_rules.copied().is_empty() {
        refusals.push("worktree.copy would send ignored files, which only the user may choose".into());
    }
    refusals.extend(submit::missing_sources(&checked.plan, orders));
    // A model must not get the user's other files sent anywhere by guessing their names.
    let is_offered = |name: &str| {
        args.input.iter().any(|input| {
            fanwave_plan::names::same(input, name)
                || fanwave_plan::names::relative_path(name)
                    .zip(fanwave_plan::names::relative_path(input))
                    .is_some_and(|(name, input)| fanwave_plan::names::inside(&name, &input).is_some())
        })
    };
    let unoffered = checked
        .plan
        .units
        .iter()
        .flat_map(|unit| unit.sources().map(move |name| (unit, name)))
        .filter(|(_, name)| orders.dir.join(name).exists() && !is_offered(name));
    refusals
        .extend(unoffered.map(|(unit, name)| {
            format!("{} reads {name:?}, which is not among the files given with --input", unit.id)
        }));
    let mut plan = checked.plan.clone();
    match repository.map(|repository| repository.outline(&plan)).transpose() {
        Ok(checkout) => checkout.flatten().iter().for_each(|checkout| plan.bind(checkout)),
        Err(error) => refusals.push(error.to_string()),
    }
    let plan = Arc::new(plan);
    if !plan.units.iter().any(|unit| unit.runs_at_submitter()) {
        let options = RunOptions {
            agent: args.models.agent.clone(),
            wait_for_workers: args.submit.wait_for_workers,
            ..Default::default()
        };
        refusals.extend(Run::new(RunId(0), plan.clone(), options, Estimates::new(&plan), lab).refusals(lab));
    }
    if refusals.is_empty() { Ok(checked) } else { Err(Fault::Malformed(refusals.join("\n"))) }
}
