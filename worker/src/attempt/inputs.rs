//! An attempt's inputs, as the coordinator has listed them.

use std::any::Any;
use std::cell::OnceCell;
use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};

use fanwave_blobs::{Artifact, Digest, Layered, Layout, Manifest, Parcel, Source, paths};
use fanwave_plan::{Name, names};
use fanwave_proto::v1::input::Role;
use fanwave_proto::{Malformed, v1};

/// Decoded manifests and lists of items, which every batch of a unit would otherwise fetch again.
#[derive(Default)]
pub struct Memo(Mutex<HashMap<Digest, Arc<Cell>>>);

/// Locked while its value is being made.
type Cell = Mutex<Option<Arc<dyn Any + Send + Sync>>>;

const MEMO_BYTES: u64 = 128 << 20;

/// Names something that is worked out from `value`, and from blobs of this size in all.
pub fn key_of(value: &impl serde::Serialize, size: u64) -> Digest {
    Digest { size, ..Digest::of(&postcard::to_vec(value).expect("a vector grows as needed")) }
}

impl Memo {
    pub fn get<T: Any + Send + Sync>(&self, key: Digest, make: impl FnOnce() -> io::Result<T>) -> io::Result<Arc<T>> {
        if key.is_small() {
            return make().map(Arc::new);
        }
        let mut known = self.0.lock().expect("no holder panics");
        if !known.contains_key(&key) && known.keys().map(|key| key.size).sum::<u64>() > MEMO_BYTES {
            known.clear();
        }
        let cell = known.entry(key).or_default().clone();
        drop(known);
        let mut cell = cell.lock().expect("no holder panics");
        match cell.clone().and_then(|value| value.downcast().ok()) {
            Some(value) => Ok(value),
            None => make().map(Arc::new).inspect(|value| *cell = Some(value.clone())),
        }
    }

    pub fn clear(&self) {
        self.0.lock().expect("no holder panics").clear();
    }
}

#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub list: &'a [v1::Input],
    pub source: &'a dyn Source,
    pub memo: &'a Memo,
}

/// An input that goes into the attempt's folder.
#[derive(Clone)]
pub struct Staged {
    pub name: Name,
    pub artifact: Artifact,
    /// The part of a folder that is meant. Empty for all of it.
    pub within: Name,
    pub is_declared: bool,
    /// A large one is read only if it is needed, which it is not for an input that is ready in the cache.
    manifest: OnceCell<Arc<Manifest>>,
}

impl Staged {
    /// Where it goes in the attempt's folder.
    pub fn path(&self) -> &[u8] {
        if self.name == names::WHOLE_FOLDER { b"" } else { self.name.as_bytes() }
    }

    /// Present for a folder, or a part of one, once [`Inputs::manifest`] has been asked.
    pub fn loaded_manifest(&self) -> Option<&Manifest> {
        self.manifest.get().map(Arc::as_ref)
    }

    /// Its own path in its manifest.
    pub fn root<'m>(&self, manifest: &'m Manifest) -> Option<&'m [u8]> {
        if self.within.is_empty() { Some(&[]) } else { Some(&manifest.follow(self.within.as_bytes())?.path) }
    }

    /// The path in its manifest of something strictly inside it, given the path in the attempt's folder.
    pub fn locate(&self, manifest: &Manifest, path: &[u8]) -> Option<Vec<u8>> {
        let rest = paths::strip(path, self.path()).filter(|rest| !rest.is_empty())?;
        Some(paths::join(self.root(manifest)?, rest)).filter(|inside| manifest.get(inside).is_some())
    }

    /// The inverse of [`Staged::locate`].
    pub fn place_of(&self, manifest: &Manifest, inside: &[u8]) -> Option<Vec<u8>> {
        Some(paths::join(self.path(), paths::strip(inside, self.root(manifest)?)?))
    }
}

impl<'a> Inputs<'a> {
    pub fn with_role(&self, role: Role) -> impl Iterator<Item = &'a v1::Input> + use<'a> {
        self.list.iter().filter(move |input| input.role() == role)
    }

    /// Sorted by path, so each comes before those inside it.
    pub fn staged(&self) -> io::Result<Vec<Staged>> {
        let read = |input: &v1::Input| {
            if names::relative_path(&input.name).is_none_or(|path| path != input.name) {
                return Err(Malformed("input name"));
            }
            Ok(Staged {
                name: input.name.as_str().into(),
                artifact: input.content()?,
                within: input.within.as_str().into(),
                is_declared: input.declared,
                manifest: OnceCell::new(),
            })
        };
        let listed = self.with_role(Role::Staged).chain(self.with_role(Role::Judged));
        let mut staged = listed.map(read).collect::<Result<Vec<_>, _>>()?;
        staged.sort_by(|a, b| a.path().cmp(b.path()));
        self.load_small_manifests(&staged).map(|()| staged)
    }

    /// They are fetched together, as a unit may read thousands of small folders.
    fn load_small_manifests(&self, staged: &[Staged]) -> io::Result<()> {
        let is_small = |input: &&Staged| input.artifact.is_folder() && input.artifact.own_blobs().all(Digest::is_small);
        let blobs: Vec<Digest> = staged.iter().filter(is_small).flat_map(|input| input.artifact.own_blobs()).collect();
        let mut small = Parcel::default();
        self.source.read(&blobs, &mut |digest, from| digest.read(from).map(|bytes| _ = small.add(bytes)))?;
        let at_hand = Inputs { source: &Layered(vec![&small, self.source]), ..*self };
        staged.iter().filter(is_small).try_for_each(|input| at_hand.manifest(input).map(drop))
    }

    /// Absent unless the input is a folder or a part of one.
    pub fn manifest<'s>(&self, input: &'s Staged) -> io::Result<Option<&'s Manifest>> {
        if input.artifact.is_folder() && input.manifest.get().is_none() {
            let key = key_of(&(input.artifact.own_blobs().collect::<Vec<_>>()), input.artifact.digest().size);
            let manifest = self.memo.get(key, || Manifest::load(input.artifact, self.source))?;
            input.manifest.get_or_init(|| manifest);
        }
        Ok(input.loaded_manifest())
    }

    /// All of an input.
    pub fn layout(&self, input: &Staged) -> io::Result<Layout> {
        let mut layout = Layout::default();
        let exists = match self.manifest(input)? {
            Some(manifest) => layout.add_from(input.path(), manifest, input.within.as_bytes()),
            None if input.within.is_empty() => layout.add(input.path(), input.artifact, self.source).map(|()| true)?,
            None => false,
        };
        let message = || format!("the input {:?} is not in the output that should hold it", input.name);
        exists.then_some(layout).ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, message()))
    }

    /// The blob with all of the unit's items.
    pub fn item_list(&self) -> io::Result<Option<Digest>> {
        Ok(self.with_role(Role::Items).next().map(v1::Input::content).transpose()?.map(Artifact::digest))
    }

    /// All of the unit's items.
    pub fn items(&self) -> io::Result<Arc<Vec<Name>>> {
        let Some(list) = self.item_list()? else { return Ok(Arc::default()) };
        self.memo.get(list, || {
            let text = String::from_utf8(self.source.bytes(list)?).map_err(|_| Malformed("list of items"))?;
            Ok(text.split_terminator('\0').map(Name::from).collect())
        })
    }
}
