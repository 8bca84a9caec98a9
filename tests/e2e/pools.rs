//! Borrowing workers from a real Slurm and a real Kubernetes API server, each in a network of its own.

use std::process::Command;
use std::time::Instant;

use serde_json::{Value, json};

use crate::gpus::{L4, install_cards};
use crate::namespaces::leave_the_network;
use crate::rig::*;

fn pool(kind: &str, more: &str) -> String {
    format!(
        "[pool.spare]\nkind = \"{kind}\"\nmax_workers = 2\ncpu = 2\nram_gb = 1\nidle_seconds = 3\nstart_seconds = 1\n{more}\n"
    )
}

/// One node that claims eight cores.
fn start_slurm(rig: &mut Rig) -> [Process; 2] {
    let (folder, host) = (rig.path("slurm").display().to_string(), rig.sh("hostname -s"));
    let settings = format!(
        "ClusterName=test SlurmctldHost={host}(127.0.0.1) SlurmUser=root AuthType=auth/none CredType=cred/none MpiDefault=none \
         ProctrackType=proctrack/linuxproc TaskPlugin=task/none SelectType=select/cons_tres SlurmdParameters=config_overrides \
         SchedulerParameters=batch_sched_delay=0,sched_interval=1 ReturnToService=2 \
         StateSaveLocation={folder} SlurmdSpoolDir={folder}/spool SlurmctldPidFile={folder}/c.pid SlurmdPidFile={folder}/d.pid",
        host = host.trim()
    );
    let node = format!(
        "NodeName={} NodeAddr=127.0.0.1 CPUs=8 RealMemory=8000\nPartitionName=all Nodes=ALL Default=YES State=UP\n",
        host.trim()
    );
    rig.write("slurm/slurm.conf", settings.replace(' ', "\n") + "\n" + &node);
    rig.write("slurm/cgroup.conf", "CgroupPlugin=cgroup/v1\n");
    // Slurm resolves no address on a machine that has only 127.0.0.1.
    rig.sh("ip addr add 192.0.2.1/32 dev lo");
    rig.env.push(("SLURM_CONF", format!("{folder}/slurm.conf")));
    let daemons =
        ["slurmctld", "slurmd"].map(|name| Process::start(Command::new(name).arg("-D").envs(rig.env.clone())));
    until("the node is idle", || rig.sh("sinfo -h -o %t || true").trim() == "idle");
    daemons
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_lab_with_no_workers_runs_through_slurm_and_loses_nothing_to_scancel_or_a_restart() {
    leave_the_network();
    let mut rig = Rig::new();
    let _slurm = start_slurm(&mut rig);
    rig.configure(&pool("slurm", "minutes = 10"));
    rig.open_lab("--listen 127.0.0.1:0");
    rig.map(json!([{"id": "big", "run": "true", "needs": {"cpu": 3}}]))
        .call("run map.json")
        .exits(2)
        .says("the closest, the pool spare, has 2 cpu");
    let unit = |n| json!({"id": format!("u{n}"), "outputs": [format!("o{n}")], "run": format!("echo $FANWAVE_WORKER >> $HERE/ran; $HOLD; echo {n} > o{n}")});
    let run = rig.map(many(6, unit)).start("run map.json --out out");
    let (jobs, starts) = (
        |rig: &Rig, states: &str| rig.sh(&format!("squeue -h -t {states} -o %j")),
        |rig: &Rig| rig.read("ran").lines().count(),
    );
    until("two workers are full", || starts(&rig) == 4);
    rig.start_coordinator();
    until("they are back", || rig.call("workers").out.matches("online").count() == 2);
    assert_eq!((jobs(&rig, "all").lines().count(), starts(&rig)), (2, 4));
    rig.sh(&format!("scancel --name {}", jobs(&rig, "R").lines().next().unwrap()));
    until("a third takes over", || starts(&rig) == 6);
    rig.release();
    run.wait().exits(0);
    assert_eq!((0..6).map(|n| rig.read(&format!("out/o{n}"))).collect::<String>(), "0\n1\n2\n3\n4\n5\n");
    until("the workers have left", || {
        jobs(&rig, "PD,R,CG").is_empty() && rig.call("workers").out.contains("No workers")
    });

    // The lab's own machine comes first, and nothing is borrowed for what a worker could not finish.
    rig.add_worker("own --cpu 8");
    assert_eq!(rig.map(json!([{"id": "u", "run": "sleep 2"}])).run("", 0)["units"]["u"]["worker"], "own");
    rig.call("drain own").exits(0);
    rig.map(json!([{"id": "long", "run": "true", "needs": {"minutes": 30}}])).call("run map.json --detach").exits(0);
    rig.call("why last long").says("lends a worker for 8m00s");
    assert_eq!(jobs(&rig, "all").lines().count(), 3);
}

#[test]
#[ignore = "needs root and Slurm"]
fn why_shows_the_error_of_a_pool_whose_jobs_are_refused_or_die() {
    leave_the_network();
    let mut rig = Rig::new();
    let _slurm = start_slurm(&mut rig);
    for (more, words) in [
        ("args = [\"--partition=absent\"]", "Invalid partition"),
        ("program = \"/bin/false\"", "ended before its worker had joined (FAILED"),
    ] {
        rig.configure(&pool("slurm", more));
        rig.open_lab("--listen 127.0.0.1:0");
        rig.map(json!([{"id": "u", "run": "true"}])).call("run map.json --detach").exits(0);
        until(words, || rig.call("why last u").out.contains(words));
        rig.call("status last").says("the pool spare is failing");
    }
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_pool_whose_workers_are_smaller_than_declared_pauses_for_those_needs_alone() {
    leave_the_network();
    let mut rig = Rig::new();
    let _slurm = start_slurm(&mut rig);
    install_cards(&mut rig, &[L4]);
    // The node has no GPU as far as Slurm knows, so the request for one is replaced.
    rig.write("worker.sh", format!("#!/bin/sh\nNVML_CARDS={} exec {PROGRAM} \"$@\"\n", rig.path("cards").display()));
    rig.sh("chmod +x worker.sh");
    let terms = format!("gpus = 1\nvram_gb = 80\nargs = [\"--gres=none\"]\nprogram = {:?}", rig.path("worker.sh"));
    rig.configure(&pool("slurm", &terms).replace("idle_seconds = 3", "idle_seconds = 1"));
    rig.open_lab("--listen 127.0.0.1:0");
    let needing = |vram_gb: u32| json!([{"id": "u", "run": "true", "needs": {"gpu": true, "vram_gb": vram_gb}}]);
    let large = rig.map(needing(40)).start("run map.json");
    until("why has the reason", || rig.call("why last u").out.contains("1 GPU of 40 GB, and has 1 GPU of 24 GB"));
    rig.call("why last u").says("failing");
    let first_arrival = Instant::now();
    until("the third try", || rig.sh("squeue -h -t all").lines().count() >= 3);
    assert!(first_arrival.elapsed().as_secs() >= 12, "the pauses are 5 s and 10 s");

    rig.map(needing(24)).run("", 0);
    rig.write("cards", "NVIDIA H100 80GB HBM3|81559|480|1|0|");
    large.wait().exits(0);
    until("the workers have left", || rig.sh("squeue -h -t PD,R,CG").is_empty());
}

/// Writes `admin.conf`, and `pool.conf` for the service account that the manifests make.
pub fn start_kubernetes(rig: &mut Rig) -> [Process; 2] {
    rig.write("tokens", "admin,admin,1,system:masters\npool,system:serviceaccount:default:fanwave-pool,2\n");
    rig.sh("openssl genrsa -out key 2048");
    let server = "kube-apiserver --etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 --advertise-address=192.0.2.1 --cert-dir=certs \
                  --token-auth-file=tokens --authorization-mode=RBAC --service-account-key-file=key --service-account-signing-key-file=key \
                  --service-account-issuer=https://test.invalid --service-cluster-ip-range=10.0.0.0/24";
    let daemons = ["etcd --data-dir=etcd --unsafe-no-fsync", server].map(|line| {
        let mut words = line.split_whitespace();
        Process::start(Command::new(words.next().unwrap()).args(words).current_dir(rig.path("")))
    });
    for user in ["admin", "pool"] {
        let cluster =
            json!({"name": "c", "cluster": {"server": "https://127.0.0.1:6443", "insecure-skip-tls-verify": true}});
        let (users, contexts) = (
            json!([{"name": "u", "user": {"token": user}}]),
            json!([{"name": "x", "context": {"cluster": "c", "user": "u"}}]),
        );
        rig.write(&format!("{user}.conf"), json!({"apiVersion": "v1", "kind": "Config", "clusters": [cluster], "users": users, "contexts": contexts, "current-context": "x"}).to_string());
    }
    rig.env.push(("KUBECONFIG", rig.path("admin.conf").display().to_string()));
    until("the API server is ready", || rig.sh("kubectl get --raw /readyz || true") == "ok");
    daemons
}

#[test]
#[ignore = "needs root, etcd, kube-apiserver and kubectl"]
fn kubernetes_accepts_the_manifests_and_the_jobs_that_a_pool_creates_and_removes() {
    leave_the_network();
    let mut rig = Rig::new();
    let _cluster = start_kubernetes(&mut rig);
    rig.sh(&format!("kubectl label namespace default pod-security.kubernetes.io/warn=restricted; kubectl apply --warnings-as-errors -f {ROOT}/deploy/kubernetes"));
    let terms = format!(
        "image = \"fanwave\"\ngpus = 1\nvram_gb = 24\nargs = [\"--kubeconfig={}\"]\npod = {{ nodeSelector = {{ kind = \"spot\" }} }}",
        rig.path("pool.conf").display()
    );
    rig.configure(&pool("kubernetes", &terms));
    rig.open_lab("--listen 127.0.0.1:0");
    let jobs = |rig: &Rig| {
        serde_json::from_str::<Value>(&rig.sh("kubectl get jobs -o json")).unwrap()["items"].as_array().unwrap().clone()
    };
    let run = rig.map(json!([{"id": "u", "run": "true", "needs": {"gpu": true}}])).start("run map.json");
    until("there is a Job", || !jobs(&rig).is_empty());
    rig.start_coordinator();
    until("the new process has seen it", || rig.call("why last u").out.contains("and 1 on the way"));
    let [job] = &jobs(&rig)[..] else { panic!("the worker was asked for twice") };
    let (pod, container) = (&job["spec"]["template"]["spec"], &job["spec"]["template"]["spec"]["containers"][0]);
    assert_eq!(
        (&container["resources"]["limits"], &pod["nodeSelector"]["kind"]),
        (&json!({"cpu": "1", "memory": "512Mi", "nvidia.com/gpu": "1"}), &json!("spot"))
    );
    assert_eq!(container["imagePullPolicy"], "IfNotPresent");
    assert!(!job.to_string().contains("fanwave1-"));

    // There is no node, so the test starts what the pod would, with the ticket from the Secret.
    let secret = container["env"][0]["valueFrom"]["secretKeyRef"]["name"].as_str().unwrap();
    let ticket = rig.sh(&format!("kubectl get secret {secret} -o jsonpath='{{.data.ticket}}' | base64 -d"));
    let args = container["args"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap());
    Process::start(rig.command("").args(args).arg("--gpu=a:24").env("FANWAVE_TICKET", ticket))
        .wait()
        .exits(0)
        .says("nothing to do");
    run.wait().exits(0);
    let (now, done) = (
        "2030-01-01T00:00:00Z",
        ["SuccessCriteriaMet", "Complete"].map(|kind| json!({"type": kind, "status": "True"})),
    );
    let status = json!({"status": {"startTime": now, "completionTime": now, "succeeded": 1, "conditions": done}});
    rig.sh(&format!("kubectl patch job {} --subresource=status --type=merge -p '{status}'", job["metadata"]["name"]));
    until("the finished Job is removed", || jobs(&rig).is_empty());

    rig.call("run map.json --detach").exits(0);
    until("there is another", || !jobs(&rig).is_empty());
    rig.call("cancel last").exits(0);
    until("a Job that is no longer needed is removed", || jobs(&rig).is_empty());
}

#[test]
fn a_worker_on_loan_comes_second_takes_nothing_that_would_overrun_and_leaves_when_idle() {
    let mut rig = Rig::lab(&["own --cpu 4", "lent --cpu 1 --pool p --time-limit 2min --idle-limit 1h"]);
    assert_eq!(rig.map(json!([{"id": "u", "run": "true"}])).run("", 0)["units"]["u"]["worker"], "own");
    rig.call("drain own").exits(0);
    rig.map(json!([{"id": "long", "run": "true", "needs": {"minutes": 5}}])).call("run map.json --detach").exits(0);
    rig.call("why last long").says("closing");
    for (flags, words) in [("--idle-limit 1s", "nothing to do"), ("--time-limit 1s", "its time is up")] {
        rig.add_worker(&format!("brief --cpu 1 --pool p {flags} --hours 0:00-0:01"));
        rig.workers.remove("brief").unwrap().wait().exits(0).says(words);
        assert!(rig.worker("brief").is_null());
    }
    rig.configure("[pool.spare]\nkind = \"slurm\"\ncpu = 2\nram_gb = 1\n");
    rig.call("coordinator --state ../other --listen 127.0.0.1:0").exits(2).says("missing field `max_workers`");
}
