//! Calling the `git` program.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// What a caller such as a hook may have set, and would turn git to another repository.
const REDIRECTS: &[&str] = &["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR"];

#[derive(Clone)]
pub struct Git {
    folder: PathBuf,
    env: Vec<(&'static str, OsString)>,
    /// Nobody's settings apply.
    isolated: bool,
}

impl Git {
    /// As the user would run it in `folder`, but with no hooks and no optional writes.
    pub fn users(folder: &Path) -> Self {
        Self { folder: folder.into(), env: Vec::new(), isolated: false }
    }

    pub fn isolated(folder: &Path) -> Self {
        Self { isolated: true, ..Self::users(folder) }
            .with("GIT_CONFIG_GLOBAL", "/dev/null")
            .with("GIT_CONFIG_NOSYSTEM", "1")
            .as_fanwave()
    }

    pub fn with(mut self, variable: &'static str, value: impl AsRef<OsStr>) -> Self {
        self.env.push((variable, value.as_ref().into()));
        self
    }

    /// Its commits are by fanwave, and by no person.
    pub fn as_fanwave(self) -> Self {
        let named =
            ["GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME"].into_iter().fold(self, |git, name| git.with(name, "fanwave"));
        ["GIT_AUTHOR_EMAIL", "GIT_COMMITTER_EMAIL"]
            .into_iter()
            .fold(named, |git, name| git.with(name, "fanwave@localhost"))
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new("git");
        if self.isolated {
            command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        }
        REDIRECTS.iter().for_each(|variable| _ = command.env_remove(variable));
        command.envs(self.env.iter().map(|(name, value)| (name, value))).env("GIT_OPTIONAL_LOCKS", "0");
        for setting in [
            "core.hooksPath=/dev/null",
            "gc.auto=0",
            "maintenance.auto=false",
            "core.splitIndex=false",
            "commit.gpgSign=false",
        ] {
            command.args(["-c", setting]);
        }
        command.args(args).current_dir(&self.folder).stdin(Stdio::null());
        command
    }

    /// Its standard output, without the last line end.
    pub fn run(&self, args: &[&str]) -> io::Result<String> {
        finish(&mut self.command(args), args[0], &[0])
    }

    /// For a command that lists paths with `-z`.
    pub fn list(&self, args: &[&str]) -> io::Result<Vec<String>> {
        Ok(self.run(args)?.split_terminator('\0').map(String::from).collect())
    }

    /// Exit status 1 is git's way of finding nothing.
    pub fn feed(&self, args: &[&str], input: &[u8]) -> io::Result<String> {
        let mut file: File = tempfile::tempfile()?;
        file.write_all(input).and_then(|()| file.rewind())?;
        finish(self.command(args).stdin(file), args[0], &[0, 1])
    }
}

fn finish(command: &mut Command, name: &str, good: &[i32]) -> io::Result<String> {
    let output = command.output().map_err(|error| io::Error::new(error.kind(), format!("cannot run git: {error}")))?;
    if !output.status.code().is_some_and(|code| good.contains(&code)) {
        return Err(io::Error::other(format!("git {name}: {:.1000}", String::from_utf8_lossy(&output.stderr).trim())));
    }
    let text = String::from_utf8_lossy(&output.stdout);
    Ok(text.strip_suffix('\n').unwrap_or(&text).to_owned())
}
