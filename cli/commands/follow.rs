//! `status`, `watch` and `why`.

use std::time::{Duration, SystemTime};

use fanwave_plan::Micros;
use fanwave_proto::{Address, v1};

use crate::args::{Global, Why};
use crate::exit::{AfterStart, Exit};
use crate::lab::Handle;
use crate::run_list;
use crate::show::progress::tally;
use crate::show::{self, note, table};
use crate::submit::{self, Orders, Report, background};

pub async fn status(global: &Global, name: &str, brief: bool) -> anyhow::Result<()> {
    let mut run = Handle::open(global, name).await?;
    let mut report = run.ask(async |run| Report::of(run, global.json && !brief).await).await?;
    run_list::mark_if_stopped(&run.folder, &mut report.summary);
    Ok(if global.json { show::print_json(&report) } else { show::print(report.status()) }?)
}

pub async fn list(global: &Global, limit: u32) -> anyhow::Result<()> {
    let listed = run_list::newest(global, limit).await?;
    let row = |run: &v1::RunSummary| {
        let age = (SystemTime::UNIX_EPOCH + Duration::from_secs_f64(run.submitted)).elapsed().unwrap_or_default();
        let progress = run.held_up.clone().unwrap_or_else(|| tally(run.counts, run.items.as_ref()));
        let age = format!("{} ago", Micros::from(age));
        let took = Micros::from_seconds(run.seconds).to_string();
        [run.run.clone(), run.state.clone(), run.user.clone(), run.title.clone(), age, took, progress]
    };
    if global.json {
        return Ok(show::print_json(&listed)?);
    } else if listed.runs.is_empty() {
        return Ok(show::print("No runs yet.")?);
    }
    show::print(table(["RUN", "STATE", "USER", "MAP", "SUBMITTED", "TIME", "PROGRESS"], listed.runs.iter().map(row)))?;
    if listed.has_more {
        note(format_args!("These are the newest {}. There are more, which a higher --limit lists.", listed.runs.len()));
    }
    Ok(())
}

pub async fn watch(global: &Global, name: &str) -> anyhow::Result<Exit> {
    let mut run = Handle::open(global, name).await?;
    let interrupt = submit::interrupts()?;
    let id = run.id();
    let watching = async {
        if run.lab.embedded.is_none() {
            // An unreachable lab is reported before a submitter is left waiting for it.
            run.client().identify(v1::Nothing {}).await?;
            if let Address::Lab(ticket) = &run.lab.address {
                // On a full disk the run is still worth watching.
                run.folder.home.note_address(ticket).ok();
            }
            background::resume(&run.folder, &run.lab.address).await?;
        }
        submit::follow(&mut run, None).await?;
        let written =
            background::written(&run.folder, &run.lab.address).await.map_err(|error| AfterStart::from(error, id))?;
        let orders = Orders::load(&run.folder);
        let close = async |run: &Handle| {
            let report = Report::eventually(run, global.json).await?;
            submit::print_closing(run, report, orders.as_ref(), written.clone(), global.json).await
        };
        run.ask(close).await
    };
    interrupt.run_until_cancelled(watching).await.unwrap_or_else(|| {
        note(format_args!("\nRun {id} goes on; `fanwave cancel {id}` would stop it."));
        Ok(Exit::Interrupted)
    })
}

pub async fn why(global: &Global, args: Why) -> anyhow::Result<()> {
    let mut run = Handle::open(global, &args.run).await?;
    let request = v1::WhyRequest { task: Some(run.task(&args.unit.unwrap_or_default())), wave: args.wave };
    let explanation = run.ask(async |run| Ok(run.client().why(request.clone()).await?.into_inner())).await?;
    if global.json {
        return Ok(show::print_json(&explanation)?);
    }
    let sections = explanation.sections.into_iter().map(|section| {
        let rows = section
            .findings
            .into_iter()
            .map(|finding| [format!("  {}", finding.subject), finding.kind, finding.detail]);
        table([&section.title, "", ""], rows)
    });
    Ok(show::print([explanation.headline].into_iter().chain(sections).collect::<Vec<_>>().join("\n\n"))?)
}
