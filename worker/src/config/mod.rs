//! What a worker's owner decides.

mod settings;

use std::ffi::OsString;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;

use fanwave_blobs::Store;
use fanwave_plan::bytes_from_gb;
use serde::{Deserialize, Serialize};

pub use settings::{Confine, Confinement, Containers, Settings, Widening};

use crate::hours::Hours;
use crate::runners::Runners;
use crate::variables::is_basic;

pub struct Config {
    pub name: String,
    pub state: PathBuf,
    pub declared: Declared,
    pub capabilities: Vec<String>,
    pub runners: Runners,
    pub hours: Option<Hours>,
    pub loan: Loan,
    /// Whether it takes any run's work.
    pub shared: bool,
    /// The run whose local units it takes, and where their private blobs are.
    pub submitter_of: Option<(u64, Store)>,
    /// It joins only to be known, and takes no work, for this reason.
    pub paused: Option<String>,
    pub inherit: Inherit,
    /// The most that its cache of inputs holds, beyond what attempts are using.
    pub cache_bytes: u64,
    /// Becomes `FANWAVE_CACHE`.
    pub unit_cache: PathBuf,
    /// Where workers that share this machine's GPUs claim them from each other.
    pub gpu_locks: Option<PathBuf>,
    pub peer_listen: PeerListen,
    /// Where its units' environments are built.
    pub environments: PathBuf,
    pub containers: Containers,
    pub confinement: Confinement,
}

/// Where a worker serves other workers.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum PeerListen {
    /// On the interface by which it reaches the coordinator, at any free port.
    #[default]
    Auto,
    At(SocketAddr),
    Off,
}

impl FromStr for PeerListen {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.eq_ignore_ascii_case("off") {
            return Ok(Self::Off);
        }
        let address = text.parse().or_else(|_| text.parse().map(|ip: IpAddr| SocketAddr::new(ip, 0)));
        address.map(Self::At).map_err(|_| "expected IP:PORT, an IP for any free port, or off")
    }
}

/// The terms of a worker that is there for a while only.
#[derive(Clone, Default)]
pub struct Loan {
    pub pool: Option<String>,
    /// It takes nothing that would overrun this, and leaves then.
    pub time_limit: Option<std::time::Duration>,
    /// It leaves once it has had nothing to do for this long.
    pub idle_limit: Option<std::time::Duration>,
}

/// Capacity that is stated, and therefore not measured.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Declared {
    pub millicores: Option<u64>,
    pub ram_bytes: Option<u64>,
    pub disk_bytes: Option<u64>,
    pub gpus: Vec<DeclaredGpu>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeclaredGpu {
    pub name: String,
    pub vram_bytes: u64,
}

impl FromStr for DeclaredGpu {
    type Err = &'static str;
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parsed = text.rsplit_once(':').and_then(|(name, gb)| Some((name, gb.trim().parse::<f64>().ok()?)));
        let (name, gb) = parsed
            .filter(|(name, gb)| !name.is_empty() && *gb > 0.0 && *gb < 1e6)
            .ok_or("expected NAME:VRAM_GB, such as rtx4090:24")?;
        Ok(Self { name: name.into(), vram_bytes: bytes_from_gb(gb) })
    }
}

/// A unit that runs fanwave must not pass its own item on to the units that it starts.
const NEVER: &[&str] = &["FANWAVE_TICKET", "FANWAVE_ITEM", "FANWAVE_FAILED_ITEMS", "FANWAVE_SUBPLAN", "FANWAVE_ENV"];

/// Which of the worker's own variables its units get.
pub enum Inherit {
    /// The worker is the user's own shell. Of the runners' keys, units get only those listed.
    Everything(Vec<String>),
    /// The basic ones, and these.
    Listed(Vec<String>),
}

impl Inherit {
    pub(crate) fn passed_by_name(&self) -> Vec<(String, String)> {
        let (Self::Everything(listed) | Self::Listed(listed)) = self;
        let passed = listed.iter().filter(|name| !NEVER.iter().any(|never| name.starts_with(never)));
        passed.filter_map(|name| Some((name.clone(), std::env::var(name).ok()?))).collect()
    }

    pub(crate) fn variables(&self, runners: &Runners) -> Vec<(OsString, OsString)> {
        let passes = |name: &str, value: &str| match self {
            _ if NEVER.iter().any(|never| name.starts_with(never)) => false,
            Self::Everything(listed) | Self::Listed(listed) if listed.iter().any(|listed| listed == name) => true,
            Self::Everything(_) => is_basic(name) || !runners.have_key_in(name, value),
            Self::Listed(_) => is_basic(name),
        };
        std::env::vars_os().filter(|(name, value)| passes(&name.to_string_lossy(), &value.to_string_lossy())).collect()
    }
}
