//! A worker's state folder.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use fanwave_proto::random;

use crate::config::Config;
use crate::system::remove_tree;

pub struct Home {
    id: u64,
    session: u64,
    work: PathBuf,
    _lock: File,
}

impl Home {
    /// Names the folder, so that a restarted worker is known to be the same one.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Names this process.
    pub fn session(&self) -> u64 {
        self.session
    }

    /// Where this process's attempts run.
    pub fn work(&self) -> &Path {
        &self.work
    }

    /// Makes the paths in `config` real ones, as captured outputs are compared with them.
    pub fn take(config: &mut Config) -> anyhow::Result<Self> {
        for folder in [&mut config.state, &mut config.unit_cache] {
            let made =
                fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder).and_then(|()| folder.canonicalize());
            *folder = made.with_context(|| format!("cannot use the folder {}", folder.display()))?;
        }
        let mut lock = File::options().read(true).append(true).create(true).open(config.state.join("worker-id"))?;
        if lock.try_lock().is_err() {
            bail!("another worker is using {}; give each its own --state", config.state.display());
        }
        let mut known = String::new();
        lock.read_to_string(&mut known)?;
        let id = match known.trim().parse() {
            Ok(id) => id,
            Err(_) => {
                let id = u64::from_le_bytes(random());
                lock.set_len(0).and_then(|()| writeln!(lock, "{id}"))?;
                id
            }
        };
        // An earlier process's supervisors may still be stopping, so its folders are not used again.
        let attempts = config.state.join("attempts");
        let earlier: Vec<_> = attempts.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
        if !earlier.is_empty() {
            std::thread::spawn(move || earlier.iter().for_each(|folder| _ = remove_tree(folder)));
        }
        let work = attempts.join(format!("{:08x}", fastrand::u32(..)));
        Ok(Self { id, session: u64::from_le_bytes(random()), work, _lock: lock })
    }
}
