//! `forecast`: the real scheduler, in virtual time, on a described or a live lab.

mod sources;

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, bail};
use fanwave_coordinator::{Library, timings, views, with_capacity};
use fanwave_core::{Estimates, Forecast, Gpu, Links, Run, RunId, RunOptions, WorkerSpec, look_ahead};
use fanwave_plan::environment::{CONTAINERS, UV};
use fanwave_plan::{
    CriticalPath, ItemGlob, Items, Micros, Needs, Plan, Resources, Runner, UnitType, bytes_from_gb, limits,
    millicores_from_cores, text,
};
use fanwave_proto::{Client, WorkerState, v1};
use serde::{Deserialize, Serialize};

use super::plan::{ROWS, rows_left_out};
use crate::args::{self, Global};
use crate::home::{self, Home};
use crate::lab::Lab;
use crate::map_file::{self, Checked, LoadOptions};
use crate::repository::Repository;
use crate::show::{self, chain, table};
use crate::submit::{Orders, Report};

const RUN: RunId = RunId(0);
const KEYS_PER_CALL: usize = 50_000;

#[derive(Deserialize)]
struct LabFile {
    workers: Vec<Described>,
}

/// A worker as `workers --json` prints it. RAM or disk that is left out is no limit.
#[derive(Deserialize)]
struct Described {
    name: String,
    cpu: f64,
    ram_gb: Option<f64>,
    disk_gb: Option<f64>,
    gpus: Option<Vec<DescribedGpu>>,
    capabilities: Option<Vec<String>>,
    runners: Option<Vec<Runner>>,
    state: Option<String>,
}

#[derive(Deserialize)]
struct DescribedGpu {
    #[serde(default)]
    name: String,
    vram_gb: f64,
    #[serde(default)]
    kind: fanwave_core::GpuKind,
}

impl LabFile {
    fn specs(self) -> anyhow::Result<Vec<WorkerSpec>> {
        let mut names = HashSet::new();
        let spec = |worker: Described| {
            if !names.insert(worker.name.clone()) || worker.cpu <= 0.0 {
                bail!("the worker {:?} is listed twice, or has no cpu", worker.name);
            }
            let bytes = |gb: Option<f64>| bytes_from_gb(gb.unwrap_or(limits::AMOUNT));
            let total = Resources {
                millicores: millicores_from_cores(worker.cpu),
                ram_bytes: bytes(worker.ram_gb),
                disk_bytes: bytes(worker.disk_gb),
            };
            let gpu = |(position, gpu): (usize, DescribedGpu)| Gpu {
                id: position.to_string().into(),
                name: gpu.name,
                vram_bytes: bytes_from_gb(gpu.vram_gb),
                kind: gpu.kind,
            };
            let gpus = worker.gpus.into_iter().flatten().enumerate().map(gpu).collect();
            // A lab that is only described is taken to have the tools for any environment.
            let capabilities = worker.capabilities.unwrap_or_else(|| vec![UV.into(), CONTAINERS.into()]);
            Ok(WorkerSpec {
                surroundings: 0,
                name: worker.name.into(),
                total,
                gpus,
                capabilities,
                runners: worker.runners.unwrap_or_default(),
                shared: true,
                submitter_of: None,
                pool: None,
            })
        };
        let takes_work =
            |worker: &Described| worker.state.as_ref().is_none_or(|state| state.parse() == Ok(WorkerState::Online));
        self.workers.into_iter().filter(takes_work).map(spec).collect()
    }
}

pub async fn forecast(global: &Global, args: args::Forecast) -> anyhow::Result<()> {
    let home = Home::find()?;
    let Checked { mut plan, form, .. } =
        Checked::load(&args.map, LoadOptions { dir: args.dir.as_deref(), ..Default::default() })?;
    let dir = args.dir.clone().unwrap_or_else(|| map_file::folder_of(&args.map.file));
    if let Some(repository) = Repository::for_plan(&plan, &dir, form.repository())?
        && let Some(checkout) = repository.outline(&plan)?
    {
        plan.bind(&checkout);
    }
    let plan = Arc::new(plan);
    let ticket = if args.lab.is_some() { None } else { home.ticket(global, false)? };
    let embedded = args.lab.is_none() && ticket.is_none();
    let (mut lab, mut estimates) = match (&args.lab, ticket) {
        (Some(path), _) => (described(path).with_context(|| path.display().to_string())?, Estimates::new(&plan)),
        (None, Some(ticket)) => live(Lab::remote(ticket).client, &plan).await?,
        (None, None) => (Vec::new(), remembered(&home, &plan)?),
    };
    if embedded || plan.units.iter().any(|unit| unit.runs_at_submitter()) {
        lab.push(this_machine(global, &args.capacity, args.agent.clone(), embedded)?);
    }
    let mut notes = count_items(&plan, &dir, &mut estimates);
    notes.extend(assume_runners(&plan, &mut lab, args.agent.as_deref()));
    let guessed: Vec<_> = plan.ids().filter(|&unit| !estimates.per_task(unit).known).collect();
    if !guessed.is_empty() {
        let names = show::some(guessed.iter().map(|&unit| &plan[unit].id), guessed.len());
        notes.push(format!("{names}: no minutes are stated or known, so the times are guesses"));
    }
    let mut run =
        Run::new(RUN, plan, RunOptions { cap_cpu: embedded, agent: args.agent, ..Default::default() }, estimates, &lab);
    let refusals = run.refusals(&lab);
    if !refusals.is_empty() {
        bail!(refusals.join("\n"));
    }
    let notes = [run.notes(), &notes].concat();
    look_ahead(&mut run, &lab);
    let links = if embedded { Links::new(f64::INFINITY, []) } else { sources::weigh(&mut run, &dir, args.link_mbit) };
    print(&fanwave_core::forecast_over(run, &lab, links), notes, global.json)
}

fn described(path: &Path) -> anyhow::Result<Vec<WorkerSpec>> {
    serde_json::from_str::<LabFile>(&text::read(path)?)?.specs()
}

pub async fn online_workers(client: &mut Client) -> anyhow::Result<Vec<WorkerSpec>> {
    let workers = client.list_workers(v1::WorkersRequest::default()).await?.into_inner();
    serde_json::from_value::<LabFile>(serde_json::to_value(workers)?)?.specs()
}

async fn live(mut client: Client, plan: &Arc<Plan>) -> anyhow::Result<(Vec<WorkerSpec>, Estimates)> {
    let lab = online_workers(&mut client).await?;
    let runtime = tokio::runtime::Handle::current();
    let plan = plan.clone();
    let recall = move |keys: &[u64]| {
        let mut known = Vec::new();
        for keys in keys.chunks(KEYS_PER_CALL) {
            known.extend(
                runtime
                    .block_on(client.recall(v1::Timings { keys: keys.into(), micros: Vec::new() }))?
                    .into_inner()
                    .micros,
            );
        }
        anyhow::Ok(known.into_iter().map(|micros| (micros > 0).then_some(Micros(micros))).collect())
    };
    Ok((lab, tokio::task::spawn_blocking(move || timings::estimates(&plan, recall)).await??))
}

fn remembered(home: &Home, plan: &Plan) -> anyhow::Result<Estimates> {
    let library = home.run(RUN).store().library;
    if library.exists() {
        timings::estimates(plan, |keys| Library::new(library).timings(keys))
    } else {
        Ok(Estimates::new(plan))
    }
}

/// A map can be forecast before any model is set up.
fn assume_runners(plan: &Plan, lab: &mut [WorkerSpec], agent: Option<&str>) -> Option<String> {
    let models = || plan.units.iter().filter(|unit| unit.is_model()).map(|unit| &unit.settings);
    if models().next().is_none() || lab.iter().any(|worker| !worker.runners.is_empty()) {
        return None;
    }
    let capabilities: HashSet<&String> = models().flat_map(|settings| &settings.needs.capabilities).collect();
    let of_no_worker =
        capabilities.into_iter().filter(|name| lab.iter().all(|worker| !worker.capabilities.contains(name)));
    let types: HashSet<UnitType> =
        models().filter_map(|settings| settings.unit_type).filter(|kind| kind.prefers_gpu()).collect();
    let any = Runner {
        capabilities: of_no_worker.cloned().collect(),
        local: true,
        limits_tools: true,
        parallel: u32::MAX,
        ..Runner::default()
    };
    let program = Runner {
        name: "program".into(),
        kind: fanwave_plan::RunnerKind::Program,
        types: types.into_iter().collect(),
        ..any.clone()
    };
    let agent = Runner { name: agent.unwrap_or("agent").into(), ..any };
    lab.iter_mut().for_each(|worker| worker.runners = vec![agent.clone(), program.clone()]);
    Some(
        "the lab has no runners, so each worker is taken to have an agent, and a program for creative and vision units"
            .into(),
    )
}

pub fn this_machine(
    global: &Global,
    capacity: &args::Capacity,
    agent: Option<String>,
    shared: bool,
) -> anyhow::Result<WorkerSpec> {
    let orders = Orders {
        declared: capacity.declared(),
        capabilities: capacity.capability.clone(),
        config: home::config_file(global)?,
        agent,
        ..Default::default()
    };
    let config = orders.probe(&Home::find()?)?;
    let name = if shared { home::host() } else { format!("{}-submitter", home::host()) };
    let spec = WorkerSpec {
        name: name.into(),
        capabilities: fanwave_worker::capabilities(&config),
        runners: config.runners.facts().cloned().collect(),
        shared,
        submitter_of: Some(RUN),
        ..Default::default()
    };
    Ok(with_capacity(spec, fanwave_worker::measure(&config)?.0))
}

/// Counts the items that come from sources, and returns a note for those that cannot be counted.
fn count_items(plan: &Plan, dir: &Path, estimates: &mut Estimates) -> Vec<String> {
    let mut notes = Vec::new();
    for id in plan.ids().filter(|&id| plan[id].settings.item_count.is_none()) {
        let count = match &plan[id].settings.items {
            // The run works that out from its source.
            _ if plan.stream_of(id).is_some() => continue,
            Some(items) if items.list_file().is_some() => {
                crate::submit::read_list(&plan[id], dir).ok().map(|items| items.len())
            }
            Some(Items::Glob { glob, .. }) => ItemGlob::new(glob).ok().map(|glob| {
                let found = walkdir::WalkDir::new(dir.join(glob.folder())).into_iter().flatten();
                found
                    .filter(|entry| {
                        entry.path().strip_prefix(dir).is_ok_and(|path| glob.matches(&path.to_string_lossy()))
                    })
                    .count()
            }),
            _ => continue,
        };
        match count.filter(|&count| count > 0) {
            Some(count) => estimates.count_items(id, (count as u32).div_ceil(plan[id].settings.batch)),
            None => notes.push(format!(
                "{}: its items do not exist yet, so it counts as one task; item_count would say how many",
                plan[id].id
            )),
        }
    }
    notes
}

fn print(Forecast { run, finish, bound }: &Forecast, notes: Vec<String>, json: bool) -> anyhow::Result<()> {
    #[derive(Serialize)]
    struct Printed {
        lower_bound_seconds: f64,
        #[serde(flatten)]
        report: Report,
    }
    let plan = run.plan();
    let path = run.actual_path();
    let planned = CriticalPath::of(plan);
    let as_view =
        |units: &[_], seconds| v1::Path { units: views::names(plan, units), seconds, length: units.len() as u32 };
    let critical_path = as_view(path.units(), Some(path.length().seconds()));
    let mut order = plan.order().to_vec();
    order.sort_by_key(|&unit| (plan[unit].wave, run.unit_started(unit)));
    if json {
        let summary = v1::RunSummary {
            run: "forecast".into(),
            limited_by: Some(bound.limit.to_string()),
            usage: None,
            notes,
            ..views::progress(run, *finish)
        };
        let units = order.iter().map(|&unit| v1::UnitView { usage: None, ..views::unit(run, unit) }.into()).collect();
        let planned_critical_path = as_view(&planned.units, views::planned_seconds(&planned));
        let report = Report { critical_path, planned_critical_path, units, ..Report::new(summary) };
        return Ok(show::print_json(&Printed { lower_bound_seconds: bound.time.seconds(), report })?);
    }
    let row = |&id: &_| {
        let unit = views::unit(run, id);
        let time = |seconds: Option<f64>| Micros::from_seconds(seconds.unwrap_or(0.0)).to_string();
        [
            unit.wave.to_string(),
            unit.id,
            unit.shape,
            Needs { runner: None, ..run.needs(id).clone() }.to_string(),
            unit.model.unwrap_or_default(),
            unit.model_runner_up.unwrap_or_default(),
            unit.effort.unwrap_or_default(),
            unit.worker.unwrap_or_default(),
            unit.runner_up.unwrap_or_else(|| "-".into()),
            time(unit.started),
            time(unit.ended),
        ]
    };
    let rows = table(
        ["WAVE", "UNIT", "SHAPE", "NEEDS", "MODEL", "NEXT MODEL", "EFFORT", "MACHINE", "RUNNER-UP", "START", "END"],
        order.iter().take(ROWS).map(row),
    );
    let notes: String = notes.iter().map(|note| format!("Note: {note}\n")).collect();
    let left_out = rows_left_out(order.len());
    let chain = chain(&critical_path.units, path.units().len());
    Ok(show::print(format_args!(
        "{rows}\n{left_out}\nFinish: {finish}\nLower bound: {}, limited by {}\nCritical path: {chain}\n{notes}",
        bound.time, bound.limit
    ))?)
}
