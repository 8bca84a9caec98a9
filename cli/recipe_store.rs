//! The user's recipe store, a file that aunx-decompose reads and writes too.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, anyhow};
use fanwave_plan::{Recipes, Steps, real_path};

use crate::text_file;

fn path() -> Option<PathBuf> {
    let given = std::env::var_os("DECOMPOSE_RECIPES").filter(|path| !path.is_empty()).map(PathBuf::from);
    let path = given.unwrap_or_else(|| "~/.claude/decompose/recipes.json".into());
    let in_home = path.strip_prefix("~").ok().map(|rest| Some(dirs::home_dir()?.join(rest)));
    Some(real_path(&std::path::absolute(in_home.unwrap_or(Some(path))?).ok()?))
}

pub fn load() -> anyhow::Result<Recipes> {
    let Some(path) = path().filter(|path| path.exists()) else { return Ok(Recipes::default()) };
    Recipes::read(&text_file::read(&path)?).map_err(|why| anyhow!("{}: {why}", path.display()))
}

/// Other writers wait for the lock, and readers see the old file or the new one.
pub fn save(name: &str, steps: &Steps) -> anyhow::Result<PathBuf> {
    let path = path().context("there is no home folder; set DECOMPOSE_RECIPES")?;
    let add = || {
        let folder = path.parent().context("it has no folder")?;
        fs::create_dir_all(folder)?;
        let lock = File::options().append(true).create(true).open(path.with_added_extension("lock"))?;
        lock.lock()?;
        let text = if path.exists() { text_file::read(&path)? } else { "{}".into() };
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(Recipes::with_candidate(&text, name, steps).map_err(anyhow::Error::msg)?.as_bytes())?;
        file.as_file().sync_all()?;
        anyhow::Ok(file.persist(&path)?)
    };
    add().with_context(|| path.display().to_string()).map(|_| path.clone())
}
