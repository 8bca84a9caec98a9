//! Keeping a checkout's settings from an agent. Agents take plugins, servers and permissions from the
//! folder that they start in, and not all can be told not to: opencode loads a folder's plugins even
//! with `--pure`. So those files are out of the folder while the agent starts, and are then put back
//! for it to work on like any others.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use fanwave_blobs::at;

pub struct SetAside {
    folder: PathBuf,
    store: PathBuf,
    /// What fanwave has put in their place.
    own_file: Option<PathBuf>,
}

impl SetAside {
    /// Moves each of `names` that is in `folder` to `store`. `own` is a path under one of them, and its text.
    pub fn new(folder: &Path, names: &[&str], store: PathBuf, own: Option<(&str, String)>) -> io::Result<Self> {
        fs::create_dir_all(&store).map_err(at(&store))?;
        let mut set_aside = Self { folder: folder.into(), store, own_file: None };
        for name in names {
            let path = folder.join(name);
            if path.symlink_metadata().is_ok() {
                fs::rename(&path, set_aside.store.join(name)).map_err(at(&path))?;
            }
        }
        if let Some((name, text)) = own {
            let path = set_aside.own_file.insert(folder.join(name));
            fs::create_dir_all(path.parent().unwrap_or(folder)).map_err(at(path))?;
            fs::write(&path, text).map_err(at(path))?;
        }
        Ok(set_aside)
    }

    pub fn put_back(self) -> io::Result<()> {
        if let Some(file) = &self.own_file {
            fs::remove_file(file).map_err(at(file))?;
            let _kept_if_the_agent_wrote_there = file.parent().map(fs::remove_dir);
        }
        move_contents(&self.store, &self.folder)
    }
}

/// What the agent has already written under the same name stays.
fn move_contents(from: &Path, to: &Path) -> io::Result<()> {
    for entry in from.read_dir().map_err(at(from))? {
        let entry = entry?;
        let target = to.join(entry.file_name());
        match target.symlink_metadata() {
            Err(_) => fs::rename(entry.path(), &target).map_err(at(&target))?,
            Ok(there) if there.is_dir() && entry.file_type()?.is_dir() => move_contents(&entry.path(), &target)?,
            Ok(_) => {}
        }
    }
    Ok(())
}
