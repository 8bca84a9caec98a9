//! Installing fanwave and setting up a lab.

use std::process::Command;

use rustix::process::Signal;
use serde_json::json;

use crate::namespaces::leave_the_network;
use crate::rig::*;

#[test]
fn doctor_says_what_is_wrong_and_how_to_mend_it() {
    let mut rig = Rig::lab(&["w"]);
    let checks = rig.call("doctor --json").json()["checks"].take();
    let passed: Vec<&str> = checks
        .as_array()
        .unwrap()
        .iter()
        .filter(|check| check["ok"] == true)
        .map(|check| check["check"].as_str().unwrap())
        .collect();
    assert!(
        ["ticket", "lab", "versions", "clock", "workers", "gpus", "git"].iter().all(|name| passed.contains(name)),
        "{checks}"
    );
    Process::start(rig.command("doctor").env("PATH", "/absent")).wait().exits(1).says("install git");
    rig.call("revoke client --state ../lab").exits(0);
    rig.call("doctor").exits(1).says("get a new one from `fanwave invite`");
    rig.coordinator = None;
    rig.call("doctor").exits(1).says("cannot reach 127.0.0.1").says("--advertise");
    rig.ticket = Some("fanwave1-abc".into());
    rig.call("doctor").exits(1).says("copy the whole line");
}

#[test]
#[ignore = "needs binutils"]
fn the_release_archive_runs_the_first_example_with_nothing_of_the_checkout() {
    let rig = Rig::new();
    rig.sh(&format!("tar -xf \"$(PROGRAM={PROGRAM} {ROOT}/deploy/release .)\" --strip-components=1"));
    rig.sh("export PATH=$PWD/bin:/usr/bin:/bin HOME=$PWD; bash -n share/bash-completion/completions/fanwave; cd share/fanwave; fanwave run examples/words.json --dir . --out ../../out");
    assert!(
        rig.read("out/report.txt").contains(" worker\n")
            && rig.read("share/man/man1/fanwave-run.1").contains("\\-\\-detach")
    );
}

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_verifies_the_units() {
    let rig = Rig::new();
    let said = rig.sh(&format!("cp {ROOT}/deploy/systemd/* .; sed -i 's|/usr/local/bin/fanwave|{PROGRAM}|' *.service; systemd-analyze verify ./*.service 2>&1"));
    assert_eq!(said, "");
    assert!(
        rig.sh("mkdir etc; systemd-sysusers --root=$PWD $PWD/fanwave.conf; cat etc/passwd").contains("fanwave-worker:")
    );
}

#[test]
#[ignore = "needs root and sshd"]
fn ssh_copies_the_program_brings_up_workers_and_takes_them_down() {
    leave_the_network();
    let rig = Rig::lab(&[]);
    let here = rig.state("project").display().to_string();
    rig.sh("for key in host user; do ssh-keygen -q -t ed25519 -N '' -f $key; done; mkdir -p far /run/sshd; echo \"[127.0.0.1]:2222 $(cat host.pub)\" > known");
    rig.write("sshd.conf", format!("ListenAddress 127.0.0.1:2222\nHostKey {here}/host\nAuthorizedKeysFile {here}/user.pub\nStrictModes no\nUsePAM yes\nPidFile none\nSetEnv HOME={here}/far\n"));
    rig.write("ssh.conf", format!("Host *\nHostName 127.0.0.1\nPort 2222\nIdentityFile {here}/user\nIdentitiesOnly yes\nUserKnownHostsFile {here}/known\n"));
    let sshd = Process::start(Command::new("/usr/sbin/sshd").args(["-D", "-e", "-f"]).arg(rig.path("sshd.conf")));
    until("sshd listens", || sshd.printed("err").contains("listening"));
    rig.write("hosts", "\u{feff}# The lab\r\nalpha\r\n\r\nroot@beta --cpu 5 --gpu 'a card; touch x:8'\r\n");
    let mut command = rig.command("worker --ssh hosts --cpu 3 --ssh-command");
    let ssh = Process::start(command.arg("ssh -F ssh.conf").env("FANWAVE_TICKET", &rig.worker_ticket));
    until("both have joined", || ssh.printed("err").matches("has joined").count() == 2);
    assert_eq!(
        [&rig.worker("alpha")["cpu"], &rig.worker("beta")["cpu"], &rig.worker("beta")["gpus"][0]["name"]],
        [&json!(3.0), &json!(5.0), &json!("a card; touch x")]
    );
    rig.map(json!([{"id": "u", "run": "cat /proc/[0-9]*/cmdline 2> /dev/null | tr -d '\\0' | grep -c 'fanwave1[-]' || true"}]))
        .run("", 0);
    assert_eq!((rig.call("logs last u").out.as_str(), files(&rig.path("far/.cache/fanwave")).len()), ("0\n", 1));
    assert!(!any_file_holds(&rig.path("far/.local"), &rig.worker_ticket));
    ssh.signal(Signal::INT);
    ssh.wait().exits(0);
    assert_eq!([&rig.worker("alpha")["state"], &rig.worker("beta")["state"]], ["offline"; 2]);
}

#[test]
#[ignore = "needs root and iproute2"]
fn three_hosts_become_a_lab_by_the_readme_with_two_commands_on_each() {
    leave_the_network();
    let (rig, readme) = (Rig::new(), std::fs::read_to_string(format!("{ROOT}/README.md")).unwrap());
    let block = readme.split_once("## A lab").unwrap().1.split("```").nth(1).unwrap();
    let parts: Vec<Vec<&str>> = block
        .split("\n# ")
        .skip(1)
        .map(|part| part.lines().skip(1).filter(|line| !line.is_empty()).collect())
        .collect();
    let [coordinator, worker, client] = &parts[..] else { panic!("{parts:?}") };
    assert!(coordinator.len() <= 2 && worker.len() + client.len() <= 2);

    rig.sh("ip link add switch type bridge; ip link set switch up");
    let hosts = [1, 2, 3].map(|n| {
        let host = Process::start(Command::new("unshare").args(["--net", "--uts", "sh", "-c", &format!("hostname host{n}; echo up; exec sleep 600")]));
        until("the host is up", || !host.printed("out").is_empty());
        let inside = format!("ip addr add 192.0.2.{n}/24 dev cable; ip link set cable up; ip link set lo up");
        rig.sh(&format!("ip link add port{n} master switch up type veth peer name cable netns {0}; nsenter -t {0} -n sh -ec '{inside}'", host.pid()));
        host
    });
    let on = |n: usize, line: &str| {
        let path = format!("{}:/usr/bin:/bin", std::path::Path::new(PROGRAM).parent().unwrap().display());
        let mut command = Command::new("nsenter");
        command.args([
            "-t",
            &hosts[n].pid().to_string(),
            "-n",
            "-u",
            "sh",
            "-c",
            &format!("exec env {}", line.trim_end_matches('&')),
        ]);
        Process::start(
            command.current_dir(rig.path("")).env_clear().env("PATH", path).env("HOME", rig.state(&format!("host{n}"))),
        )
    };
    let _coordinator = on(0, coordinator[0]);
    let tickets = on(0, coordinator[1]).wait().exits(0).out;
    let with_tickets = |line: &str| {
        tickets.lines().filter_map(|line| line.split_once(' ')).fold(line.to_owned(), |line, (role, ticket)| {
            line.replace(&format!("{}_TICKET", role.to_uppercase()), ticket)
        })
    };
    let workers = [1, 2].map(|n| on(n, &with_tickets(worker[0])));
    until("both have joined", || workers.iter().all(|worker| worker.printed("err").contains("has joined")));
    rig.map(json!([{"id": "a", "machine": "host2", "run": "hostname"}, {"id": "b", "machine": "host3", "deps": ["a"], "outputs": ["both"], "run": "hostname | cat a - > both"}]));
    on(2, &with_tickets(client[0])).wait().exits(0);
    assert_eq!(std::fs::read_to_string(&files(&rig.path("fanwave-out"))[0]).unwrap(), "host2\nhost3\n");
}
