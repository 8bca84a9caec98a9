//! What a worker serves to other workers, and what it does not.

use std::os::unix::fs::{FileExt, MetadataExt};

use fanwave_blobs::Digest;
use fanwave_proto::transfer::Rest;
use fanwave_proto::v1::to_worker::Message;
use fanwave_proto::{Client, Fingerprint, PROTOCOLS, peer_client, v1};
use serde_json::json;
use tokio_stream::StreamExt;
use tonic::{Code, Status};

use crate::rig::*;
use crate::wire::{SESSION, join};

fn digest_of(rig: &Rig, name: &str) -> Digest {
    Digest::of(&std::fs::read(rig.path(name)).unwrap())
}

fn wanting(blob: Digest) -> Option<v1::Digests> {
    Some([Rest::whole(blob)].into_iter().collect())
}

/// How many bytes the peer sends.
async fn ask(pass: &v1::Pass, name: &str, secret: &[u8], blob: Digest) -> Result<usize, Status> {
    let at = pass.address.as_ref().unwrap();
    let mut peer = peer_client(at.address.parse().unwrap(), Fingerprint::from_bytes(&at.fingerprint).unwrap());
    let request =
        v1::PeerRequest { name: name.into(), secret: secret.to_vec().into(), blobs: wanting(blob), priority: 0 };
    let chunks: Result<Vec<v1::Chunk>, Status> = peer.get(request).await?.into_inner().collect().await;
    Ok(chunks?.iter().map(|chunk| chunk.data.len()).sum())
}

async fn locate(client: &mut Client, attempt: u64, blob: Digest) -> Result<v1::Routes, Status> {
    let attempt = Some(v1::AttemptRef { attempt, session: SESSION });
    Ok(client.locate(v1::LocateRequest { attempt, blobs: wanting(blob), ..Default::default() }).await?.into_inner())
}

#[tokio::test]
async fn a_peer_serves_only_a_worker_of_the_lab_whose_task_reads_the_blob() {
    let mut rig = Rig::lab(&["w"]);
    rig.worker_ticket = rig.invite("worker");
    let (mut client, mut orders) = join(&rig, *PROTOCOLS.end()).await.unwrap();
    rig.sh("seq 200000 > mine; seq 300000 > theirs");
    rig.map(json!([
        {"id": "first", "machine": "w", "inputs": ["mine", "theirs"], "run": "true"},
        {"id": "second", "machine": "by-hand", "inputs": ["mine", "first"], "run": "true"},
    ]));
    let _run = rig.start("run map.json");
    let attempt = loop {
        if let Some(Message::Start(start)) = orders.message().await.unwrap().unwrap().message {
            break start.attempt.unwrap().id;
        }
    };
    let (mine, theirs) = (digest_of(&rig, "mine"), digest_of(&rig, "theirs"));
    assert_eq!(locate(&mut client, attempt, theirs).await.unwrap_err().code(), Code::PermissionDenied);
    let pass = locate(&mut client, attempt, mine).await.unwrap().peers.remove(0);
    assert!(ask(&pass, "by-hand", &pass.secret, mine).await.unwrap() as u64 > mine.size);

    let is_refused =
        |answer: Result<usize, Status>| answer.is_err_and(|status| status.code() == Code::PermissionDenied);
    assert!(is_refused(ask(&pass, "by-hand", &pass.secret, theirs).await));
    for (name, secret) in [("", &[][..]), ("by-hand", &[]), ("by-hand", &[7; 32]), ("w", &pass.secret)] {
        assert!(is_refused(ask(&pass, name, secret, mine).await), "{name}");
    }
    rig.write("ticket", &rig.worker_ticket);
    rig.call("revoke --state ../lab --ticket-file ticket").exits(0);
    until("its connection is cut", || rig.worker("by-hand")["state"] != "online");
    assert!(is_refused(ask(&pass, "by-hand", &pass.secret, mine).await));
}

#[test]
fn a_peer_that_sends_bad_bytes_is_dropped_and_the_rest_comes_from_elsewhere() {
    let rig = Rig::lab(&["a", "b"]);
    rig.sh("seq 3000000 > data");
    let read = |on: &str| json!([{"id": "read", "machine": on, "inputs": ["data"], "run": "seq 3000000 | cmp - data"}]);
    rig.map(read("a")).run("", 0);
    // With its time put back, the worker itself cannot tell.
    let cached = files(&rig.state("a/inputs")).into_iter().max_by_key(|file| file.metadata().unwrap().len()).unwrap();
    let (time, file) =
        (cached.metadata().unwrap().modified().unwrap(), std::fs::File::options().write(true).open(&cached).unwrap());
    file.write_all_at(b"damage", 10 << 20).unwrap();
    file.set_modified(time).unwrap();

    let moved = &rig.map(read("b")).run("", 0)["moved"];
    assert!(rig.workers["b"].printed("err").contains("the peer a is passed over"));
    assert_eq!(moved["from_workers"], 10 << 20);
    assert_eq!(moved["from_coordinator"], rig.path("data").metadata().unwrap().len() - (10 << 20));
}

#[test]
fn a_worker_with_no_open_port_sends_and_gets_large_files_through_the_coordinator() {
    let rig = Rig::lab(&["a --peer-listen off", "b --peer-listen OFF"]);
    rig.map(json!([
        {"id": "make", "machine": "a", "outputs": ["data"], "run": "seq 3000000 > data"},
        {"id": "read", "machine": "b", "inputs": ["data"], "run": "seq 3000000 | cmp - data"},
    ]));
    assert_eq!(rig.run("", 0)["moved"]["from_workers"], 0);
    assert!(!rig.workers["a"].printed("err").contains("listening for peers"));
    rig.call("worker --peer-listen somewhere").exits(2).says("expected IP:PORT");
}

#[test]
fn files_on_either_side_of_the_size_from_which_workers_pass_them_on_arrive_whole() {
    let rig = Rig::lab(&["a", "b"]);
    for size in [Digest::LARGE_BYTES - 1, Digest::LARGE_BYTES, Digest::LARGE_BYTES + 1] {
        let print = format!("seq {size} | head -c {size}");
        rig.map(json!([
            {"id": "make", "machine": "a", "outputs": ["data"], "run": format!("{print} > data")},
            {"id": "read", "machine": "b", "inputs": ["data"], "run": format!("{print} | cmp - data")},
        ]));
        assert_eq!(rig.run("", 0)["moved"]["from_workers"].as_u64(), (size >= Digest::LARGE_BYTES).then_some(size));
    }
}

#[test]
fn holes_stay_holes_on_every_machine() {
    let rig = Rig::lab(&["a", "b"]);
    let punch = "truncate -s 300M image; seq 100000 | dd of=image bs=1M seek=200 conv=notrunc";
    rig.sh(punch);
    rig.map(json!([
        {"id": "make", "machine": "a", "outputs": ["made"], "run": format!("{punch}; echo >> image; mv image made")},
        {"id": "read", "machine": "b", "inputs": ["made", "image"], "outputs": ["blocks", "again"], "run": "stat -c %b made image > blocks; cp made again; echo >> again"},
    ]))
    .run("", 0);
    rig.sh("{ cat image; echo; echo; } | cmp - out/again");
    assert!(rig.read("out/blocks").lines().all(|blocks| blocks.parse::<u64>().unwrap() < 4096));
    let blocks: u64 =
        files(&rig.state("")).iter().filter_map(|file| file.metadata().ok()).map(|file| file.blocks()).sum();
    assert!(blocks * 512 < 60 << 20, "{blocks} blocks");
}

#[test]
fn a_large_private_file_reaches_no_worker() {
    let rig = Rig::lab(&["a", "b"]);
    rig.sh("seq -f 'confidential %g' 200000 > secret");
    rig.map(json!([
        {"id": "sort", "needs": {"local_only": true}, "inputs": ["secret"], "outputs": ["sorted"], "run": "sort secret > sorted"},
        {"id": "count", "needs": {"local_only": true}, "inputs": ["sorted"], "outputs": ["numbers"], "run": "cut -d' ' -f2 sorted > numbers"},
        {"id": "sum", "inputs": ["numbers"], "run": "wc -l < numbers"},
    ]))
    .run("", 0);
    assert_eq!(rig.read("out/sum"), "200000\n");
    assert!(["a", "b", "lab"].iter().all(|name| !any_file_holds(&rig.state(name), "confidential")));
}

#[test]
fn a_forecast_counts_the_time_to_move_a_source() {
    let rig = Rig::new();
    rig.sh("truncate -s 125000000 model");
    rig.write("lab.json", r#"{"workers": [{"name": "w", "cpu": 1}]}"#);
    rig.map(many(2, |n| json!({"id": format!("u{n}"), "inputs": ["model"], "needs": {"minutes": 1}, "run": "true"})));
    let seconds = rig.call("forecast map.json --lab lab.json --link-mbit 100 --json").exits(0).json()["seconds"]
        .as_f64()
        .unwrap();
    assert!((130.0..130.1).contains(&seconds), "{seconds}");
}
