//! Giving a run's results to its owner: files into a folder, and branches into a repository.

mod arriving;
mod drafts;
mod folder;
mod history;
mod parts;
mod rename;

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use fanwave_blobs::{Content, Layout, Source, Thing, paths};
use fanwave_plan::{Name, Plan, names};
use fanwave_proto::v1;
use tokio::sync::mpsc;

pub use drafts::bundle_of;
pub use folder::{Overwrite, ResultFolder};
pub use history::{Author, Delivery, History};
pub use parts::Assembly;

use crate::lab::Handle;
use crate::repository::Repository;
use crate::show;

pub const DEFAULT_OUT: &str = "fanwave-out";

/// How many results are fetched together.
const GROUP: usize = 2000;

/// The results that are with their owner.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub struct Written {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<PathBuf>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub branches: Vec<String>,
    /// The user's files that `--overwrite` replaced.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub replaced: Vec<PathBuf>,
    /// Earlier results that the run no longer makes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub removed: Vec<PathBuf>,
}

impl Written {
    /// With each path as a person in the working folder would type it.
    pub fn seen_from_here(mut self) -> Self {
        for path in self.outputs.iter_mut().chain(&mut self.replaced).chain(&mut self.removed) {
            *path = show::from_here(path).into();
        }
        self
    }

    pub fn is_empty(&self) -> bool {
        self.outputs.is_empty() && self.branches.is_empty()
    }
}

pub struct Destination {
    /// Absent if it takes only branches.
    folder: Option<ResultFolder>,
    /// Where branches go.
    repository: Option<PathBuf>,
    written: Written,
    /// The first error, which does not keep the other results from being written.
    trouble: Option<anyhow::Error>,
}

/// A run's results, or the outputs that `name` means, and how many do not exist.
pub async fn list(run: &Handle, name: &str) -> anyhow::Result<(Vec<v1::Output>, u32)> {
    list_or_parts(run, name, false).await
}

/// With `partial`, also what each finished batch of an unfinished unit has made. See [`Assembly`].
pub async fn list_or_parts(run: &Handle, name: &str, partial: bool) -> anyhow::Result<(Vec<v1::Output>, u32)> {
    list_matching(run, v1::OutputsRequest { name: name.into(), partial, ..Default::default() }).await
}

pub async fn list_matching(run: &Handle, request: v1::OutputsRequest) -> anyhow::Result<(Vec<v1::Output>, u32)> {
    let request = v1::OutputsRequest { run: Some(run.run()), ..request };
    let mut pages = run.client().list_outputs(request).await?.into_inner();
    let (mut outputs, mut unfinished) = (Vec::new(), 0);
    while let Some(page) = pages.message().await? {
        outputs.extend(page.outputs);
        unfinished += page.unfinished;
    }
    Ok((outputs, unfinished))
}

/// A broken transfer starts again, so `to` must be able to as well.
pub(super) fn copy_whole(
    output: &v1::Output,
    blobs: &dyn Source,
    to: &mut (impl io::Write + io::Seek),
) -> anyhow::Result<()> {
    let (Content::File(digest) | Content::Executable(digest)) = output.content()?.content() else {
        bail!("{} is a folder or a link", output.name)
    };
    Ok(blobs.read(&[digest], &mut |digest, from| to.rewind().and_then(|()| digest.copy(from, to)))?)
}

pub fn to_stdout(outputs: Vec<v1::Output>, blobs: &dyn Source) -> anyhow::Result<()> {
    for output in outputs.iter().filter(|output| !output.is_branch) {
        let mut whole = tempfile::spooled_tempfile(8 << 20);
        copy_whole(output, blobs, &mut whole)?;
        io::Seek::rewind(&mut whole)?;
        io::copy(&mut whole, &mut io::stdout().lock())?;
    }
    Ok(())
}

/// The paths of a plan's results in their folder. The empty path stands for files of any name.
pub fn result_paths(plan: &Plan) -> impl Iterator<Item = Vec<u8>> {
    plan.ids()
        .flat_map(move |id| plan.results(id).map(move |(_, name)| paths::of_name(&plan[id].output_path(name)).to_vec()))
}

/// They go into JSON, so each is made valid text.
fn shown_paths(folder: &ResultFolder, inside: &[Vec<u8>]) -> Vec<PathBuf> {
    inside.iter().map(|path| paths::under(folder.path(), path).to_string_lossy().into_owned().into()).collect()
}

fn checked_name(output: &v1::Output) -> anyhow::Result<Name> {
    let name = names::relative_path(&output.name).context("an output's name leaves its folder")?;
    anyhow::ensure!(name != names::WHOLE_FOLDER || output.content()?.is_folder(), "an output has no name");
    Ok(name)
}

/// Notes that `outputs` were written by a release that kept no history, so that a retry can replace them.
pub fn adopt(mut folder: ResultFolder, outputs: &[v1::Output], blobs: &dyn Source) -> anyhow::Result<()> {
    for output in outputs.iter().filter(|output| output.declared) {
        let (name, mut layout) = (checked_name(output)?, Layout::default());
        layout.add(paths::of_name(&name), output.content()?, blobs)?;
        folder.adopt(paths::of_name(&name), &layout, blobs)?;
    }
    Ok(())
}

impl Destination {
    pub fn new(folder: Option<ResultFolder>, repository: Option<PathBuf>) -> Self {
        Self { folder, repository, written: Written::default(), trouble: None }
    }

    /// Blocks, and writes each result that it is sent.
    pub fn write_as_they_come(&mut self, mut results: mpsc::UnboundedReceiver<v1::Output>, blobs: &dyn Source) {
        let mut group = Vec::new();
        while results.blocking_recv_many(&mut group, GROUP) > 0 {
            self.write(&group, blobs);
            group.clear();
        }
    }

    pub fn write(&mut self, outputs: &[v1::Output], blobs: &dyn Source) {
        let (branches, files): (Vec<_>, Vec<_>) = outputs.iter().partition(|output| output.is_branch);
        let of_files = self.write_files(&files, blobs);
        let of_branches = self.write_branches(&branches, blobs);
        self.trouble = self.trouble.take().or(of_branches.and(of_files).err());
    }

    /// Call once a run has completed. See [`ResultFolder::remove_other_results`].
    pub fn remove_other_results(&mut self, blobs: &dyn Source) {
        if let Some(folder) = self.folder.as_mut().filter(|_| self.trouble.is_none()) {
            self.trouble = folder.remove_other_results(blobs).err();
        }
    }

    /// What was written, and why that is not everything.
    pub fn finish(mut self) -> (Written, Option<anyhow::Error>) {
        let Some(folder) = &self.folder else { return (self.written, self.trouble) };
        let displaced = folder.displaced();
        self.written.replaced = shown_paths(folder, &displaced.replaced);
        self.written.removed = shown_paths(folder, &displaced.removed);
        let blocked = (!displaced.in_the_way.is_empty()).then(|| {
            let named = displaced.in_the_way.iter().map(|path| String::from_utf8_lossy(path));
            anyhow::anyhow!(
                "{} already has a different {}, which is left as it is; `fetch --overwrite` replaces a file, but no folder or link to one",
                folder.path().display(),
                show::some(named, displaced.in_the_way.len())
            )
        });
        (self.written, self.trouble.or(blocked))
    }

    fn write_branches(&mut self, branches: &[&v1::Output], blobs: &dyn Source) -> anyhow::Result<()> {
        let Some(first) = branches.first() else { return Ok(()) };
        let cannot = |name: &str| format!("cannot make the branch {name}");
        let repository = Repository::at(self.repository.as_deref().unwrap_or(Path::new(".")))
            .with_context(|| cannot(&first.name))?;
        for branch in branches {
            let Some(bundle) = bundle_of(branch, blobs)? else { continue };
            repository.add_branch(&branch.name, bundle.path()).with_context(|| cannot(&branch.name))?;
            self.written.branches.push(branch.name.clone());
        }
        Ok(())
    }

    fn write_files(&mut self, outputs: &[&v1::Output], blobs: &dyn Source) -> anyhow::Result<()> {
        let Some(folder) = self.folder.as_mut().filter(|_| !outputs.is_empty()) else { return Ok(()) };
        let (mut layout, mut results, mut shown) = (Layout::default(), HashSet::new(), Vec::new());
        let mut unfinished = HashSet::new();
        for output in outputs {
            let path = paths::of_name(&checked_name(output)?).to_vec();
            layout.add(&path, output.content()?, blobs)?;
            if path.is_empty() {
                let made = layout.iter().filter(|(_, placed)| !matches!(placed.thing, Thing::Folder));
                shown.extend(made.map(|(own, _)| own.to_vec()));
            } else {
                shown.push(path.clone());
            }
            // What an earlier run made of the items that this one has yet to do must stay.
            if output.is_part {
                unfinished.insert(path.clone());
            }
            results.insert(path);
        }
        let known = folder.displaced().in_the_way.len();
        folder.merge(&layout, &results, &unfinished, blobs).map_err(|error| match crate::exit::status_of(&error) {
            Some(_) => error.context(format!(
                "cannot get {}",
                show::some(outputs.iter().map(|output| &output.name), outputs.len())
            )),
            None => error.context(format!("cannot write to {}", folder.path().display())),
        })?;
        let blocked: HashSet<&[u8]> = folder.displaced().in_the_way[known..].iter().map(Vec::as_slice).collect();
        shown.retain(|path| !paths::is_at_or_inside(path, |own| blocked.contains(own)));
        self.written.outputs.extend(shown_paths(folder, &shown));
        Ok(())
    }
}
