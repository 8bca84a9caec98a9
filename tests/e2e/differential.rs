//! Everyday commands give in a unit what they give in a `cp -a` copy of its inputs.

use serde_json::json;

use crate::rig::*;

/// These need only what every Linux has, and git.
const BASIC: &[&str] = &[
    "gzip -1 in/data",
    "gzip -k1 in/data && gunzip -c in/data.gz | cmp - in/data",
    "gunzip in/packed.gz",
    "tar cf all.tar in && mkdir x && tar xf all.tar -C x && rm all.tar",
    "tar xf in/old.tar -C in",
    "cp -a in copy",
    "cp -u in/src/main.c in/newer.c; cp -u in/newer.c in/src/main.c",
    "sed -i 's/1/one/' in/src/main.c in/data",
    "echo more >> in/data",
    "truncate -s 10 in/data",
    "printf X | dd of=in/data bs=1 seek=5 conv=notrunc",
    "printf X | dd of=in/data bs=1 seek=5 conv=notrunc; touch -r in/twin in/data",
    "sort -o in/src/main.c in/src/main.c",
    "mv in/data in/moved; mv in/src in/source",
    "rm -r in/src in/data; mkdir in/src",
    "chmod 600 in/data; chmod +x in/twin; chmod 700 in/empty",
    "ln in/data hard; echo more >> hard",
    "test in/data -ef in/twin",
    "test -w in/data -a in/newer.c -nt in/src/main.c",
    "find in -newer in/src/main.c -type f | sort > newer",
    "./in/tool.sh > said; cat in/link > seen; readlink in/outside > target",
    "split -n 3 in/data in/part-",
    "cd in/repo && git status --porcelain > ../status; echo b >> a; git diff --stat > ../diff; rm -r .git",
    "flock in/data sh -c 'echo locked >> in/data'",
    "cat in/absent",
];

const WITH_TOOLS: &[&str] = &[
    "cd in && make -s",
    "cd in && make -q fresh",
    "rsync -a in/ mirror/ && rsync -ai in/ mirror/ > again",
    "rsync -a --inplace in/newer.c in/twin",
    "sqlite3 in/db 'insert into t values (4); select sum(n) from t' > sum; rm in/db",
    "sqlite3 in/db 'pragma journal_mode=wal; vacuum; select count(*) from t' > count; rm in/db",
    "in/venv/bin/python -B -c 'import sys, mine; print(sys.prefix[-7:], mine.ANSWER)' > said",
    "python3 -c \"import mmap; f = open('in/data', 'r+b'); m = mmap.mmap(f.fileno(), 0); m[0:1] = b'Z'; m.flush()\"",
    "python3 -c \"import shutil; shutil.copytree('in/src', 'tree'); shutil.move('in/src', 'in/gone')\"",
    "bzip2 -1 in/src/main.c; xz -0 in/twin",
    "zip -q1 -X z.zip in/data in/src/main.c && mkdir x && unzip -q z.zip -d x && rm z.zip",
];

/// Each path with its kind, mode, links, checksum and, unless it was just written, its time.
const SNAPSHOT: &str = r#"find . -mindepth 1 ! -name 'seen-*' \( -type d -printf '%p %m\n' -o -type l -printf '%p -> %l\n' -o \
    -printf '%p %m %n ' \( -newermt 2022-01-01 -printf 'new ' -o -printf '%T@ ' \) -exec cksum {} \; \) | LC_ALL=C sort"#;

fn make_inputs(rig: &Rig, bytes: usize, with_tools: bool) {
    rig.write("in/Makefile", "stale: newer.c\n\tcp newer.c stale\nfresh: src/main.c\n\tfalse\n");
    rig.sh(&format!(
        "cd in; mkdir src empty repo; seq 100000000 | head -c {bytes} > data; cp data twin; gzip -1n < data > packed.gz
         seq 9 -1 1 > src/main.c; echo new > newer.c; echo old > stale; echo fresh > fresh; tar cf old.tar src
         printf '#!/bin/sh\\necho ran\\n' > tool.sh; chmod 750 tool.sh; ln -s src/main.c link; ln -s /etc/passwd outside
         (cd repo; git init -q --template=; echo a > a; git add a; git commit -qm a)"
    ));
    if with_tools {
        rig.sh("cd in; sqlite3 db 'create table t (n); insert into t values (1), (2)'; /usr/bin/python3 -m venv --without-pip venv
                echo 'ANSWER = 42' > $(echo venv/lib/*/site-packages)/mine.py");
    }
    // An input is always writable, and git's objects are not.
    rig.sh("chmod -R u+w in; find in -exec touch -h -d 2020-01-01 {} +; touch -d '2021-01-01 00:00:00.123456789' in/newer.c in/fresh");
}

/// Sets a rig up for one way of staging, and says what `doctor` calls that.
type Way = fn(&mut Rig) -> &'static str;

fn compare(bytes: usize, with_tools: bool, ways: &[Way]) {
    let plain = Rig::new();
    make_inputs(&plain, bytes, with_tools);
    let commands: Vec<&str> = BASIC.iter().chain(WITH_TOOLS.iter().filter(|_| with_tools)).copied().collect();
    let script =
        |n: usize| format!("umask 022; ({}) >/dev/null; echo exit $? > seen-{n}; {SNAPSHOT} >> seen-{n}", commands[n]);
    let before = plain.sh(&format!("cd in; {SNAPSHOT}"));
    for (n, _) in commands.iter().enumerate() {
        plain.write("script", script(n));
        plain.sh(&format!("mkdir plain; cp -a in plain; (cd plain; sh ../script; mv seen-{n} ..); rm -r plain"));
    }
    for prepare in ways {
        let mut rig = Rig::new();
        rig.sh(&format!("cp -a {} .", plain.path("in").display()));
        rig.map(many(
            commands.len(),
            |n| json!({"id": format!("u{n}"), "inputs": ["in"], "outputs": [format!("seen-{n}")], "run": script(n)}),
        ));
        let way = prepare(&mut rig);
        rig.call("doctor").says(way);
        rig.run("", 0);
        for (n, command) in commands.iter().enumerate() {
            let (in_unit, in_copy) = (rig.read(&format!("out/seen-{n}")), plain.read(&format!("seen-{n}")));
            let differing: Vec<_> =
                in_unit.lines().zip(in_copy.lines()).filter(|(ours, theirs)| ours != theirs).take(3).collect();
            assert!(
                in_unit == in_copy && in_copy.contains("./in/twin"),
                "{command}, {bytes} bytes, {way}: {differing:#?}"
            );
        }
        assert_eq!(rig.sh(&format!("cd in; {SNAPSHOT}")), before);
    }
}

/// For a machine on which it is not known which ways there are.
fn preferring(rig: &mut Rig, staging: &str) -> &'static str {
    rig.env.push(("FANWAVE_STAGING", staging.into()));
    "large inputs are given by"
}

fn by_default(_: &mut Rig) -> &'static str {
    "given by an overlay"
}

fn on_an_overlay(rig: &mut Rig) -> &'static str {
    preferring(rig, "overlay");
    "given by an overlay"
}

fn on_an_ordinary_users_overlay(rig: &mut Rig) -> &'static str {
    preferring(rig, "overlay");
    rig.become_ordinary_user();
    "in a user namespace"
}

fn on_private_copies(rig: &mut Rig) -> &'static str {
    preferring(rig, "copy");
    "private copies"
}

fn on_reflinks(rig: &mut Rig) -> &'static str {
    preferring(rig, "copy");
    rig.sh("mkdir ../home; truncate -s 4G ../disk; /sbin/mkfs.xfs -q ../disk");
    // Each command has the disk in a mount namespace of its own, so no mount outlives the test.
    let mount = "mount -o loop ../disk ../home && exec \"$@\"";
    rig.wrapper = ["unshare", "--mount", "sh", "-c", mount, "-"].map(String::from).into();
    "reflinks"
}

const EVERY_WAY: &[Way] = &[by_default, on_an_overlay, on_an_ordinary_users_overlay, on_private_copies, on_reflinks];

#[test]
fn basic_commands_agree_in_whichever_ways_this_machine_has() {
    for bytes in [1 << 10, 10 << 20] {
        compare(bytes, false, &[|rig| preferring(rig, "auto")]);
    }
    compare(1 << 20, false, &[|rig| preferring(rig, "copy"), |rig| preferring(rig, "overlay")]);
}

#[test]
#[ignore = "needs root, xfsprogs and everyday tools"]
fn they_agree_in_every_way_on_small_files() {
    compare(1 << 10, true, EVERY_WAY);
    compare(1 << 20, true, EVERY_WAY);
}

/// These are past the size from which inputs are mounted by default. `FANWAVE_COMPARED_MB=100` tries larger ones.
#[test]
#[ignore = "needs root, xfsprogs and everyday tools"]
fn they_agree_in_every_way_on_large_files() {
    let megabytes: usize = std::env::var("FANWAVE_COMPARED_MB").map_or(20, |size| size.parse().unwrap());
    compare(megabytes << 20, true, EVERY_WAY);
}
