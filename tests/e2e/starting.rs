//! What a process is started with: placeholders, variables and limits, and why one could not start.

use serde_json::json;

use crate::rig::*;

#[test]
fn an_item_stays_text_in_every_kind_of_shell_text() {
    let rig = Rig::new();
    let item = "my dir/it's $(touch pwned) \"x\".tar.gz";
    let script = "printf '%s|' {item} '{item:name}' \"{item:stem}\" {item:dir} {item:index} {{item}} \"${item}\"";
    rig.map(json!([
        {"id": "string", "items": [item], "run": script},
        {"id": "nested", "items": [item], "run": ["env", "bash", "-euc", format!("item=; {script}")]},
        {"id": "padded", "items": {"range": [9, 10]}, "run": ["echo", "f{item:04}.png"]},
    ]))
    .run("", 0);
    let expected = format!("{item}|it's $(touch pwned) \"x\".tar.gz|it's $(touch pwned) \"x\".tar|my dir|0|{{item}}||");
    assert_eq!([rig.read("out/string"), rig.read("out/nested")], [expected.as_str(); 2]);
    assert_eq!(rig.read("out/padded"), "f0009.png\nf0010.png\n");
}

#[test]
fn a_placeholder_is_never_left_in_silently() {
    let rig = Rig::new();
    for (unit, words) in [
        (json!({"id": "u", "items": ["a"], "run": "echo {item:base}"}), "is no placeholder"),
        (json!({"id": "u", "run": ["echo", "{item}"]}), "no items to fill it with"),
        (json!({"id": "u", "items": ["a", "b"], "batch": 2, "run": "echo {item}"}), "with `batch`"),
        (json!({"id": "u", "items": ["a"], "outputs": ["{item}.png"], "run": "true"}), "is not filled there"),
        (json!({"id": "u", "run": ["echo", "x".repeat(128 << 10)]}), "that Linux passes"),
    ] {
        rig.map(json!([unit])).call("plan map.json").exits(2).says(words);
    }
    assert_eq!(rig.call("each --range 1-2 -- echo <{}> {{}}").exits(0).out, "<1> {}\n<2> {}\n");
}

#[test]
fn what_one_exec_would_not_hold_still_runs() {
    let rig = Rig::new();
    let items = many(30_000, |n| json!(format!("{n:0200}")));
    rig.map(json!([
        {"id": "batch", "items": items, "batch": 30_000, "run": ["printf", "%s\\n", "{item}"]},
        {"id": "script", "run": format!("{}echo done", ": padding\n".repeat(20_000))},
        {"id": "word", "run": ["printf", "%.2s", "x".repeat((128 << 10) - 1)]},
    ]))
    .run("", 0);
    assert!(rig.read("out/batch").lines().map(|line| line.parse::<u32>().unwrap()).eq(0..30_000));
    assert_eq!([rig.read("out/script"), rig.read("out/word")], ["done\n", "xx"]);
}

#[test]
fn variables_fit_the_booking_and_read_as_in_a_shell() {
    let mut rig = Rig::new();
    rig.env.push(("FANWAVE_HOME", rig.state(&"long".repeat(40)).display().to_string()));
    let run = "echo $OMP_NUM_THREADS $MKL_NUM_THREADS $P $CUDA_VISIBLE_DEVICES; test ${#TMPDIR} -lt 70";
    let env = json!({"P": "~/bin:${NONE:-\\$}", "PATH": "/nowhere:$PATH", "CUDA_VISIBLE_DEVICES": "3"});
    rig.map(json!([
        {"id": "two", "needs": {"cpu": 2}, "env": env, "run": format!("{run}; ls > /dev/null")},
        {"id": "own", "env": {"OMP_NUM_THREADS": "7"}, "run": run},
    ]));
    rig.call("run map.json --out out --cpu 2").exits(0).says("CUDA_VISIBLE_DEVICES in the `env` of two is ignored");
    assert_eq!(
        [rig.read("out/two"), rig.read("out/own")],
        [format!("2 2 {}/bin:$\n", rig.state("home").display()), "7 7\n".into()]
    );
}

#[test]
fn could_not_start_names_the_real_cause() {
    let rig = Rig::new();
    rig.write("crlf.sh", "#!/bin/sh\r\necho hi\r\n");
    rig.write("odd.sh", "#!/usr/bin/env no-such-language\n");
    rig.write("lost.sh", "#!/opt/none/python\n");
    rig.sh("chmod +x *.sh; echo '#!/bin/sh' > plain.sh");
    for (script, cause) in [
        ("crlf.sh", "Windows line ends"),
        ("odd.sh", "interpreter \"no-such-language\""),
        ("lost.sh", "interpreter \"/opt/none/python\""),
        ("plain.sh", "no run bit"),
    ] {
        rig.call(&format!("each --range 1-1 --input {script} -- ./{script}")).exits(1).says(cause);
    }
    rig.call("each --range 1-1 -- ./crlf.sh").exits(1).says("--input \"crlf.sh\" sends it");
}

#[test]
#[ignore = "needs Python"]
fn forked_workers_share_their_memory_and_have_room_for_their_sockets() {
    let rig = Rig::new();
    let program = "import multiprocessing as m, time
big = b'x' * (300 << 20)
with m.Manager() as manager, m.Pool(6) as pool: pool.map(time.sleep, [1.5] * 6)";
    rig.map(json!([{"id": "u", "needs": {"ram_gb": 0.6}, "run": ["python3", "-c", program]}]));
    assert_eq!(rig.run("--ram-gb 0.8", 0)["units"]["u"]["attempts"], 1);
}
