//! Giving an attempt ordinary files of its own, as `cp -a` would, without copying large inputs each time.

mod copy;
mod layer;
mod part;
mod way;

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use fanwave_blobs::{Digest, Layout};

pub use part::{Part, Wanted};
pub use way::{Preference, Way};

use crate::cache::{Cache, Supply};
use crate::process::{Folders, Launcher, Overlay};
use copy::PrivateCopy;
use layer::Layer;
use part::weight_of;

/// Up to this weight, writing an input takes no longer than mounting it.
const LIGHT: u64 = 8 << 20;
/// A command can tell that it is in a user namespace, so one is used only to spare copies of more than this.
const WORTH_A_USER_NAMESPACE: u64 = 128 << 20;
/// A mount's options must fit one page.
const MOST_LAYERS: usize = 128;
const WEIGHTS_REMEMBERED: usize = 10_000;

/// An attempt's files, and what must stay in the cache for them.
pub struct StagedFiles {
    /// Where this process sees them as the attempt's commands do.
    view: PathBuf,
    layers: Vec<Arc<Layer>>,
    copy: Option<PrivateCopy>,
}

impl StagedFiles {
    pub fn view(&self) -> &Path {
        &self.view
    }

    /// If so, the folder's own path shows this process only what has been written there.
    pub fn is_overlay(&self) -> bool {
        !self.layers.is_empty()
    }
}

pub struct Stager {
    cache: Arc<Cache>,
    preference: Preference,
    way: OnceLock<Way>,
    /// Of the parts that are not light, so that their layouts need not be worked out again.
    weights: Mutex<HashMap<Digest, u64>>,
}

impl Stager {
    pub fn new(cache: Arc<Cache>, preference: Preference) -> Self {
        Self { cache, preference, way: OnceLock::new(), weights: Mutex::default() }
    }

    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    /// Whether this heavy part has been staged here before.
    pub fn has_staged(&self, part: &Part<'_>) -> bool {
        self.weights.lock().expect("no holder panics").contains_key(&part.key)
    }

    fn is_light(&self, weight: u64) -> bool {
        weight <= if self.preference == Preference::Auto { LIGHT } else { 0 }
    }

    /// Fills an attempt's folder.
    pub fn stage(
        &self,
        wanted: Wanted<'_>,
        folders: &Folders,
        launcher: &mut dyn Launcher,
        supply: Supply<'_>,
    ) -> io::Result<StagedFiles> {
        let (mut light, mut heavy, weight) = self.weigh(wanted.shared)?;
        let own_weight = weight_of(&wanted.own);
        let Some(way) = self.overlay_for(if self.is_light(own_weight) { weight } else { weight + own_weight })? else {
            light.extend(wanted.own);
            return self.write(&light, &heavy, folders.work(), supply);
        };
        if self.is_light(own_weight) {
            light.extend(wanted.own)
        } else {
            heavy.insert(0, Part::of(wanted.own))
        }
        for part in heavy.split_off(heavy.len().min(MOST_LAYERS)) {
            light.extend((part.layout)()?);
        }
        let layers = heavy.iter().map(|part| Layer::of(part, &self.cache, supply)).collect::<io::Result<Vec<_>>>()?;
        self.cache.write(&light, folders.work(), supply)?;
        let overlay = Overlay::over(folders, layers.iter().map(|layer| layer.root()), way == Way::UserOverlay);
        let view = launcher.mount(overlay, folders.work())?;
        Ok(StagedFiles { view, layers, copy: None })
    }

    /// Fills a folder that programs outside the attempt must see too, as they would not see an overlay.
    pub fn stage_in_plain_view(&self, wanted: Wanted<'_>, root: &Path, supply: Supply<'_>) -> io::Result<StagedFiles> {
        let (mut light, heavy, _) = self.weigh(wanted.shared)?;
        light.extend(wanted.own);
        self.write(&light, &heavy, root, supply)
    }

    fn write(&self, light: &Layout, heavy: &[Part<'_>], root: &Path, supply: Supply<'_>) -> io::Result<StagedFiles> {
        let weight = |key: &Digest| self.weights.lock().expect("no holder panics").get(key).copied();
        let heaviest = heavy.iter().map(|part| part.key).max_by_key(weight);
        let copy = heaviest.map(|heaviest| PrivateCopy::at(root, heavy, heaviest, &self.cache, supply)).transpose()?;
        self.cache.write(light, root, supply)?;
        Ok(StagedFiles { view: root.into(), layers: Vec::new(), copy })
    }

    /// Returns the light parts as one layout, the heavy parts, and the total weight of the heavy parts.
    fn weigh<'a>(&self, parts: Vec<Part<'a>>) -> io::Result<(Layout, Vec<Part<'a>>, u64)> {
        let weights = || self.weights.lock().expect("no holder panics");
        let mut light = Layout::default();
        let mut heavy = Vec::new();
        let mut total = 0;
        for part in parts {
            let known = weights().get(&part.key).copied();
            total += match known {
                Some(weight) => weight,
                None => {
                    let layout = (part.layout)()?;
                    let weight = weight_of(&layout);
                    if self.is_light(weight) {
                        light.extend(layout);
                        continue;
                    }
                    let mut weights = weights();
                    if weights.len() >= WEIGHTS_REMEMBERED {
                        weights.clear();
                    }
                    weights.insert(part.key, weight);
                    weight
                }
            };
            heavy.push(part);
        }
        Ok((light, heavy, total))
    }

    /// The kind of overlay that inputs of this weight get, if they get one.
    fn overlay_for(&self, weight: u64) -> io::Result<Option<Way>> {
        if weight == 0 {
            return Ok(None);
        }
        let scratch = self.cache.new_path("trial")?;
        Ok(match *self.way.get_or_init(|| Way::find(self.preference, &scratch)) {
            Way::UserOverlay if self.preference == Preference::Auto && weight <= WORTH_A_USER_NAMESPACE => None,
            way @ (Way::Overlay | Way::UserOverlay) => Some(way),
            Way::Reflink | Way::Copy => None,
        })
    }

    /// Keeps what a later attempt can take over. Call only once all of this attempt's processes have ended.
    pub fn release(&self, files: StagedFiles) {
        if let Some(Err(error)) = files.copy.map(|copy| copy.give_back(&self.cache)) {
            tracing::debug!("a copy of some inputs was not kept: {error}");
        }
    }
}
