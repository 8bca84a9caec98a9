//! Workers in control groups whose processes the kernel kills all together, as a Kubernetes container's.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::rig::*;

/// A real control group with a memory limit, in whichever version this machine has.
struct Group {
    folder: PathBuf,
    is_version_1: bool,
}

impl Group {
    fn new(megabytes: u64) -> Self {
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        let version_1 = own.lines().find_map(|line| line.split_once(":memory:/")).map(|(_, path)| path);
        let parent = version_1.map_or("/sys/fs/cgroup".into(), |path| Path::new("/sys/fs/cgroup/memory").join(path));
        let folder = parent.join(format!("fanwave-{:x}", fastrand::u32(..)));
        fs::create_dir(&folder).unwrap();
        let limit = (megabytes << 20).to_string();
        if version_1.is_some() {
            fs::write(folder.join("memory.limit_in_bytes"), limit).unwrap();
        } else {
            fs::write(folder.join("memory.max"), limit).unwrap();
            fs::write(folder.join("memory.oom.group"), "1").unwrap();
        }
        Self { folder, is_version_1: version_1.is_some() }
    }

    /// A script that joins it. A group of version 1 is then shown under the names of version 2.
    fn entry(&self, rig: &Rig) -> String {
        let join = format!("echo $$ > {}/cgroup.procs", self.folder.display());
        if !self.is_version_1 {
            return join;
        }
        let here = rig.state("project").display().to_string();
        rig.sh(&format!(
            "mkdir -p real shown; cd shown; echo 1 > memory.oom.group; ln -sf {here}/real/memory.stat .
             ln -sf {here}/real/memory.limit_in_bytes memory.max; ln -sf {here}/real/memory.usage_in_bytes memory.current"
        ));
        format!("{join}; mount --bind {} real; mount --bind shown /sys/fs/cgroup", self.folder.display())
    }

    fn kernel_has_killed(&self) -> bool {
        let events = if self.is_version_1 { "memory.oom_control" } else { "memory.events" };
        !fs::read_to_string(self.folder.join(events)).unwrap().lines().any(|line| line == "oom_kill 0")
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        until("the group is empty", || fs::remove_dir(&self.folder).is_ok());
    }
}

/// Starts a worker after `script`, with mounts of its own.
fn join_after(rig: &mut Rig, name: &str, script: &str) {
    let script = format!("{script}; exec \"$@\"");
    rig.join(name, &mut rig.worker_command(&["unshare", "--mount", "sh", "-ec", &script, "-"], name, "--cpu 2"));
}

#[test]
#[ignore = "needs root"]
fn a_unit_that_fills_its_container_is_stopped_before_the_kernel_acts_and_is_not_sent_round_the_lab() {
    let groups = [Group::new(400), Group::new(400)];
    let mut rig = Rig::lab(&[]);
    for (name, group) in ["a", "b"].into_iter().zip(&groups) {
        let entry = group.entry(&rig);
        join_after(&mut rig, name, &entry);
    }
    // It fills memory as fast as one core can, and takes no notice of SIGTERM.
    let greedy = "trap '' TERM; exec dd iflag=fullblock if=/dev/zero of=/dev/null bs=1G count=1";
    let unit = &rig.map(json!([{"id": "u", "run": greedy}])).run("", 1)["units"]["u"];
    assert!(!groups.iter().any(Group::kernel_has_killed));
    assert_eq!((&unit["failure"], &unit["attempts"]), (&json!("out-of-memory"), &json!(1)));

    let within_booking = json!({"id": "u", "run": "dd iflag=fullblock if=/dev/zero of=/dev/null bs=280M count=3", "needs": {"ram_gb": 0.3}});
    assert_eq!(rig.map(json!([within_booking])).run("", 0)["units"]["u"]["attempts"], 1);

    let neighbour = json!({"id": "neighbour", "machine": "a", "run": "echo > $HERE/started; $HOLD"});
    let second =
        json!({"id": "u", "machine": "a", "run": format!("until [ -e $HERE/started ]; do sleep 0.05; done; {greedy}")});
    let run = rig.map(json!([neighbour, second])).start("run map.json --json");
    until("it has been stopped", || {
        rig.status()["units"]["u"]["attempts"].as_u64() > Some(1) || rig.status()["units"]["u"]["state"] == "failed"
    });
    rig.release();
    let neighbour = &run.wait().exits(1).json()["units"]["neighbour"];
    assert_eq!((&neighbour["state"], &neighbour["attempts"]), (&json!("completed"), &json!(1)));
    assert!(!groups.iter().any(Group::kernel_has_killed));
}

#[test]
#[ignore = "needs root"]
fn if_the_kernel_is_first_the_restarted_worker_names_the_unit_and_no_other_worker_gets_it() {
    // The test plays the kernel, so the group is plain files.
    const GB: u64 = 1 << 30;
    let mut rig = Rig::lab(&["other --cpu 4 --ram-gb 8"]);
    rig.sh(&format!("mkdir shown; cd shown; echo 1 > memory.oom.group; echo {} > memory.max", 8 * GB));
    let set_use = |rig: &Rig, bytes: u64| rig.sh(&format!("echo {bytes} > next; mv next shown/memory.current"));
    set_use(&rig, 0);
    let entry = "mount --bind shown /sys/fs/cgroup";
    join_after(&mut rig, "w", entry);
    let run = rig.map(json!([{"id": "u", "run": "echo $FANWAVE_WORKER >> $HERE/visits; $HOLD"}])).start("run map.json");
    assert_eq!(rig.await_file("visits"), "w\n");
    until("the worker sees it coming", || {
        set_use(&rig, 0);
        std::thread::sleep(std::time::Duration::from_millis(250));
        set_use(&rig, 3 * GB);
        std::thread::sleep(std::time::Duration::from_millis(250));
        rig.state("w/filling-memory").exists()
    });
    rig.workers.remove("w");
    set_use(&rig, 0);
    join_after(&mut rig, "w", entry);
    until("it has failed or moved", || rig.status()["state"] == "failed" || rig.read("visits") != "w\n");
    assert_eq!(rig.read("visits"), "w\n");
    run.wait().exits(1).says("out of memory on w");
}
