//! Where a unit's items are found, unless its map lists them.

use std::borrow::Cow;

use fanwave_plan::{ItemGlob, Items, Name};

pub struct ItemSource {
    items: Items,
    /// The fields that each row must have.
    named_fields: Vec<String>,
    glob: std::sync::OnceLock<Result<ItemGlob, String>>,
}

impl ItemSource {
    pub fn new(items: Items, named_fields: Vec<String>) -> Self {
        Self { items, named_fields, glob: Default::default() }
    }

    pub fn items(&self) -> &Items {
        &self.items
    }

    pub fn named_fields(&self) -> &[String] {
        &self.named_fields
    }

    /// The file that the items are the lines or rows of.
    pub fn list_file(&self) -> Option<Name> {
        self.items.list_file()
    }

    pub fn glob(&self) -> std::io::Result<&ItemGlob> {
        let compiled = self.glob.get_or_init(|| ItemGlob::new(self.items.glob().ok_or("its items are not files")?));
        compiled.as_ref().map_err(|why| std::io::Error::other(why.clone()))
    }
}

/// The files that an item may stand for: those that its row names, or else the item itself.
pub fn paths_of<'a>(source: Option<&ItemSource>, item: &'a str) -> impl Iterator<Item = Cow<'a, str>> + use<'a> {
    let named =
        source.filter(|source| !source.items.file_fields().is_empty()).map(|source| source.items.files_of(item));
    let itself = named.is_none().then_some(Cow::from(item));
    named.into_iter().flatten().map(Cow::from).chain(itself)
}
