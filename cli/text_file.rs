//! Reading and replacing the user's text files, in whatever encoding they have.

use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::Context;
use fanwave_plan::text;

pub fn read(path: &Path) -> anyhow::Result<String> {
    text::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// `-` is standard input.
pub fn read_or_take_input(path: &Path) -> anyhow::Result<String> {
    match path.as_os_str() == "-" {
        true => text::read_stream(std::io::stdin(), 0).context("cannot read standard input"),
        false => read(path),
    }
}

/// Replaces the file in one step, and keeps its encoding and its permissions.
pub fn replace(file: &Path, text: &str) -> anyhow::Result<()> {
    let file = file.canonicalize()?;
    let mut new =
        tempfile::Builder::new().prefix(".fanwave-").tempfile_in(file.parent().context("it has no folder")?)?;
    new.write_all(&text::encode_like(&fs::read(&file)?, text))?;
    new.as_file().set_permissions(file.metadata()?.permissions())?;
    new.as_file().sync_all()?;
    Ok(new.persist(&file).map(drop)?)
}
