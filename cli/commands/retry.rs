//! `retry`: a new run that takes over what an earlier one completed.

use std::collections::HashSet;
use std::path::Path;

use anyhow::bail;
use fanwave_core::{RunState, UnitState};
use fanwave_plan::{Assignment, Plan, UnitMap};
use fanwave_proto::{digest, v1};

use super::start::title;
use crate::args::{Global, MapFile, Models, Retry};
use crate::exit::{self, Exit};
use crate::lab::Handle;
use crate::map_file::{self, Checked, LoadOptions};
use crate::submit::deliver::{self, Overwrite};
use crate::submit::inherited::{self, Inherited};
use crate::submit::{self, Job, Orders, Report};
use crate::{recipe_store, show};

pub async fn retry(global: &Global, args: Retry) -> anyhow::Result<Exit> {
    let mut earlier = Handle::open(global, &args.run).await?;
    let mut report = earlier.ask(async |run| Report::of(run, false).await).await?;
    while let Some((retry, of_retry)) = retry_of(global, &report).await {
        show::note(format_args!("Run {} has already been retried, as run {}.", earlier.id(), retry.id()));
        let asks_the_same = args.map.is_none() && args.redo.is_empty();
        if args.as_button || (asks_the_same && of_retry.state == RunState::InProgress) {
            return join(global, &of_retry, args.submit.detach).await;
        }
        // Its units may run on this machine, so another person's map is never taken unasked.
        if !retry.folder.orders().exists() && retry.submission().await?.map != earlier.submission().await?.map {
            let (id, user) = (retry.id(), &of_retry.summary.user);
            bail!("{user} gave that retry another map; read it, and `fanwave retry {id}` goes on from there");
        }
        std::mem::replace(&mut earlier, retry).lab.close().await?;
        report = of_retry;
    }
    let id = earlier.id();
    if report.state == RunState::InProgress {
        bail!("run {id} has not ended; `fanwave watch {id}` follows it, and `fanwave cancel {id}` stops it");
    }
    match start(global, &args, earlier, report.summary.retried_by.as_deref()).await {
        // Another retry was taken while this one was being sent.
        Err(error) if args.map.is_none() && args.redo.is_empty() && is_second_retry(&error) => {
            let report = Report::of(&Handle::open(global, &id.to_string()).await?, false).await?;
            let (_, of_retry) = retry_of(global, &report).await.ok_or(error)?;
            join(global, &of_retry, args.submit.detach).await
        }
        started => started,
    }
}

fn is_second_retry(error: &anyhow::Error) -> bool {
    exit::status_of(error).is_some_and(|status| status.code() == tonic::Code::AlreadyExists)
}

/// `None` if its retry has been removed too. The lab would refuse a second one if that were wrong.
async fn retry_of(global: &Global, report: &Report) -> Option<(Handle, Report)> {
    let mut retry = Handle::open(global, report.summary.retried_by.as_ref()?).await.ok()?;
    let report = retry.ask(async |run| Report::of(run, false).await).await.ok()?;
    Some((retry, report))
}

/// Goes on as if this command had started the retry that there is.
async fn join(global: &Global, retry: &Report, detach: bool) -> anyhow::Result<Exit> {
    if !detach {
        return super::follow::watch(global, &retry.summary.run).await;
    }
    if global.json { show::print_json(retry) } else { show::print(&retry.summary.run) }?;
    Ok(Exit::Done)
}

/// What a removed retry did is no longer known, so only `--redo` lets an irreversible unit run after one.
async fn guard_irreversible(earlier: &Handle, plan: &Plan, redo: &[String], removed: &str) -> anyhow::Result<()> {
    let id = earlier.id();
    show::note(format_args!("warning: run {id} was retried as run {removed}, which has been removed"));
    let report = Report::without_logs(earlier, true).await?;
    let has_completed = |unit: &&v1::UnitView| unit.state.parse() == Ok(UnitState::Completed);
    let allowed: HashSet<&str> = report.views().filter(has_completed).map(|unit| &*unit.id).collect();
    let mut irreversible = plan.units.iter().filter(|unit| unit.settings.irreversible).map(|unit| unit.id.to_string());
    match irreversible.find(|unit| !allowed.contains(unit.as_str()) && !redo.contains(unit)) {
        Some(unit) => bail!("{unit} is irreversible, and may have run in that retry; --redo {unit} runs it anyway"),
        None => Ok(()),
    }
}

async fn start(global: &Global, args: &Retry, mut earlier: Handle, removed: Option<&str>) -> anyhow::Result<Exit> {
    let (before, stored) = earlier.ask(async |run| earlier_submission(run, args.map.is_none()).await).await?;
    let earlier_orders = Orders::load(&earlier.folder);
    let inherited = earlier_orders.iter().flat_map(|orders| orders.assignments.clone()).map(Assignment::inherited);
    let set = inherited.chain(args.set.clone()).collect();
    let checked = match &args.map {
        Some(file) => Checked::load(&MapFile { file: file.clone(), apply_patch: None, set }, LoadOptions::default())?,
        None => {
            let thresholds = recipe_store::load()?.plan_defaults;
            Checked { assignments: set, ..Checked::new(UnitMap::new(stored), Path::new(&before.title), thresholds)? }
        }
    };
    if let Some(removed) = removed {
        earlier.ask(async |run| guard_irreversible(run, &checked.plan, &args.redo, removed).await).await?;
    }
    let mut orders = orders_for_retry(args, earlier_orders.clone(), &checked)?;
    let earlier_sources = digest::decode(&before.sources)?;
    let earlier_orders = Orders { sources: Some(earlier_sources), ..earlier_orders.unwrap_or_default() };
    orders.author = Some(earlier_orders.author(earlier.id()).next());
    if earlier_orders.author.is_none() && earlier_orders.out.is_some() {
        earlier.ask(async |run| adopt_results(run, &earlier_orders).await).await?;
    }
    show::note(format_args!("Retrying run {}, {}, in {}", earlier.id(), before.title, orders.dir.display()));
    if args.map.is_none() && was_edited_since(&earlier_orders.dir.join(&before.title), &earlier.folder.orders()) {
        show::note(format_args!(
            "warning: {} has been edited since, and is used only if you give it with --map",
            before.title
        ));
    }
    // A budget is for one run, so a retry gets the same again unless it is given another.
    let given = args.models.budget();
    let budget = if given.is_set() { given } else { before.budget.map(Into::into).unwrap_or_default() };
    let models = Models { agent: args.models.agent.clone().or(before.agent), ..args.models.clone() };
    let mut job = Job::new(checked, &args.map.as_deref().map_or(before.title, title), orders, &args.submit)
        .with_models(&models, budget);
    job.submission.priority = args.submit.priority.unwrap_or(before.priority);
    job.submission.name = args.submit.name.clone().or(before.name).or(job.submission.name);
    job.submission.by_a_model = before.by_a_model && args.map.is_none();
    job.submission.confined |= before.confined || before.by_a_model;
    job.submission.wait_for_workers |= before.wait_for_workers;
    job.submission.retry_of = Some(before.run);
    match &args.redo[..] {
        _ if args.items.is_empty() => job.submission.redo = args.redo.clone(),
        [unit] => {
            job.submission.redone_items =
                earlier.ask(async |run| super::items::choose(run, unit, &args.items).await).await?
        }
        _ => bail!("--items needs exactly one --redo UNIT"),
    }
    job.earlier_sources = Some(earlier_sources);
    redo_for_changed_variables(&mut job, &earlier_orders.inherited, earlier.folder.is_embedded());
    let Handle { lab, folder } = earlier;
    if !folder.orders().exists() {
        // Their private results are on the machine that submitted them.
        let private = job.checked.plan.units.iter().filter(|unit| unit.settings.local_only);
        job.submission.redo.extend(private.map(|unit| unit.id.to_string()));
    }
    lab.close().await?;
    submit::run(global, job, args.submit.detach, Some(&folder)).await
}

fn was_edited_since(file: &Path, other: &Path) -> bool {
    let modified = |path: &Path| path.metadata().ok().filter(|found| found.is_file())?.modified().ok();
    modified(file).zip(modified(other)).is_some_and(|(own, others)| own > others)
}

async fn adopt_results(run: &Handle, orders: &Orders) -> anyhow::Result<()> {
    let (outputs, _) = deliver::list(run, "").await?;
    let folder = orders.result_folder(run.id(), orders.history(&run.folder), Overwrite::None);
    run.with_blobs(move |blobs| deliver::adopt(folder, &outputs, blobs)).await
}

/// Redoes each unit on this machine that names a changed variable. A program can read a variable that
/// its command does not name, so the run also gets a note that lists the changed ones.
fn redo_for_changed_variables(job: &mut Job, earlier: &Inherited, is_embedded: bool) {
    let now = Inherited::of_this_process();
    let changed = now.changed_since(earlier);
    if changed.is_empty() {
        return;
    }
    let local = job.checked.plan.units.iter().filter(|unit| is_embedded || unit.runs_at_submitter());
    let affected = local
        .filter(|unit| !unit.settings.irreversible && changed.iter().any(|name| inherited::is_named_by(unit, name)));
    job.submission.redo.extend(affected.map(|unit| unit.id.to_string()));
    job.submission.notes.push(format!(
        "these variables have changed since the earlier run: {}. The units that name one run again, and --redo UNIT redoes another",
        show::some(&changed, changed.len())
    ));
}

/// An ended run's submission, and if asked its map.
async fn earlier_submission(run: &Handle, with_map: bool) -> anyhow::Result<(v1::Submission, String)> {
    let submission = run.submission().await?;
    let map = if with_map { run.map_of(&submission).await? } else { String::new() };
    Ok((submission, map))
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
    let mut orders = Orders::new(&args.submit, dir.as_deref().unwrap_or(Path::new(".")), &args.capacity)?;
    if args.as_button {
        orders.delivers = true;
        orders.cwd = before.as_ref().map(|before| before.cwd.clone()).filter(|cwd| cwd.is_dir()).unwrap_or(orders.cwd);
    }
    let before = before.unwrap_or_default();
    let declared = &mut orders.declared;
    declared.millicores = declared.millicores.or(before.declared.millicores);
    declared.ram_bytes = declared.ram_bytes.or(before.declared.ram_bytes);
    declared.disk_bytes = declared.disk_bytes.or(before.declared.disk_bytes);
    if declared.gpus.is_empty() {
        declared.gpus = before.declared.gpus;
    }
    orders.config = before.config.filter(|file| file.exists());
    orders.on_end = orders.on_end.or(before.on_end);
    orders.pass_env.extend(before.pass_env);
    orders.capabilities.extend(before.capabilities);
    let each_allows = before.each_allows.filter(|_| args.map.is_none());
    Orders { out: orders.out.or(before.out), each_allows, reads: before.reads, ..orders }.reading(&args.reads)
}
