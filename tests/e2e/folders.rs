//! Plan directories.

use serde_json::{Value, json};

use crate::rig::*;

/// Each unit's dependencies, or the error.
fn read(readme: &str) -> Result<Value, String> {
    let rig = Rig::new();
    ["01-types", "02-store", "03-api", "04-release", "notes"]
        .iter()
        .for_each(|name| rig.write(&format!("plan/{name}.md"), "Work.\n"));
    rig.write("plan/README.md", readme);
    let planned = rig.call("plan plan --json");
    if planned.code != 0 {
        return Err(planned.err);
    }
    let short = |id: &Value| id.as_str().unwrap()[1..2].to_owned();
    let deps = |unit: &Value| {
        (short(&unit["id"]), json!(unit["deps"].as_array().unwrap().iter().map(short).collect::<String>()))
    };
    Ok(planned.json()["units"].as_array().unwrap().iter().map(deps).collect())
}

fn with_cell(cell: &str) -> Result<Value, String> {
    let others = "| File | Change | Sub-Plan |\n|-|-|-|\n| a.rs | new | 02 |\n\n| Package | Dependencies |\n|-|-|\n| app | serde |\n\n| Metric | Status |\n|-|-|\n| size | fine |\n";
    let rows = format!(
        "| A | [Types](./01-types.md) | — |\n| B | `02-store.md` | None (start now) |\n| C | **03-api** | |\n| D | 04: Release | {cell} |"
    );
    read(&format!("{others}\n| # | Plan | Depends on |\n|-|-|-|\n{rows}\n")).map(|deps| deps["4"].clone())
}

#[test]
fn dependencies_are_read_as_people_write_them() {
    let cells = [
        (
            "123",
            &[
                "All",
                "all above",
                "**All other sub-plans**",
                "01-03",
                "01–03",
                "A to C",
                "1, 2, and 3",
                "01 + 02 (and 03)",
                "01 02 03",
                "A/B/C",
                "01<br>02<br>03",
            ][..],
        ),
        (
            "13",
            &[
                "01, 03",
                "`01-types`; `03-api.md`",
                "[this](01-types.md) & API",
                "Plans 1 and 3",
                "A + C (needs both)",
                "01 — types, 03 — api",
                "#1, #3",
            ],
        ),
        ("2", &["02", "B", "02-store", "Sub-plan 02", "02 (for the schema)", "after 02", "02 ✅"]),
        ("", &["None", "nothing", "-", "N/A", "None — start at once", "(none)"]),
    ];
    for (expected, cell) in cells.iter().flat_map(|(expected, cells)| cells.iter().map(move |cell| (expected, cell))) {
        assert_eq!(with_cell(cell), Ok(json!(expected)), "{cell}");
    }
}

#[test]
fn a_dependency_that_means_no_sub_plan_is_an_error_that_names_the_cell() {
    for cell in [
        "the protocol",
        "01, 09",
        "Phase 1",
        "notes",
        "[01](../other/01-types.md) of the other plan",
        "All of phase two",
    ] {
        let error = with_cell(cell).unwrap_err();
        assert!(error.contains("README.md:18:") && error.contains(cell.rsplit(')').next().unwrap()), "{error}");
    }
    assert!(
        read("| Plan | Depends On |\n|-|-|\n| 01-types | |\n| 02-stor.md | 01 |\n")
            .unwrap_err()
            .contains("did you mean \"02-store\"")
    );
}

#[test]
fn sub_plans_with_no_table_run_in_turn_and_a_readme_alone_is_one_unit() {
    assert_eq!(read("# No table\n"), Ok(json!({"1": "", "2": "1", "3": "2", "4": "3"})));
    let rig = Rig::new();
    rig.configure(&rig.agent("mine", ""));
    rig.write("plan/readme.md", "Do it all.\n");
    rig.call("run plan").exits(0);
    assert_eq!(rig.read("plan/readme.result.md"), "made by readme\n");
    rig.call("run plan/readme.md").exits(0).says("nothing to do");
}

/// An agent that runs the `DO` lines of its own sub-plan. Those leave evidence all over the rig, so it is not confined.
pub fn with_agent(rig: Rig) -> Rig {
    let script = r#"brief=$(cat); io=$FANWAVE_IO; echo $FANWAVE_UNIT >> "$1/sessions"
        own=$(echo "$brief" | sed -n 's/^Carry out the sub-plan \(.*\.md\)\. It is.*/\1/p')
        [ -z "$own" ] || eval "$(sed -n 's/^DO //p' "$io/$own")"
        out=$(echo "$brief" | sed -n '/^## Outputs/,/^## /s/^- `\(.*\)`/\1/p')
        [ -e "$FANWAVE_SUBPLAN" ] || echo "$FANWAVE_UNIT saw" $(cd $io; find . -name '*.result.md' | sort) > "$io/../result" && [ -e "$FANWAVE_SUBPLAN" ] || mv "$io/../result" "$out"
        echo '{"ok": true}'"#;
    rig.write("../agent.sh", script);
    rig.configure(&format!(
        "[agent.mine]\nconfine = false\ncommand = [\"sh\", {:?}, {:?}]\n",
        rig.state("agent.sh"),
        rig.state("")
    ));
    rig
}

pub fn table(rows: &[(&str, &str, &str)]) -> String {
    let rows: String = rows.iter().map(|(name, deps, status)| format!("| {name} | {deps} | {status} |\n")).collect();
    format!("# Plan\n\n| Sub-Plan | Depends On | Status |\n|---|---|---|\n{rows}\nThe end.\n")
}

#[test]
fn a_child_that_decomposes_twice_runs_to_the_end_with_true_tables() {
    let rig = with_agent(Rig::new());
    let saved = |text: String| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let outer = |statuses: [&str; 3]| {
        saved(table(&[("01-a", "—", statuses[0]), ("02-b", "01", statuses[1]), ("03-c", "02", statuses[2])]))
    };
    let inner = |statuses: [&str; 2]| table(&[("01-x", "none", statuses[0]), ("02-y", "01", statuses[1])]);
    let answer = |folder: &str| format!("DO cp -r {} $FANWAVE_SUBPLAN\n", rig.state(folder).display());
    let hold = format!("DO while [ -d {0} -a ! -e {0}/released ]; do sleep 0.05; done\n", rig.path("").display());
    rig.write("plan/readme.md", outer(["pending", "blocked", "blocked"]));
    [("plan/01-a", ""), ("plan/02-b", &answer("first")), ("plan/03-c", "")]
        .iter()
        .for_each(|(name, work)| rig.write(&format!("{name}.md"), work));
    for (folder, works) in [("first", ["", &answer("second")]), ("second", [&hold, ""])] {
        rig.write(&format!("../{folder}/readme.md"), inner(["pending", "pending"]));
        ["01-x", "02-y"].iter().zip(works).for_each(|(name, work)| rig.write(&format!("../{folder}/{name}.md"), work));
    }
    let run = rig.start("run plan --json");
    until("the deepest table shows its work", || {
        rig.read("plan/02-b/02-y/readme.md") == inner(["in-progress", "blocked"])
    });
    until("the outer table agrees", || rig.read("plan/readme.md") == outer(["completed", "in-progress", "blocked"]));
    until("the middle table agrees", || rig.read("plan/02-b/readme.md") == inner(["completed", "in-progress"]));
    assert!(rig.path("plan/02-b/01-x.result.md").exists() && !rig.path("plan/02-b.result.md").exists());
    rig.call("run plan").exits(2).says("another run is working on");
    rig.release();
    assert_eq!(run.wait().exits(0).json()["units"]["02-b.02-y.01-x"]["parent"], "02-b.02-y");
    assert_eq!(
        [rig.read("plan/readme.md"), rig.read("plan/02-b/02-y/readme.md")],
        [outer(["completed"; 3]), inner(["completed"; 2])]
    );
    assert_eq!(
        rig.read("plan/02-b.result.md"),
        "02-b.summary saw ./01-a.result.md ./02-b/01-x.result.md ./02-b/02-y.result.md\n"
    );
    assert_eq!(
        (rig.read("plan/03-c.result.md"), files(&rig.path("")).len()),
        ("03-c saw ./02-b.result.md\n".into(), 18)
    );
}

#[test]
fn after_a_failure_a_second_run_does_what_is_left_on_top_of_the_first_runs_work() {
    let rig = with_agent(Rig::new());
    let outer = |statuses: [&str; 3]| {
        table(&[("01-a", "—", statuses[0]), ("02-b", "—", statuses[1]), ("03-c", "All", statuses[2])])
    };
    let inner = |statuses: [&str; 2]| table(&[("01-x", "—", statuses[0]), ("02-y", "—", statuses[1])]);
    rig.write("plan/readme.md", outer(["pending"; 3]));
    rig.write("plan/02-b/readme.md", inner(["pending"; 2]));
    let works = [
        ("01-a", "DO echo a > a"),
        ("02-b/01-x", "DO echo x > x"),
        ("02-b/02-y", "DO exit 1"),
        ("03-c", "DO cat a x y > c"),
    ];
    works.iter().for_each(|(name, work)| rig.write(&format!("plan/{name}.md"), work));
    rig.sh("git init -q; git add .; git commit -qm Start");
    rig.call("run plan").exits(1);
    assert_eq!(
        [rig.read("plan/readme.md"), rig.read("plan/02-b/readme.md")],
        [outer(["completed", "failed", "blocked"]), inner(["completed", "failed"])]
    );
    rig.call("retry last").exits(2).says("give `fanwave run");
    rig.write("plan/02-b/02-y.md", "DO echo y > y");
    rig.write("../sessions", "");
    let id = rig.call("run plan --json").exits(0).says("Starting from the work of run").json()["run"].take();
    assert_eq!(
        (rig.read("../sessions"), rig.read("plan/readme.md")),
        ("02-b.02-y\n02-b\n03-c\n".into(), outer(["completed"; 3]))
    );
    rig.sh(&format!("git commit -qm Mend plan/02-b/02-y.md; git merge -q --no-edit fanwave/{}", id.as_str().unwrap()));
    assert_eq!(rig.read("c"), "a\nx\ny\n");
    rig.write("plan/readme.md", outer(["completed", "completed", "pending"]));
    assert!(!rig.call("run plan").exits(0).err.contains("Starting from"));
}
