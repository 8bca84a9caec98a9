//! Caches that confined commands may write, and the user's settings for mirrors without any login in them.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::home;
use crate::git::Git;

/// Each variable, and its folder in the cache. pip, Go's builds, Hugging Face and many more follow the first.
const CACHES: &[(&str, &str)] = &[
    ("XDG_CACHE_HOME", "xdg"),
    ("CARGO_HOME", "cargo"),
    ("UV_CACHE_DIR", "uv"),
    ("PIP_CACHE_DIR", "pip"),
    ("npm_config_cache", "npm"),
    ("npm_config_store_dir", "pnpm"),
    ("YARN_GLOBAL_FOLDER", "yarn"),
    ("BUN_INSTALL_CACHE_DIR", "bun"),
    ("GOPATH", "go"),
    ("GRADLE_USER_HOME", "gradle"),
    ("CCACHE_DIR", "ccache"),
    ("CUDA_CACHE_PATH", "cuda"),
    ("TRITON_HOME", "triton"),
    ("MPLCONFIGDIR", "matplotlib"),
];

/// Each file under the home folder, and the variable that names another in its place.
const SETTINGS: &[(&str, &str)] = &[
    (".npmrc", "npm_config_userconfig"),
    (".config/pip/pip.conf", "PIP_CONFIG_FILE"),
    (".pip/pip.conf", "PIP_CONFIG_FILE"),
    (".config/uv/uv.toml", "UV_CONFIG_FILE"),
];

#[derive(Default)]
pub(super) struct Prepared {
    pub readable: Vec<PathBuf>,
    pub variables: Vec<(String, String)>,
}

impl Prepared {
    fn set(&mut self, name: &str, path: &Path) {
        self.variables.push((name.into(), path.display().to_string()));
    }
}

/// Whether a line of settings, or a variable with its value, may hold a password or a token.
pub fn holds_a_login(line: &str) -> bool {
    let line = line.to_lowercase();
    let name = line.rsplit_once('=').map_or("", |(name, _)| name);
    let has_user = |address: &str| address.split(['/', ' ']).next().is_some_and(|host| host.contains('@'));
    let has_a_login_in_an_address =
        ["http://", "https://"].iter().any(|scheme| line.split(scheme).skip(1).any(has_user));
    ["token", "password", "secret", "_auth"].iter().any(|word| name.contains(word)) || has_a_login_in_an_address
}

/// `copies` is a folder that no confined command can write.
pub(super) fn prepare(
    cache: &Path,
    copies: &Path,
    variable: &dyn Fn(&str) -> Option<OsString>,
) -> io::Result<Prepared> {
    [cache, copies].into_iter().try_for_each(fs::create_dir_all)?;
    let mut prepared = Prepared { readable: vec![copies.into()], ..Prepared::default() };
    CACHES.iter().for_each(|(name, folder)| prepared.set(name, &cache.join(folder)));
    prepared.variables.push(("MAVEN_OPTS".into(), format!("-Dmaven.repo.local={}", cache.join("maven").display())));
    prepared.set("GIT_CONFIG_GLOBAL", &replace(&copies.join("gitconfig"), &git_settings())?);
    let Some(home) = home() else { return Ok(prepared) };
    for (name, variable) in SETTINGS {
        let Ok(text) = fs::read_to_string(home.join(name)) else { continue };
        if text.lines().any(holds_a_login) {
            let harmless: String = text.split_inclusive('\n').filter(|line| !holds_a_login(line)).collect();
            prepared.set(variable, &replace(&copies.join(name.replace('/', "-")), &harmless)?);
        } else {
            prepared.readable.push(home.join(name));
        }
    }
    // Cargo also looks for its settings above the folder that it runs in, and stops if it cannot read them.
    for folder in [home.join(".cargo")].into_iter().chain(variable("CARGO_HOME").map(PathBuf::from)).rev() {
        for file in ["config.toml", "config"].map(|name| folder.join(name)) {
            if fs::read_to_string(&file).is_ok_and(|text| !text.lines().any(holds_a_login)) {
                let _a_unit_may_have_spoilt_the_cache = link_cargo_settings(&file, &cache.join("cargo"));
                prepared.readable.push(file);
            }
        }
    }
    if variable("UV_PYTHON_INSTALL_DIR").is_none() && !home.join(".local/share/uv/python").exists() {
        prepared.set("UV_PYTHON_INSTALL_DIR", &cache.join("uv-python"));
    }
    Ok(prepared)
}

fn link_cargo_settings(settings: &Path, cargo_home: &Path) -> io::Result<()> {
    fs::create_dir_all(cargo_home)?;
    if cargo_home.is_symlink() { Ok(()) } else { std::os::unix::fs::symlink(settings, cargo_home.join("config.toml")) }
}

/// git stops at settings that it cannot read, and the user's may hold a token. Only the user's name is passed on.
fn git_settings() -> String {
    let mut text = "[core]\nexcludesFile = /dev/null\nattributesFile = /dev/null\n[user]\n".to_owned();
    for key in ["name", "email"] {
        if let Ok(value) = Git::users("/".as_ref()).run(&["config", "--global", &format!("user.{key}")]) {
            text += &format!("{key} = {}\n", serde_json::Value::from(value));
        }
    }
    text
}

/// Other workers on the machine may be reading the file.
fn replace(path: &Path, text: &str) -> io::Result<PathBuf> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(text.as_bytes())?;
    file.persist(path)?;
    Ok(path.into())
}
