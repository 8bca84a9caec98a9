//! The items of a streamed unit. Coordinators, workers and clients each find them in the source's manifests.

use fanwave_blobs::{Artifact, Entry, Manifest};
use fanwave_plan::{ItemGlob, Name, names};

use crate::{Malformed, v1};

/// Some of the files that one task of a stream's source made.
#[derive(Clone, Debug)]
pub struct Arrived {
    /// The source's output.
    pub name: Name,
    /// What that task put in it.
    pub folder: Artifact,
    /// Positions among [`matching_files`].
    pub files: std::ops::Range<usize>,
}

/// What the glob matches in the folder called `name`: each as an item, and its entry.
pub fn matching_files<'m>(name: &str, folder: &'m Manifest, glob: &ItemGlob) -> Result<Vec<(Name, &'m Entry)>, String> {
    let mut files = Vec::new();
    for entry in &folder.entries {
        let path = [name.as_bytes(), b"/", &entry.path].concat();
        files.extend(glob.item_at(&path)?.map(|item| (item, entry)));
    }
    Ok(files)
}

impl Arrived {
    /// `manifest` is that of its folder.
    pub fn items(&self, manifest: &Manifest, glob: &ItemGlob) -> Result<Vec<Name>, String> {
        Ok(self.among(matching_files(&self.name, manifest, glob)?).map(|(item, _)| item).collect())
    }

    /// Its own among all of its folder's [`matching_files`].
    pub fn among<T>(&self, files: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
        files.into_iter().skip(self.files.start).take(self.files.len())
    }
}

impl From<Arrived> for v1::Arrived {
    fn from(Arrived { name, folder, files }: Arrived) -> Self {
        Self { name: name.into(), folder: Some(folder.into()), skip: files.start as u32, count: files.len() as u32 }
    }
}

impl v1::Arrived {
    pub fn read(&self) -> Result<Arrived, Malformed> {
        let name = names::relative_path(&self.name).filter(|path| *path == self.name).ok_or(Malformed("input name"))?;
        let folder = self.folder.as_ref().ok_or(Malformed("folder"))?.read()?;
        Ok(Arrived { name, folder, files: self.skip as usize..self.skip as usize + self.count as usize })
    }
}
