//! `run`: starting a plan from a file.

use std::path::Path;

use fanwave_core::RunState;
use fanwave_proto::v1;

use super::review;
use crate::args::{Global, Run};
use crate::exit::Exit;
use crate::map_file::{self, Checked, LoadOptions, NothingLeft};
use crate::show;
use crate::submit::{self, Job, ModelCaller, Orders, Report};

pub(super) fn title(file: &Path) -> String {
    file.file_name().unwrap_or_default().to_string_lossy().into()
}

pub async fn run(global: &Global, args: Run) -> anyhow::Result<Exit> {
    let around =
        LoadOptions { dir: args.submit.dir.as_deref(), repo: args.reads.repo.as_deref(), with_completed: false };
    let mut checked = match Checked::load(&args.map, around) {
        Err(error) if error.is::<NothingLeft>() => return nothing_to_do(global, &args, &error),
        loaded => loaded?,
    };
    let mut caller = ModelCaller::new(global, &args.models);
    if args.review {
        checked = review::review(&mut caller, checked).await?;
    } else if !args.reviewed && args.map.apply_patch.is_none() {
        review::gate(&checked)?;
    }
    let orders =
        Orders::new(&args.submit, &map_file::folder_of(&args.map.file), &args.capacity)?.reading(&args.reads)?;
    let job = Job::new(checked, &title(&args.map.file), orders, &args.submit).with_models(&args.models, caller.budget);
    submit::run(global, job, args.submit.detach, None).await
}

fn nothing_to_do(global: &Global, args: &Run, why: &anyhow::Error) -> anyhow::Result<Exit> {
    let branch = submit::branch_of_finished_plan(&map_file::folder_of(&args.map.file), args.reads.repo.as_deref())?;
    let unmerged = branch.as_ref().map(|branch| format!(" Their work is on the branch {branch}, which is not merged."));
    let mut report = Report::new(v1::RunSummary { state: RunState::Completed.to_string(), ..Default::default() });
    report.written.branches.extend(branch);
    let closing = format!("Done: {why}.{}", unmerged.unwrap_or_default());
    if global.json { show::print_json(&report) } else { show::print(closing) }?;
    Ok(Exit::Done)
}
