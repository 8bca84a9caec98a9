//! Units in containers, under Podman with a store of its own.

use rustix::process::Signal;
use serde_json::json;

use crate::containers::Podman;
use crate::gpus::{L4, install_cards};
use crate::rig::*;

/// Makes `localhost/tools` from BusyBox, with `version` in a file and in a variable.
fn import(rig: &Rig, version: u32) {
    rig.sh(&format!(
        "rm -rf image; mkdir -p image/bin image/tmp; cp /bin/busybox image/bin; echo {version} > image/version
         for name in $(busybox --list); do [ $name = busybox ] || ln -s busybox image/bin/$name; done
         tar -C image -c . | podman import --quiet --change 'ENV FROM_IMAGE={version}' - localhost/tools"
    ));
}

fn rig() -> (Podman, Rig) {
    let mut rig = Rig::new();
    let podman = Podman::new(&mut rig);
    import(&rig, 1);
    (podman, rig)
}

fn containers(rig: &Rig) -> usize {
    rig.sh("podman ps --all --quiet").lines().count()
}

#[test]
#[ignore = "needs root, Podman and BusyBox"]
fn a_container_has_the_units_files_variables_and_limits_and_keeps_what_setup_did() {
    let (_podman, mut rig) = rig();
    rig.env.push(("OF_THE_SHELL", "unseen".into()));
    rig.write("in/it's, \"one\".txt", "one\n");
    rig.write("in/two.txt", "two\n");
    let limit = "cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes 2>/dev/null";
    rig.map(json!([{
        "id": "u", "environment": {"image": "localhost/tools"}, "items": {"glob": "in/*"}, "outputs": ["made"],
        "env": {"OWN": "$FROM_IMAGE $PATH", "odd.name": "a 'b'"}, "needs": {"ram_gb": 0.25},
        "setup": "echo set up > /tmp/state",
        "run": format!("(sleep 0.5; cat {{item}}) > made/$FANWAVE_ITEM_INDEX & echo $OWN $OF_THE_SHELL; cat /tmp/state; {limit}; true"),
        "check": ["env"],
    }, {"id": "stdout", "inputs": ["made"], "run": "cat made/*"}]));
    rig.run("", 0);
    assert_eq!(rig.read("out/stdout"), "one\ntwo\n");
    let said = "1 /usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin\nset up\n268435456\n";
    rig.call("logs last u[0]").says(said).says("odd.name=a 'b'");
    assert_eq!(containers(&rig), 0);
}

#[test]
#[ignore = "needs root, Podman and BusyBox"]
fn a_moved_tag_gives_no_stale_result() {
    let (_podman, mut rig) = rig();
    rig.open_lab("--listen 127.0.0.1:0");
    rig.add_worker("a");
    rig.map(json!([{"id": "u", "environment": {"image": "localhost/tools"}, "item_count": 2, "run": "cat /version", "cache": true}]));
    let call = |line| (rig.call(line).exits(0).json()["units"]["u"]["reused"] == true, rig.read("out/u"));
    let run = "run map.json --json --out out --overwrite";
    assert_eq!([call(run), call(run)], [(false, "1\n1\n".into()), (true, "1\n1\n".into())]);
    import(&rig, 2);
    assert_eq!(call(run), (false, "2\n2\n".into()));

    rig.map(json!([{"id": "u", "environment": {"image": "localhost/tools"}, "run": "cat /version"}]));
    assert_eq!([call(run), call("retry last --json")], [(false, "2\n".into()), (true, "2\n".into())]);
    import(&rig, 3);
    assert_eq!(call("retry last --json"), (false, "3\n".into()));
}

#[test]
#[ignore = "needs root, Podman and BusyBox"]
fn no_container_outlives_a_cancel_or_its_worker_and_a_checkpoint_is_saved_on_the_way() {
    let (_podman, mut rig) = rig();
    rig.open_lab("--listen 127.0.0.1:0");
    rig.add_worker("a");
    let script = "cat saved/note && exit; trap 'echo stopped in time > saved/note; exit 1' TERM; echo waiting; while :; do sleep 0.1; done";
    rig.map(json!([{"id": "u", "environment": {"image": "localhost/tools"}, "item_count": 2, "checkpoint": "saved", "run": script}]));
    let start = || {
        rig.call("run map.json --detach --out out").exits(0);
        until("both run", || (0..2).all(|item| rig.call(&format!("logs last u[{item}]")).out.contains("waiting")));
        assert_eq!(containers(&rig), 2);
    };
    start();
    rig.call("cancel last").exits(0);
    until("the run has ended", || rig.status()["state"] == "cancelled");
    assert_eq!(containers(&rig), 0);
    rig.call("retry last --out out").exits(0);
    assert_eq!(rig.read("out/u"), "stopped in time\n".repeat(2));

    start();
    rig.workers["a"].signal(Signal::KILL);
    until("the containers are gone", || containers(&rig) == 0);
    rig.call("cancel last").exits(0);
}

#[test]
#[ignore = "needs root, Podman and BusyBox"]
fn a_warm_process_in_a_container_gives_each_task_its_own_output() {
    let (_podman, rig) = rig();
    rig.write("warm.sh", include_str!("../data/echo_items.sh"));
    rig.map(json!([{"id": "u", "environment": {"image": "localhost/tools"}, "inputs": ["warm.sh"], "item_count": 300, "warm": true, "outputs": ["made"], "run": ["sh", "warm.sh"]}]));
    rig.run("--cpu 1", 0);
    assert_eq!(files(&rig.path("out/made")).len(), 300);
    assert!(rig.call("logs last u[299]").out.ends_with("item 299\n"));
    assert_eq!(containers(&rig), 0);
}

#[test]
#[ignore = "needs root, Podman and BusyBox"]
fn an_image_that_cannot_be_had_fails_once_and_a_confined_unit_cannot_replace_its_folder() {
    let (_podman, rig) = rig();
    // A registry on loopback, where nothing listens.
    let image = format!("127.0.0.1:{}/none", free_port());
    rig.call(&format!("each --range 1-1000 --image {image} -- true"))
        .exits(1)
        .says("could not be built")
        .says("refused");
    let script = "echo $(id -u) > made; cd ..; ! mv work elsewhere && ! touch ../planted";
    rig.map(json!([{"id": "u", "confine": true, "environment": {"image": "localhost/tools"}, "outputs": ["made"], "run": script}])).run("", 0);
}

#[test]
#[ignore = "needs root, Podman and BusyBox"]
fn a_container_is_given_the_booked_gpu_alone() {
    let (_podman, mut rig) = rig();
    // This machine has no device to hand over, so that flag is noted and left out.
    let engine = "#!/bin/sh\nfor word; do shift; case $word in --device=*) echo $word >> DEVICES;; *) set -- \"$@\" \"$word\";; esac; done\nexec podman \"$@\"\n";
    rig.write("engine", engine.replace("DEVICES", rig.path("devices").to_str().unwrap()));
    rig.sh("chmod +x engine");
    rig.configure(&format!("[containers]\ncommand = [{:?}]", rig.path("engine")));
    install_cards(&mut rig, &[L4, L4]);
    let unit = json!({"id": "u", "environment": {"image": "localhost/tools"}, "item_count": 2, "needs": {"gpu": true}, "run": "echo $CUDA_VISIBLE_DEVICES $FANWAVE_GPU_UUIDS"});
    rig.map(json!([unit])).run("--cpu 2", 0);
    let mut seen: Vec<String> =
        rig.read("out/u").lines().map(|line| line.replace("0 GPU", "--device=nvidia.com/gpu=GPU")).collect();
    seen.sort();
    assert_eq!(seen.join("\n") + "\n", rig.sh("sort devices"));
    assert_ne!(seen[0], seen[1]);
}

#[test]
#[ignore = "needs root, Podman and BusyBox"]
fn a_container_writes_its_paths_and_a_writer_that_it_leaves_is_stopped_at_the_timeout() {
    let (_podman, rig) = rig();
    let image = json!({"image": "localhost/tools"});
    rig.map(json!([
        {"id": "in-place", "environment": image, "paths": ["$HERE/a.txt", "$HERE/b"], "run": "echo a > $HERE/a.txt; echo b > $HERE/b/file"},
        {"id": "left", "environment": image, "outputs": ["log"], "timeout_minutes": 0.1, "run": "sleep 1000 > log &"},
    ]));
    assert_eq!(rig.run("", 1)["units"]["left"]["failure"], "timeout");
    assert_eq!((rig.read("a.txt") + &rig.read("b/file"), containers(&rig)), ("a\nb\n".into(), 0));
}
