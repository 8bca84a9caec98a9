//! The three ways to start a run: `run`, `each` and `retry`.

use std::path::Path;

use anyhow::{Context, bail};
use fanwave_core::RunState;
use fanwave_plan::{
    Amount, Command, Count, ItemGlob, Items, Name, NeedsSpec, Tally, UnitMap, UnitSpec, limits, names, text,
};
use fanwave_proto::{digest, v1};

use super::review;
use crate::args::{Capacity, Each, EachItems, Global, MapFile, Models, Retry, Run};
use crate::exit::Exit;
use crate::lab::Handle;
use crate::map_file::{self, Checked, NothingLeft, Surroundings};
use crate::show::report::Report;
use crate::submit::{self, Errand, Job, Orders, deliver};
use crate::{recipe_store, show};

fn title(file: &Path) -> String {
    file.file_name().unwrap_or_default().to_string_lossy().into()
}

pub async fn run(global: &Global, args: Run) -> anyhow::Result<Exit> {
    let around =
        Surroundings { dir: args.submit.dir.as_deref(), repo: args.reads.repo.as_deref(), with_completed: false };
    let mut checked = match Checked::load(&args.map, around) {
        Err(error) if error.is::<NothingLeft>() => return nothing_to_do(global, &error),
        loaded => loaded?,
    };
    let mut errand = Errand::new(global, &args.models);
    if args.review {
        checked = review::review(&mut errand, checked).await?;
    } else if !args.reviewed && args.map.apply_patch.is_none() {
        review::gate(&checked)?;
    }
    let orders =
        Orders::new(&args.submit, &map_file::folder_of(&args.map.file), &args.capacity)?.reading(&args.reads)?;
    let job = Job::new(checked, &title(&args.map.file), orders, &args.submit).with_models(&args.models, errand.budget);
    submit::run(global, job, args.submit.detach, None).await
}

fn nothing_to_do(global: &Global, why: &anyhow::Error) -> anyhow::Result<Exit> {
    let report = Report {
        summary: v1::RunSummary { state: RunState::Completed.to_string(), ..Default::default() },
        ..Report::default()
    };
    if global.json { show::print_json(&report) } else { show::print(format_args!("Done: {why}.")) }?;
    Ok(Exit::Done)
}

pub async fn each(global: &Global, args: Each) -> anyhow::Result<Exit> {
    let mentions = |word: &str| args.command.iter().any(|argument| argument.contains(word));
    if args.command.iter().any(|argument| argument == "{}") && !mentions("{item}") && !mentions("FANWAVE_ITEM") {
        anyhow::bail!("the command never names its item: write {{item}} in place of {{}}");
    }
    let mut orders = Orders {
        each_allows: Some(args.allow_failures),
        ..Orders::new(&args.submit, Path::new("."), &Capacity::default())?
    };
    let mut inputs: Vec<Name> = args.input.iter().map(Name::from).collect();
    if let Some(pattern) = &args.items.glob {
        let folder: Name = ItemGlob::new(pattern).map_err(anyhow::Error::msg).context("--glob")?.folder().into();
        if !inputs.iter().any(|input| names::relative_path(input).is_some_and(|input| input == folder)) {
            orders.only = Some(pattern.clone());
            inputs.push(folder);
        }
    }
    if args.output.is_some() {
        orders.out.get_or_insert(orders.dir.clone());
    }
    let Some(items) = items(&args.items)? else { return Ok(Exit::Done) };
    let needs = &args.needs;
    let [cpu, ram_gb, disk_gb, minutes, vram_gb] =
        [needs.cpu, needs.ram_gb, needs.disk_gb, needs.minutes, needs.vram_gb].map(|amount| amount.map(Amount));
    let (gpu, gpus, capabilities) = (needs.gpu.then_some(true), needs.gpus.map(Tally), Some(needs.capability.clone()));
    // The other items' outputs are still wanted, so the unit completes and the exit status tells of failures.
    let allowed = args.max_failures.map_or(limits::ITEMS_PER_UNIT, |stop| stop.saturating_sub(1));
    let unit = UnitSpec {
        id: Some(
            if inputs.iter().any(|input| input.split('/').next() == Some("each")) { "each-item" } else { "each" }
                .into(),
        ),
        run: Some(Command::Argv(args.command.iter().map(Name::from).collect())),
        inputs: Some(inputs),
        outputs: args.output.as_ref().map(|folder| vec![folder.into()]),
        items: Some(items),
        batch: args.batch.map(Count),
        allow_failures: Some(Tally(allowed)),
        max_failures: args.max_failures.map(Count),
        retries: args.retries.map(Tally),
        timeout_minutes: args.timeout_minutes.map(Amount),
        needs: Some(NeedsSpec {
            cpu,
            ram_gb,
            disk_gb,
            minutes,
            gpu,
            gpus,
            vram_gb,
            capabilities,
            scale_up: Some(needs.scale_up),
            local_only: None,
        }),
        ..UnitSpec::default()
    };
    let checked = Checked::of_unit(unit)?;
    submit::run(
        global,
        Job::new(checked, &format!("each {}", args.command[0]), orders, &args.submit),
        args.submit.detach,
        None,
    )
    .await
}

/// `None` for a list with nothing in it.
fn items(args: &EachItems) -> anyhow::Result<Option<Items>> {
    let Some(file) = &args.lines else {
        return Ok(args
            .glob
            .clone()
            .map(|glob| Items::Glob { glob })
            .or(args.range.map(|range| Items::Range { range })));
    };
    let list = map_file::read(if file == "-" { Path::new("/dev/stdin") } else { file })?;
    Ok(Some(text::lines(&list).map(String::from).collect::<Vec<_>>())
        .filter(|lines| !lines.is_empty())
        .map(Items::List))
}

pub async fn retry(global: &Global, args: Retry) -> anyhow::Result<Exit> {
    let mut earlier = Handle::open(global, &args.run).await?;
    let (before, replaces, stored) = earlier.ask(async |run| recall(run, args.map.is_none()).await).await?;
    let checked = match &args.map {
        Some(file) => Checked::load(&MapFile { file: file.clone(), apply_patch: None }, Surroundings::default())?,
        None => Checked::new(UnitMap::new(stored), Path::new(&before.title), recipe_store::load()?.plan_defaults)?,
    };
    let orders = orders_for_retry(&args, Orders::load(&earlier.folder), &checked)?;
    // A budget is for one run, so a retry gets the same again unless it is given another.
    let budget = Some(args.models.budget())
        .filter(|budget| budget.is_set())
        .or(before.budget.map(Into::into))
        .unwrap_or_default();
    let models = Models { agent: args.models.agent.clone().or(before.agent), ..args.models.clone() };
    let mut job = Job::new(checked, &args.map.as_deref().map_or(before.title, title), orders, &args.submit)
        .with_models(&models, budget);
    job.submission.priority = args.submit.priority.unwrap_or(before.priority);
    job.submission.by_a_model = before.by_a_model && args.map.is_none();
    job.submission.wait_for_workers |= before.wait_for_workers;
    (job.submission.retry_of, job.submission.redo, job.replaces) = (Some(before.run), args.redo, replaces);
    let Handle { lab, folder } = earlier;
    if !folder.orders().exists() {
        // Their private results are on the machine that submitted them.
        let private = job.checked.plan.units.iter().filter(|unit| unit.settings.local_only);
        job.submission.redo.extend(private.map(|unit| unit.id.to_string()));
    }
    lab.close().await?;
    submit::run(global, job, args.submit.detach, Some(&folder)).await
}

/// An ended run's submission, its results, and if asked its map.
async fn recall(run: &Handle, with_map: bool) -> anyhow::Result<(v1::Submission, Vec<v1::Output>, String)> {
    if Report::of(run, false).await?.state() == RunState::InProgress {
        bail!("run {0} has not ended; `fanwave watch {0}` follows it, and `fanwave cancel {0}` stops it", run.id());
    }
    let submission = run.client().get_submission(run.run()).await?.into_inner();
    let map = digest::decode(if with_map { &submission.map } else { &[] })?;
    let map = run.with_blobs(move |blobs| Ok(String::from_utf8(blobs.bytes(map)?)?)).await?;
    Ok((submission, deliver::list(run, "").await?.0, map))
}

/// What is not given again is as it was for the earlier run.
fn orders_for_retry(args: &Retry, before: Option<Orders>, checked: &Checked) -> anyhow::Result<Orders> {
    if let Some(Orders { dir, .. }) = before.as_ref().filter(|before| before.is_plan_folder) {
        bail!("it is a run of a plan directory, whose tables say what is left; give `fanwave run {}`", dir.display());
    }
    let dir = before.as_ref().map(|before| before.dir.clone()).or(args.map.as_deref().map(map_file::folder_of));
    if dir.is_none()
        && args.submit.dir.is_none()
        && checked.plan.units.iter().any(|unit| unit.sources().next().is_some())
    {
        bail!("the run was not submitted from here; say where its inputs are with --dir");
    }
    let (mut orders, before) = (
        Orders::new(&args.submit, dir.as_deref().unwrap_or(Path::new(".")), &args.capacity)?,
        before.unwrap_or_default(),
    );
    let declared = &mut orders.declared;
    declared.millicores = declared.millicores.or(before.declared.millicores);
    declared.ram_bytes = declared.ram_bytes.or(before.declared.ram_bytes);
    declared.disk_bytes = declared.disk_bytes.or(before.declared.disk_bytes);
    if declared.gpus.is_empty() {
        declared.gpus = before.declared.gpus;
    }
    orders.pass_env.extend(before.pass_env);
    orders.capabilities.extend(before.capabilities);
    let (only, each_allows) = if args.map.is_none() { (before.only, before.each_allows) } else { (None, None) };
    Orders { out: orders.out.or(before.out), only, each_allows, reads: before.reads, ..orders }.reading(&args.reads)
}
