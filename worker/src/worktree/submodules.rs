//! Submodules in a worktree. Units may read them, and a writer that changes one fails, as a branch
//! of the outer repository cannot hold that change.

use std::fs;
use std::io;
use std::path::Path;

use super::fault::{Fault, some};
use super::objects::{Objects, SHALLOW};
use crate::git::Git;

/// Checks out each submodule of the repository at `folder` whose commit was sent.
pub fn check_out(git: &Git, folder: &Path, objects: &Objects) -> io::Result<()> {
    for (path, commit) in git.submodules("HEAD")? {
        if !git.has(&commit) {
            continue;
        }
        let folder = folder.join(path);
        let repository = folder.join(".git");
        fs::create_dir_all(&folder)?;
        objects.initialise(&folder, &repository, objects.folder())?;
        fs::write(repository.join(SHALLOW), format!("{commit}\n"))?;
        let inner = Git::isolated(&folder);
        inner.run(&["checkout", "--quiet", "--detach", &commit])?;
        check_out(&inner, &folder, objects)?;
    }
    Ok(())
}

/// Fails if the unit has changed a submodule. Removing a whole one is an ordinary change.
pub fn require_unchanged(git: &Git, root: &Path, private: &Path) -> Result<(), Fault> {
    let mut kept = Vec::new();
    for (path, commit) in git.submodules("HEAD")? {
        if !root.join(&path).symlink_metadata().is_ok_and(|found| found.is_dir()) {
            continue;
        }
        let changed = changes_inside(root, private, &path, &commit)?;
        if !changed.is_empty() {
            return Err(Fault::Submodule { submodule: path, changed: some(&changed) });
        }
        kept.push(path);
    }
    // `git add` would otherwise run git inside each, with settings that the unit may have written.
    Ok(git.mark("--skip-worktree", &kept)?)
}

/// How the submodule at `path` differs from `commit`. A folder that never had its files must be empty.
fn changes_inside(root: &Path, private: &Path, path: &str, commit: &str) -> io::Result<Vec<String>> {
    let folder = root.join(path);
    let mut git = Git::isolated(&folder)
        .with("GIT_DIR", private)
        .with("GIT_WORK_TREE", &folder)
        .with("GIT_INDEX_FILE", private.join("submodule-index"));
    if folder.join(".git").exists() {
        let own = Git::isolated(&folder);
        if own.run(&["rev-parse", "HEAD"]).ok().as_deref() != Some(commit) {
            return Ok(vec!["its commit".to_owned()]);
        }
        // The unit may have fetched a submodule that was not sent.
        git = git.also_reading(&own.inner_path("objects")?);
    }
    let has_commit = git.has(commit);
    git.run(&["read-tree", if has_commit { commit } else { "--empty" }])?;
    let mut differing = git.list(&["ls-files", "--modified", "--others", "--exclude-standard", "-z"])?;
    differing.retain(|file| !is_as_committed(&git, &folder, file));
    let mut changed: Vec<String> = differing.iter().map(|file| format!("{path}/{file}")).collect();
    if has_commit && changed.is_empty() {
        for (inner, commit) in git.submodules(commit)? {
            changed.extend(changes_inside(root, private, &format!("{path}/{inner}"), &commit)?);
        }
    }
    Ok(changed)
}

/// git calls a file modified if it was committed with line ends that its attributes would change.
fn is_as_committed(git: &Git, folder: &Path, file: &str) -> bool {
    let Ok(found) = folder.join(file).symlink_metadata() else { return false };
    let mode = if std::os::unix::fs::MetadataExt::mode(&found) & 0o100 == 0 { "100644" } else { "100755" };
    let staged = git.run(&["ls-files", "--stage", "--", &format!(":(literal){file}")]).unwrap_or_default();
    let has_its_bytes = |object: String| staged.starts_with(&format!("{mode} {object}"));
    !staged.is_empty() && git.run(&["hash-object", "--no-filters", "--", file]).is_ok_and(has_its_bytes)
}
