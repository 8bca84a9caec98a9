//! The dashboard in Chromium. Each story is a script in `tests/browser`, and the test here owns its lab.

use std::process::Command;

use serde_json::json;

use crate::dashboard::{HOSTILE, serve};
use crate::gpus::{L4, change_cards, install_cards};
use crate::namespaces::Hosts;
use crate::rig::*;

struct Story {
    script: Process,
    _ui: Process,
}

impl Story {
    fn start(rig: &Rig, name: &str) -> Self {
        let (ui, url) = serve(rig);
        let script = format!("{ROOT}/tests/browser/{name}.py");
        let words = rig.wrapper.iter().map(String::as_str).chain(["python3", "-B", &script, &url, PROGRAM]);
        let mut command = Command::new("env");
        command.args(words).current_dir(rig.path("")).env("FANWAVE_HOME", rig.state("home"));
        Self { script: Process::start(command.env("FANWAVE_TICKET", rig.ticket.as_ref().unwrap())), _ui: ui }
    }

    /// Takes the step that the script asks for next.
    fn take(&mut self, rig: &mut Rig, step: &str, take: impl FnOnce(&mut Rig)) {
        until(step, || rig.path(step).exists() || self.script.has_ended());
        take(rig);
        std::fs::remove_file(rig.path(step)).ok();
    }

    fn end(self) {
        self.script.wait().exits(0).says("all good");
    }
}

#[test]
#[ignore = "needs chromium, and python3 with playwright"]
fn a_browser_follows_a_run_through_a_failure_its_log_and_a_retry() {
    let mut rig = Rig::lab(&["w"]);
    let units = json!([
        {"id": "draw", "outputs": ["<b>.svg"], "run": "echo '<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"9\" height=\"9\"><script>document.documentElement.id = \"ran\"</script></svg>' > '<b>.svg'"},
        {"id": "shaky", "deps": ["draw"], "env": {"WORDS": HOSTILE}, "run": "echo \"early $WORDS\"; $HOLD; echo late; test -e $HERE/mended"},
        {"id": "ship", "deps": ["shaky"], "irreversible": true, "machine": "w", "run": "true"},
    ]);
    let map = rig.map(units).read("map.json").replacen('{', &format!("{{\"ask\": {},", json!(HOSTILE)), 1);
    rig.write("map.json", map);
    rig.env.push(("USER", "first".into()));
    let _run = rig.start("run map.json");
    let mut story = Story::start(&rig, "following");
    story.take(&mut rig, "kill", |rig| rig.coordinator = None);
    story.end();
}

#[test]
#[ignore = "needs chromium, and python3 with playwright"]
fn a_browser_shows_the_true_time_left_counts_reasons_and_critical_path() {
    let rig = Rig::lab(&["large --cpu 32 --ram-gb 64 --gpu card:24 --gpu card:24", "small --cpu 1 --ram-gb 8"]);
    Story::start(&rig, "outlook").end();
}

#[test]
#[ignore = "needs chromium, ffmpeg, and python3 with playwright"]
fn a_browser_pages_lists_and_shows_items_galleries_and_sweeps() {
    Story::start(&Rig::lab(&["w --cpu 4"]), "outputs").end();
}

#[test]
#[ignore = "needs chromium, and python3 with playwright"]
fn a_browser_acts_once_and_says_what_a_restart_leaves_unknown() {
    let workers = ["kept --cpu 2 --gpu card:24", "killed --cpu 2 --gpu card:24"];
    let mut rig = Rig::lab_with("--listen 127.0.0.1:0 --lease 5min", &workers);
    let mut story = Story::start(&rig, "actions");
    story.take(&mut rig, "kill", |rig| {
        rig.coordinator = None;
        rig.workers.remove("killed");
    });
    story.take(&mut rig, "restart", Rig::start_coordinator);
    story.end();
}

#[test]
#[ignore = "needs root, ip, nft, chromium, and python3 with playwright"]
fn a_browser_keeps_a_live_log_when_its_worker_is_cut_off() {
    let hosts = Hosts::new();
    let mut rig = hosts.lab("15s");
    install_cards(&mut rig, &[L4]);
    hosts.add_far_worker(&mut rig, "--cpu 4");
    let mut story = Story::start(&rig, "logs");
    story.take(&mut rig, "use-the-card", |rig| change_cards(rig, &["NVIDIA L4|23034|468|11283|0|"]));
    story.take(&mut rig, "cut", |_| hosts.cut(true));
    story.end();
}
