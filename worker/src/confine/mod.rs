//! What a confined command may reach besides its own folders, and the variables that lead its tools there.

mod denials;
mod package_managers;
mod toolchains;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub(crate) use denials::Denials;
pub(crate) use package_managers::holds_a_login;
pub(crate) use toolchains::{of_path, of_program};

use crate::config::{Confine, Confinement, Widening};
use crate::system::{Access, Right};

const SYSTEM: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/etc",
    "/etc/resolv.conf",
    "/opt",
    "/nix/store",
    "/gnu/store",
    "/snap",
    "/proc",
    "/sys",
    "/var/lib/dpkg",
    "/var/lib/rpm",
    "/var/cache/fontconfig",
    "/run/current-system",
    "/home/linuxbrew",
];
/// Root could read these, and a worker's own user the last.
const SYSTEM_SECRETS: &[&str] = &[
    "/etc/shadow",
    "/etc/shadow-",
    "/etc/gshadow",
    "/etc/gshadow-",
    "/etc/ssh",
    "/etc/ssl/private",
    "/etc/pki/tls/private",
    "/etc/krb5.keytab",
    "/etc/munge",
    "/etc/kubernetes",
    "/etc/wireguard",
    "/etc/letsencrypt",
    "/etc/fanwave",
    "/etc/NetworkManager/system-connections",
];
const DEVICES: &[&str] = &[
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
    "/dev/tty",
    "/dev/ptmx",
    "/dev/pts",
    "/dev/shm",
];
const GPU_DEVICES: &[&str] = &["nvidia", "dri", "kfd", "dxg"];
/// The services that look up the names of users and hosts.
const NAME_SERVICES: &[&str] = &["/run/nscd", "/run/systemd/resolve", "/run/systemd/userdb", "/var/lib/sss/pipes"];

/// A toolchain that is installed while the worker runs is found after this long.
const KEPT_FOR: Duration = Duration::from_secs(10);

pub struct Policy {
    settings: Confinement,
    /// What the worker's commands inherit.
    inherited: Vec<(OsString, OsString)>,
    common: Mutex<Option<(Instant, Arc<Common>)>>,
}

/// What every confined command gets.
pub struct Common {
    access: Access,
    variables: Vec<(String, String)>,
}

impl Common {
    pub fn access(&self) -> &Access {
        &self.access
    }

    pub fn variables(&self) -> &[(String, String)] {
        &self.variables
    }
}

/// The worker's home folder, by its real path.
pub(crate) fn home() -> Option<PathBuf> {
    std::env::home_dir()?.canonicalize().ok()
}

impl Policy {
    pub fn new(settings: Confinement, inherited: Vec<(OsString, OsString)>) -> Self {
        Self { settings, inherited, common: Mutex::default() }
    }

    pub fn scope(&self) -> Confine {
        self.settings.scope
    }

    /// Becomes `FANWAVE_CACHE`. What a confined command writes must not reach one that is not confined.
    pub fn cache(&self) -> PathBuf {
        self.settings.folder.join("cache")
    }

    pub fn common(&self) -> std::io::Result<Arc<Common>> {
        let mut kept = self.common.lock().expect("no holder panics");
        if let Some((_, common)) = kept.as_ref().filter(|(since, _)| since.elapsed() < KEPT_FOR) {
            return Ok(common.clone());
        }
        let common = Arc::new(self.survey()?);
        *kept = Some((Instant::now(), common.clone()));
        Ok(common)
    }

    fn survey(&self) -> std::io::Result<Common> {
        let variable = |name: &str| self.inherited.iter().find(|(own, _)| own == name).map(|(_, value)| value.clone());
        let mut access = Access::default();
        self.allow_reading(&mut access, SYSTEM.iter().map(PathBuf::from));
        self.allow_reading(&mut access, toolchains::of_worker(&variable));
        access.allow("/etc", Right::List);
        let hidden = self.hidden();
        DEVICES.iter().for_each(|device| allow_all_but(&mut access, device.into(), Right::Write, &hidden));
        NAME_SERVICES.iter().for_each(|folder| access.allow(folder, Right::Connect));
        let prepared = package_managers::prepare(&self.cache(), &self.settings.folder.join("settings"), &variable)?;
        self.allow_reading(&mut access, prepared.readable);
        access.allow(self.cache().canonicalize()?, Right::Write);
        self.widen(&mut access, &self.settings.widening);
        // The owner may have chosen a cache, and allowed it.
        let is_allowed =
            |name: &str| variable(name).is_some_and(|path| access.right_to(path.as_ref()) == Some(Right::Write));
        let variables = prepared.variables.into_iter().filter(|(name, _)| !is_allowed(name)).collect();
        Ok(Common { access, variables })
    }

    /// For what nobody has asked for by name. It never gives the whole home folder.
    pub fn allow_reading(&self, access: &mut Access, paths: impl IntoIterator<Item = PathBuf>) {
        let mut hidden = self.hidden();
        hidden.extend(home());
        for path in paths.into_iter().filter_map(|path| path.canonicalize().ok()) {
            if !hidden.contains(&path) && access.right_to(&path) < Some(Right::Read) {
                allow_all_but(access, path, Right::Read, &hidden);
            }
        }
    }

    /// The worker's own secrets stay hidden in a wider folder. A folder that may be written is made if it is missing.
    pub fn widen(&self, access: &mut Access, widening: &Widening) {
        let hidden = self.hidden();
        let read = widening.read.iter().map(|path| (path, Right::Read));
        for (path, right) in read.chain(widening.write.iter().map(|path| (path, Right::Write))) {
            let in_home = path.strip_prefix("~").ok().zip(home()).map(|(rest, home)| home.join(rest));
            let path = in_home.as_ref().unwrap_or(path);
            if right == Right::Write && path.extension().is_none() && !path.exists() {
                std::fs::create_dir_all(path).ok();
            }
            if let Ok(path) = path.canonicalize() {
                allow_all_but(access, path, right, &hidden);
            }
        }
    }

    /// Whether a unit's `paths` may not name this real path: it holds the home folder or a secret, or is in a secret.
    pub fn guards(&self, path: &Path) -> bool {
        let hidden = self.hidden();
        hidden.iter().any(|secret| path.starts_with(secret))
            || hidden.into_iter().chain(home()).any(|secret| secret.starts_with(path))
    }

    /// Whether an error may name a setting for this real path. It must open neither the home folder nor fanwave's own.
    pub fn may_suggest(&self, path: &Path) -> bool {
        let home = home();
        let is_related =
            |secret: &PathBuf| secret.starts_with(path) || (path.starts_with(secret) && Some(secret) != home.as_ref());
        !self.hidden().iter().chain(&home).any(is_related)
    }

    fn hidden(&self) -> Vec<PathBuf> {
        let of_system = SYSTEM_SECRETS.iter().map(Path::new).filter(|path| is_a_readable_secret(path));
        let all = self.settings.secrets.iter().map(PathBuf::as_path).chain(of_system);
        all.filter_map(|path| path.canonicalize().ok()).collect()
    }
}

/// Where the files' own modes keep the worker's user out, one rule can cover all of `/etc`.
fn is_a_readable_secret(path: &Path) -> bool {
    rustix::process::geteuid().is_root() || path == "/etc/fanwave"
}

/// Landlock can only allow, so a folder that holds something hidden is allowed an entry at a time.
fn allow_all_but(access: &mut Access, path: PathBuf, right: Right, hidden: &[PathBuf]) {
    if !hidden.iter().any(|secret| *secret != path && secret.starts_with(&path)) {
        return access.allow(path, right);
    }
    for entry in path.read_dir().into_iter().flatten().flatten() {
        if !hidden.contains(&entry.path()) && entry.file_type().is_ok_and(|kind| !kind.is_symlink()) {
            allow_all_but(access, entry.path(), right, hidden);
        }
    }
}

/// For a command that has booked a GPU.
pub(crate) fn allow_gpus(access: &mut Access) {
    for entry in Path::new("/dev").read_dir().into_iter().flatten().flatten() {
        if GPU_DEVICES.iter().any(|start| entry.file_name().to_string_lossy().starts_with(start)) {
            access.allow(entry.path(), Right::Write);
        }
    }
    // CUDA names its threads there. Root could change the kernel's settings with the same right.
    if !rustix::process::geteuid().is_root() {
        access.allow("/proc", Right::WriteFiles);
    }
}
