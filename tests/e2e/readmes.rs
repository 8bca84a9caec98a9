//! The ways in which readmes list their sub-plans, and what each is read as.

use crate::rig::*;

/// Plans a folder with these files. The first is the readme, and the others are given without `.md`.
fn plan(files: &str, readme: &str) -> Finished {
    let rig = Rig::new();
    for (position, name) in files.split(' ').enumerate() {
        rig.write(&format!("plan/{name}.md"), if position == 0 { readme } else { "Work.\n" });
    }
    rig.call("plan plan --json")
}

/// Each unit as `ID<DEP,DEP`, with a `*` after the id of one that is completed.
#[track_caller]
fn units(files: &str, readme: &str) -> String {
    let report = plan(files, readme).exits(0).json();
    let describe = |unit: &serde_json::Value| {
        let deps: Vec<&str> = unit["deps"].as_array().unwrap().iter().map(|dep| dep.as_str().unwrap()).collect();
        let mark = if unit["status"] == "completed" { "*" } else { "" };
        format!("{}{mark}<{}", unit["id"].as_str().unwrap(), deps.join(","))
    };
    let mut units: Vec<String> = report["units"].as_array().unwrap().iter().map(describe).collect();
    units.sort();
    units.join(" ")
}

/// Rows are parted by `;` and cells by `|`. The first row is the header.
fn table(rows: &str) -> String {
    let mut lines: Vec<String> = rows.split(';').map(|row| format!("|{row}|\n")).collect();
    lines.insert(1, "|-".repeat(lines[0].matches('|').count() - 1) + "|\n");
    lines.concat() + "\n"
}

#[test]
fn files_are_sub_plans_by_their_numbers_but_logs_dates_and_hashes_are_not() {
    assert_eq!(
        units("readme phase-10-c phase-2-b Phase1-a notes", ""),
        "Phase1-a< phase-10-c<phase-2-b phase-2-b<Phase1-a"
    );
    assert_eq!(units("readme 1.10-b 1.9-a", ""), "1.10-b<1.9-a 1.9-a<");
    assert_eq!(units("00-overview 01-a 02-b", ""), "01-a< 02-b<01-a");
    for files in ["readme 001-progress 002-progress", "readme 2026-01-05-notes 3e195e85-8032", "readme notes"] {
        assert_eq!(units(files, "See [the notes](notes.md).\n"), "readme<");
        plan(files, "").says("runs as one unit").says(files.rsplit(' ').next().unwrap());
    }
}

#[test]
fn files_with_no_number_are_sub_plans_where_the_readme_lists_them_as_such() {
    for readme in [
        "## Sub-Plans\n\n1. **[Store](./store.md)**: rows\n2. `api.md`, after [notes](notes.md)\n",
        "## Work\n\n- [ ] Keep rows (`store.md`)\n- [ ] Serve them (api.md)\n",
        &table("Sub-plan|Scope;[store.md](store.md)|rows;api|routes"),
    ] {
        assert_eq!(units("readme api notes store", readme), "api<store store<", "{readme}");
        plan("readme api notes store", readme).says("not run: notes");
    }
    for readme in ["## Related plans\n\n- [API](api.md)\n", "## Phases\n\n- [ ] Read notes.md\n- [ ] Build\n"] {
        assert_eq!(units("readme api notes", readme), "readme<");
    }
    plan("readme api", "## Sub-Plans\n\n- [api](api.md)\n- [stor](stor.md)\n")
        .exits(2)
        .says("readme.md:4:1: the item \"stor\"");
}

#[test]
fn a_list_gives_the_order_where_numbers_do_not_or_its_heading_says_so() {
    let list = "\n\n1. `02-b.md`\n2. `01-a.md`\n";
    assert_eq!(units("readme 01-a 02-b", &format!("## Sub-Plans{list}")), "01-a< 02-b<01-a");
    assert_eq!(units("readme 01-a 02-b", &format!("## Implementation Order{list}")), "01-a<02-b 02-b<");
    assert_eq!(units("readme 01-a setup", "## Steps\n\n- setup.md\n- 01-a.md\n"), "01-a<setup setup<");
}

#[test]
fn a_column_of_statuses_is_known_by_its_cells_too() {
    let readme = table("Plan|Depends On|Where we are;01-a|None|Completed;02-b|01|not started");
    assert_eq!(units("readme 01-a 02-b", &readme), "01-a*< 02-b<01-a");
}

#[test]
fn a_ticked_box_is_a_completed_sub_plan() {
    let checklist = "- [x] Types (01-a)\n- [ ] [Store](02-b.md)\n";
    assert_eq!(units("readme 01-a 02-b", checklist), "01-a*< 02-b<01-a");
    let with_statuses = table("Plan|Status;01|pending;02|done") + checklist;
    assert_eq!(units("readme 01-a 02-b", &with_statuses), "01-a< 02-b*<01-a");
}

#[test]
fn tables_are_read_whatever_they_call_their_rows() {
    let files = "readme 00-clear 01-data-model 02-screen-layout";
    for rows in [
        "Plan|Description|Dependencies;00|Remove|None;01|Data model|00;02|Show|00",
        "#|Plan|Needs;1|00-clear|-;2|01-data-model|00;3|02-screen|1",
        "Order|Sub-plan|Can Start After;1|`00-clear.md`|Immediately;2a|01-data-model|Sub-plan 1;2b|02-screen-layout|Sub-plans 1",
        "Phase|File|Can Parallelize After;1|00-clear.md|-;2|01-data-model.md|Phase 1;2|02-screen-layout.md|Phase 1",
        "Group|Plans|Depends On;A|00-clear|Can start now;B|`01-data-model`, `02-screen-layout`|Group A complete",
        "Wave|Plans|Notes;1|00|alone;2|01 + 02|together",
    ] {
        assert_eq!(units(files, &table(rows)), "00-clear< 01-data-model<00-clear 02-screen-layout<00-clear", "{rows}");
    }
    let phases = table("Phase|Plan|Depends On;1|02-b|;2|03-c|;3|01-a|Phases 1, 2");
    assert_eq!(units("readme 01-a 02-b 03-c", &phases), "01-a<02-b,03-c 02-b< 03-c<");
    let streams = table("Stream|File|Dependencies;1A|1a-x.md|None;1B|1b-y.md|None;2|2-z.md|Streams 1A, 1B");
    assert_eq!(units("readme 1a-x 1b-y 2-z", &streams), "1a-x< 1b-y< 2-z<1a-x,1b-y");
}

#[test]
fn what_tables_leave_unsaid_drops_no_sub_plan_and_no_edge() {
    let files = "readme 01-a 02-b 03-c";
    let mixed = table("Plan|Scope;01-a|x;02-b|y") + &table("Plan|Depends On;03-c|01");
    assert_eq!(units(files, &mixed), "01-a< 02-b<01-a 03-c<01-a");
    let some_waves = table("Wave|Plans;1|01, 02");
    assert_eq!(units(files, &some_waves), "01-a< 02-b<01-a 03-c<02-b");
    plan("readme 01-a 02-b/notes", "").says("the folder 02-b has no readme.md");
}

#[test]
fn a_row_that_was_split_into_other_rows_is_not_run_beside_them() {
    let readme =
        table("ID|Plan|Scope|Depends on;B|ui|Parent plan, see B1 and B2|;B1|list|x|None;B2|pane|y|B1;C|docs|z|B");
    assert_eq!(units("readme ui list pane docs", &readme), "docs<list,pane list< pane<list");
}

#[test]
fn a_row_that_could_mean_two_sub_plans_or_none_is_named() {
    let files = "readme 01-types 02-store 03-api";
    plan(files, &table("#|Name|Depends On;1|Store|;2|Kinds|1;3|API|2"))
        .exits(2)
        .says("readme.md:3:2: the row has the number of 01-types and the title of 02-store");
    plan(files, &table("Plan|Status;01-types.md|done;02-database.md|pending;03-api.md|pending"))
        .exits(2)
        .says("the row \"02-database.md\" has no sub-plan file")
        .says("did you mean \"02-store\"");
}

#[test]
fn a_dropped_row_is_not_run_and_a_hedged_one_is_refused() {
    let readme = |status: &str| table(&format!("Plan|Depends On|Status;01-a|None|{status};02-b|01|pending"));
    for status in ["Skipped", "Won't do (see above)", "Done (no changes needed)"] {
        assert_eq!(units("readme 01-a 02-b", &readme(status)), "01-a*< 02-b<01-a", "{status}");
    }
    for status in ["Done, needs redo", "Complete except tests", "done?"] {
        plan("readme 01-a 02-b", &readme(status)).exits(2).says("is unclear");
    }
    plan("readme 01-a 02-progress 03-c", "").exits(0).says("not run: 02-progress");
}
