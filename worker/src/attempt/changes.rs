//! Telling what a task has created or changed from what it was given.

use std::fs::{File, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use fanwave_blobs::{Content, Digest, Node, Signature, Stamp, Stamps, paths};

use super::inputs::StagedInput;
use crate::system;

/// The inputs that an attempt's outputs overlap, with their manifests loaded.
pub struct Originals {
    inputs: Vec<StagedInput>,
    /// No file that the attempt has changed has an earlier time of change.
    staged_at_nanos: i64,
}

struct Original {
    node: Node,
    stamp: Option<Stamp>,
}

impl Originals {
    /// Call once they are staged.
    pub fn new(inputs: Vec<StagedInput>) -> Self {
        Self { inputs, staged_at_nanos: system::file_time_nanos() }
    }

    pub fn is_empty(&self) -> bool {
        self.inputs.is_empty()
    }

    /// What the innermost input that holds `path` has there.
    fn at(&self, path: &[u8]) -> Option<Original> {
        if self.inputs.iter().any(|input| paths::strip(input.path(), path).is_some_and(|rest| !rest.is_empty())) {
            return Some(Original { node: Node::Folder, stamp: None });
        }
        let input = self.inputs.iter().rfind(|input| paths::strip(path, input.path()).is_some())?;
        let Some(manifest) = input.loaded_manifest() else {
            return Original::of_file(input).filter(|_| input.path() == path);
        };
        let inside = paths::join(input.root(manifest)?, paths::strip(path, input.path())?);
        Some(match manifest.get(&inside) {
            Some(entry) => Original { node: entry.node.clone(), stamp: entry.stamp },
            None if inside.is_empty() => Original { node: Node::Folder, stamp: manifest.stamp },
            None => return None,
        })
    }

    /// An item that is a link is staged as the file that it leads to, so that file is its original.
    fn behind_link(&self, path: &[u8]) -> Option<Original> {
        let input = self.inputs.iter().rfind(|input| paths::strip(path, input.path()).is_some())?;
        let manifest = input.loaded_manifest()?;
        let entry = manifest.follow(&input.locate(manifest, path)?)?;
        Some(Original { node: entry.node.clone(), stamp: entry.stamp })
    }

    /// Whether `file`, which is at `path` in the attempt's folder, is as it was given. For a folder
    /// that says nothing of what it holds. Its bytes are compared if it `may_have_moved`.
    pub fn is_as_given(&self, path: &[u8], file: &Path, may_have_moved: bool) -> bool {
        let Some((original, found)) = self.at(path).zip(file.symlink_metadata().ok()) else { return false };
        match &original.node {
            Node::Folder => found.is_dir(),
            Node::Link(target) if found.is_symlink() => {
                file.read_link().is_ok_and(|found| found.as_os_str().as_bytes() == target)
            }
            Node::Link(_) => self
                .behind_link(path)
                .is_some_and(|original| self.is_same_file(&original, file, &found, may_have_moved)),
            Node::File(_) => self.is_same_file(&original, file, &found, may_have_moved),
        }
    }

    /// Whether a folder or file still has the time that it was given.
    pub fn has_its_time(&self, path: &[u8], file: &Path) -> bool {
        let stamp = self.at(path).and_then(|original| original.stamp);
        let found = file.symlink_metadata().ok();
        stamp.zip(found).is_some_and(|(stamp, found)| stamp.modified_nanos() == Stamp::of(&found).modified_nanos())
    }

    fn is_untouched(&self, found: &Metadata) -> bool {
        let signature = Signature::of(found);
        signature.changed_nanos() < self.staged_at_nanos && !signature.is_coarse()
    }

    /// Renaming a folder changes both it and the folder that then holds it.
    pub fn may_have_been_renamed(&self, folder: &Path) -> bool {
        folder.ancestors().take(2).all(|folder| !folder.metadata().is_ok_and(|found| self.is_untouched(&found)))
    }

    fn is_same_file(&self, original: &Original, file: &Path, found: &Metadata, may_have_moved: bool) -> bool {
        let Node::File(node) = original.node else { return false };
        let is_untouched = !may_have_moved && self.is_untouched(found);
        let has_its_bytes = || File::open(file).and_then(Digest::of_reader).is_ok_and(|digest| digest == node.content);
        found.is_file()
            && found.len() == node.content.size
            && original.stamp.is_none_or(|stamp| stamp.is_on_file(found))
            && (is_untouched || has_its_bytes())
    }
}

impl Original {
    fn of_file(input: &StagedInput) -> Option<Self> {
        let (content, executable) = match input.artifact().content() {
            Content::File(content) => (content, false),
            Content::Executable(content) => (content, true),
            Content::Folder(_) | Content::Link(_) => return None,
        };
        let stamp = if let Stamps::OfFile(stamp) = input.artifact().stamps() { Some(stamp) } else { None };
        Some(Self { node: Node::File(fanwave_blobs::FileNode { content, executable, packed: None }), stamp })
    }
}
