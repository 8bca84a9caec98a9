//! `fetch`, `cancel`, `approve`, `answer` and `debug`.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use fanwave_core::RunState;
use fanwave_plan::names;
use fanwave_proto::v1;
use serde_json::json;

use crate::args::{Cancel, Debug, Fetch, Global, TaskName};
use crate::exit::{AfterStart, Exit, is_unreachable};
use crate::lab::{Handle, Lab};
use crate::show::{self, count, note};
use crate::submit::deliver::{self, Assembly, DEFAULT_OUT, Destination, History, Overwrite, Written};
use crate::submit::{self, Orders, Report, background};

pub async fn fetch(global: &Global, args: Fetch) -> anyhow::Result<Exit> {
    let mut run = Handle::open(global, &args.run).await?;
    let folder = args.out.clone().unwrap_or_else(|| Path::new(DEFAULT_OUT).join(run.id().to_string()));
    let (written, unfinished) = run.ask(async |run| write_outputs(run, &args, folder.clone()).await).await?;
    if global.json {
        show::print_json(
            &json!({"run": run.id().to_string(), "outputs": written.outputs, "branches": written.branches, "unfinished": unfinished}),
        )?;
    } else if folder != Path::new("-") {
        written.outputs.iter().try_for_each(|path| show::print(show::from_here(path).display()))?;
        written.branches.iter().try_for_each(|name| show::print(format_args!("branch {name}")))?;
        if written.is_empty() && unfinished == 0 && args.partial {
            note("No item has made anything so far.");
        } else if written.is_empty() && unfinished == 0 {
            note(format_args!(
                "The run declares no results; `fanwave fetch {} UNIT` gets a unit's standard output.",
                run.id()
            ));
        }
    }
    if unfinished > 0 {
        let advice = if args.partial { "" } else { "; --partial fetches what there is so far" };
        note(format_args!("{} not there, as not every unit has completed{advice}.", count(unfinished, "result")));
    }
    Ok(if unfinished > 0 { Exit::Failed } else { Exit::Done })
}

pub async fn fetch_map(global: &Global, args: Fetch) -> anyhow::Result<()> {
    let mut run = Handle::open(global, &args.run).await?;
    let map = run.ask(async |run| run.map_of(&run.submission().await?).await).await?;
    let Some(folder) = args.out.filter(|folder| folder != Path::new("-")) else {
        return Ok(show::print_bytes(map.as_bytes())?);
    };
    let path = folder.join("map.json");
    if !args.overwrite && path.symlink_metadata().is_ok() {
        bail!("{} is already there, and only --overwrite replaces it", path.display());
    }
    std::fs::create_dir_all(&folder)
        .and_then(|()| std::fs::write(&path, map))
        .with_context(|| format!("cannot write {}", path.display()))?;
    if global.json {
        show::print_json(&json!({"run": run.id().to_string(), "outputs": [path]}))
    } else {
        show::print(path.display())
    }?;
    Ok(())
}

async fn write_outputs(run: &Handle, args: &Fetch, folder: PathBuf) -> anyhow::Result<(Written, u32)> {
    // Asked first, as results that appear after the listing have not been fetched.
    let has_ended = Report::of(run, false).await?.state != RunState::InProgress;
    let (outputs, unfinished) =
        deliver::list_or_parts(run, args.name.as_deref().unwrap_or_default(), args.partial).await?;
    if let Some(name) = args.name.as_ref().filter(|_| outputs.is_empty()) {
        bail!("no item has made anything of {name:?} so far");
    }
    let is_all = args.name.is_none() && !outputs.is_empty();
    let orders = Orders::load(&run.folder).unwrap_or_default();
    let destination = (folder != Path::new("-")).then(|| {
        let folder = std::path::absolute(&folder).unwrap_or(folder);
        let history =
            if args.out.is_some() { History::open(&run.folder.home, &folder) } else { History::unsaved(&folder) };
        let folder =
            orders.result_folder(run.id(), history, if args.overwrite { Overwrite::Any } else { Overwrite::None });
        Destination::new(Some(folder), args.repo.clone().or(orders.repository))
    });
    let write = move |blobs: &dyn fanwave_blobs::Source| {
        let assembly = Assembly::of(&outputs, blobs)?;
        let blobs = assembly.over(blobs);
        match destination {
            Some(mut destination) => {
                destination.write(assembly.outputs(), &blobs);
                Ok(destination.finish())
            }
            None => deliver::to_stdout(assembly.outputs().into(), &blobs).map(|()| (Written::default(), None)),
        }
    };
    let (written, trouble) = run.with_blobs(write).await?;
    if let Some(error) = trouble {
        return Err(if is_unreachable(&error) { error } else { AfterStart::from(error, run.id()) });
    }
    if has_ended && is_all {
        // A viewer may fetch, and may not say that the results are with their owner.
        run.client().mark_fetched(run.run()).await.ok();
    }
    Ok((written, unfinished))
}

/// Gives an order to a run. An embedded one that has stopped takes it without starting anything.
pub(super) async fn order(
    run: &mut Handle,
    give: impl AsyncFn(&Handle) -> Result<tonic::Response<v1::Nothing>, tonic::Status>,
) -> anyhow::Result<()> {
    if !run.lab.is_hosted() {
        return run.ask(async |run| Ok(give(run).await.map(drop)?)).await;
    }
    let writable = Handle { lab: Lab::host(&run.folder, false)?, folder: run.folder.clone() };
    let given = give(&writable).await;
    writable.lab.close().await?;
    given?;
    run.reopen().await
}

async fn cancel_item(global: &Global, mut run: Handle, name: &TaskName) -> anyhow::Result<()> {
    let unit = &name.unit;
    let item = name.item.with_context(|| {
        format!("name one of its items, as in '{unit}[7]'; `fanwave items {} {unit}` lists them", run.id())
    })?;
    let task = run.task(name);
    order(&mut run, async |run| run.client().cancel_item(task.clone()).await).await?;
    Ok(match global.json {
        true => show::print_json(&json!({"run": run.id().to_string(), "cancelled": format!("{unit}[{item}]")})),
        false => show::print(format_args!("{unit}[{item}] is cancelled, and {unit} goes on without it.")),
    }?)
}

pub async fn cancel(global: &Global, args: Cancel) -> anyhow::Result<()> {
    let mut run = Handle::open(global, &args.run).await?;
    if let Some(item) = &args.item {
        return cancel_item(global, run, item).await;
    }
    order(&mut run, async |run| run.client().cancel(run.run()).await).await?;
    submit::await_end(&mut run).await?;
    if run.lab.embedded.is_some() {
        background::written(&run.folder, &run.lab.address).await.ok();
    }
    let report = run.ask(async |run| Report::of(run, global.json).await).await?;
    Ok(if global.json { show::print_json(&report) } else { show::print(report.closing()) }?)
}

pub async fn approve(global: &Global, name: &str, unit: String) -> anyhow::Result<()> {
    let mut run = Handle::open(global, name).await?;
    let task = run.task(&TaskName { unit, item: None });
    order(&mut run, async |run| run.client().approve(task.clone()).await).await?;
    Ok(match global.json {
        true => show::print_json(&json!({"run": run.id().to_string(), "approved": task.unit})),
        false => show::print(format_args!("{} is approved.", task.unit)),
    }?)
}

pub async fn answer(global: &Global, name: &str, unit: String, text: String) -> anyhow::Result<()> {
    let mut run = Handle::open(global, name).await?;
    let reply = v1::Reply { task: Some(run.task(&TaskName { unit: unit.clone(), item: None })), text };
    order(&mut run, async |run| run.client().answer(reply.clone()).await).await?;
    Ok(match global.json {
        true => show::print_json(&json!({"run": run.id().to_string(), "answered": unit})),
        false => show::print(format_args!("{unit} has its answer, and goes on.")),
    }?)
}

pub async fn debug(global: &Global, args: Debug) -> anyhow::Result<()> {
    let mut run = Handle::open(global, &args.run).await?;
    let item = args.unit.item.map(|item| format!("-{item}")).unwrap_or_default();
    let default =
        || Path::new(DEFAULT_OUT).join(format!("{}-debug-{}{item}", run.id(), names::staged(&args.unit.unit)));
    let root = std::path::absolute(args.out.unwrap_or_else(default))?;
    if root.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        bail!("{} is not empty; remove it, or give another --out", root.display());
    }
    let lay_out = async |run: &Handle| {
        let mut pages = run.client().describe(run.task(&args.unit)).await?.into_inner();
        let (spec, mut inputs) =
            (pages.message().await?.and_then(|page| page.assignment).context("the lab described nothing")?, Vec::new());
        while let Some(page) = pages.message().await? {
            inputs.extend(page.inputs);
        }
        let root = root.clone();
        run.with_blobs(move |blobs| Ok(fanwave_worker::lay_out(&spec, &inputs, blobs, &root)?)).await
    };
    let (script, work) = (run.ask(lay_out).await?, root.join("work"));
    Ok(match global.json {
        true => show::print_json(&json!({"script": script, "folder": work})),
        false => show::print(format_args!("Inputs: {}\nRun it: {}", work.display(), script.display())),
    }?)
}
