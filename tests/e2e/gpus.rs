//! Measured GPUs, through stand-ins for NVML and EGL that answer as the real libraries do.

use serde_json::{Value, json};

use crate::rig::*;

/// Lines for `tests/data/nvml.c`. Faults can be appended to each.
pub const L4: &str = "NVIDIA L4|23034|468|1|0|";
const L40S: &str = "NVIDIA L40S|46068|600|1|0|";
const T4: &str = "Tesla T4|15360|444|3|0|";
const THREE_SLICES: &str = "NVIDIA A100-SXM4-80GB MIG 1g.10gb|9728|0|13|3|";

/// From now on, the rig's commands find these cards.
pub fn install_cards(rig: &mut Rig, cards: &[&str]) {
    rig.sh(&format!("mkdir -p ../driver; cc -shared -fPIC -o ../driver/libnvidia-ml.so.1 {ROOT}/tests/data/nvml.c"));
    rig.env.push(("LD_LIBRARY_PATH", rig.state("driver").display().to_string()));
    rig.env.push(("NVML_CARDS", rig.path("cards").display().to_string()));
    change_cards(rig, cards);
}

pub fn change_cards(rig: &Rig, cards: &[&str]) {
    rig.write("cards.new", cards.join("\n"));
    std::fs::rename(rig.path("cards.new"), rig.path("cards")).unwrap();
}

/// A lab of one worker, `w`.
fn lab_with_cards(cards: &[&str]) -> Rig {
    let mut rig = Rig::lab(&[]);
    install_cards(&mut rig, cards);
    rig.add_worker("w --cpu 8 --ram-gb 64");
    rig
}

fn of_each_gpu(rig: &Rig, field: &str) -> Value {
    rig.worker("w")["gpus"].as_array().unwrap().iter().map(|gpu| gpu[field].clone()).collect()
}

/// What the shell makes of `words` in a unit with these needs.
fn echo(rig: &Rig, needs: Value, words: &str) -> String {
    rig.map(json!([{"id": "u", "needs": needs, "run": format!("echo {words} > $HERE/said")}])).run("--overwrite", 0);
    rig.read("said").trim().into()
}

/// Completes only if `count` units with these needs run at once.
fn run_together(rig: &Rig, count: usize, needs: Value) {
    rig.write("together", "");
    let run = format!("echo >> $HERE/together; until [ $(wc -l < $HERE/together) = {count} ]; do sleep 0.05; done");
    rig.map(many(count, |n| json!({"id": format!("u{n}"), "needs": needs, "run": run}))).run("--overwrite", 0);
}

fn refusal(rig: &Rig, needs: Value) -> Finished {
    rig.map(json!([{"id": "u", "needs": needs, "run": "true"}])).call("run map.json").exits(2)
}

#[test]
fn a_card_is_booked_by_the_size_that_it_is_sold_as_whole_or_in_shares() {
    let rig = lab_with_cards(&[T4, L4, L40S]);
    assert_eq!(of_each_gpu(&rig, "vram_gb"), json!([16.0, 24.0, 48.0]));
    assert_eq!(of_each_gpu(&rig, "outside_vram_gb"), json!([0.0, 0.0, 0.0]));
    for (card, gb) in [("0", 16), ("1", 24), ("2", 48)] {
        assert_eq!(echo(&rig, json!({"gpu": true, "vram_gb": gb}), "$CUDA_VISIBLE_DEVICES"), card);
        assert_eq!(echo(&rig, json!({"vram_gb": gb}), "$CUDA_VISIBLE_DEVICES"), card);
    }
    run_together(&rig, 7, json!({"vram_gb": 12}));
    refusal(&rig, json!({"vram_gb": 49})).says("has 1 GPU of 16 GB and 1 GPU of 24 GB and 1 GPU of 48 GB");
}

#[test]
fn what_the_driver_reserves_is_nobodys_use_and_another_programs_memory_is() {
    let rig = lab_with_cards(&["NVIDIA L4|23034|1400|1|0|"]);
    run_together(&rig, 3, json!({"vram_gb": 8}));
    change_cards(&rig, &["NVIDIA L4|23034|1400|10817|0|"]);
    until("half of it shows as used", || of_each_gpu(&rig, "free_vram_gb") == json!([12.0]));
    let run = rig.map(json!([{"id": "u", "needs": {"vram_gb": 13}, "run": "true"}])).start("run map.json");
    until("it waits for the other program", || rig.call("why last u").out.contains("outside-load"));
    change_cards(&rig, &[L4]);
    run.wait().exits(0);
}

#[test]
fn a_lost_card_is_named_and_the_others_go_by_uuid_until_it_is_back() {
    for fault in ["handle=15", "uuid=999", "memory=15", "name=16"] {
        let rig = lab_with_cards(&[L4, &format!("{L4}{fault}"), L4]);
        rig.call("workers").says("GPU 1 is left out");
        let ids = of_each_gpu(&rig, "id");
        let mask = format!("{},{}", ids[0].as_str().unwrap(), ids[1].as_str().unwrap());
        assert_eq!(echo(&rig, json!({"gpus": 2}), "$CUDA_VISIBLE_DEVICES"), mask, "{fault}");
        change_cards(&rig, &[L4; 3]);
        until("it is back", || rig.worker("w")["warning"].is_null());
        assert_eq!(echo(&rig, json!({"gpus": 3}), "$CUDA_VISIBLE_DEVICES"), "0,1,2");
    }
}

#[test]
fn a_query_that_fails_loses_only_its_own_answer() {
    let rig = lab_with_cards(&[&format!("{L4}name=999 pci=3 mig=999"), &format!("{L4}memory=999"), L4]);
    assert_eq!(of_each_gpu(&rig, "vram_gb"), json!([24.0, 0.0, 24.0]));
    rig.call("workers").says("GPU 0 does not tell its name").says("GPU 1 does not tell its memory");
    run_together(&rig, 3, json!({"gpu": true}));
    let ids = of_each_gpu(&rig, "id");
    change_cards(&rig, &[L4, L4, &format!("{L4}count=999 uuid=999 memory=999")]);
    until("the new faults show", || rig.call("workers").out.contains("cannot count"));
    assert_eq!([of_each_gpu(&rig, "id"), of_each_gpu(&rig, "vram_gb")], [ids, json!([24.0, 24.0, 24.0])]);
}

#[test]
fn a_driver_that_does_not_start_is_named_and_tried_again() {
    let rig = lab_with_cards(&[&format!("{L4}init=18")]);
    rig.call("workers").says("driver/library version mismatch");
    change_cards(&rig, &[L4]);
    until("the card is found", || of_each_gpu(&rig, "vram_gb") == json!([24.0]));
}

#[test]
fn a_hidden_card_is_no_fault_and_takes_no_number() {
    let mut rig = Rig::lab(&[]);
    install_cards(&mut rig, &[&format!("{T4}handle=4"), L4]);
    rig.join("w", rig.worker_command(&[], "w", "--cpu 1").env("CUDA_VISIBLE_DEVICES", "0"));
    assert_eq!((of_each_gpu(&rig, "name"), &rig.worker("w")["warning"]), (json!(["NVIDIA L4"]), &Value::Null));
    assert_eq!(echo(&rig, json!({"gpu": true}), "$CUDA_VISIBLE_DEVICES"), "0");
}

#[test]
fn a_card_with_no_memory_of_its_own_is_a_gpu_whose_shares_are_ram() {
    let rig = lab_with_cards(&["NVIDIA GB10|0|0|0|0|memory=3"]);
    assert_eq!([of_each_gpu(&rig, "kind"), of_each_gpu(&rig, "vram_gb")], [json!(["integrated"]), json!([64.0])]);
    assert_eq!(echo(&rig, json!({"gpu": true}), "$CUDA_VISIBLE_DEVICES"), "0");
    refusal(&rig, json!({"vram_gb": 40, "ram_gb": 40}));
    let _run = rig.map(json!([{"id": "u", "needs": {"vram_gb": 40}, "run": "$HOLD"}])).start("run map.json");
    rig.await_unit("u", "in-progress");
    assert_eq!(rig.worker("w")["free"]["ram_gb"], 24.0);
}

#[test]
fn a_slice_goes_only_to_a_unit_that_wants_one_gpu() {
    let rig = lab_with_cards(&[THREE_SLICES, L4, L4]);
    assert!(echo(&rig, json!({"gpu": true, "vram_gb": 10}), "$CUDA_VISIBLE_DEVICES").starts_with("MIG-"));
    assert_eq!(echo(&rig, json!({"gpus": 2}), "$CUDA_VISIBLE_DEVICES").matches("GPU-").count(), 2);
    refusal(&rig, json!({"gpus": 3})).says("MIG slices, which go only to a unit that wants one GPU");
    rig.write("lab.json", rig.call("workers --json").out);
    rig.call("forecast map.json --lab lab.json").says("MIG slices");
    run_together(&rig, 5, json!({"gpu": true}));
}

#[test]
fn subagents_do_not_bring_several_slices_into_one_process() {
    let mut rig = Rig::lab(&[]);
    install_cards(&mut rig, &[THREE_SLICES, L4, L4]);
    rig.configure(&rig.agent("mine", ""));
    rig.add_worker("w --cpu 8");
    let prompt = "Work.\nDO echo $CUDA_VISIBLE_DEVICES >> $HERE/masks";
    let unit = |n| json!({"id": format!("S.{n}"), "parent_id": "S", "type": "coding", "prompt": prompt, "outputs": [format!("o{n}")], "needs": {"gpu": true}});
    assert_eq!(rig.map(many(5, unit)).run("", 0)["units"]["S.0"]["shape"], "subagents");
    let masks = rig.read("masks");
    assert!(masks.lines().count() == 5 && !masks.contains(','), "{masks}");
}

#[test]
fn renderers_are_led_to_the_booked_card_by_its_address_and_its_place_in_egls_list() {
    let mut rig = Rig::lab(&[]);
    install_cards(&mut rig, &[T4, L4]);
    rig.sh(&format!(
        "cc -shared -fPIC -o ../driver/libEGL.so.1 {ROOT}/tests/data/egl.c; mkdir -p dri/by-path; touch dri/card0 dri/card1
         ln -s ../card0 dri/by-path/pci-0000:1a:00.0-card; ln -s ../card1 dri/by-path/pci-0000:2a:00.0-card"
    ));
    rig.env.push(("EGL_NODES", rig.path("dri").display().to_string()));
    rig.add_worker("w --cpu 2");
    let steering = "$DRI_PRIME/$MESA_VK_DEVICE_SELECT_FORCE_DEFAULT_DEVICE/$EGL_DEVICE_ID/$MUJOCO_EGL_DEVICE_ID";
    assert_eq!(echo(&rig, json!({"gpu": true}), steering), "pci-0000_1a_00_0/1/2/2");
    assert_eq!(echo(&rig, json!({"vram_gb": 20}), steering), "pci-0000_2a_00_0/1/1/1");
    assert_eq!(echo(&rig, json!({"gpus": 2}), steering), "pci-0000_1a_00_0//2/2");
    assert_eq!(echo(&rig, json!({}), steering), "///");
    assert_eq!(echo(&rig, json!({"gpus": 2}), "$FANWAVE_GPU_PCI"), "0000:1a:00.0,0000:2a:00.0");
    assert_eq!(echo(&rig, json!({"vram_gb": 20}), "$FANWAVE_GPU_UUIDS"), of_each_gpu(&rig, "id")[1]);

    // Where EGL does not say which device is which, no index is guessed.
    rig.sh("rm -r dri");
    rig.restart_worker("w");
    assert_eq!(echo(&rig, json!({"gpu": true}), steering), "pci-0000_1a_00_0/1//");
}
