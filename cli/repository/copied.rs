//! The ignored files that a map's `worktree.copy` brings along.

use std::fs::File;
use std::path::Path;

use anyhow::bail;
use fanwave_blobs::Digest;
use fanwave_plan::Name;
use fanwave_worker::system::copy_tree;
use fanwave_worker::worktree::COPIED;

use super::Repository;

impl Repository {
    /// Stands for their names and contents. Fails for a path that is missing, or that a commit would take in.
    pub(super) fn fingerprint_of_copied(&self, paths: &[Name]) -> anyhow::Result<String> {
        if paths.is_empty() {
            return Ok(String::new());
        }
        let ignored = self.ignored(paths.iter())?;
        let mut listing = String::new();
        for path in paths {
            let place = self.root.join(path);
            if place.symlink_metadata().is_err() {
                bail!("worktree.copy: {} does not hold {path:?}", self.root.display());
            } else if !ignored.contains(path.as_str()) {
                bail!("worktree.copy: git does not ignore {path:?}; commit it, or add it to .gitignore");
            }
            for entry in fanwave_blobs::walk(&place).follow_root_links(false).sort_by_file_name() {
                let entry = entry?;
                let content = entry.file_type().is_file().then(|| File::open(entry.path()).and_then(Digest::of_reader));
                let name = entry.path().strip_prefix(&self.root)?;
                listing += &format!(
                    "{name:?} {:?} {:?}\n",
                    content.transpose()?.map(|digest| digest.to_string()),
                    entry.path().read_link().ok()
                );
            }
        }
        Ok(Digest::of(listing.as_bytes()).to_string())
    }

    /// `folder` is that of the run's objects.
    pub fn pack_copied(&self, paths: &[Name], folder: &Path) -> anyhow::Result<()> {
        Ok(paths.iter().try_for_each(|path| copy_tree(&self.root.join(path), &folder.join(COPIED).join(path)))?)
    }
}
