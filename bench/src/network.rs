//! Hosts on one switch, each behind a link of limited rate. A host is a set of anonymous namespaces, and no
//! route leads out of the network.

use std::ffi::OsStr;
use std::io::Read;
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::Context;

use crate::measure::output;

pub const COORDINATOR_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
pub const MOST_WORKERS: u8 = 250;

/// A link saves up this much of its time, so that it keeps its rate on a machine that is busy.
const BURST_SECONDS: f64 = 0.01;
/// A packet that would wait longer than this for its link is dropped.
const QUEUE_MILLISECONDS: u32 = 50;

/// The first process of a host. Names are looked up in the network's own list, and never on a server outside.
/// The shell outlives `cat`, because it has to reap the host's orphans.
const INIT: &str = r#"
hostname "$1"
mount --bind "$2" /etc/hosts
[ ! -e /etc/resolv.conf ] || mount --bind /dev/null /etc/resolv.conf
ip link set lo up
echo
cat
exit
"#;

pub fn worker_name(index: usize) -> String {
    format!("w{index}")
}

pub struct Network {
    coordinator: Host,
    workers: Vec<Host>,
    _switch: Host,
    _names: tempfile::NamedTempFile,
}

impl Network {
    pub fn start(workers: usize, link_mbit: u32) -> anyhow::Result<Self> {
        let names = std::iter::once("coordinator".to_owned()).chain((0..workers).map(worker_name));
        let addresses: Vec<(String, Ipv4Addr)> = names.zip(COORDINATOR_ADDRESS..).collect();
        let lines: String = addresses.iter().map(|(name, address)| format!("{address} {name}\n")).collect();
        let names = tempfile::NamedTempFile::new()?;
        std::fs::write(&names, format!("127.0.0.1 localhost\n{lines}"))?;

        let switch = Host::start("switch", Ipv4Addr::UNSPECIFIED, names.path())?;
        switch.configure("ip link add switch up type bridge")?;
        let mut hosts = Vec::new();
        for (name, address) in &addresses {
            let host = Host::start(name, *address, names.path())?;
            host.plug_into(&switch, link_mbit)?;
            hosts.push(host);
        }
        let coordinator = hosts.remove(0);
        Ok(Self { coordinator, workers: hosts, _switch: switch, _names: names })
    }

    pub fn coordinator(&self) -> &Host {
        &self.coordinator
    }

    pub fn workers(&self) -> &[Host] {
        &self.workers
    }
}

/// A host's first process ends when its standard input closes, and the kernel then kills every other process
/// of the host. So nothing is left even if the benchmark is killed.
pub struct Host {
    name: String,
    address: Ipv4Addr,
    unshare: Child,
}

impl Host {
    fn start(name: &str, address: Ipv4Addr, names: &Path) -> anyhow::Result<Self> {
        let unshare = Command::new("unshare")
            .args(["--net", "--uts", "--mount", "--pid", "--fork", "--mount-proc", "sh", "-ec", INIT, "-", name])
            .arg(names)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("unshare, of util-linux, did not start")?;
        let mut host = Self { name: name.to_owned(), address, unshare };
        let ready = host.unshare.stdout.as_mut().expect("it was started with a pipe");
        ready.read_exact(&mut [0]).with_context(|| format!("the namespaces of {name} could not be made"))?;
        Ok(host)
    }

    /// `tbf` limits only what a device sends, so both ends of the link have one.
    fn plug_into(&self, switch: &Host, link_mbit: u32) -> anyhow::Result<()> {
        let Self { name, address, unshare } = self;
        let burst_bytes = (f64::from(link_mbit) * 1e6 / 8.0 * BURST_SECONDS).max(16_384.0);
        let limit = format!("root tbf rate {link_mbit}mbit burst {burst_bytes:.0} latency {QUEUE_MILLISECONDS}ms");
        switch.configure(&format!(
            "ip link add {name} type veth peer name eth0 netns {pid}
             ip link set {name} master switch up
             tc qdisc add dev {name} {limit}",
            pid = unshare.id()
        ))?;
        self.configure(&format!(
            "ip address add {address}/24 dev eth0
             ip link set eth0 up
             tc qdisc add dev eth0 {limit}"
        ))
    }

    /// Enters only the network namespace, so that the script can name another host by its process id.
    fn configure(&self, script: &str) -> anyhow::Result<()> {
        output(self.nsenter().args(["sh", "-ec", script])).map(drop)
    }

    fn nsenter(&self) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(format!("--target={}", self.unshare.id())).arg("--net");
        command
    }

    /// Runs `program` on this host, in `folder`. Once started, it runs until it exits or the host ends.
    pub fn command(&self, program: impl AsRef<OsStr>, folder: &Path) -> Command {
        let mut command = self.nsenter();
        command.args(["--uts", "--mount"]).arg(format!("--pid=/proc/{}/ns/pid_for_children", self.unshare.id()));
        command.args(["env", "--chdir"]).arg(folder).arg(program);
        command
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn address(&self) -> Ipv4Addr {
        self.address
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        // Waiting closes the standard input first.
        self.unshare.wait().ok();
    }
}
