//! An input laid out once, for the overlays of many attempts to read.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fanwave_blobs::Layout;

use super::part::{Part, weight_of};
use crate::cache::{Blob, Cache, Kept, Key, Supply};
use crate::process::WORK;
use crate::system::remove_tree;

pub struct Layer {
    /// Holds the input as an attempt's folders would.
    root: PathBuf,
    /// The cache's own files, which were moved in and not copied.
    lent: Vec<Arc<Blob>>,
}

impl Layer {
    /// The part's layer, which is made if the cache has none that is sound.
    pub fn of(part: &Part<'_>, cache: &Cache, supply: Supply<'_>) -> io::Result<Arc<Self>> {
        let key = Key::Layer(part.key);
        loop {
            supply.check_stop()?;
            let (here, claim) = cache.shelf().claim::<Self>(&[key]);
            match here.into_iter().next() {
                Some(layer) if layer.lent.iter().all(|blob| cache.check(blob).unwrap_or(false)) => return Ok(layer),
                Some(damaged) => cache.shelf().discard(key, &damaged),
                None if claim.keys().is_empty() => {}
                None => return Self::make(key, &(part.layout)()?, cache, supply),
            }
        }
    }

    fn make(key: Key, layout: &Layout, cache: &Cache, supply: Supply<'_>) -> io::Result<Arc<Self>> {
        let mut layer = Self { root: cache.new_path("layer")?, lent: Vec::new() };
        let folder = layer.root.join(WORK);
        let written = std::fs::create_dir_all(&folder).and_then(|()| {
            cache.write_with(layout, &folder, supply, |blob, targets| {
                let is_lent = blob.lend(&targets[0])?;
                layer.lent.extend(is_lent.then(|| blob.clone()));
                blob.copy_to(&targets[usize::from(is_lent)..])
            })
        });
        written.inspect_err(|_| layer.remove_files())?;
        let own_bytes = weight_of(layout) - layer.lent.iter().map(|blob| blob.digest().size).sum::<u64>();
        let layer = Arc::new(layer);
        cache.shelf().put(key, layer.clone(), own_bytes);
        cache.shelf().make_room(0);
        Ok(layer)
    }

    pub fn root(&self) -> &Path {
        &self.root
    }
}

impl Kept for Layer {
    fn remove_files(&self) {
        self.lent.iter().for_each(|blob| blob.take_back());
        remove_tree(&self.root).ok();
    }

    fn borrowed(&self) -> Vec<Key> {
        self.lent.iter().map(|blob| Key::Blob(blob.digest())).collect()
    }
}
