//! A workload's files, which are written before anything is timed, and the shell commands that copy and check them.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;

use fastrand::Rng;

use crate::measure::output;
use crate::random_files::{write_file, write_files};

/// Holds the sources, and an original of each output. A unit makes its output by copying the original, which
/// stands for its machine's own disk. No two files have the same bytes.
pub struct Data {
    folder: tempfile::TempDir,
    random: Rng,
}

impl Data {
    pub fn new(seed: u64) -> anyhow::Result<Self> {
        let data = Self { folder: tempfile::tempdir()?, random: Rng::with_seed(seed) };
        std::fs::create_dir(data.sources())?;
        std::fs::create_dir(data.originals())?;
        Ok(data)
    }

    pub fn sources(&self) -> PathBuf {
        self.path("sources")
    }

    pub fn originals(&self) -> PathBuf {
        self.path("originals")
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn add_source(&mut self, name: &str, bytes: usize) -> std::io::Result<()> {
        let path = self.sources().join(name);
        write_file(&mut self.random, &path, bytes)
    }

    /// Returns the files' bytes in all.
    pub fn add_source_folder(&mut self, name: &str, count: usize, sizes: Range<usize>) -> std::io::Result<usize> {
        let path = self.sources().join(name);
        write_files(&mut self.random, &path, count, sizes)
    }

    /// Returns the command with which a unit makes these outputs.
    pub fn add_outputs(&mut self, names: &[String], bytes_each: usize) -> std::io::Result<String> {
        let mut originals = Vec::new();
        for name in names {
            let path = self.originals().join(name);
            write_file(&mut self.random, &path, bytes_each)?;
            originals.push(quoted(&path));
        }
        Ok(format!("cp {} .", originals.join(" ")))
    }
}

pub fn quoted(path: &Path) -> String {
    format!("'{}'", path.display().to_string().replace('\'', r"'\''"))
}

pub fn run_in(folder: &Path, script: &str) -> anyhow::Result<String> {
    output(Command::new("sh").args(["-ec", script]).current_dir(folder))
}

/// A command that fails unless `script` prints for a unit what it prints now in `folder`.
pub fn check_output(folder: &Path, script: &str) -> anyhow::Result<String> {
    Ok(format!("test \"$({script})\" = '{}'", run_in(folder, script)?.trim_end()))
}

/// A command that fails unless a unit's files have the same bytes as those in `folder`.
pub fn check_files(folder: &Path, names: &[String]) -> anyhow::Result<String> {
    check_output(folder, &format!("cksum {} | cksum", names.join(" ")))
}
