//! Writing results into the user's folder. Each appears whole, and replaces nothing unasked.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use fanwave_blobs::{Artifact, Capture, Layout, Manifest, Parcel, Source, capture};
use fanwave_plan::{Plan, names};
use fanwave_proto::v1;
use tokio::sync::mpsc;

use super::repository::Repository;
use crate::lab::Handle;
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
}

impl Written {
    pub fn is_empty(&self) -> bool {
        self.outputs.is_empty() && self.branches.is_empty()
    }
}

pub struct Destination {
    pub folder: PathBuf,
    pub overwrite: bool,
    /// Names that may be replaced even without `overwrite`.
    pub replaces: HashSet<String>,
    /// Where branches go.
    pub repository: Option<PathBuf>,
    /// Otherwise it takes only branches.
    pub takes_files: bool,
}

/// A run's results, or the outputs that `name` means, and how many do not exist.
pub async fn list(run: &Handle, name: &str) -> anyhow::Result<(Vec<v1::Output>, u32)> {
    let mut pages =
        run.client().list_outputs(v1::OutputsRequest { run: Some(run.run()), name: name.into() }).await?.into_inner();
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
    let (Artifact::File(digest) | Artifact::Executable(digest)) = output.content()? else {
        bail!("{} is a folder", output.name)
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

/// Work for a blocking thread: it writes each result that it is sent. It gives back what it wrote,
/// and the first error, which does not keep it from writing the rest.
pub fn as_they_come(
    destination: Destination,
    mut results: mpsc::UnboundedReceiver<v1::Output>,
) -> impl FnOnce(&dyn Source) -> anyhow::Result<(Written, Option<anyhow::Error>)> {
    move |blobs| {
        let (mut group, mut written, mut trouble) = (Vec::new(), Written::default(), None);
        while results.blocking_recv_many(&mut group, GROUP) > 0 {
            trouble = trouble.or(destination.write(&group, blobs, &mut written).err());
            group.clear();
        }
        Ok((written, trouble))
    }
}

impl Destination {
    /// Refuses a run whose results are already there, unless an earlier run wrote them and they are
    /// still as it left them. Returns the names of those.
    pub fn check(&self, plan: &Plan, earlier: &[v1::Output], blobs: &dyn Source) -> anyhow::Result<HashSet<String>> {
        if self.folder.ancestors().find(|folder| folder.exists()).is_some_and(|existing| !existing.is_dir()) {
            bail!("{} is not a folder", self.folder.display());
        }
        let results = plan.ids().flat_map(|unit| plan.results(unit)).map(|(_, name)| names::staged(name));
        let (mut ours, mut taken) = (HashSet::new(), Vec::new());
        let earlier: std::collections::HashMap<_, _> =
            earlier.iter().map(|output| (output.name.as_str(), output)).collect();
        for name in results
            .filter(|name| self.takes_files && !self.overwrite && self.folder.join(&**name).symlink_metadata().is_ok())
        {
            match earlier.get(&*name) {
                Some(output) if holds(&self.folder.join(&*name), output.content()?, blobs) => {
                    _ = ours.insert(name.into_owned())
                }
                _ => taken.push(name),
            }
        }
        if !taken.is_empty() {
            bail!(
                "{} already has {}; give --overwrite, or another --out",
                self.folder.display(),
                show::some(&taken, taken.len())
            );
        }
        Ok(ours)
    }

    pub fn write(&self, outputs: &[v1::Output], blobs: &dyn Source, written: &mut Written) -> anyhow::Result<()> {
        let (branches, files): (Vec<_>, Vec<_>) = outputs.iter().partition(|output| output.is_branch);
        let of_files = self.write_files(if self.takes_files { &files } else { &[] }, blobs, &mut written.outputs);
        self.write_branches(&branches, blobs, &mut written.branches).and(of_files)
    }

    fn write_branches(
        &self,
        branches: &[&v1::Output],
        blobs: &dyn Source,
        written: &mut Vec<String>,
    ) -> anyhow::Result<()> {
        let Some(first) = branches.first() else { return Ok(()) };
        let cannot = |name: &str| format!("cannot make the branch {name}");
        let repository = Repository::at(self.repository.as_deref().unwrap_or(Path::new(".")))
            .with_context(|| cannot(&first.name))?;
        for branch in branches {
            let mut bundle = tempfile::NamedTempFile::new()?;
            copy_whole(branch, blobs, bundle.as_file_mut())?;
            repository.add_branch(&branch.name, bundle.path()).with_context(|| cannot(&branch.name))?;
            written.push(branch.name.clone());
        }
        Ok(())
    }

    fn write_files(
        &self,
        outputs: &[&v1::Output],
        blobs: &dyn Source,
        written: &mut Vec<PathBuf>,
    ) -> anyhow::Result<()> {
        let (mut layout, mut wanted, mut taken) = (Layout::default(), Vec::new(), Vec::new());
        for output in outputs {
            let name = names::relative_path(&output.name)
                .filter(|name| name != names::WHOLE_FOLDER)
                .context("an output's name leaves its folder")?;
            let (path, artifact) = (self.folder.join(&name), output.content()?);
            let exists = path.symlink_metadata().is_ok();
            if exists && holds(&path, artifact, blobs) {
                written.push(path);
            } else if exists && !self.overwrite && !self.replaces.contains(name.as_str()) {
                taken.push(name);
            } else {
                layout.add(wanted.len().to_string().as_bytes(), artifact, blobs)?;
                wanted.push(path);
            }
        }
        if !wanted.is_empty() {
            self.move_in(layout, &wanted, blobs)
                .with_context(|| format!("cannot write to {}", self.folder.display()))?;
            written.extend(wanted);
        }
        if !taken.is_empty() {
            bail!(
                "{} already has a different {}; give --overwrite, or another --out",
                self.folder.display(),
                show::some(&taken, taken.len())
            );
        }
        Ok(())
    }

    /// `layout` names each result by its position in `paths`.
    fn move_in(&self, layout: Layout, paths: &[PathBuf], blobs: &dyn Source) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        let arriving = tempfile::Builder::new().prefix(".fanwave-").tempdir_in(&self.folder)?;
        layout.write(arriving.path(), blobs)?;
        for (position, path) in paths.iter().enumerate() {
            fs::create_dir_all(path.parent().unwrap_or(&self.folder))?;
            if path.symlink_metadata().is_ok() {
                fs::rename(path, arriving.path().join(format!("replaced-{position}")))?;
            }
            fs::rename(arriving.path().join(position.to_string()), path)?;
        }
        Ok(())
    }
}

/// Whether `path` already is `artifact`. Equal folders may be packed differently.
fn holds(path: &Path, artifact: Artifact, blobs: &dyn Source) -> bool {
    let same = || {
        let mut parcel = Parcel::default();
        let found = capture(path, Capture::within(&path.canonicalize()?), &mut parcel)?;
        let meaning = |bytes: Vec<u8>| {
            io::Result::Ok(
                Manifest::decode(&bytes)?.entries.into_iter().map(|entry| (entry.node.meaning(), entry.path)),
            )
        };
        io::Result::Ok(match (found, artifact) {
            (Artifact::Folder(ours), Artifact::Folder(theirs)) if ours != theirs => {
                meaning(parcel.bytes(ours)?)?.eq(meaning(blobs.bytes(theirs)?)?)
            }
            _ => found == artifact,
        })
    };
    same().unwrap_or(false)
}
