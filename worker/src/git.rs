//! Calling the `git` program.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// What a caller such as a hook may have set, and would turn git to another repository.
const REDIRECTS: &[&str] = &["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR"];

/// The mode of a tree's entry for a submodule, or for any repository inside another.
const GITLINK: &str = "160000";

/// One path of a diff, as it is afterwards.
pub struct Change {
    path: String,
    mode: String,
    object: String,
}

impl Change {
    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn mode(&self) -> &str {
        &self.mode
    }

    pub fn object(&self) -> &str {
        &self.object
    }

    /// Otherwise it removes the path, or leaves a link or a repository there.
    pub fn leaves_a_file(&self) -> bool {
        self.mode.starts_with("100")
    }

    pub fn leaves_a_repository(&self) -> bool {
        self.mode == GITLINK
    }
}

#[derive(Clone)]
pub struct Git {
    folder: PathBuf,
    env: Vec<(&'static str, OsString)>,
    settings: Vec<String>,
    /// Nobody's settings apply.
    isolated: bool,
    /// Its commits are the user's, and are signed if those are.
    may_sign: bool,
}

impl Git {
    /// As the user would run it in `folder`, but with no hooks and no optional writes.
    pub fn users(folder: &Path) -> Self {
        Self { folder: folder.into(), env: Vec::new(), settings: Vec::new(), isolated: false, may_sign: false }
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

    /// `setting` is `KEY=VALUE`.
    pub fn setting(mut self, setting: String) -> Self {
        self.settings.push(setting);
        self
    }

    /// It also finds the objects in the folder `objects`.
    pub fn also_reading(self, objects: &Path) -> Self {
        // The variable is a list, in which quotes keep a colon from ending an entry.
        let escaped = objects.to_string_lossy().replace('\\', "\\\\").replace('"', "\\\"");
        self.with("GIT_ALTERNATE_OBJECT_DIRECTORIES", format!("\"{escaped}\""))
    }

    /// It still finds the repository's objects, and adds none to them.
    pub fn writing_objects_to(self, folder: &Path) -> io::Result<Self> {
        let own = self.inner_path("objects")?;
        Ok(self.also_reading(&own).with("GIT_OBJECT_DIRECTORY", folder))
    }

    pub fn signing_as_usual(self) -> Self {
        Self { may_sign: true, ..self }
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
        for setting in ["core.hooksPath=/dev/null", "gc.auto=0", "maintenance.auto=false", "core.splitIndex=false"] {
            command.args(["-c", setting]);
        }
        if !self.may_sign {
            command.args(["-c", "commit.gpgSign=false"]);
        }
        command.args(self.settings.iter().flat_map(|setting| ["-c", setting]));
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
        finish(self.command(args).stdin(file_with(input)?), args[0], &[0, 1])
    }

    pub fn run_on(&self, args: &[&str], input: File) -> io::Result<String> {
        finish(self.command(args).stdin(input), args[0], &[0])
    }

    /// For output that is large, or is not text.
    pub fn save(&self, args: &[&str], input: &[u8], to: &Path) -> io::Result<()> {
        finish(self.command(args).stdin(file_with(input)?).stdout(File::create(to)?), args[0], &[0]).map(drop)
    }

    /// Where a file such as `index` is, in the repository's own folder.
    pub fn inner_path(&self, name: &str) -> io::Result<PathBuf> {
        Ok(self.folder.join(self.run(&["rev-parse", "--git-path", name])?))
    }

    pub fn has(&self, object: &str) -> bool {
        self.run(&["cat-file", "-e", object]).is_ok()
    }

    /// `diff` is a command such as `diff-tree`, with its arguments.
    pub fn changes(&self, diff: &[&str]) -> io::Result<Vec<Change>> {
        let flags = ["--raw", "-z", "--no-renames", "--no-abbrev", "--ignore-submodules=none"];
        let fields = self.list(&[&diff[..1], &flags, &diff[1..]].concat())?;
        let change = |pair: &[String; 2]| match pair[0].split(' ').collect::<Vec<_>>()[..] {
            [_, mode, _, object, _] => Ok(Change { path: pair[1].clone(), mode: mode.into(), object: object.into() }),
            _ => Err(io::Error::other(format!("git {} printed {:?}", diff[0], pair[0]))),
        };
        fields.as_chunks::<2>().0.iter().map(change).collect()
    }

    /// The path and the commit of each submodule in `commit`.
    pub fn submodules(&self, commit: &str) -> io::Result<Vec<(String, String)>> {
        let submodule = |entry: &String| {
            let (commit, path) = entry.strip_prefix(GITLINK)?.strip_prefix(" commit ")?.split_once('\t')?;
            Some((path.to_owned(), commit.to_owned()))
        };
        Ok(self.list(&["ls-tree", "-r", "-d", "-z", "--full-tree", commit])?.iter().filter_map(submodule).collect())
    }

    /// Those of `paths` that have a filter by the rules in the index, each with the filter's name.
    pub fn staged_filters<'a>(&self, paths: impl Iterator<Item = &'a str>) -> io::Result<BTreeMap<String, String>> {
        let answer = self.feed(&["check-attr", "--cached", "--stdin", "-z", "filter"], &with_nuls(paths))?;
        let fields: Vec<&str> = answer.split_terminator('\0').collect();
        let named =
            fields.as_chunks::<3>().0.iter().filter(|entry| !["unspecified", "unset", "set", ""].contains(&entry[2]));
        Ok(named.map(|entry| (entry[0].to_owned(), entry[2].to_owned())).collect())
    }

    /// Sets or clears a flag of these entries of the index.
    pub fn mark<'a>(&self, flag: &str, paths: impl IntoIterator<Item = &'a String>) -> io::Result<()> {
        let paths = with_nuls(paths.into_iter().map(String::as_str));
        if !paths.is_empty() {
            self.run_on(&["update-index", flag, "-z", "--stdin"], file_with(&paths)?)?;
        }
        Ok(())
    }
}

fn with_nuls<'a>(paths: impl Iterator<Item = &'a str>) -> Vec<u8> {
    paths.flat_map(|path| path.bytes().chain([0])).collect()
}

fn file_with(content: &[u8]) -> io::Result<File> {
    // It has no path, so a confined thread can make it too.
    let mut file = crate::system::file_in_memory()?;
    file.write_all(content)?;
    file.rewind()?;
    Ok(file)
}

fn finish(command: &mut Command, name: &str, good: &[i32]) -> io::Result<String> {
    let output = command.output().map_err(|error| io::Error::new(error.kind(), format!("cannot run git: {error}")))?;
    if !output.status.code().is_some_and(|code| good.contains(&code)) {
        return Err(io::Error::other(format!("git {name}: {:.1000}", String::from_utf8_lossy(&output.stderr).trim())));
    }
    let text = String::from_utf8_lossy(&output.stdout);
    Ok(text.strip_suffix('\n').unwrap_or(&text).to_owned())
}
