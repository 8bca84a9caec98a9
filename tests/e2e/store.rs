//! Stores of other versions.

use std::path::Path;

use crate::rig::*;

/// A lab whose store is a copy of the fixture.
fn lab_from(fixture: &Path) -> Rig {
    let mut rig = Rig::lab(&[]);
    rig.coordinator = None;
    files(&rig.state("lab"))
        .iter()
        .filter(|file| file.to_string_lossy().contains(".db"))
        .for_each(|file| std::fs::remove_file(file).unwrap());
    for file in files(fixture) {
        let copy = rig.state("lab").join(file.strip_prefix(fixture).unwrap());
        std::fs::create_dir_all(copy.parent().unwrap()).unwrap();
        std::fs::copy(file, copy).unwrap();
    }
    rig.start_coordinator();
    rig
}

/// Each fixture has a run of `ended.json` that failed, and one of `waiting.json` that awaits approval.
#[test]
fn every_stored_format_opens_whole() {
    let data = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data");
    let fixtures: Vec<_> = (1..)
        .map(|format| data.join(format!("store-format-{format}")))
        .take_while(|fixture| fixture.exists())
        .collect();
    for fixture in &fixtures {
        let mut rig = lab_from(fixture);
        let runs = rig.call("status --json").exits(0).json();
        let id = |title: &str| {
            runs["runs"].as_array().unwrap().iter().find(|run| run["title"] == title).unwrap()["run"]
                .as_str()
                .unwrap()
                .to_owned()
        };
        let (ended, waiting) = (id("ended.json"), id("waiting.json"));
        rig.call(&format!("status {ended}")).says("| it broke").says("squares[2]").says("Blocked: after");
        rig.call(&format!("fetch {ended} --out out")).exits(0);
        assert_eq!([rig.read("out/squares/3"), rig.read("out/long.txt").lines().count().to_string()], ["9\n", "5000"]);
        rig.add_worker("w");
        assert_eq!(rig.call(&format!("retry {ended} --json")).exits(1).json()["units"]["long"]["reused"], true);
        rig.call(&format!("approve {waiting} ship")).exits(0);
        rig.call(&format!("watch {waiting}")).exits(0);
        assert_eq!(rig.call(&format!("logs {waiting} ship")).out, "built\n");
        for name in ["journal.db", "library.db"] {
            let format: u32 = rusqlite::Connection::open(rig.state("lab").join(name))
                .unwrap()
                .pragma_query_value(None, "user_version", |row| row.get(0))
                .unwrap();
            assert!(format as usize <= fixtures.len(), "format {format} needs a fixture");
        }
    }
    assert!(!fixtures.is_empty());
}

#[test]
fn a_newer_store_is_refused_by_name() {
    let mut rig = Rig::lab(&[]);
    rig.coordinator = None;
    rusqlite::Connection::open(rig.state("lab/journal.db")).unwrap().pragma_update(None, "user_version", 99).unwrap();
    rig.call("coordinator --state ../lab --listen 127.0.0.1:0")
        .exits(2)
        .says("journal.db")
        .says("store format 99, from a newer fanwave");
}
