//! The arguments of the commands that set up a lab.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use fanwave_plan::{bytes_from_gb, millicores_from_cores};
use fanwave_proto::Role;
use fanwave_worker::{Confine, Declared, DeclaredGpu, Hours, PeerListen};

use super::{duration, id, positive};

#[derive(Args)]
pub struct Doctor {
    /// Also try this preset
    #[arg(long, value_name = "NAME")]
    pub agent: Option<String>,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "This machine's capacity, where it is not to be measured")]
pub struct Capacity {
    /// Cores
    #[arg(long, value_name = "N", value_parser = positive)]
    pub cpu: Option<f64>,
    #[arg(long, value_name = "N", value_parser = positive)]
    pub ram_gb: Option<f64>,
    #[arg(long, value_name = "N", value_parser = positive)]
    pub disk_gb: Option<f64>,
    /// A GPU; give it once for each
    #[arg(long, value_name = "NAME:VRAM_GB")]
    pub gpu: Vec<DeclaredGpu>,
    /// Something that units may ask for in needs.capabilities
    #[arg(long, value_name = "NAME", value_parser = id)]
    pub capability: Vec<String>,
}

impl Capacity {
    pub fn declared(&self) -> Declared {
        Declared {
            millicores: self.cpu.map(millicores_from_cores),
            ram_bytes: self.ram_gb.map(bytes_from_gb),
            disk_bytes: self.disk_gb.map(bytes_from_gb),
            gpus: self.gpu.clone(),
        }
    }
}

#[derive(Args)]
pub struct State {
    /// The coordinator's state folder
    #[arg(long, value_name = "DIR")]
    pub state: PathBuf,
}

#[derive(Args)]
pub struct Coordinator {
    #[command(flatten)]
    pub state: State,
    /// The address to serve on, such as 0.0.0.0:7420
    #[arg(long, value_name = "ADDR")]
    pub listen: String,
    /// The address that tickets carry [default: --listen, with this machine's name for 0.0.0.0]
    #[arg(long, value_name = "HOST:PORT", value_parser = host_and_port)]
    pub advertise: Option<String>,
    /// How long a silent worker keeps its units before they move
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = lease)]
    pub lease: Duration,
    /// Serve Prometheus metrics here, over plain HTTP and to anyone
    #[arg(long, value_name = "ADDR")]
    pub metrics: Option<String>,
}

#[derive(Args)]
pub struct Invite {
    /// worker, client or viewer. With several, each line starts with its role
    #[arg(required = true, value_name = "ROLE", value_parser = |role: &str| role.parse::<Role>().map_err(|_| "expected worker, client or viewer"))]
    pub roles: Vec<Role>,
    /// The coordinator's address as the holder reaches it [default: the one that the coordinator advertises]
    #[arg(long, value_name = "HOST:PORT", value_parser = host_and_port)]
    pub advertise: Option<String>,
    #[command(flatten)]
    pub state: State,
}

#[derive(Args)]
pub struct Revoke {
    /// The id that `invite` printed, or a role for all of its tickets [default: the ticket in
    /// --ticket-file or FANWAVE_TICKET]
    pub which: Option<String>,
    /// Only list the tickets
    #[arg(long, conflicts_with = "which")]
    pub list: bool,
    #[command(flatten)]
    pub state: State,
}

#[derive(Args)]
#[command(args_override_self = true)]
pub struct Worker {
    /// The worker's own folder [default: under FANWAVE_HOME]
    #[arg(long, value_name = "DIR")]
    pub state: Option<PathBuf>,
    /// [default: this machine's name]
    #[arg(long, value_parser = id)]
    pub name: Option<String>,
    /// When it takes work, in local time, such as "mon-fri 18:00-08:00, sat-sun"
    #[arg(long, value_name = "SPEC")]
    pub hours: Option<Hours>,
    /// A variable of the worker's own that units get too
    #[arg(long, value_name = "NAME")]
    pub pass_env: Vec<String>,
    /// The most that its cache of inputs holds, and likewise its built environments
    #[arg(long, value_name = "N", default_value_t = DEFAULT_CACHE_GB, value_parser = positive)]
    pub cache_gb: f64,
    /// Where other workers fetch from it, or off [default: a free port on the interface that leads to the coordinator]
    #[arg(long, value_name = "ADDR|off")]
    pub peer_listen: Option<PeerListen>,
    /// Which units are kept from the rest of this machine: models, all or none [default: models]
    #[arg(long, value_name = "WHICH", value_parser = |which: &str| which.parse::<Confine>().map_err(|_| "expected models, all or none"))]
    pub confine: Option<Confine>,
    /// Take nothing that would overrun this long, and then leave
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub time_limit: Option<Duration>,
    /// Leave after this long with nothing to do
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub idle_limit: Option<Duration>,
    /// Run a worker on each host of this file over ssh, until Ctrl-C. A line is a host as GNU parallel takes it, then any flags for its worker
    #[arg(long, value_name = "HOSTFILE", conflicts_with = "name")]
    pub ssh: Option<PathBuf>,
    #[arg(
        long,
        value_name = "CMD",
        default_value = "ssh",
        requires = "ssh",
        help = "The ssh to use, with any options"
    )]
    pub ssh_command: String,
    /// Read the ticket from standard input, and leave when that ends
    #[arg(long, hide = true)]
    pub attached: bool,
    /// The pool that has started it
    #[arg(long, hide = true)]
    pub pool: Option<String>,
    #[command(flatten)]
    pub capacity: Capacity,
}

pub const DEFAULT_CACHE_GB: f64 = 20.0;

fn host_and_port(text: &str) -> Result<String, &'static str> {
    let is_valid = text.len() <= 260
        && text.rsplit_once(':').is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok());
    is_valid.then(|| text.to_owned()).ok_or("expected HOST:PORT")
}

fn lease(text: &str) -> Result<Duration, String> {
    Some(duration(text)?).filter(|lease| lease.as_secs() >= 2).ok_or_else(|| "a lease is at least 2s".to_owned())
}
