//! `status`, `watch` and `why`.

use fanwave_plan::Micros;
use fanwave_proto::{Address, v1};

use crate::args::{Global, Status, Why};
use crate::exit::{AfterStart, Exit};
use crate::lab::Handle;
use crate::run_list;
use crate::show::progress::tally_of;
use crate::show::{self, note, table};
use crate::submit::{self, Orders, Report, background};

pub async fn status(global: &Global, args: Status) -> anyhow::Result<()> {
    let Some(name) = &args.run else { return list(global, args).await };
    let mut run = Handle::open(global, name).await?;
    let mut report = run.ask(async |run| Report::of(run, global.json && !args.brief).await).await?;
    run_list::mark_if_stopped(&run.folder, &mut report.summary);
    Ok(if global.json { show::print_json(&report) } else { show::print(report.status()) }?)
}

async fn list(global: &Global, Status { name, user, state, since, limit, .. }: Status) -> anyhow::Result<()> {
    let is_filtered = name.is_some() || user.is_some() || state.is_some() || since.is_some();
    let state = state.map(|state| state.to_lowercase());
    let since = since.map(|since| since.as_duration().as_secs_f64());
    let listed = run_list::find(global, v1::ListRunsRequest { limit, name, user, state, since, before: None }).await?;
    let row = |run: &v1::RunSummary| {
        [
            run.run.clone(),
            run.name.clone().unwrap_or_default(),
            show::standing(run),
            run.user.clone(),
            run.title.clone(),
            show::ago(run.submitted),
            Micros::from_seconds(run.seconds).to_string(),
            run.held_up.clone().unwrap_or_else(|| tally_of(run)),
        ]
    };
    if global.json {
        return Ok(show::print_json(&listed)?);
    } else if listed.runs.is_empty() {
        return Ok(show::print(if is_filtered { "No run matches." } else { "No runs yet." })?);
    }
    let header = ["RUN", "NAME", "STATE", "USER", "MAP", "SUBMITTED", "TIME", "PROGRESS"];
    show::print(table(header, listed.runs.iter().map(row)))?;
    if listed.has_more {
        note(format_args!(
            "These are the newest {limit} and all that are live. There are more, which a higher --limit lists."
        ));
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
    let request = v1::WhyRequest {
        task: Some(run.task(&args.unit.unwrap_or_default())),
        wave: args.wave,
        without_commands: false,
    };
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
