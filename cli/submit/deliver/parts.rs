//! Making outputs of what an unfinished unit's batches or draft hold, and of one path inside an output.

use std::io::Write;

use anyhow::Context;
use fanwave_blobs::{
    Artifact, Content, Entry, Layered, Layout, Manifest, Parcel, Source, Stamps, Thing, capture, paths,
};
use fanwave_proto::v1;
use tempfile::{NamedTempFile, TempDir};

use super::{checked_name, drafts};

/// Whole outputs, and the new blobs that they consist of.
#[derive(Default)]
pub struct Assembly {
    outputs: Vec<v1::Output>,
    parcel: Parcel,
    /// The parcel reads these.
    files: Vec<NamedTempFile>,
    drafts: Vec<TempDir>,
}

impl Assembly {
    pub fn of(listed: &[v1::Output], blobs: &dyn Source) -> anyhow::Result<Self> {
        let mut assembly = Self::default();
        for parts in listed.chunk_by(|a, b| a.is_part && b.is_part && (&a.name, a.declared) == (&b.name, b.declared)) {
            let first = &parts[0];
            let found = match first {
                v1::Output { is_part: true, .. } => Some(assembly.join(parts, blobs)?),
                v1::Output { is_draft: true, is_branch: false, .. } => assembly.take_from_draft(first, blobs)?,
                _ => Some(first.content()?),
            };
            let Some(mut artifact) = found else { continue };
            let mut name = first.name.clone();
            if first.is_part && !first.declared {
                // It grows, so it must neither pass for the whole nor be in the way of a later fetch.
                name = format!("{name}.part-{}", parts.len());
            }
            if first.is_draft && !first.is_branch {
                name += ".draft";
            }
            if !first.within.is_empty() {
                let found = assembly.pick(artifact, first.within.as_bytes(), blobs)?;
                let so_far = if first.is_part { " so far" } else { "" };
                artifact = found.with_context(|| format!("{name:?} has no {:?}{so_far}", first.within))?;
                name = format!("{name}/{}", first.within);
            }
            assembly.outputs.push(v1::Output { name, artifact: Some(artifact.into()), ..first.clone() });
        }
        Ok(assembly)
    }

    pub fn outputs(&self) -> &[v1::Output] {
        &self.outputs
    }

    pub fn over<'a>(&'a self, blobs: &'a dyn Source) -> Layered<'a> {
        Layered(vec![&self.parcel, blobs])
    }

    fn take_from_draft(&mut self, output: &v1::Output, blobs: &dyn Source) -> anyhow::Result<Option<Artifact>> {
        let (draft, folder) = drafts::open(output, blobs)?;
        let path = draft.outputs().join(checked_name(output)?);
        self.drafts.push(folder);
        Ok(path.exists().then(|| capture(&path, &mut self.parcel)).transpose()?)
    }

    /// Folders are merged, and standard outputs are put end to end.
    fn join(&mut self, parts: &[v1::Output], blobs: &dyn Source) -> anyhow::Result<Artifact> {
        let artifacts = parts.iter().map(v1::Output::content).collect::<Result<Vec<_>, _>>()?;
        let small: Vec<_> = artifacts.iter().flat_map(|part| part.own_blobs()).filter(|blob| blob.is_small()).collect();
        let at_hand = Parcel::fetch(blobs, &small)?;
        let blobs = Layered(vec![&at_hand, blobs]);
        if parts[0].declared {
            let manifests =
                artifacts.iter().map(|&part| Manifest::load(part, &blobs)).collect::<Result<Vec<_>, _>>()?;
            return Ok(Manifest { stamp: None, ..Manifest::merge(manifests) }.store(&mut self.parcel));
        }
        let mut whole = NamedTempFile::new()?;
        artifacts.iter().try_for_each(|part| whole.write_all(&blobs.bytes(part.digest())?))?;
        let artifact = capture(whole.path(), &mut self.parcel)?;
        self.files.push(whole);
        Ok(Artifact::bytes(artifact.digest()))
    }

    /// What a folder has at `path`.
    fn pick(&mut self, folder: Artifact, path: &[u8], blobs: &dyn Source) -> anyhow::Result<Option<Artifact>> {
        if !folder.is_folder() {
            return Ok(None);
        }
        let manifest = Manifest::load(folder, &self.over(blobs))?;
        let mut layout = Layout::default();
        layout.add_from(b"found", &manifest, path);
        let Some((placed, entry)) = layout.get(b"found").zip(manifest.follow(path)) else { return Ok(None) };
        let content = match &placed.thing {
            Thing::Link(target) => Content::Link(self.parcel.add(target.clone())),
            Thing::File(file) => {
                if file.packed.is_some() {
                    self.parcel.add(file.bytes(blobs)?);
                }
                if file.executable { Content::Executable(file.content) } else { Content::File(file.content) }
            }
            Thing::Folder => {
                let within = |inner: &Entry| {
                    Some(Entry { path: paths::strip(&inner.path, &entry.path)?.into(), ..inner.clone() })
                };
                let entries = manifest.inside(&entry.path).iter().filter_map(within).collect();
                let inner = Manifest { entries, packs: manifest.packs.clone(), stamp: entry.stamp };
                return Ok(Some(inner.store(&mut self.parcel)));
            }
        };
        Ok(Some(Artifact::new(content, placed.stamp.map_or(Stamps::None, Stamps::OfFile))))
    }
}
