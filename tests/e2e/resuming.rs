//! Running a plan directory again: a row is skipped only when its work is in the final branch.

use rustix::process::Signal;

use crate::folders::{table, with_agent};
use crate::rig::*;

/// A repository with a plan whose rows go one after another. Each is its name and its work.
fn plan(rows: &[(&str, &str)]) -> Rig {
    let rig = with_agent(Rig::new());
    let before = ["—"].into_iter().chain(rows.iter().map(|(name, _)| *name));
    let cells: Vec<_> = rows.iter().zip(before).map(|((name, _), before)| (*name, before, "pending")).collect();
    rig.write("plan/readme.md", table(&cells));
    for (name, work) in rows {
        rig.write(
            &format!("plan/{name}.md"),
            format!("DO {}\n", work.replace("$STATE", rig.state("").to_str().unwrap())),
        );
    }
    rig.sh("git init -q; git add .; git commit -qm Start");
    rig
}

/// A first run has completed `01-a` and failed at `02-b`, which will pass from now on.
fn half_done() -> Rig {
    let rig = plan(&[("01-a", "echo a > a"), ("02-b", "test -e $STATE/mended || exit 1; cat a > b")]);
    rig.call("run plan").exits(1);
    rig.write("../mended", "");
    rig
}

/// Runs the plan to its end. Returns the units that ran, and the files `names` of the final branch.
#[track_caller]
fn finish(rig: &Rig, names: &str) -> [String; 2] {
    rig.write("../sessions", "");
    let report = rig.call("run plan --json").exits(0).json();
    let run = report["run"].as_str().unwrap();
    [rig.read("../sessions"), rig.sh(&format!("for name in {names}; do git show fanwave/{run}:$name; done"))]
}

const DELETE_BRANCHES: &str = "git branch -q -D $(git branch --list --format='%(refname:short)' 'fanwave/*')";

#[test]
fn a_failed_run_advises_run_and_not_retry() {
    let rig = plan(&[("01-a", "exit 1")]);
    for command in ["run plan", "watch last"] {
        let failed = rig.call(command).exits(1).says(&format!("`fanwave run {}` redoes", rig.path("plan").display()));
        assert!(!failed.out.contains("fanwave retry"), "{}", failed.out);
    }
}

#[test]
fn completed_work_outlasts_gc_and_the_loss_of_its_branches() {
    let rig = half_done();
    rig.call("gc --older-than 0s --unfetched").exits(0).says("Removed 1 run");
    rig.sh(&format!("{DELETE_BRANCHES}; git gc -q --prune=now"));
    assert_eq!(finish(&rig, "a b"), ["02-b\n", "a\na\n"]);
}

#[test]
fn completed_work_follows_a_folder_that_was_moved() {
    let rig = half_done();
    rig.sh("git mv plan active; git add .; git commit -qm Move");
    let report = rig.call("run active --json").exits(0).json();
    assert_eq!(rig.sh(&format!("git show fanwave/{}:b", report["run"].as_str().unwrap())), "a\n");
}

#[test]
fn work_that_was_squashed_or_rebased_and_then_edited_is_not_taken_up_again() {
    for copy in ["git merge -q --squash $branch; git commit -qm Squash", "git cherry-pick HEAD..$branch"] {
        let rig = half_done();
        rig.sh("touch other; git add other; git commit -qm Other");
        rig.sh(&format!("branch=$(git branch --list --format='%(refname)' 'fanwave/*'); {copy}"));
        rig.sh("echo edited > a; git commit -qm Edit a");
        assert_eq!(finish(&rig, "a b"), ["02-b\n", "edited\nedited\n"]);
    }
}

#[test]
fn work_that_conflicts_with_the_checkout_refuses_the_run_until_its_row_is_reset() {
    let rig = half_done();
    rig.sh("echo mine > a; git add a; git commit -qm Mine");
    rig.call("run plan").exits(2).says("the work of 01-a conflicts");
    rig.sh("sed -i s/completed/pending/ plan/readme.md");
    assert_eq!(finish(&rig, "b"), ["01-a\n02-b\n", "a\n"]);
}

#[test]
fn code_written_beside_a_deeper_folder_outlasts_an_interruption() {
    for signal in [Signal::INT, Signal::KILL] {
        let rig = plan(&[("01-a", "echo a > a; cp -r $STATE/deeper $FANWAVE_SUBPLAN")]);
        let hold = format!("while [ -d {0} -a ! -e {0}/released ]; do sleep 0.05; done", rig.path("").display());
        rig.write("../deeper/readme.md", table(&[("01-x", "—", "pending")]));
        rig.write("../deeper/01-x.md", format!("DO {hold}; echo x > x\n"));
        let first = rig.start("run plan");
        until("the deeper row has begun", || rig.read("plan/01-a/readme.md").contains("in-progress"));
        first.signal(signal);
        first.wait();
        rig.release();
        assert_eq!(finish(&rig, "a x")[1], "a\nx\n");
    }
}

#[test]
fn a_run_with_only_a_summary_left_still_ends_with_a_branch() {
    let rig = plan(&[("01-a", "echo a > a; cp -r $STATE/deeper $FANWAVE_SUBPLAN")]);
    rig.write("../deeper/readme.md", table(&[("01-x", "—", "pending")]));
    rig.write("../deeper/01-x.md", "DO echo x > x\n");
    rig.call("run plan").exits(0);
    rig.write("plan/readme.md", table(&[("01-a", "—", "failed")]));
    assert_eq!(finish(&rig, "a x"), ["01-a\n", "a\nx\n"]);
}

#[test]
fn a_plan_whose_rows_are_all_completed_names_a_branch_with_all_their_work() {
    let rig = plan(&[("01-a", "echo a > a"), ("02-b", "echo b > b")]);
    rig.write("plan/readme.md", table(&[("01-a", "—", "pending"), ("02-b", "—", "pending")]));
    let merged = format!("fanwave/{}", rig.call("run plan --json").exits(0).json()["run"].as_str().unwrap());
    rig.call("run plan").exits(0).says(&format!("on the branch {merged}, which is not merged"));
    // As if the run had been stopped before its merge.
    rig.sh(&format!("git branch -q -D {merged}"));
    let branch = rig.call("run plan --json").exits(0).json()["branches"][0].take();
    rig.sh(&format!("git merge -q {}", branch.as_str().unwrap()));
    assert_eq!(rig.read("a") + &rig.read("b"), "a\nb\n");
    assert!(!rig.call("run plan").exits(0).out.contains("branch"));
}

#[test]
fn a_branch_named_fanwave_leaves_the_rows_as_they_were() {
    let rig = plan(&[("01-a", "echo a > a")]);
    rig.sh("git branch fanwave");
    rig.call("run plan").exits(2).says("has a branch named fanwave");
    assert_eq!([rig.sh("git status --porcelain"), rig.read("../sessions")], ["", ""]);
}
