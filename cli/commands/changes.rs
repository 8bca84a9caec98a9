//! `diff` and `land`: what a run's writers have changed in the repository.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use fanwave_core::RunId;
use fanwave_plan::names;
use fanwave_proto::v1;
use fanwave_proto::v1::changes_view::Changes;
use serde_json::json;

use crate::args::{Global, Land, TaskName};
use crate::lab::Handle;
use crate::repository::Repository;
use crate::show::{self, count, note, some};
use crate::submit::{Orders, deliver};

fn repository_of(run: &Handle, given: Option<PathBuf>) -> anyhow::Result<Repository> {
    let folder = given.or_else(|| Orders::load(&run.folder)?.repository);
    Repository::at(folder.as_deref().unwrap_or(Path::new(".")))
}

pub async fn diff(global: &Global, name: &str, unit: String) -> anyhow::Result<()> {
    let mut run = Handle::open(global, name).await?;
    let task = run.task(&TaskName { unit, item: None });
    let read = async |run: &Handle| {
        let view = run.client().read_changes(task.clone()).await?.into_inner();
        let branch = match view.changes.context("the lab described nothing")? {
            Changes::Patch(patch) => return Ok(patch.to_vec()),
            Changes::Branch(branch) => branch,
        };
        let repository = repository_of(run, None)?;
        let compare = move |blobs: &dyn fanwave_blobs::Source| match deliver::bundle_of(&branch, blobs)? {
            Some(bundle) => repository.patch_of(bundle.path(), &view.since),
            None => Ok(Vec::new()),
        };
        run.with_blobs(compare).await
    };
    let patch = run.ask(read).await?;
    if global.json {
        return Ok(show::print_json(&json!({"unit": task.unit, "diff": String::from_utf8_lossy(&patch)}))?);
    } else if patch.is_empty() {
        note(format_args!("{} has changed nothing.", task.unit));
    }
    Ok(show::print_bytes(&patch)?)
}

/// The run, the one that it retried, and so on, as far as the lab still has them.
async fn chain_of(run: &Handle) -> anyhow::Result<Vec<RunId>> {
    let mut chain = vec![run.id()];
    let mut asked = run.run();
    while let Ok(submission) = run.client().get_submission(asked).await
        && let Some(earlier) = submission.into_inner().retry_of
    {
        chain.push(RunId(earlier));
        asked = v1::RunRef { run: RunId(earlier).to_string(), ..run.run() };
    }
    Ok(chain)
}

pub async fn land(global: &Global, args: Land) -> anyhow::Result<()> {
    let mut run = Handle::open(global, &args.run).await?;
    let id = run.id();
    let repository = repository_of(&run, args.repo)?;
    let result = names::branch(id, None);
    let root = repository.root.clone();
    let fetch = async |run: &Handle| {
        let (outputs, _) = deliver::list(run, "").await?;
        let Some(merged) = outputs.into_iter().find(|output| output.is_branch && output.name == result) else {
            bail!("run {id} has no merged result; `fanwave status {id}` says how far it is");
        };
        let repository = Repository::at(&root)?;
        let add = move |blobs: &dyn fanwave_blobs::Source| {
            repository
                .add_branch(&merged.name, deliver::bundle_of(&merged, blobs)?.context("it has no commits")?.path())
        };
        run.with_blobs(add).await
    };
    run.ask(fetch).await?;
    let chain = run.ask(chain_of).await?;
    let landed = repository.land(&result, args.squash)?;
    let (removed, kept) = repository.remove_branches_within(&result, &chain)?;
    if global.json {
        let told = json!({"run": id.to_string(), "branch": landed.branch, "commits": landed.commits, "removed": removed, "kept": kept});
        return Ok(show::print_json(&told)?);
    }
    if !kept.is_empty() {
        note(format_args!(
            "Kept, as they are checked out or have commits that the result lacks: {}",
            some(&kept, kept.len())
        ));
    }
    Ok(match landed.commits {
        0 => show::print(format_args!("{} already has the work of run {id}.", landed.branch)),
        commits => show::print(format_args!("Landed run {id} on {}, as {}.", landed.branch, count(commits, "commit"))),
    }?)
}
