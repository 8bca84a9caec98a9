//! A lab in trouble: broken workers, cloned state, a coordinator that has moved, and a full disk.

use serde_json::json;

use crate::rig::*;

#[test]
fn a_retry_goes_to_another_worker() {
    let rig = Rig::lab(&["small --cpu 1", "large --cpu 2"]);
    rig.map(json!([{"id": "u", "retries": 1, "run": "test $FANWAVE_WORKER = large"}]));
    rig.call("run map.json").exits(0).says("ran again after its attempt on small");
}

#[test]
fn a_typo_costs_nobody_a_machine() {
    let rig = Rig::lab(&["small --cpu 1", "large --cpu 2"]);
    rig.call("each --range 1-40 -- no-such-program").exits(1);
    assert_eq!(["small", "large"].map(|name| rig.worker(name)["state"].clone()), ["online"; 2]);
}

#[test]
fn a_second_worker_with_a_copy_of_the_first_ones_state_is_refused() {
    let rig = Rig::lab(&["w"]);
    rig.sh("cp -a ../w ../clone");
    let mut clone = rig.command("worker --state ../clone --name w");
    Process::start(clone.env("FANWAVE_TICKET", &rig.worker_ticket)).wait().exits(2).says("copy");
    rig.map(json!([{"id": "u", "run": "true"}])).run("", 0);
}

#[test]
fn watch_leads_the_submitter_to_a_coordinator_that_has_moved() {
    let mut rig = Rig::lab(&["w"]);
    rig.map(json!([{"id": "u", "outputs": ["o"], "run": "echo > $HERE/started; $HOLD; echo made > o"}]));
    let run = rig.start("run map.json --out out");
    rig.await_file("started");
    rig.open_lab(&format!("--listen 127.0.0.1:{}", free_port()));
    rig.restart_worker("w");
    rig.release();
    rig.call("watch last").exits(0);
    run.wait().exits(0);
    assert_eq!(rig.read("out/o"), "made\n");
}

#[test]
fn gc_needs_few_open_files_and_removes_nothing_if_it_cannot_read_a_run() {
    let rig = Rig::new();
    rig.map(json!([{"id": "u", "run": "seq 100000"}]));
    let runs = many(40, |_| rig.run("", 0)["run"].clone());
    let journal = rig.state("home/runs").join(runs[7].as_str().unwrap()).join("journal.db");
    let sound = std::fs::read(&journal).unwrap();
    std::fs::write(&journal, "damaged".repeat(1000)).unwrap();
    rig.call("gc --older-than 0s").exits(2).says("nothing was removed");
    assert_eq!(files(&rig.state("home/blobs")).len(), 1);
    std::fs::write(&journal, sound).unwrap();
    Process::start(&mut rig.command_under(&["prlimit", "--nofile=32:32"], "gc --older-than 0s"))
        .wait()
        .exits(0)
        .says("40 runs");
}

#[test]
#[ignore = "needs root"]
fn on_a_full_disk_a_restart_cancel_and_gc_work() {
    struct Mounted<'a>(&'a std::path::Path);
    impl Drop for Mounted<'_> {
        fn drop(&mut self) {
            std::process::Command::new("umount").arg("--lazy").arg(self.0).status().ok();
        }
    }
    let mut rig = Rig::new();
    let disk = rig.state("lab");
    rig.sh("mkdir ../lab; mount -t tmpfs -o size=64m,mode=700 none ../lab");
    let _mounted = Mounted(&disk);
    rig.open_lab("--listen 127.0.0.1:0");
    rig.add_worker("w");
    rig.map(json!([{"id": "u", "outputs": ["o"], "run": "head -c 20000000 /dev/urandom > o"}])).run("", 0);
    rig.map(json!([{"id": "held", "run": "$HOLD"}])).call("run map.json --detach").exits(0);
    rig.await_unit("held", "in-progress");
    rig.sh("cat /dev/zero > ../lab/filler 2> /dev/null || true");
    rig.start_coordinator();
    rig.call("cancel last").exits(0);
    rig.call("gc --older-than 0s").exits(0).says("Removed 2 runs");
    rig.map(json!([{"id": "after", "run": "true"}])).run("", 0);
}
