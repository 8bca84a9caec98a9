//! Telling `paths` that are written in place from those that git tracks, which need a worktree.

use std::collections::HashSet;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use fanwave_plan::{Plan, real_path};

pub fn refusals(plan: &Plan, dir: &Path) -> anyhow::Result<Option<String>> {
    let mut paths = plan.units.iter().flat_map(|unit| unit.paths.iter().map(move |path| (unit, path))).peekable();
    let Some(root) = paths.peek().and_then(|_| repository(dir)) else { return Ok(None) };
    let inside: Vec<_> = paths
        .map(|(unit, path)| (unit, path, real_path(Path::new(path))))
        .filter(|(.., real)| real.starts_with(&root))
        .collect();
    let mut asked = tempfile::tempfile()?;
    // A rule such as `build/` covers a folder that does not exist yet only if it is asked about as one.
    asked.write_all(
        inside.iter().map(|(.., real)| format!("{0}\0{0}/\0", real.display())).collect::<String>().as_bytes(),
    )?;
    asked.rewind()?;
    let answer =
        Command::new("git").current_dir(&root).args(["check-ignore", "--stdin", "-z"]).stdin(asked).output()?.stdout;
    let answer = String::from_utf8_lossy(&answer);
    let ignored: HashSet<&Path> = answer.split('\0').map(Path::new).collect();
    Ok(inside.iter().find(|(.., real)| !ignored.contains(real.as_path())).map(|(unit, path, _)| {
        format!(
            "{}: `paths` has {path:?}, which git tracks or would track, and worktree writers cannot run yet",
            unit.id
        )
    }))
}

fn repository(dir: &Path) -> Option<PathBuf> {
    let output = Command::new("git").current_dir(dir).args(["rev-parse", "--show-toplevel"]).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim_end().into())
}
