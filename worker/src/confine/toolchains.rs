//! Finding the folders that the programs on a `PATH` need.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::home;
use crate::variables::CERTIFICATES;

/// Beside a `bin` there may be a project's sources or a login, so only these are taken for a toolchain's.
const PARTS: &[&str] = &["bin", "lib", "lib64", "libexec", "include", "share"];
/// A folder with one of these is a toolchain and nothing else.
const MARKS: &[&str] = &["pyvenv.cfg", "conda-meta"];
/// Where version managers keep their toolchains, under the home folder. Their programs on `PATH` only lead there.
const MANAGED: &[&str] = &[
    ".rustup",
    ".pyenv",
    ".rbenv",
    ".nvm",
    ".volta",
    ".asdf",
    ".sdkman",
    ".ghcup",
    ".juliaup",
    "sdk",
    ".local/share/mise",
    ".local/share/uv/python",
];
/// These name toolchains that may be anywhere.
const VARIABLES: &[&str] =
    &["RUSTUP_HOME", "PYENV_ROOT", "NVM_DIR", "JAVA_HOME", "GOROOT", "CUDA_HOME", "UV_PYTHON_INSTALL_DIR"];
/// Their thousands of links are not looked at.
const OF_THE_SYSTEM: &[&str] = &["/usr/bin", "/usr/sbin", "/bin", "/sbin"];

pub(super) fn of_worker(variable: &dyn Fn(&str) -> Option<OsString>) -> Vec<PathBuf> {
    let mut found = of_path(variable);
    found.extend(home().into_iter().flat_map(|home| MANAGED.iter().map(move |folder| home.join(folder))));
    found
}

/// What these variables lead to. They must be the worker's owner's, and never a unit's.
pub fn of_path(variable: &dyn Fn(&str) -> Option<OsString>) -> Vec<PathBuf> {
    let mut found: Vec<PathBuf> =
        VARIABLES.iter().chain(CERTIFICATES).filter_map(|name| variable(name)).map(PathBuf::from).collect();
    for folder in std::env::split_paths(&variable("PATH").unwrap_or_default()) {
        if folder.is_relative() || OF_THE_SYSTEM.iter().any(|own| folder == Path::new(own)) {
            continue;
        }
        found.extend(beside(&folder));
        let links = folder.read_dir().into_iter().flatten().flatten().filter(|entry| entry.path().is_symlink());
        found.extend(links.flat_map(|link| of_program(&link.path())));
        found.push(folder);
    }
    found.retain(|path| path.is_absolute());
    found.sort_unstable();
    found.dedup();
    found
}

/// The program's own file, and the package or the toolchain that it is part of.
pub fn of_program(program: &Path) -> Vec<PathBuf> {
    let Some(file) = program.canonicalize().ok().filter(|file| file.is_file()) else { return Vec::new() };
    let packages = file.ancestors().filter(|folder| folder.ends_with("node_modules")).last().map(PathBuf::from);
    let mut found = file.parent().map(beside).unwrap_or_default();
    found.extend(packages);
    found.push(file);
    found
}

fn beside(folder: &Path) -> Vec<PathBuf> {
    let prefix = folder.parent().filter(|_| folder.file_name() == Some(OsStr::new("bin")));
    let Some(prefix) = prefix.filter(|prefix| prefix.canonicalize().ok() != home()) else { return Vec::new() };
    if MARKS.iter().any(|mark| prefix.join(mark).exists()) {
        return vec![prefix.into()];
    }
    // `~/.local/share` holds other programs' data, with their logins.
    let parts = PARTS.iter().filter(|part| **part != "share" || !prefix.ends_with(".local"));
    parts.map(|part| prefix.join(part)).collect()
}
