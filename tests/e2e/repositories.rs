//! What a repository may have besides plain files: filters, LFS, submodules, and branches that are in the way.

use serde_json::{Value, json};

use crate::rig::*;

/// A filter that stores letters rotated, as git-crypt stores them encrypted.
const VEIL: &str = "git config filter.veil.clean 'tr a-z n-za-m'; git config filter.veil.smudge 'tr a-z n-za-m'";

/// The user's folder as a repository, with whatever `setup` adds committed.
fn repository(setup: &str) -> Rig {
    let rig = Rig::new();
    rig.write(".gitignore", "/map.json\n/out\n");
    rig.write("src/plain", "old\n");
    rig.sh(&format!("git init -q; {setup}; git add .; git commit -qm Start"));
    rig
}

fn veiled() -> Rig {
    repository(&format!("{VEIL}; echo '*.key filter=veil' > .gitattributes; echo old > src/old.key"))
}

fn writer(id: &str, path: &str, run: &str) -> Value {
    json!({"id": id, "paths": [format!("$HERE/{path}")], "run": run})
}

fn after(dep: &str, mut unit: Value) -> Value {
    unit["deps"] = json!([dep]);
    unit
}

/// Runs the units to their end, and returns the merged branch.
#[track_caller]
fn merged(rig: &Rig, units: Value) -> String {
    format!("fanwave/{}", rig.map(units).run("", 0)["run"].as_str().unwrap())
}

/// The error of one writer, which must leave no branch.
#[track_caller]
fn failure(rig: &Rig, path: &str, run: &str) -> String {
    let report = rig.map(json!([writer("w", path, run)])).run("", 1);
    let branches = rig.sh(&format!("git branch --list 'fanwave/{}*'", report["run"].as_str().unwrap()));
    let may_leave_a_draft = !report["units"]["w"]["error"].to_string().contains("git filter");
    assert!(branches.lines().all(|name| may_leave_a_draft && name.ends_with("-w-failed")), "{branches}");
    report["units"]["w"]["error"].as_str().unwrap().to_owned()
}

/// Whether any object in the repository holds `text`, even one that no branch reaches.
fn stores(rig: &Rig, text: &str) -> bool {
    rig.sh("git cat-file --batch-all-objects --batch").contains(text)
}

#[test]
fn a_new_file_goes_through_its_filter_on_every_branch_and_is_never_stored_plain() {
    let mut rig = veiled();
    rig.open_lab("--listen 127.0.0.1:0");
    rig.add_worker("a");
    rig.sh("echo edited > src/old.key");
    let first = writer("first", "src", "echo password > src/new.key; git mv src/old.key src/moved.key");
    let second = after("first", writer("second", "src", "echo again >> src/new.key"));
    let branch = merged(&rig, json!([first, second, writer("third", "other", "echo x > other")]));
    let stored = rig.sh(&format!("git show {branch}-first:src/new.key {branch}:src/new.key {branch}:src/moved.key"));
    assert_eq!(stored, "cnffjbeq\ncnffjbeq\nntnva\nrqvgrq\n");
    assert!(!stores(&rig, "password"));
    rig.sh(&format!(
        "git fsck --strict; for w in first second third; do git merge-base --is-ancestor {branch}-$w {branch}; done"
    ));
}

#[test]
fn a_filter_applies_wherever_its_rule_is() {
    for (setup, run) in [
        ("mkdir -p .git/info; echo '*.key filter=veil' > .git/info/attributes", "true"),
        ("echo '*.key filter=veil' > ../rules; git config core.attributesFile $PWD/../rules", "true"),
        ("true", "echo '*.key filter=veil' > src/.gitattributes"),
    ] {
        let rig = repository(&format!("{VEIL}; {setup}"));
        let branch = merged(&rig, json!([writer("w", "src", &format!("{run}; echo password > src/new.key"))]));
        assert_eq!(rig.sh(&format!("git show {branch}:src/new.key")), "cnffjbeq\n", "{setup}");
    }
    let rig = repository(VEIL);
    rig.write("src/.gitattributes", "*.key filter=veil\n");
    rig.map(json!([writer("w", "src", "true")]))
        .call("run map.json")
        .exits(2)
        .says("src/.gitattributes sets a git filter");
    rig.write(".git/info/exclude", ".gitattributes\n");
    rig.call("run map.json").exits(2).says("src/.gitattributes sets a git filter");
}

#[test]
fn a_file_whose_filter_only_strips_can_be_edited() {
    let rig = repository(
        "git config filter.strip.clean 'grep -v output'; git config filter.strip.smudge cat; echo 'plain filter=strip' > .gitattributes",
    );
    let branch = merged(&rig, json!([writer("w", "src/plain", "echo output >> src/plain; echo code >> src/plain")]));
    assert_eq!(rig.sh(&format!("git show {branch}:src/plain")), "old\ncode\n");
}

#[test]
fn a_change_that_cannot_be_filtered_fails_with_the_cause() {
    let rig = veiled();
    assert_eq!(
        failure(&rig, "src", "echo more >> src/old.key"),
        "it wrote src/old.key, which a worktree has only in the form that the git filter \"veil\" stores"
    );
    rig.map(json!([writer("w", "src/old.key", "touch $FANWAVE_IO/x")]))
        .call("run map.json")
        .exits(2)
        .says("w: its `paths` name src/old.key");
    assert!(failure(&rig, "src", "mv src/old.key src/old.txt").contains("which it made from src/old.key"));
    rig.sh("git config filter.veil.clean 'if [ %f = src/new.key ]; then exit 1; fi; tr a-z n-za-m'");
    let run = rig.map(json!([writer("w", "src", "echo password > src/new.key")])).call("run map.json");
    assert_ne!(run.says("cannot apply the git filter \"veil\" to src/new.key").code, 0);
    assert_eq!(rig.sh("git branch --list 'fanwave/*'"), "");
    rig.sh(VEIL);
    rig.call("fetch last").exits(0);
    assert_eq!(rig.sh("git show $(git branch --list 'fanwave/*-w'):src/new.key"), "cnffjbeq\n");
    rig.sh("git config --remove-section filter.veil; rm src/old.key; git checkout -q src");
    assert!(failure(&rig, "src", "echo password > src/new.key").contains("has no such filter set up"));
    assert!(!stores(&rig, "password"));
}

#[test]
fn an_uncommitted_change_is_not_sent_without_its_filter() {
    let rig = veiled();
    rig.map(json!([writer("w", "src/plain", "true")]));
    rig.sh("echo password > src/old.key; git config filter.veil.clean false");
    rig.call("run map.json").exits(2).says("clean filter 'veil' failed");
    rig.sh("git config --remove-section filter.veil");
    rig.call("run map.json").exits(2).says("src/old.key has uncommitted changes that need the git filter");
    assert!(!stores(&rig, "password"));
}

#[test]
#[ignore = "needs git-crypt"]
fn git_crypt_encrypts_a_new_file_and_workers_never_see_an_old_one() {
    let rig = repository("git-crypt init; echo '*.key filter=git-crypt' > .gitattributes; echo hunter2 > src/old.key");
    let branch = merged(&rig, json!([writer("w", "src", "echo password > src/new.key; ! grep -r hunter2 src")]));
    assert!(rig.sh(&format!("git cat-file blob {branch}:src/new.key")).starts_with("\0GITCRYPT\0"));
    assert!(!stores(&rig, "password"));
    rig.sh(&format!("git merge -q {branch}"));
    assert_eq!(rig.read("src/new.key"), "password\n");
    rig.sh("git-crypt lock");
    assert!(failure(&rig, "src", "echo password > src/other.key").contains("\"git-crypt\""));
}

#[test]
#[ignore = "needs git-lfs"]
fn lfs_files_are_read_changed_and_added_in_full_and_arrive_as_pointers() {
    let rig = repository(
        "git lfs install --local; git lfs track '*.bin'; for n in read edited removed absent; do echo $n > src/$n.bin; done",
    );
    rig.sh("rm .git/lfs/objects/*/*/$(sha256sum src/absent.bin | cut -c1-64); git show HEAD:src/absent.bin > src/absent.bin; git add src");
    let first = writer(
        "first",
        "src",
        "test -z \"$(git status --porcelain)\" && cat src/read.bin >> src/edited.bin && rm src/removed.bin",
    );
    let second = after("first", writer("second", "new.bin", "cat src/edited.bin src/read.bin > new.bin"));
    let branch = merged(&rig, json!([first, second]));
    assert_eq!(
        rig.sh(&format!("git diff --name-status HEAD {branch}")),
        "A\tnew.bin\nM\tsrc/edited.bin\nD\tsrc/removed.bin\n"
    );
    assert!(rig.sh(&format!("git cat-file blob {branch}:new.bin")).contains("oid sha256:"));
    assert_eq!(failure(&rig, "other", "echo x > src/read.bin"), "it changed src/read.bin, outside its `paths`");
    assert!(
        failure(&rig, "src", "echo x >> src/absent.bin")
            .contains("only in the form that the git filter \"lfs\" stores")
    );
    rig.sh(&format!("git merge -q {branch}"));
    assert_eq!(
        [rig.read("new.bin"), rig.sh("git status --porcelain --untracked-files=all")],
        ["edited\nread\nread\n", ""]
    );
}

#[test]
#[ignore = "needs git-lfs"]
fn lfs_contents_past_the_limit_stay_pointers_and_are_named() {
    let rig = repository(
        "git lfs install --local; git lfs track '*.bin'; echo small > small.bin; truncate -s 257M large.bin",
    );
    let unit = writer("w", "src", "grep -q small small.bin && grep -q '^oid sha256:' large.bin");
    rig.map(json!([unit])).call("run map.json").exits(0).says("or not fetched here: large.bin\n");
}

/// `vendor/lib`, with `vendor/lib/deep` inside it.
fn with_submodules() -> Rig {
    repository(
        "add() { git -c protocol.file.allow=always submodule -q \"$@\"; }
         top=$(dirname $PWD)
         (git init -q ../deep; cd ../deep; echo deep > file; git add .; git commit -qm Start)
         (git init -q ../lib; cd ../lib; echo '*.o' > .gitignore; git add .; git commit -qm Start
          echo lib > file; add add $top/deep; git add .; git commit -qm More)
         add add $top/lib vendor/lib; add update --init --recursive",
    )
}

#[test]
fn submodules_can_be_read_and_built_in() {
    let rig = with_submodules();
    rig.sh("echo uncommitted >> vendor/lib/file");
    let run = "git submodule update --init --recursive && touch vendor/lib/built.o && cat vendor/lib/file vendor/lib/deep/file > src/plain";
    let ran = rig.map(json!([writer("w", "src", run)])).call("run map.json --json").exits(0);
    let branch =
        format!("fanwave/{}", ran.says("the uncommitted changes inside vendor/lib").json()["run"].as_str().unwrap());
    assert_eq!(
        rig.sh(&format!("git diff --name-only HEAD {branch}; git show {branch}:src/plain")),
        "src/plain\nlib\ndeep\n"
    );
    let branch = merged(&rig, json!([writer("w", ".", "git rm -q vendor/lib")]));
    assert_eq!(rig.sh(&format!("git diff --name-only HEAD {branch}")), ".gitmodules\nvendor/lib\n");
}

#[test]
fn a_submodules_file_with_the_wrong_line_ends_is_no_change_of_a_writers() {
    let rig = with_submodules();
    rig.sh("cd vendor/lib; printf 'a\\r\\n' > w.bat; git add .; git commit -qm Bat
            echo '*.bat text eol=crlf' > .gitattributes; git add .gitattributes; git commit -qm Rule
            cd ../..; git commit -qam Update");
    let branch = merged(&rig, json!([writer("w", "src", "echo x > src/plain")]));
    assert_eq!(rig.sh(&format!("git diff --name-only HEAD {branch}")), "src/plain\n");
}

#[test]
fn a_write_inside_a_submodule_or_a_new_repository_fails_the_writer() {
    let rig = with_submodules();
    for (run, changed) in [
        ("echo x > vendor/lib/file", "vendor/lib/file"),
        ("echo x > vendor/lib/new", "vendor/lib/new"),
        ("rm vendor/lib/deep/file", "vendor/lib/deep/file"),
        ("cd vendor/lib; echo x > new; git add new; git commit -qm New", "its commit"),
    ] {
        let error = failure(&rig, "vendor", run);
        assert!(error.starts_with(&format!("it changed the submodule vendor/lib ({changed})")), "{error}");
    }
    let inner =
        "git init -q src/tool; cd src/tool; touch x; git add x; git -c user.name=w -c user.email=w commit -qm New";
    assert!(failure(&rig, "src", inner).starts_with("it made src/tool a git repository"));
    rig.map(json!([writer("w", "vendor/lib/file", "echo new > file")]))
        .call("run map.json")
        .exits(2)
        .says("in the submodule vendor/lib");
    let branch = format!("fanwave/{}", rig.run("--repo vendor/lib", 0)["run"].as_str().unwrap());
    assert_eq!(rig.sh(&format!("git -C vendor/lib show {branch}:file")), "new\n");
    rig.sh("git submodule -q deinit -f vendor/lib");
    assert!(failure(&rig, "vendor", "echo x > vendor/lib/new").contains("(vendor/lib/new)"));
}

#[test]
fn a_branch_named_fanwave_refuses_the_run_before_any_work() {
    let rig = repository("true");
    rig.sh("git branch fanwave");
    let marker = rig.state("ran").display().to_string();
    rig.map(json!([writer("w", "src", &format!("touch {marker}"))]))
        .call("run map.json")
        .exits(2)
        .says("git branch -m fanwave");
    assert!(!rig.state("ran").exists());
    rig.sh("git branch -m fanwave other");
    rig.run("", 0);
}

#[test]
fn the_home_may_be_on_another_file_system_than_the_repository() {
    let (mut rig, home) = (repository("true"), tempfile::tempdir_in("/dev/shm").unwrap());
    rig.env.push(("FANWAVE_HOME", home.path().display().to_string()));
    let branch = merged(&rig, json!([writer("w", "src", "echo new > src/plain")]));
    assert_eq!(rig.sh(&format!("git show {branch}:src/plain")), "new\n");
}
