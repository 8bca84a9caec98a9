//! A lab of network namespaces on one switch, each host behind a slow link. It takes root.

use std::process::Command;

use crate::namespaces::sh;
use crate::rig::*;

/// Of each link, both ways.
const BYTES_PER_SECOND: u64 = 10_000_000;

/// Host 0 has the coordinator and the client. Worker `wN` is on host N.
pub struct Switch {
    name: String,
    hosts: usize,
}

impl Switch {
    pub fn lab(workers: usize) -> (Self, Rig) {
        let switch = Self { name: format!("fanwave-{:x}", fastrand::u32(..)), hosts: workers + 1 };
        let hub = format!("{}-switch", switch.name);
        let shape = format!("root tbf rate {BYTES_PER_SECOND}bps burst 64kb latency 50ms");
        sh(&format!("ip netns add {hub}; ip -n {hub} link add switch type bridge; ip -n {hub} link set switch up"));
        for n in 0..switch.hosts {
            let host = switch.host(n);
            sh(&format!(
                "ip netns add {host}; ip -n {hub} link add port{n} type veth peer name cable netns {host}
                 ip -n {hub} link set port{n} master switch up; tc -n {hub} qdisc add dev port{n} {shape}
                 ip -n {host} addr add 192.0.2.{}/24 dev cable; ip -n {host} link set lo up
                 ip -n {host} link set cable up; tc -n {host} qdisc add dev cable {shape}",
                n + 1
            ));
        }
        let mut rig = Rig::new();
        rig.wrapper = ["ip", "netns", "exec", &switch.host(0)].map(String::from).into();
        rig.open_lab("--listen 192.0.2.1:7420 --lease 4s");
        (1..=workers).for_each(|n| switch.start_worker(&mut rig, n));
        (switch, rig)
    }

    fn host(&self, n: usize) -> String {
        format!("{}-{n}", self.name)
    }

    pub fn start_worker(&self, rig: &mut Rig, n: usize) {
        let name = format!("w{n}");
        rig.join(&name, &mut rig.worker_command(&["ip", "netns", "exec", &self.host(n)], &name, "--cpu 1"));
    }

    /// Kills a worker, and removes its disk.
    pub fn destroy(&self, rig: &mut Rig, n: usize) {
        rig.workers.remove(&format!("w{n}"));
        until("its disk is gone", || std::fs::remove_dir_all(rig.state(&format!("w{n}"))).is_ok());
    }

    /// `direction` is `rx` or `tx`.
    pub fn bytes(&self, n: usize, direction: &str) -> u64 {
        let file = format!("/sys/class/net/cable/statistics/{direction}_bytes");
        let printed =
            Process::start(Command::new("ip").args(["netns", "exec", &self.host(n), "cat", &file])).wait().exits(0);
        printed.out.trim().parse().unwrap()
    }

    /// A firewall on host `n` drops new connections with all but the coordinator, at the `input` or the `output` hook.
    pub fn block_peers(&self, n: usize, hook: &str) {
        let other = if hook == "input" { "saddr" } else { "daddr" };
        let rules = format!(
            "add table ip wall; add chain ip wall {hook} {{ type filter hook {hook} priority 0; }}; \
             add rule ip wall {hook} ip {other} != 192.0.2.1 tcp flags == syn drop"
        );
        sh(&format!("ip netns exec {} nft '{rules}'", self.host(n)));
    }
}

impl Drop for Switch {
    fn drop(&mut self) {
        let hosts = (0..self.hosts).map(|n| self.host(n)).chain([format!("{}-switch", self.name)]);
        sh(&hosts.map(|host| format!("ip netns del {host};")).collect::<String>());
    }
}
