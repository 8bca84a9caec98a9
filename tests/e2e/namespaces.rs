//! Faults that take root to cause: a cut cable between network namespaces, and a full disk.

use std::path::PathBuf;
use std::process::Command;

use serde_json::json;

use crate::rig::*;

pub fn sh(script: &str) {
    Process::start(Command::new("sh").args(["-ec", script])).wait().exits(0);
}

/// Moves this thread, and all that it starts from now on, to a new network that has loopback alone.
pub fn leave_the_network() {
    let name = format!("fanwave-alone-{:x}", fastrand::u32(..));
    sh(&format!("ip netns add {name}; ip -n {name} link set lo up"));
    let network = std::fs::File::open(format!("/run/netns/{name}")).unwrap();
    rustix::thread::move_into_link_name_space(std::os::fd::AsFd::as_fd(&network), None).unwrap();
    sh(&format!("ip netns del {name}"));
}

/// Two network namespaces, joined by one cable.
pub struct Hosts {
    near: String,
    far: String,
}

impl Hosts {
    pub fn new() -> Self {
        let [near, far] = ["near", "far"].map(|side| format!("fanwave-{side}-{:x}", fastrand::u32(..)));
        sh(&format!(
            "ip netns add {near}; ip netns add {far}; ip -n {near} link add cable type veth peer name cable netns {far}"
        ));
        for (host, address) in [(&near, 1), (&far, 2)] {
            sh(&format!(
                "ip -n {host} addr add 192.0.2.{address}/24 dev cable; ip -n {host} link set lo up; ip -n {host} link set cable up"
            ));
        }
        Self { near, far }
    }

    /// Its coordinator and its commands run on the near host.
    pub fn lab(&self, lease: &str) -> Rig {
        let mut rig = Rig::new();
        rig.wrapper = ["ip", "netns", "exec", &self.near].map(String::from).into();
        rig.open_lab(&format!("--listen 192.0.2.1:7420 --lease {lease}"));
        rig
    }

    pub fn add_far_worker(&self, rig: &mut Rig, flags: &str) {
        rig.join("far", &mut rig.worker_command(&["ip", "netns", "exec", &self.far], "far", flags));
    }

    /// Packets vanish, and neither end is told.
    pub fn cut(&self, is_cut: bool) {
        let drop = "add table ip cut; add chain ip cut in { type filter hook input priority 0; policy drop; }; add chain ip cut out { type filter hook postrouting priority 0; policy drop; }";
        sh(&format!("ip netns exec {} nft '{}'", self.far, if is_cut { drop } else { "delete table ip cut" }));
    }
}

impl Drop for Hosts {
    fn drop(&mut self) {
        sh(&format!("ip netns del {}; ip netns del {}", self.near, self.far));
    }
}

/// A run whose two units are on the far worker, with a spare worker beside the coordinator.
fn run_across(hosts: &Hosts, lease: &str) -> (Rig, Process) {
    let mut rig = hosts.lab(lease);
    rig.add_worker("spare --cpu 4");
    hosts.add_far_worker(&mut rig, "--cpu 2");
    let run = "echo $FANWAVE_WORKER | tee -a $HERE/$FANWAVE_UNIT > $FANWAVE_UNIT; until [ -e $HERE/$FANWAVE_WORKER-may-end -o ! -d $HERE ]; do sleep 0.05; done";
    rig.map(
        json!([{"id": "plain", "outputs": ["plain"], "run": run}, {"id": "once", "irreversible": true, "run": run}]),
    );
    let run = rig.start("run map.json --json --out out --approve once");
    ["plain", "once"].iter().for_each(|unit| drop(rig.await_file(unit)));
    (rig, run)
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_partition_shorter_than_the_lease_reruns_nothing() {
    let hosts = Hosts::new();
    let (rig, run) = run_across(&hosts, "30s");
    hosts.cut(true);
    rig.write("far-may-end", "");
    until("the cut is noticed", || rig.worker("far")["state"] == "unreachable");
    hosts.cut(false);
    run.wait().exits(0);
    assert_eq!([rig.read("plain"), rig.read("once"), rig.read("out/plain")], ["far\n"; 3]);
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_longer_one_moves_the_work_and_rejects_the_stale_result() {
    let hosts = Hosts::new();
    let (rig, run) = run_across(&hosts, "4s");
    hosts.cut(true);
    rig.write("far-may-end", "");
    until("the work has moved", || rig.read("plain") == "far\nspare\n");
    hosts.cut(false);
    until("the stale result has been offered", || {
        rig.worker("far")["state"] == "online" && files(&rig.state("far/results")).is_empty()
    });
    assert_eq!(rig.status()["units"]["plain"]["state"], "in-progress");
    rig.write("spare-may-end", "");
    assert_eq!(run.wait().exits(1).json()["units"]["once"]["failure"], "outcome-unknown");
    assert_eq!([rig.read("out/plain"), rig.read("once")], ["spare\n", "far\n"]);
}

struct SmallDisk(PathBuf);

impl SmallDisk {
    fn at(folder: PathBuf, size: &str) -> Self {
        sh(&format!("mkdir {0}; mount -t tmpfs -o size={size},mode=700 small {0}", folder.display()));
        Self(folder)
    }

    fn fill(&self) {
        sh(&format!("cat /dev/zero > {}/filler || true", self.0.display()));
    }

    fn clear(&self) {
        std::fs::remove_file(self.0.join("filler")).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        sh(&format!("umount --lazy {}", self.0.display()));
    }
}

#[test]
#[ignore = "needs root"]
fn a_workers_full_disk_is_a_named_error_and_then_stops_placement() {
    let mut rig = Rig::lab(&[]);
    let disk = SmallDisk::at(rig.state("w"), "200m");
    rig.add_worker("w");
    rig.write("large", vec![7; 250 << 20]);
    rig.map(json!([{"id": "staged", "inputs": ["large"], "run": "true"}]))
        .call("run map.json")
        .exits(1)
        .says("[disk-full]");
    disk.fill();
    until("the worker pauses", || rig.worker("w")["state"] == "paused");
    let run = rig.map(json!([{"id": "a", "run": "true"}])).start("run map.json");
    until("the run says why it waits", || run.printed("err").contains("its disk has less than"));
    disk.clear();
    run.wait().exits(0);
}

#[test]
#[ignore = "needs root"]
fn a_coordinators_full_disk_is_a_named_error_that_corrupts_nothing() {
    let mut rig = Rig::new();
    let disk = SmallDisk::at(rig.state("lab"), "20m");
    rig.open_lab("--listen 127.0.0.1:0");
    rig.add_worker("w");
    rig.map(json!([{"id": "a", "outputs": ["o"], "run": "seq 9000000 > o"}]))
        .call("run map.json")
        .exits(1)
        .says("[disk-full]");
    // The space that is set aside would be enough to finish so short a run.
    let last = "until [ -e $HERE/finish -o ! -d $HERE ]; do sleep 0.05; done; cp a o";
    rig.map(json!([{"id": "a", "run": "echo >> $HERE/ran; $HOLD; echo 1"}, {"id": "b", "deps": ["a"], "outputs": ["o"], "run": last}]));
    let run = rig.start("run map.json --out out");
    rig.await_file("ran");
    disk.fill();
    rig.call("run map.json").exits(2).says("no space");
    rig.release();
    until("the run says why it waits", || run.printed("err").contains("the coordinator's disk is full"));
    rig.coordinator = None;
    disk.clear();
    rig.start_coordinator();
    rig.write("finish", "");
    run.wait().exits(0);
    assert_eq!([rig.read("ran"), rig.read("out/o")], ["\n", "1\n"]);
}
