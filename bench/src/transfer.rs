//! An output that is read on another worker. The time runs from the end of the command that made
//! it to the start of the one that reads it, by those commands' own clocks.

use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::Options;
use crate::lab::{Lab, two_cpu_workers};
use crate::measure::Target::AtMost;
use crate::measure::{heading, medians, output, timed, verdict};
use crate::random_files::{write_big_file, write_small_files};

fn sh(folder: &Path, script: &str) -> anyhow::Result<f64> {
    timed(Command::new("sh").args(["-ec", script]).current_dir(folder))
}

/// Seconds for fanwave and for `floor`, which copies `data` in `folder` to `copy`.
fn cross(options: &Options, folder: &Path, floor: &str) -> anyhow::Result<[f64; 2]> {
    let ours = &mut || {
        // A new lab each time, or the blobs would be there already.
        let (lab, here) = (Lab::start(options, &two_cpu_workers(2))?, folder.display());
        let make = json!({"id": "make", "machine": "w0", "outputs": ["data"], "run": format!("cp -r {here}/data data; sync; date +%s.%N > {here}/made")});
        lab.write_map("map.json", [make, json!({"id": "read", "machine": "w1", "deps": ["make"], "run": format!("date +%s.%N > {here}/read; diff -r data {here}/data")})])?;
        output(&mut lab.command("run map.json"))?;
        let clock = |name| anyhow::Ok(std::fs::read_to_string(folder.join(name))?.trim().parse::<f64>()?);
        Ok(clock("read")? - clock("made")?)
    };
    medians(options.rounds, [ours, &mut || sh(folder, "rm -rf copy; sync").and_then(|_| sh(folder, floor))])
}

pub fn big_file(options: &Options) -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    write_big_file(options, &folder.path().join("data"))?;
    let [ours, floor] = cross(options, folder.path(), "cp data copy; sync copy")?;
    heading("A 2 GB output read on another worker", format_args!("seconds: fanwave {ours:.2}, cp and sync {floor:.2}"));
    verdict("× cp and sync", ours / floor, AtMost(3.0));
    Ok(())
}

pub fn small_files(options: &Options) -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    write_small_files(options, &folder.path().join("data"), 50_000)?;
    let [ours, floor] = cross(options, folder.path(), "mkdir copy; tar -c data | tar -x -C copy")?;
    heading(
        "A folder of 50,000 small files read on another worker",
        format_args!("seconds: fanwave {ours:.2}, tar to tar {floor:.2}"),
    );
    verdict("× tar to tar", ours / floor, AtMost(4.0));
    Ok(())
}
