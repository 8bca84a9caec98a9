//! A unit's output files, for a browser to list and to show.

use anyhow::{Context, bail};
use fanwave_blobs::{Content, Layout, Manifest, Node, Source, Thing};
use fanwave_plan::size;
use serde::Serialize;

use crate::lab::Handle;
use crate::submit::deliver;

const LISTED: usize = 60;
const LARGEST: u64 = 64 << 20;

#[derive(Serialize)]
pub struct File {
    pub output: String,
    /// Inside the output, if that is a folder.
    pub path: String,
    pub bytes: u64,
    pub is_image: bool,
}

#[derive(Default, Serialize)]
pub struct Files {
    pub files: Vec<File>,
    pub total: usize,
}

/// Nothing but an image is given a type of its own, so no output is ever a page or a script.
pub fn media_type(name: &str) -> &'static str {
    match name.rsplit_once('.').map(|(_, end)| end.to_lowercase()).as_deref() {
        Some("png") => "image/png",
        Some("jpg" | "jpeg") => "image/jpeg",
        Some("gif") => "image/gif",
        Some("webp") => "image/webp",
        Some("avif") => "image/avif",
        Some("svg") => "image/svg+xml",
        _ => "text/plain; charset=utf-8",
    }
}

pub fn name_of<'a>(output: &'a str, path: &'a str) -> &'a str {
    if path.is_empty() { output } else { path }
}

pub async fn list(run: &Handle, unit: &str) -> anyhow::Result<Files> {
    let outputs = match deliver::list(run, unit).await {
        Err(error)
            if error
                .downcast_ref::<tonic::Status>()
                .is_some_and(|status| status.code() == tonic::Code::FailedPrecondition) =>
        {
            Vec::new()
        }
        listed => listed?.0,
    };
    let gather = move |blobs: &dyn Source| {
        let mut all = Files::default();
        for output in outputs {
            let files = match output.content()?.content() {
                // A folder that stayed with another submitter cannot be listed.
                Content::Link(_) => Vec::new(),
                Content::Folder(digest) => {
                    files_in(blobs.bytes(digest).and_then(|bytes| Manifest::decode(&bytes)).ok())
                }
                file if file.digest().size == 0 && !output.declared => Vec::new(),
                file => vec![(String::new(), file.digest().size)],
            };
            all.total += files.len();
            let file = |(path, bytes): (String, u64)| File {
                is_image: media_type(name_of(&output.name, &path)).starts_with("image/"),
                output: output.name.clone(),
                path,
                bytes,
            };
            all.files.extend(files.into_iter().take(LISTED - all.files.len()).map(file));
        }
        Ok(all)
    };
    run.with_blobs(gather).await
}

fn files_in(manifest: Option<Manifest>) -> Vec<(String, u64)> {
    let entries = manifest.into_iter().flat_map(|manifest| manifest.entries);
    entries
        .filter_map(|entry| {
            if let Node::File(file) = entry.node {
                Some((String::from_utf8(entry.path).ok()?, file.content.size))
            } else {
                None
            }
        })
        .collect()
}

pub async fn read(run: &Handle, unit: &str, output: &str, path: &str) -> anyhow::Result<Vec<u8>> {
    let found = deliver::list(run, unit)
        .await?
        .0
        .into_iter()
        .find(|own| own.name == output)
        .context("the unit has no such output")?;
    let (artifact, path) = (found.content()?, path.as_bytes().to_vec());
    run.with_blobs(move |blobs| {
        let mut layout = Layout::default();
        if artifact.is_folder() {
            layout.add_from(b"file", &Manifest::load(artifact, blobs)?, &path);
        } else {
            layout.add(b"file", artifact, blobs)?;
        }
        // A link is never read, as it could lead to any file on this machine.
        let Some(Thing::File(file)) = layout.get(b"file").map(|placed| &placed.thing) else {
            bail!("the output has no such file")
        };
        let bytes = file.content.size;
        if bytes > LARGEST {
            bail!("the dashboard shows files of up to {}; `fanwave fetch` gets this one", size(LARGEST));
        }
        let folder = tempfile::tempdir()?;
        layout.write(folder.path(), blobs)?;
        Ok(std::fs::read(folder.path().join("file"))?)
    })
    .await
}
