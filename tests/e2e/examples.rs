//! The examples, run as the docs say.

use std::collections::HashSet;
use std::process::Command;

use serde_json::json;

use crate::rig::*;
use crate::scripted::{Reply, Scripted};

#[test]
fn the_readmes_example_counts_the_words_of_the_manual() {
    let rig = Rig::new();
    let run = Process::start(rig.command("run --json --out out").args([
        &format!("{ROOT}/examples/words.json"),
        "--dir",
        ROOT,
    ]));
    assert_eq!(run.wait().exits(0).json()["wave_count"], 3);
    let manual: String = files(format!("{ROOT}/docs").as_ref())
        .iter()
        .filter(|page| page.extension() == Some("md".as_ref()))
        .map(|page| std::fs::read_to_string(page).unwrap().to_lowercase())
        .collect();
    let uses = manual.split(|c: char| !c.is_ascii_alphabetic()).filter(|word| *word == "worker").count();
    assert!(rig.read("out/report.txt").contains(&format!(" {uses} worker\n")), "{}", rig.read("out/report.txt"));
}

#[test]
#[ignore = "needs ffmpeg"]
fn the_video_is_transcoded_on_three_unlike_workers_and_plays() {
    let rig = Rig::lab(&["small --cpu 1 --ram-gb 2", "medium --cpu 2 --ram-gb 4", "large --cpu 4 --ram-gb 16"]);
    let report = Process::start(rig.command("run --json --out out").arg(format!("{ROOT}/examples/video/map.json")))
        .wait()
        .exits(0)
        .json();
    let workers: HashSet<_> = (0..12)
        .map(|item| {
            rig.call(&format!("why last transcode[{item}] --json")).json()["sections"][0]["findings"][0]["subject"]
                .to_string()
        })
        .collect();
    assert_eq!(
        (workers.len(), &report["units"]["transcode"]["items"]["completed"], rig.read("out/frames.txt").as_str()),
        (3, &12.into(), "300\n")
    );
    let played = Process::start(
        Command::new("ffmpeg")
            .args(["-v", "error", "-xerror", "-i"])
            .arg(rig.path("out/video.mp4"))
            .args(["-f", "null", "-"]),
    );
    assert_eq!(played.wait().exits(0).err, "");
}

#[test]
#[ignore = "needs python3 with timm and scikit-image, and downloads a model"]
fn the_vision_example_runs_on_two_fresh_workers_from_its_requirements_alone() {
    let mut rig = Rig::lab(&[]);
    let samples = "import pathlib, skimage.data as d, PIL.Image as i; pathlib.Path('images').mkdir(); [i.fromarray(getattr(d, n)()).save(f'images/{n}.png') for n in ('chelsea', 'coffee')]";
    Process::start(Command::new("python3").args(["-c", samples]).current_dir(rig.path(""))).wait().exits(0);
    rig.sh(&format!("cp -r {ROOT}/examples/vision/* ."));
    rig.sh("for n in $(seq 10 57); do cp images/chelsea.png images/more-$n.png; done");
    // The downloads need to know how this machine reaches the hub and the packages, and nothing else of the environment.
    let is_for_downloads = |name: &str| {
        name.starts_with("HF_HUB_")
            || ["HF_ENDPOINT", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "UV_CACHE_DIR"].contains(&name)
    };
    let reach: Vec<_> = std::env::vars().filter(|(name, _)| is_for_downloads(name)).collect();
    let flags: String = reach.iter().map(|(name, _)| format!(" --pass-env {name}")).collect();
    for name in ["a", "b"] {
        rig.join(name, rig.worker_command(&[], name, &format!("--cpu 2{flags}")).envs(reach.clone()));
    }
    rig.run("", 0);
    for worker in ["a", "b"] {
        let builds = rig.sh(&format!("ls -d ../{worker}/environments/*/*/env/pyvenv.cfg"));
        assert_eq!(builds.lines().count(), 1, "{builds}");
    }
    let labels = rig.read("out/labels.tsv");
    let lines: Vec<&str> = labels.lines().collect();
    assert!(
        lines.len() == 51 && lines[1].contains("cat") && (lines[2].contains("espresso") || lines[2].contains("cup")),
        "{labels}"
    );
}

#[test]
#[ignore = "needs Blender and ffmpeg"]
fn the_render_example_is_looked_at_half_way_and_has_frames_redone() {
    let rig = Rig::new();
    rig.sh(&format!("cp {ROOT}/examples/render/* .; sed -i s/0001-0100x4/0001-0029x4/ map.json"));
    let run = rig.start("run map.json --out out --cpu 1");
    until("two frames are done", || rig.status()["units"]["frames"]["items"]["completed"].as_u64() >= Some(2));
    rig.call("fetch last png --partial --out look").exits(0);
    assert!(std::fs::read(rig.path("look/png/0005.png")).unwrap().starts_with(b"\x89PNG"));
    run.wait().exits(0);
    let retried = rig.call("retry last --redo frames --items 5-9,21 --json").exits(0).json();
    assert_eq!(retried["units"]["frames"]["attempts"], 3);
    let count = "ffprobe -v error -count_frames -show_entries stream=nb_read_frames -of csv=p=0 out/film.mp4";
    assert_eq!(rig.sh(count).trim(), "8");
}

#[test]
#[ignore = "needs python3 with scikit-learn"]
fn the_sweep_example_keeps_its_best_trial_and_moves_one_from_its_checkpoint() {
    let rig = Rig::lab(&["a --cpu 1"]);
    rig.sh(&format!("cp {ROOT}/examples/sweep/* ."));
    rig.sh(
        r#"sed -i -e 's/"retries": 1/"env": {"EPOCHS": "400"}/' -e 's/0.0001, 0.001/0.00001/; s/16, 64/16/' map.json"#,
    );
    let run = rig.start("run map.json --out out");
    until("a trial reports", || rig.call("items last train --json").out.contains("loss"));
    rig.call("drain a --now").exits(0);
    until("it has stopped", || rig.worker("a")["state"] == "drained");
    rig.call("resume a").exits(0);
    run.wait().exits(0);
    let log = rig.call("logs last train").exits(0).says("goes on from its checkpoint").out;
    assert!(log.lines().any(|line| line.starts_with("starting after") && !line.ends_with(" 0")), "{log}");
    let items = rig.call("items last train --json --sort -accuracy").exits(0).json();
    let best: serde_json::Value = serde_json::from_str(&rig.read("out/best/score.json")).unwrap();
    assert_eq!((&items["items"][0]["item"]["rate"], &best["rate"]), (&json!(0.01), &json!(0.01)));
    assert_eq!(items["items"][0]["metrics"]["accuracy"], best["accuracy"]);
}

/// The fenced blocks in this language, of the README and the manual.
fn blocks(language: &str) -> Vec<String> {
    let pages = files(format!("{ROOT}/docs").as_ref()).into_iter().chain([format!("{ROOT}/README.md").into()]);
    let text: String = pages
        .filter(|page| page.extension() == Some("md".as_ref()))
        .map(|page| std::fs::read_to_string(page).unwrap())
        .collect();
    let found: Vec<String> =
        text.split("```").filter_map(|block| block.strip_prefix(&format!("{language}\n"))).map(String::from).collect();
    assert!(!found.is_empty());
    found
}

#[test]
fn each_map_in_the_manual_runs_and_each_lab_file_is_read() {
    // The others show one field of a unit.
    for block in blocks("json").into_iter().filter(|block| block.contains("\"units\"") || block.contains("\"workers\""))
    {
        let rig = Rig::new();
        if block.starts_with("{\"workers\"") {
            rig.write("lab.json", &block);
            rig.map(json!([{"id": "u", "run": "true", "needs": {"gpu": true}}]))
                .call("forecast map.json --lab lab.json")
                .exits(0);
            continue;
        }
        let rating = Scripted::start(|_| Reply::outputs(json!({"ratings": {"stars": 4, "topic": "speed"}})));
        rig.configure(&if block.contains("schemas") { rating.endpoint("m", "") } else { rig.agent("mine", "") });
        rig.write("reviews.csv", "id,text\n1,Quick.\n");
        rig.write("docs/page.md", "three small words\n");
        rig.write("scene/main.blend", "");
        rig.write("bin/render", "#!/bin/sh\necho > \"$5/$3.png\"\n");
        rig.write("bin/ffmpeg", "#!/bin/sh\nls png > \"$3\"\n");
        rig.write("bin/cargo", "#!/bin/sh\n[ $1 != fmt ] || echo formatted > src/lib.rs\n");
        rig.write("bin/train", "#!/bin/sh\necho weights\n");
        rig.write("bin/score", "#!/bin/sh\ncat \"$1\"\n");
        rig.write("src/lib.rs", "");
        rig.write("bin/uv", "#!/bin/sh\nmkdir -p \"$FANWAVE_ENV/bin\"; cp \"${0%uv}python\" \"$FANWAVE_ENV/bin\"\n");
        rig.write("bin/python", "#!/bin/sh\n[ \"$1\" = -V ] || echo plotted > plots/a.png\n");
        ["plot.py", "requirements.txt", "runs/a.csv"].iter().for_each(|file| rig.write(file, ""));
        rig.sh("chmod +x bin/*; git init -q; git add src; git commit -qm first");
        rig.write("map.json", &block);
        let path = format!("{}:/usr/bin:/bin", rig.path("bin").display());
        Process::start(rig.command("run map.json --out out --gpu a:8").env("PATH", path)).wait().exits(0);
        let has_files = files(&rig.path("out")).iter().any(|file| file.metadata().unwrap().len() > 0);
        assert!(has_files || rig.sh("git branch").contains("fanwave/"), "{block}");
    }
}

#[test]
fn the_manuals_settings_and_card_are_read() {
    let mut rig = Rig::new();
    rig.write("card.md", &blocks("markdown")[0]);
    assert_eq!(rig.call("plan card.md --waves").exits(0).json().as_array().unwrap().len(), 3);
    let mut tables = blocks("toml");
    // Keys that belong to no table come first in a file.
    tables.sort_by_key(|block| block.starts_with('['));
    rig.configure_as_is(&tables.concat().replace("[agent.claude]", "[agent.claude]\ncommand = \"true\""));
    rig.env.push(("PATH", "/absent".into()));
    rig.open_lab("--listen 127.0.0.1:0");
    rig.add_worker("w");
    assert_eq!(rig.worker("w")["runners"].as_array().unwrap().len(), 4);
}
