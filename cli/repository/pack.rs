//! The folder that stands for the repository on a worker: the base's objects, and the user's rules for files.

use std::fs;
use std::path::{Path, PathBuf};

use fanwave_worker::git::Git;
use fanwave_worker::worktree::{GLOBAL_ATTRIBUTES, INFO_ATTRIBUTES, INFO_EXCLUDE, SHALLOW};

use super::Repository;
use crate::show::{note, some};

struct Submodule {
    /// From the outermost root.
    path: String,
    commit: String,
    /// Absent unless it is checked out here, and has that commit.
    git: Option<Git>,
}

impl Repository {
    /// Writes what a worker needs into `folder`: the objects that `base` reaches, and no others.
    pub fn pack(&self, base: &str, folder: &Path) -> anyhow::Result<()> {
        fs::create_dir_all(folder.join("pack"))?;
        add_pack(&self.git, &["--revs"], base, folder)?;
        for Submodule { commit, git, .. } in self.submodules(&self.git, base, "")? {
            if let Some(git) = git {
                add_pack(&git, &[], &git.run(&["rev-list", "--objects", "--no-walk", &commit])?, folder)?;
            }
        }
        self.filtered_files(base)?.write(folder)?;
        let read = |file: Option<PathBuf>| file.and_then(|file| fs::read(file).ok()).unwrap_or_default();
        let inner = |name: &str| self.git.inner_path(name).ok();
        let ignored = [read(self.global_file("core.excludesFile", "ignore")), read(inner("info/exclude"))];
        fs::write(folder.join(INFO_EXCLUDE), ignored.join(&b'\n'))?;
        fs::write(folder.join(INFO_ATTRIBUTES), read(inner("info/attributes")))?;
        fs::write(folder.join(GLOBAL_ATTRIBUTES), read(self.global_file("core.attributesFile", "attributes")))?;
        let shallow = self.git.inner_path(SHALLOW)?;
        if shallow.exists() {
            fs::copy(shallow, folder.join(SHALLOW))?;
        }
        Ok(())
    }

    /// The file that `setting` names, or else the one of that `name` among the user's git settings.
    fn global_file(&self, setting: &str, name: &str) -> Option<PathBuf> {
        let configured = self.git.run(&["config", "--path", setting]).ok().map(|path| self.root.join(path));
        configured.or_else(|| Some(dirs::config_dir()?.join("git").join(name)))
    }

    /// Those of `commit` in the repository at `prefix`, and theirs in turn.
    fn submodules(&self, git: &Git, commit: &str, prefix: &str) -> anyhow::Result<Vec<Submodule>> {
        let mut all = Vec::new();
        for (path, commit) in git.submodules(commit)? {
            let path = format!("{prefix}{path}");
            let folder = self.root.join(&path);
            let git = Some(Git::users(&folder)).filter(|git| folder.join(".git").exists() && git.has(&commit));
            if let Some(git) = &git {
                all.extend(self.submodules(git, &commit, &format!("{path}/"))?);
            }
            all.push(Submodule { path, commit, git });
        }
        Ok(all)
    }

    pub(super) fn announce_submodules(&self, base: &str) -> anyhow::Result<()> {
        let (mut absent, mut edited) = (Vec::new(), Vec::new());
        for Submodule { path, git, .. } in self.submodules(&self.git, base, "")? {
            match git {
                None => absent.push(path),
                Some(git) if !git.run(&["status", "--porcelain"])?.is_empty() => edited.push(path),
                Some(_) => {}
            }
        }
        if !absent.is_empty() {
            note(format_args!("Left out, as submodules that are not checked out: {}", some(&absent, absent.len())));
        }
        if !edited.is_empty() {
            note(format_args!("Left out: the uncommitted changes inside {}", some(&edited, edited.len())));
        }
        Ok(())
    }
}

fn add_pack(git: &Git, flags: &[&str], wanted: &str, folder: &Path) -> anyhow::Result<()> {
    // git renames a pack from its folder of objects to its place, which fails between file systems.
    let git = git.clone().writing_objects_to(folder)?;
    let prefix = folder.join("pack/pack").display().to_string();
    let args = [&["pack-objects", "--quiet", "--delta-base-offset"], flags, &[&prefix]].concat();
    git.feed(&args, format!("{wanted}\n").as_bytes())?;
    Ok(())
}
