//! An attempt's inputs, and reading what they hold.

use std::cell::OnceCell;
use std::io;
use std::sync::Arc;

use fanwave_blobs::{Artifact, Digest, Layered, Layout, Manifest, Parcel, Source, paths};
use fanwave_plan::Name;

use super::item_list::ItemList;
use super::memo::{Memo, key_of};
use crate::task::{InputFile, InputList, Role};

#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    list: &'a InputList,
    source: &'a dyn Source,
    memo: &'a Memo,
}

/// An input that goes into the attempt's folder.
#[derive(Clone)]
pub struct StagedInput {
    file: InputFile,
    /// A large one is read only if it is needed, which it is not for an input that is ready in the cache.
    manifest: OnceCell<Arc<Manifest>>,
}

impl StagedInput {
    fn new(file: InputFile) -> Self {
        Self { file, manifest: OnceCell::new() }
    }

    /// A folder that is not among the unit's inputs as it stands. Its manifest is read unless it is given.
    pub fn of_folder(name: Name, folder: Artifact, manifest: Option<Manifest>) -> Self {
        let file = InputFile { name, artifact: folder, within: Name::default(), is_declared: false, role: Role::Read };
        Self { file, manifest: manifest.map_or_else(OnceCell::new, |manifest| Arc::new(manifest).into()) }
    }

    pub fn name(&self) -> &Name {
        &self.file.name
    }

    pub fn artifact(&self) -> Artifact {
        self.file.artifact
    }

    /// The part of a folder that is meant. Empty for all of it.
    pub fn within(&self) -> &Name {
        &self.file.within
    }

    pub fn is_declared(&self) -> bool {
        self.file.is_declared
    }

    /// Whether it is there only because the unit's items are the lines of `list_file`.
    pub fn is_only_the_list(&self, list_file: Option<&str>) -> bool {
        self.file.is_only_the_list(list_file)
    }

    /// Where it goes in the attempt's folder.
    pub fn path(&self) -> &[u8] {
        paths::of_name(self.name())
    }

    /// Present for a folder, or a part of one, once [`Inputs::manifest`] has been asked.
    pub fn loaded_manifest(&self) -> Option<&Manifest> {
        self.manifest.get().map(Arc::as_ref)
    }

    /// Its own path in its manifest.
    pub fn root<'m>(&self, manifest: &'m Manifest) -> Option<&'m [u8]> {
        if self.within().is_empty() { Some(&[]) } else { Some(&manifest.follow(self.within().as_bytes())?.path) }
    }

    /// The path in its manifest of something strictly inside it, given the path in the attempt's folder.
    pub fn locate(&self, manifest: &Manifest, path: &[u8]) -> Option<Vec<u8>> {
        let rest = paths::strip(path, self.path()).filter(|rest| !rest.is_empty())?;
        Some(paths::join(self.root(manifest)?, rest)).filter(|inside| manifest.get(inside).is_some())
    }

    /// The inverse of [`StagedInput::locate`].
    pub fn place_of(&self, manifest: &Manifest, inside: &[u8]) -> Option<Vec<u8>> {
        Some(paths::join(self.path(), paths::strip(inside, self.root(manifest)?)?))
    }
}

impl<'a> Inputs<'a> {
    pub fn new(list: &'a InputList, source: &'a dyn Source, memo: &'a Memo) -> Self {
        Self { list, source, memo }
    }

    pub fn list(self) -> &'a InputList {
        self.list
    }

    pub fn source(self) -> &'a dyn Source {
        self.source
    }

    pub fn memo(self) -> &'a Memo {
        self.memo
    }

    /// Sorted by path, so each comes before those inside it.
    pub fn staged(self) -> io::Result<Vec<StagedInput>> {
        let mut staged: Vec<_> = self.list.files.iter().cloned().map(StagedInput::new).collect();
        // Of two at one path the later is staged, and that must be the output to check.
        let is_to_check = |input: &StagedInput| input.file.role == Role::ToCheck;
        staged.sort_by(|a, b| a.path().cmp(b.path()).then(is_to_check(a).cmp(&is_to_check(b))));
        self.load_small_manifests(&staged)?;
        Ok(staged)
    }

    /// They are fetched together, as a unit may read thousands of small folders.
    pub fn load_small_manifests(self, staged: &[StagedInput]) -> io::Result<()> {
        let is_small =
            |input: &&StagedInput| input.artifact().is_folder() && input.artifact().own_blobs().all(Digest::is_small);
        let blobs: Vec<Digest> =
            staged.iter().filter(is_small).flat_map(|input| input.artifact().own_blobs()).collect();
        let small = Parcel::fetch(self.source, &blobs)?;
        let at_hand = Inputs { source: &Layered(vec![&small, self.source]), ..self };
        staged.iter().filter(is_small).try_for_each(|input| at_hand.manifest(input).map(drop))
    }

    /// Absent unless the input is a folder or a part of one.
    pub fn manifest(self, input: &StagedInput) -> io::Result<Option<&Manifest>> {
        if input.artifact().is_folder() && input.manifest.get().is_none() {
            let key = key_of(&(input.artifact().own_blobs().collect::<Vec<_>>()), input.artifact().digest().size);
            let manifest = self.memo.get(key, || Manifest::load(input.artifact(), self.source))?;
            input.manifest.get_or_init(|| manifest);
        }
        Ok(input.loaded_manifest())
    }

    /// All of an input.
    pub fn layout(self, input: &StagedInput) -> io::Result<Layout> {
        let mut layout = Layout::default();
        let exists = match self.manifest(input)? {
            Some(manifest) => layout.add_from(input.path(), manifest, input.within().as_bytes()),
            None if input.within().is_empty() => {
                layout.add(input.path(), input.artifact(), self.source).map(|()| true)?
            }
            None => false,
        };
        let message = || format!("the input {:?} is not in the output that should hold it", input.name());
        exists.then_some(layout).ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, message()))
    }

    /// The files that the environment is built from.
    pub fn for_environment(self) -> io::Result<Layout> {
        let mut layout = Layout::default();
        for file in &self.list.for_environment {
            layout.extend(self.layout(&StagedInput::new(file.clone()))?);
        }
        Ok(layout)
    }

    /// All of the unit's items.
    pub fn items(self) -> io::Result<Arc<ItemList>> {
        let Some(list) = self.list.items else { return Ok(Arc::default()) };
        self.memo.get(list, || Ok(ItemList::decode(self.source.bytes(list)?)?))
    }
}
