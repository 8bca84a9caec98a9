//! A repository in a few pages, for a model that plans work on it.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::Repository;

const PATHS_LISTED: usize = 600;
const FILE_BYTES: usize = 8 << 10;
const ALL_FILES_BYTES: usize = 64 << 10;
/// What says how a project is worked on, built and tested, by how its path starts in lower case. The first matter most.
const TELLING: &[&str] = &[
    "readme",
    "agents.md",
    "claude.md",
    "gemini.md",
    "contributing",
    "makefile",
    "justfile",
    "cargo.toml",
    "package.json",
    "pyproject.toml",
    "go.mod",
    "cmakelists.txt",
    "pom.xml",
    "build.gradle",
    "gemfile",
    "tox.ini",
    ".github/workflows/",
    ".gitlab-ci.yml",
];

impl Repository {
    pub fn has_commits(&self) -> bool {
        self.head().is_ok()
    }

    /// It quotes only what is committed.
    pub fn survey(&self) -> anyhow::Result<String> {
        let head = self.head()?;
        let paths = self.git.list(&["ls-tree", "-r", "-z", "--name-only", &head])?;
        let mut out = format!("# Its {} files\n\n{}\n", paths.len(), outline(&paths));
        writeln!(
            out,
            "# Its latest commits\n\n{}\n",
            self.git.run(&["log", "-8", "--no-show-signature", "--format=%s"])?
        )?;
        let end = out.len() + ALL_FILES_BYTES;
        let is_telling = |start: &str, path: &str| {
            let rest = path.to_lowercase().strip_prefix(start).map(String::from);
            rest.is_some_and(|rest| !rest.contains('/') && !rest.ends_with(".lock"))
        };
        for path in TELLING.iter().flat_map(|start| paths.iter().filter(|path| is_telling(start, path))) {
            let content = self.git.run(&["cat-file", "blob", &format!("{head}:{path}")]).unwrap_or_default();
            if out.len() < end && !content.contains('\0') {
                writeln!(out, "# {path}\n\n{}\n", &content[..content.floor_char_boundary(FILE_BYTES)])?;
            }
        }
        Ok(out)
    }
}

/// The paths to the greatest depth at which they are few enough. A deeper folder stands for its files.
fn outline(paths: &[String]) -> String {
    let to_depth = |depth: usize| {
        let mut entries = BTreeMap::new();
        for path in paths {
            let end = path.match_indices('/').nth(depth).map_or(path.len(), |(at, _)| at + 1);
            *entries.entry(&path[..end]).or_insert(0) += 1;
        }
        entries
    };
    let entries =
        (1..12).rev().map(to_depth).find(|entries| entries.len() <= PATHS_LISTED).unwrap_or_else(|| to_depth(0));
    let line = |(path, files): (&&str, &usize)| {
        if path.ends_with('/') { format!("{path} ({files} files)\n") } else { format!("{path}\n") }
    };
    entries.iter().take(PATHS_LISTED).map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_tree_with_too_many_files_is_summed_up() {
        let paths = |count: usize| (0..count).map(|n| format!("src/deep/{n}.rs")).collect::<Vec<_>>();
        assert_eq!(outline(&paths(PATHS_LISTED)).lines().count(), PATHS_LISTED);
        assert_eq!(outline(&paths(PATHS_LISTED + 1)), "src/deep/ (601 files)\n");
    }
}
