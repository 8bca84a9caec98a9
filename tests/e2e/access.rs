//! Tickets and roles.

use std::os::unix::fs::PermissionsExt;

use fanwave_proto::{Address, DESCRIPTORS, Secret, Ticket, v1};
use prost::Message;
use serde_json::json;
use tonic::Code;

use crate::rig::*;

const FOR_WORKERS: &[&str] = &[
    "Work",
    "ListInputs",
    "ListChecks",
    "Reserve",
    "SaveCheckpoint",
    "FindMissing",
    "Put",
    "Locate",
    "Vouch",
    "Get",
    "Identify",
];
const FOR_VIEWERS: &[&str] = &[
    "Get",
    "Identify",
    "ListRuns",
    "MeasureDisk",
    "Watch",
    "Report",
    "ReadLog",
    "ReadChanges",
    "ListOutputs",
    "Why",
    "GetGraph",
    "GetTimeline",
    "ListUnits",
    "GetUnit",
    "ListAttempts",
    "ListItems",
    "Recall",
    "ListWorkers",
];

/// Calls a method with an empty message.
async fn call(ticket: &Ticket, shows_secret: bool, method: &str) -> tonic::Status {
    let address = Address::Lab(ticket.clone());
    let mut grpc = tonic::client::Grpc::new(address.channel());
    let mut request = tonic::Request::new(tokio_stream::once(v1::Nothing {}));
    if shows_secret {
        request.metadata_mut().insert("authorization", ticket.secret.header().parse().unwrap());
    }
    grpc.ready().await.unwrap();
    let (path, codec) =
        (format!("/fanwave.v1.Lab/{method}").parse().unwrap(), tonic_prost::ProstCodec::<_, v1::Nothing>::default());
    grpc.streaming(request, path, codec).await.err().unwrap_or(tonic::Status::ok(""))
}

#[tokio::test]
async fn every_call_refuses_no_ticket_a_revoked_one_and_the_wrong_role() {
    let rig = Rig::lab(&[]);
    let revoked = rig.invite("client");
    rig.write("revoked", &revoked);
    rig.call("revoke --state ../lab --ticket-file revoked").exits(0);
    let [revoked, client, worker, viewer] = [revoked, rig.invite("client"), rig.invite("worker"), rig.invite("viewer")]
        .map(|line| line.parse::<Ticket>().unwrap());
    let files = prost_types::FileDescriptorSet::decode(DESCRIPTORS).unwrap().file;
    let methods: Vec<&str> = files
        .iter()
        .flat_map(|file| &file.service)
        .flat_map(|service| &service.method)
        .map(|method| method.name())
        .collect();
    assert!(methods.len() > 20);
    for method in methods {
        assert_eq!(call(&client, false, method).await.code(), Code::Unauthenticated, "{method}");
        assert_eq!(call(&revoked, true, method).await.code(), Code::Unauthenticated, "{method}");
        for (ticket, allowed) in [
            (&client, method != "Vouch"),
            (&worker, FOR_WORKERS.contains(&method)),
            (&viewer, FOR_VIEWERS.contains(&method)),
        ] {
            let status = call(ticket, true, method).await;
            assert_eq!(
                status.message().contains("ticket does not allow"),
                !allowed,
                "{method} for a {}: {status}",
                ticket.role
            );
        }
    }
    assert_eq!(call(&client, true, "NoSuchMethod").await.code(), Code::PermissionDenied);
}

#[test]
fn a_wrong_ticket_is_refused() {
    let (mut rig, other) = (Rig::lab(&["w"]), Rig::lab(&[]));
    let own: Ticket = rig.invite("client").parse().unwrap();
    let forged = Ticket { secret: Secret::generate(), ..own.clone() }.reveal();
    let of_another_lab = Ticket { address: own.address, ..other.invite("client").parse().unwrap() }.reveal();
    let cases = [
        (forged, "not one of this lab's"),
        (of_another_lab, "certificate"),
        (rig.invite("worker"), "cannot submit"),
        (rig.invite("viewer"), "cannot submit"),
        ("nonsense".into(), "not a ticket"),
    ];
    for (ticket, complaint) in cases {
        rig.ticket = Some(ticket);
        rig.map(json!([{"id": "a", "run": "echo > $HERE/ran"}])).call("run map.json").exits(2).says(complaint);
    }
    assert!(!rig.path("ran").exists());
    rig.worker_ticket = rig.invite("client");
    Process::start(&mut rig.worker_command(&[], "x", "")).wait().exits(2).says("needs a worker ticket");
}

#[test]
fn revoking_a_ticket_cuts_its_live_connections() {
    let mut rig = Rig::lab(&["w"]);
    rig.map(
        json!([{"id": "first", "run": "true"}, {"id": "a", "deps": ["first"], "run": "echo $$ > $HERE/pid; $HOLD"}]),
    )
    .call("run map.json --detach")
    .exits(0);
    let unit = rig.await_file("pid");
    let watch = Process::start(
        rig.command("watch last").env("FANWAVE_TICKET", rig.invite("viewer")).env("FANWAVE_HOME", rig.state("other")),
    );
    until("it is watching", || watch.printed("err").contains("first completed"));
    ["viewer", "worker"].iter().for_each(|role| drop(rig.call(&format!("revoke {role} --state ../lab")).exits(0)));
    watch.wait().exits(2).says("revoked");
    rig.workers.remove("w").unwrap().wait().exits(2).says("revoked");
    assert!(!is_alive(&unit));
}

#[test]
fn secrets_are_for_their_owner_only_and_are_never_logged_or_stored_by_the_lab() {
    let mut rig = Rig::lab(&["w"]);
    let ticket = rig.ticket.take().unwrap();
    rig.write("ticket.txt", format!("\u{feff}{ticket}\r\n"));
    rig.call("login --ticket-file ticket.txt").exits(0);
    assert_eq!(rig.map(json!([{"id": "a", "run": "env"}])).run("", 0)["units"]["a"]["worker"], "w");
    for path in ["home/ticket", "lab/identity.json", "lab/journal.db", "lab/library.db", "lab", "w"] {
        assert_eq!(rig.state(path).metadata().unwrap().permissions().mode() & 0o077, 0, "{path}");
    }
    for line in [ticket, rig.worker_ticket.clone()] {
        let header = line.parse::<Ticket>().unwrap().secret.header();
        for secret in [&line, header.trim_start_matches("Bearer ")] {
            assert!(!any_file_holds(&rig.state("lab"), secret) && !any_file_holds(&rig.state("w"), secret));
            assert!(
                rig.workers.values().chain(&rig.coordinator).all(|process| !process.printed("err").contains(secret))
            );
        }
    }
}
