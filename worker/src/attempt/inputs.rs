//! Which files an attempt starts with.

use std::any::Any;
use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};

use fanwave_blobs::{Artifact, Digest, Layered, Layout, Manifest, Parcel, Source};
use fanwave_plan::{Name, names};
use fanwave_proto::v1::input::Role;
use fanwave_proto::{Malformed, v1};

/// Decoded manifests and lists of items, which every batch of a unit would otherwise fetch again.
#[derive(Default)]
pub struct Memo(Mutex<HashMap<Digest, Arc<Cell>>>);

/// Locked while its value is being fetched.
type Cell = Mutex<Option<Arc<dyn Any + Send + Sync>>>;

const MEMO_BYTES: u64 = 128 << 20;

impl Memo {
    fn get<T: Any + Send + Sync>(
        &self,
        digest: Digest,
        source: &dyn Source,
        decode: fn(&[u8]) -> io::Result<T>,
    ) -> io::Result<Arc<T>> {
        let load = || decode(&source.bytes(digest)?).map(Arc::new);
        if digest.is_small() {
            return load();
        }
        let mut known = self.0.lock().expect("no holder panics");
        if !known.contains_key(&digest) && known.keys().map(|digest| digest.size).sum::<u64>() > MEMO_BYTES {
            known.clear();
        }
        let cell = known.entry(digest).or_default().clone();
        drop(known);
        let mut cell = cell.lock().expect("no holder panics");
        match cell.clone().and_then(|value| value.downcast().ok()) {
            Some(value) => Ok(value),
            None => load().inspect(|value| *cell = Some(value.clone())),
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

/// A staged input, with its manifest if it is a folder or part of one.
pub struct Staged<'a> {
    pub name: &'a str,
    pub artifact: Artifact,
    pub within: &'a str,
    pub manifest: Option<Arc<Manifest>>,
}

impl Staged<'_> {
    /// Where it goes in the attempt's folder.
    pub fn path(&self) -> &str {
        if self.name == names::WHOLE_FOLDER { "" } else { self.name }
    }

    /// Its own path in the manifest.
    pub fn root(&self) -> Option<&[u8]> {
        if self.within.is_empty() {
            Some(&[])
        } else {
            Some(&self.manifest.as_ref()?.follow(self.within.as_bytes())?.path)
        }
    }

    /// The path in the manifest of what `item` names, if it names something inside this input.
    pub fn locate(&self, item: &str) -> Option<(Name, Vec<u8>)> {
        let (manifest, folder, path) = (self.manifest.as_ref()?, self.root()?, names::relative_path(item)?);
        let inside =
            [folder, if folder.is_empty() { b"" } else { b"/" }, names::inside(&path, self.name)?.as_bytes()].concat();
        manifest.get(&inside).is_some().then_some((path, inside))
    }
}

impl<'a> Inputs<'a> {
    pub fn with_role(&self, role: Role) -> impl Iterator<Item = &'a v1::Input> + use<'a> {
        self.list.iter().filter(move |input| input.role() == role)
    }

    /// Outer folders first, so that an input inside another replaces what that has there.
    pub fn staged(&self) -> io::Result<Vec<Staged<'a>>> {
        let small = self.small_manifests()?;
        let source = Layered(vec![&small, self.source]);
        let read = |input: &'a v1::Input| {
            if names::relative_path(&input.name).is_none_or(|path| path != input.name) {
                return Err(Malformed("input name").into());
            }
            let artifact = input.content()?;
            let manifest = match artifact {
                Artifact::Folder(digest) => Some(self.memo.get(digest, &source, Manifest::decode)?),
                Artifact::File(_) | Artifact::Executable(_) => None,
            };
            Ok(Staged { name: &input.name, artifact, within: &input.within, manifest })
        };
        let mut staged = self
            .with_role(Role::Staged)
            .chain(self.with_role(Role::Judged))
            .map(read)
            .collect::<io::Result<Vec<_>>>()?;
        staged.sort_by(|a, b| a.path().cmp(b.path()));
        Ok(staged)
    }

    /// Fetched together, as a unit may read thousands of small folders.
    fn small_manifests(&self) -> io::Result<Parcel> {
        let folders = self.with_role(Role::Staged).filter_map(|input| match input.content() {
            Ok(Artifact::Folder(digest)) if digest.is_small() => Some(digest),
            _ => None,
        });
        let mut parcel = Parcel::default();
        self.source.read(&folders.collect::<Vec<_>>(), &mut |digest, from| {
            digest.read(from).map(|bytes| _ = parcel.add(bytes))
        })?;
        Ok(parcel)
    }

    /// All of the unit's items.
    pub fn items(&self) -> io::Result<Arc<Vec<Name>>> {
        let Some(list) = self.with_role(Role::Items).next() else { return Ok(Arc::default()) };
        self.memo.get(list.content()?.digest(), self.source, |bytes| {
            Ok(str::from_utf8(bytes)
                .map_err(|_| Malformed("list of items"))?
                .split_terminator('\0')
                .map(Name::from)
                .collect())
        })
    }

    /// Of an input in which some of `items` name a file, only those files are laid out.
    pub fn layout(&self, items: &[Name]) -> io::Result<Layout> {
        let mut layout = Layout::default();
        for input in self.staged()? {
            let named: Vec<_> = items.iter().filter_map(|item| input.locate(item)).collect();
            layout.remove(input.path().as_bytes());
            let exists = match &input.manifest {
                None if input.within.is_empty() => {
                    layout.add_file(input.path().as_bytes(), input.artifact);
                    true
                }
                None => false,
                Some(manifest) if named.is_empty() => {
                    layout.add_from(input.path().as_bytes(), manifest, input.within.as_bytes())
                }
                Some(manifest) => named.iter().all(|(path, inside)| layout.add_from(path.as_bytes(), manifest, inside)),
            };
            if !exists {
                let message = format!("the input {:?} is not in the output that should hold it", input.name);
                return Err(io::Error::new(io::ErrorKind::NotFound, message));
            }
        }
        Ok(layout)
    }
}
