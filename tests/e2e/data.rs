//! Large and many files, and what happens when their bytes change.

use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;

use serde_json::json;

use crate::rig::*;

fn bytes_under(folder: &Path) -> u64 {
    files(folder).iter().filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum()
}

fn damage(file: &Path) {
    std::fs::set_permissions(file, PermissionsExt::from_mode(0o600)).unwrap();
    std::fs::File::options().write(true).open(file).unwrap().write_all_at(b"damage", 1000).unwrap();
}

#[test]
fn a_gigabyte_and_20_000_files_cross_between_workers_in_little_memory() {
    let rig = Rig::lab(&["a", "b"]);
    let sums = "{ cksum big; find many -type f | sort | xargs cat | cksum; find many | wc -l; }";
    let make = format!(
        "seq 200000000 | head -c 1073741824 > big; mkdir many; seq 1000000 | split -l 50 -a 5 - many/; {sums} > $HERE/made"
    );
    rig.map(json!([
        {"id": "make", "machine": "a", "outputs": ["big", "many"], "run": make},
        {"id": "read", "machine": "b", "deps": ["make"], "outputs": ["sums", "again"], "run": format!("{sums} > sums; ln big again")},
    ]));
    let (mut run, mut client_mb) = (rig.start("run map.json --out out"), 0);
    while !run.has_ended() {
        client_mb = run.peak_mb().unwrap_or(client_mb);
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    run.wait().exits(0);
    assert_eq!(rig.read("out/sums"), rig.read("made"));
    assert!(rig.read("made").ends_with("\n20001\n") && rig.path("out/again").metadata().unwrap().len() == 1 << 30);
    let peaks: Vec<u64> = rig
        .workers
        .values()
        .chain(&rig.coordinator)
        .map(|process| process.peak_mb().unwrap())
        .chain([client_mb])
        .collect();
    assert!(peaks.iter().all(|&mb| mb < 200), "{peaks:?} MB");
}

fn items_share_one_copy_on_each_worker(megabytes: usize) {
    let rig = Rig::lab(&["a", "b"]);
    for n in 0..8u8 {
        rig.write(&format!("scene/texture{n}"), vec![n; (megabytes << 20) / 8]);
    }
    rig.map(json!([{"id": "render", "item_count": 600, "inputs": ["scene"], "run": "stat -c \"%h %A\" scene/*"}]))
        .run("", 0);
    let seen = rig.read("out/render");
    assert!(seen.lines().count() == 600 * 8 && seen.lines().all(|line| line.starts_with("1 -rw")), "{seen:.100}");
    let written = std::fs::read_to_string(format!("/proc/{}/io", rig.workers["a"].pid())).unwrap();
    let written: usize = written.split_once("wchar: ").unwrap().1.lines().next().unwrap().parse().unwrap();
    // Without an overlay, each of the two attempts that run at once has a copy besides the cache's.
    assert!(written >> 20 < megabytes * 7 / 2, "the worker wrote {written} bytes");
}

#[test]
fn many_items_move_a_folder_once_for_each_worker_and_copy_it_no_further() {
    items_share_one_copy_on_each_worker(64);
}

#[test]
#[ignore = "needs 8 GB of disk"]
fn so_they_do_with_two_gigabytes() {
    items_share_one_copy_on_each_worker(2048);
}

#[test]
fn an_attempt_that_changes_a_shared_input_spoils_it_for_nobody() {
    let rig = Rig::lab(&["w"]);
    rig.write("data", vec![b'a'; 1 << 20]);
    rig.map(json!([
        {"id": "vandal", "inputs": ["data"], "run": "until [ -e $HERE/reading ]; do sleep 0.05; done; chmod u+w data; echo spoilt > data; echo > $HERE/released"},
        {"id": "reader", "inputs": ["data"], "outputs": ["size"], "run": "touch $HERE/reading; $HOLD; wc -c < data > size"},
        {"id": "later", "inputs": ["data", "vandal"], "outputs": ["later-size"], "run": "wc -c < data > later-size"},
    ]))
    .run("", 0);
    assert_eq!([rig.read("out/size"), rig.read("out/later-size")], ["1048576\n"; 2]);
    assert_eq!(rig.read("data").len(), 1 << 20);
}

#[test]
fn a_damaged_blob_is_fetched_again_on_either_side() {
    let rig = Rig::lab(&["a", "b"]);
    rig.map(json!([
        {"id": "make", "machine": "a", "outputs": ["data"], "run": "seq 500000 > data"},
        {"id": "pause", "machine": "b", "run": "$HOLD"},
        {"id": "on-b", "machine": "b", "deps": ["make", "pause"], "run": "seq 500000 | cmp - data && echo > $HERE/read && until [ -e $HERE/again ]; do sleep 0.05; done"},
        {"id": "on-a", "machine": "a", "deps": ["make", "on-b"], "run": "seq 500000 | cmp - data"},
    ]));
    let run = rig.start("run map.json");
    rig.await_unit("make", "completed");
    damage(&files(&rig.state("lab/blobs"))[0]);
    rig.release();
    rig.await_file("read");
    damage(&files(&rig.state("a/inputs"))[0]);
    rig.write("again", "");
    run.wait().exits(0);
}

#[test]
fn a_workers_cache_is_bounded() {
    let rig = Rig::lab(&["w --cpu 1 --cache-gb 0.01"]);
    (0..10u8).for_each(|n| rig.write(&format!("in{n}"), vec![n; 4 << 20]));
    rig.map(many(10, |n| json!({"id": format!("u{n}"), "inputs": [format!("in{n}")], "run": "true"}))).run("", 0);
    assert!(bytes_under(&rig.state("w/inputs")) <= 11 << 20);
}

#[test]
fn an_endless_log_stays_bounded_and_a_standard_output_that_is_read_is_never_cut() {
    let rig = Rig::lab(&["w"]);
    rig.map(json!([
        {"id": "chatter", "outputs": ["o"], "run": "touch o; echo head; yes | head -c 1000000000; yes >&2 & sleep 1; kill $!; wait; echo tail"},
        {"id": "long", "run": "seq 5000000"},
        {"id": "reader", "deps": ["long"], "run": "seq 5000000 | cmp - long"},
    ]));
    assert_eq!(rig.run("", 0)["units"]["chatter"]["attempts"], 1);
    let log = rig.call("logs last chatter").says("bytes left out").out;
    assert!(log.starts_with("head\n") && log.contains("tail\n") && log.len() < 1_100_000);
    assert!(bytes_under(&rig.state("lab")) < 80 << 20 && rig.workers["w"].peak_mb().unwrap() < 150);
    assert!(!rig.workers["w"].printed("err").contains("no connection"));
}

#[test]
fn a_unit_may_read_thousands_of_others() {
    let rig = Rig::lab(&["w"]);
    let mut units = many(1000, |n| json!({"id": format!("u{n}"), "run": ["echo", n.to_string()]}));
    units.push(json!({"id": "sum", "deps": many(1000, |n| json!(format!("u{n}"))), "run": "test \"$(cat u* | sort -n)\" = \"$(seq 0 999)\""}));
    rig.map(units).run("", 0);
}
