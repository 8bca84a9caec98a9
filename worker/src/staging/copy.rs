//! A copy of some inputs that one attempt has at a time. Between two attempts, whatever is not
//! known to be unchanged is removed and made again.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fanwave_blobs::{Digest, Layout, Placed, Signature, Thing, paths};

use super::part::{Part, weight_of};
use crate::cache::{Cache, Kept, Key, Supply};
use crate::system::{self, remove_tree};

pub struct PrivateCopy {
    /// The key of its heaviest part. An attempt with that part takes it over, whatever its other parts are.
    heaviest: Digest,
    /// The keys of all of its parts.
    parts: Vec<Digest>,
    layout: Layout,
    /// Of each file and link that is there, as it was when last known to be right.
    signatures: BTreeMap<Vec<u8>, Signature>,
    /// Where it is now.
    root: PathBuf,
}

impl PrivateCopy {
    /// Makes the empty folder `root` hold the parts.
    pub fn at(
        root: &Path,
        parts: &[Part<'_>],
        heaviest: Digest,
        cache: &Cache,
        supply: Supply<'_>,
    ) -> io::Result<Self> {
        let spare = cache.shelf().take_copy::<Self>(heaviest);
        let root = root.to_owned();
        let mut copy = match spare.and_then(Arc::into_inner).filter(|spare| spare.move_to(&root)) {
            Some(spare) => Self { root, ..spare },
            None => Self { heaviest, parts: Vec::new(), layout: Layout::default(), signatures: BTreeMap::new(), root },
        };
        if !copy.parts.iter().eq(parts.iter().map(|part| &part.key)) {
            copy.change_to(parts)?;
        }
        copy.complete(cache, supply)?;
        Ok(copy)
    }

    /// Removes the files that differ in these parts, or are not in them.
    fn change_to(&mut self, parts: &[Part<'_>]) -> io::Result<()> {
        let mut layout = Layout::default();
        parts.iter().try_for_each(|part| (part.layout)().map(|more| layout.extend(more)))?;
        for (path, old) in self.layout.iter().rev().filter(|(path, _)| !path.is_empty()) {
            // A folder gets its stamp again anyway, unless the new one has none.
            let has_its_stamp =
                |new: &Placed| new.stamp == old.stamp || (matches!(new.thing, Thing::Folder) && new.stamp.is_some());
            if !layout.get(path).is_some_and(|new| new.thing.meaning() == old.thing.meaning() && has_its_stamp(new)) {
                remove_tree(&paths::under(&self.root, path))?;
                self.signatures.remove(path);
                if matches!(old.thing, Thing::Folder) {
                    self.signatures.extract_if(paths::inside(path), |_, _| true).for_each(drop);
                }
            }
        }
        self.layout = layout;
        self.parts = parts.iter().map(|part| part.key).collect();
        Ok(())
    }

    /// Removes it if it cannot be moved.
    fn move_to(&self, root: &Path) -> bool {
        fs::rename(&self.root, root).inspect_err(|_| self.remove_files()).is_ok()
    }

    fn complete(&mut self, cache: &Cache, supply: Supply<'_>) -> io::Result<()> {
        let missing = self.layout.filtered(|path| !self.signatures.contains_key(path));
        cache.write(&missing, &self.root, supply)?;
        for (path, _) in missing.iter().filter(|(_, placed)| !matches!(placed.thing, Thing::Folder)) {
            let file = paths::under(&self.root, path).symlink_metadata()?;
            self.signatures.insert(path.into(), Signature::of(&file));
        }
        // File times move in ticks, and a change within the same tick would not show.
        system::await_file_time_after(
            self.signatures.values().map(|known| known.changed_nanos()).fold(system::file_time_nanos(), i64::max),
        );
        Ok(())
    }

    /// Leaves the copy for a later attempt. Call only once all of this attempt's processes have ended.
    pub fn give_back(mut self, cache: &Cache) -> io::Result<()> {
        let bytes = weight_of(&self.layout);
        let root = self.root.symlink_metadata()?;
        if root.is_dir() && system::is_plain(&self.root, &root) {
            fs::set_permissions(&self.root, PermissionsExt::from_mode(0o700))?;
            self.prune()?;
            cache.shelf().make_room(bytes);
            let spare = cache.new_path("copy")?;
            fs::rename(std::mem::replace(&mut self.root, spare), &self.root)?;
            cache.shelf().put(Key::Copy(self.heaviest, fastrand::u64(..)), Arc::new(self), bytes);
        }
        Ok(())
    }

    fn prune(&mut self) -> io::Result<()> {
        let mut before = std::mem::take(&mut self.signatures);
        let shows_writes = system::dates_mapped_writes(&self.root);
        let mut folders = vec![Vec::new()];
        while let Some(folder) = folders.pop() {
            for entry in paths::under(&self.root, &folder).read_dir()? {
                let entry = entry?;
                let file = entry.path();
                let found = entry.metadata()?;
                let path = paths::join(&folder, entry.file_name().as_encoded_bytes());
                let signature = Signature::of(&found);
                let is_untouched = before.remove(&path) == Some(signature) && shows_writes && !signature.is_coarse();
                match self.layout.get(&path) {
                    Some(Placed { thing: Thing::Folder, .. }) if is_ordinary_folder(&file, &found) => {
                        folders.push(path)
                    }
                    Some(placed) if is_untouched || holds(&file, &found, placed) => {
                        self.signatures
                            .insert(path, Signature::of(&if is_untouched { found } else { file.metadata()? }));
                    }
                    _ => remove_tree(&file)?,
                }
            }
        }
        Ok(())
    }
}

fn is_ordinary_folder(path: &Path, found: &Metadata) -> bool {
    found.is_dir() && found.mode() & 0o700 == 0o700 && system::is_plain(path, found)
}

/// Whether a file that may have been touched still has its bytes. If so it gets its stamp back.
/// Reading it costs less than writing it again.
fn holds(path: &Path, found: &Metadata, placed: &Placed) -> bool {
    let Placed { thing: Thing::File(stored), stamp: Some(stamp) } = placed else { return false };
    let is_alike = found.is_file() && found.nlink() == 1 && found.len() == stored.content.size;
    let restore = |file: File| {
        Ok::<_, io::Error>(Digest::of_reader(&file)? == stored.content && stamp.apply_to_file(&file).is_ok())
    };
    is_alike && system::is_plain(path, found) && File::open(path).and_then(restore).unwrap_or(false)
}

impl Kept for PrivateCopy {
    fn remove_files(&self) {
        remove_tree(&self.root).ok();
    }
}
