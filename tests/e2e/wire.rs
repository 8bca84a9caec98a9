//! The worker's stream, spoken by hand, or through a proxy that goes quiet.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use fanwave_blobs::Digest;
use fanwave_proto::v1::{from_worker, to_worker};
use fanwave_proto::{Address, Client, PROTOCOLS, Ticket, v1};
use serde_json::json;
use tokio_stream::StreamExt;
use tonic::{Code, Status, Streaming};

use crate::rig::*;

pub const SESSION: u64 = 77;

pub async fn join(rig: &Rig, protocol: u32) -> Result<(Client, Streaming<v1::ToWorker>), Status> {
    let capacity =
        Some(v1::Capacity { total: Some(v1::Resources { millicores: 1000, ..Default::default() }), gpus: Vec::new() });
    let (name, version) = ("by-hand".into(), "99.0.0-other".into());
    let hello = v1::Hello {
        oldest_protocol: protocol,
        newest_protocol: protocol,
        name,
        version,
        capacity,
        shared: true,
        session: SESSION,
        dial: 1,
        ..Default::default()
    };
    let notes = tokio_stream::once(v1::FromWorker { message: Some(from_worker::Message::Hello(Box::new(hello))) })
        .chain(tokio_stream::pending());
    let mut client = Address::Lab(rig.worker_ticket.parse().unwrap()).client();
    let orders = client.work(notes).await?.into_inner();
    Ok((client, orders))
}

#[tokio::test]
async fn another_build_joins_and_another_protocol_is_told_both_versions() {
    let rig = Rig::lab(&[]);
    let refusal = join(&rig, 7).await.err().unwrap();
    assert!(
        refusal.message().contains("(99.0.0-other) speaks protocol 7")
            && refusal.message().contains(fanwave_proto::VERSION),
        "{refusal}"
    );
    let _joined = join(&rig, *PROTOCOLS.end()).await.unwrap();
    assert_eq!(rig.worker("by-hand")["version"], "99.0.0-other");
}

#[tokio::test]
async fn a_worker_reads_only_the_blobs_of_its_own_attempts() {
    let rig = Rig::lab(&[]);
    let (mut client, mut orders) = join(&rig, *PROTOCOLS.end()).await.unwrap();
    ["mine", "theirs"].iter().for_each(|name| rig.write(name, name));
    rig.map(
        json!([{"id": "a", "inputs": ["mine"], "run": "true"}, {"id": "b", "inputs": ["theirs", "a"], "run": "true"}]),
    )
    .call("run map.json --detach")
    .exits(0);
    let attempt = loop {
        if let Some(to_worker::Message::Start(assignment)) = orders.message().await.unwrap().unwrap().message {
            break assignment.attempt.unwrap().id;
        }
    };
    let mut get = async |content: &str, attempt| {
        let request = v1::GetRequest {
            blobs: Some(v1::Digests::of(&[Digest::of(content.as_bytes())])),
            attempt,
            ..Default::default()
        };
        let chunk = async { client.get(request).await?.into_inner().message().await };
        chunk.await.map(|chunk| chunk.unwrap().data).map_err(|status| status.code())
    };
    let own = v1::AttemptRef { attempt, session: SESSION };
    assert_eq!(get("mine", Some(own)).await.unwrap(), "mine");
    for (content, attempt) in
        [("theirs", Some(own)), ("mine", None), ("mine", Some(v1::AttemptRef { session: 1, ..own }))]
    {
        assert_eq!(get(content, attempt).await, Err(Code::PermissionDenied));
    }
}

/// Forwards connections until the number that it returns changes. Those then stay open and mute.
fn proxy(to: String) -> (String, Arc<AtomicUsize>) {
    let (listener, era) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(AtomicUsize::new(0)));
    let (address, current) = (listener.local_addr().unwrap().to_string(), era.clone());
    std::thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let Ok(far) = TcpStream::connect(&to) else { return };
            for (mut from, mut to) in [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)] {
                let (born, current, mut bytes) = (current.load(Ordering::SeqCst), current.clone(), [0; 4096]);
                std::thread::spawn(move || {
                    while let Ok(read @ 1..) = from.read(&mut bytes) {
                        if current.load(Ordering::SeqCst) == born {
                            to.write_all(&bytes[..read]).ok();
                        }
                    }
                });
            }
        }
    });
    (address, era)
}

#[test]
fn a_worker_on_a_dead_connection_dials_again_within_its_lease() {
    let mut rig = Rig::lab_with("--listen 127.0.0.1:0 --lease 10s", &[]);
    let ticket: Ticket = rig.worker_ticket.parse().unwrap();
    let (address, era) = proxy(ticket.address.clone());
    rig.worker_ticket = Ticket { address, ..ticket }.reveal();
    rig.add_worker("w");
    let run = rig.map(json!([{"id": "a", "run": "echo >> $HERE/ran; $HOLD"}])).start("run map.json");
    rig.await_file("ran");
    era.fetch_add(1, Ordering::SeqCst);
    rig.release();
    run.wait().exits(0);
    assert!(rig.read("ran") == "\n" && rig.workers["w"].printed("err").contains("gone silent"));
}
