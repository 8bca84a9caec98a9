//! `.fanwaveignore` files, which leave paths out of source folders as `.gitignore` files do.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use anyhow::Context;
use fanwave_blobs::paths;
use fanwave_plan::text;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

pub const FILE: &str = ".fanwaveignore";

/// The files in one folder and below it, each read when it is first needed.
pub struct Ignored<'a> {
    root: &'a Path,
    by_folder: HashMap<Vec<u8>, Option<Gitignore>>,
}

impl<'a> Ignored<'a> {
    pub fn new(root: &'a Path) -> Self {
        Self { root, by_folder: HashMap::new() }
    }

    /// The innermost file that has a pattern for `path` decides.
    pub fn is_ignored(&mut self, path: &[u8], is_folder: bool) -> anyhow::Result<bool> {
        for folder in paths::folders_above(path).chain([&b""[..]]) {
            if !self.by_folder.contains_key(folder) {
                self.by_folder.insert(folder.into(), read(&paths::under(self.root, folder))?);
            }
            let Some(patterns) = &self.by_folder[folder] else { continue };
            let found = patterns.matched(paths::under(self.root, path), is_folder);
            if !found.is_none() {
                return Ok(found.is_ignore());
            }
        }
        Ok(false)
    }
}

fn read(folder: &Path) -> anyhow::Result<Option<Gitignore>> {
    let file = folder.join(FILE);
    let text = match text::read(&file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        read => read.with_context(|| format!("cannot read {}", file.display()))?,
    };
    let mut patterns = GitignoreBuilder::new(folder);
    for line in text::lines(&text) {
        patterns.add_line(None, line).with_context(|| file.display().to_string())?;
    }
    Ok(Some(patterns.build().with_context(|| file.display().to_string())?))
}
