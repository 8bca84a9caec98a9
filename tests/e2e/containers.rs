//! The image, the Compose lab and the coordinator's pod, under Podman with a store of its own.
//!
//! Nothing is pulled. `FANWAVE_TEST_BASE` names an archive of a Debian made by debootstrap, and the
//! Dockerfile's other two images are made from that, this build of fanwave and the local kubectl.

use std::process::Command;

use serde_json::{Value, json};

use crate::namespaces::leave_the_network;
use crate::pools::start_kubernetes;
use crate::rig::*;

const IMAGE: &str = concat!("fanwave:", env!("CARGO_PKG_VERSION"));

/// Removes its containers when the test ends.
pub struct Podman(Vec<(&'static str, String)>);

impl Podman {
    /// With an empty store in the user's folder.
    pub fn new(rig: &mut Rig) -> Self {
        let here = rig.state("project").display().to_string();
        let settings = format!(
            "[containers]\ndefault_ulimits = ['nofile=1024:1024', 'nproc=1024:1024']\n\
             [engine]\nruntime = 'runc'\ncgroup_manager = 'cgroupfs'\nevents_logger = 'file'\ntmp_dir = '{here}/tmp'\n\
             [network]\nnetwork_backend = 'netavark'\nnetwork_config_dir = '{here}/networks'\n"
        );
        let storage = format!(
            "[storage]\ndriver = 'overlay'\ngraphroot = '{here}/store'\nrunroot = '{here}/run'\n\
             [storage.options.overlay]\nskip_mount_home = 'true'\n"
        );
        rig.write("containers.conf", settings);
        rig.write("storage.conf", storage);
        rig.env.push(("CONTAINERS_CONF", format!("{here}/containers.conf")));
        rig.env.push(("CONTAINERS_STORAGE_CONF", format!("{here}/storage.conf")));
        Self(rig.env.clone())
    }

    /// Builds the image, which needs Debian's packages, and then leaves the network.
    fn with_image(rig: &mut Rig) -> Self {
        let podman = Self::new(rig);

        let dockerfile = std::fs::read_to_string(format!("{ROOT}/deploy/container/Dockerfile")).unwrap();
        let image = |name: &str| {
            let mut words = dockerfile.split([' ', '=', '\n']);
            words.find(|word| word.contains(&format!("/{name}:"))).unwrap()
        };
        let (debian, rust, kubectl) = (image("debian"), image("rust"), image("kubectl"));
        rig.write("rust/cargo", "#!/bin/sh\ninstall -D /usr/bin/fanwave /installed/bin/fanwave\n");
        rig.write("rust/Dockerfile", format!("FROM {debian}\nCOPY --chmod=755 cargo fanwave /usr/bin/\n"));
        let base = std::env::var("FANWAVE_TEST_BASE").unwrap();
        rig.sh(&format!(
            "podman import {base} {debian}
             cp {PROGRAM} rust; podman build --pull=never --tag {rust} rust
             install -D $(command -v kubectl) tools/bin/kubectl; tar -C tools -c . | podman import - {kubectl}
             mkdir source; cp -R {ROOT}/deploy source
             podman build --pull=never --format=docker --network=host --file source/deploy/container/Dockerfile --tag docker.io/library/{IMAGE} source"
        ));
        leave_the_network();
        podman
    }
}

impl Drop for Podman {
    fn drop(&mut self) {
        let arguments = ["rm", "--all", "--force", "--time=0"];
        Process::start(Command::new("podman").args(arguments).envs(self.0.clone())).wait();
    }
}

/// Building the image takes most of the time, so both uses of it are in one test.
#[test]
#[ignore = "needs root, Podman, Docker Compose, etcd, kube-apiserver, kubectl and a base image"]
fn the_image_serves_the_compose_lab_and_the_coordinators_pod() {
    let mut rig = Rig::new();
    let _podman = Podman::with_image(&mut rig);
    the_compose_lab_builds_one_image_and_its_workers_outlast_a_restart_of_the_coordinator(&mut rig);
    the_coordinators_pod_has_all_that_a_pool_needs(&mut rig);
}

fn the_compose_lab_builds_one_image_and_its_workers_outlast_a_restart_of_the_coordinator(rig: &mut Rig) {
    let socket = format!("unix://{}", rig.path("podman.sock").display());
    let _service =
        Process::start(Command::new("podman").args(["system", "service", "--time=0", &socket]).envs(rig.env.clone()));
    until("Podman listens", || rig.path("podman.sock").exists());
    rig.env.push(("DOCKER_HOST", socket));
    // Podman has no BuildKit. Compose builds the image again, from the layers that are there.
    rig.env.push(("DOCKER_BUILDKIT", "0".into()));
    let compose =
        |rig: &Rig, line: &str| rig.sh(&format!("docker-compose -f source/deploy/container/compose.yaml {line}"));

    let services = serde_json::from_str::<Value>(&compose(rig, "config --format json")).unwrap()["services"].take();
    let built = services.as_object().unwrap().values().filter(|service| service["build"].is_object());
    assert_eq!(built.map(|service| &service["image"]).collect::<Vec<_>>(), [IMAGE]);

    compose(rig, "up --detach --build small large");
    rig.ticket = Some(compose(rig, "exec -T coordinator fanwave invite client --state /state").trim().into());
    let are_online = |rig: &Rig| rig.call("workers").out.matches("online").count() == 2;
    until("both workers have joined", || are_online(rig));
    let held = "until [ -e /tmp/released ]; do sleep 0.1; done; id -u > first";
    let run = rig
        .map(json!([
            {"id": "a", "machine": "small", "outputs": ["first"], "run": held},
            {"id": "b", "machine": "large", "deps": ["a"], "outputs": ["o"], "run": "git --version && cp first o"},
        ]))
        .start("run map.json --json --out out");
    rig.await_unit("a", "in-progress");
    compose(rig, "restart coordinator");
    until("both are back", || are_online(rig));
    compose(rig, "up --detach --no-build --no-deps --force-recreate coordinator");
    until("both have found the new container", || are_online(rig));
    compose(rig, "exec -T small touch /tmp/released");
    assert_eq!(run.wait().exits(0).json()["units"]["a"]["attempts"], 1);
    assert_eq!(rig.read("out/o"), "10001\n");
    compose(rig, "down --timeout 0");
}

fn the_coordinators_pod_has_all_that_a_pool_needs(rig: &mut Rig) {
    let _cluster = start_kubernetes(rig);
    rig.sh("kubectl apply -f source/deploy/kubernetes
            kubectl create configmap fanwave --from-file=fanwave.toml=source/deploy/kubernetes/pool.toml");
    let get = |rig: &Rig, what: &str| -> Value {
        serde_json::from_str(&rig.sh(&format!("kubectl get {what} -o json"))).unwrap()
    };
    for set in get(rig, "statefulsets")["items"].as_array().unwrap() {
        let container = &set["spec"]["template"]["spec"]["containers"][0];
        assert_eq!([&container["image"], &container["imagePullPolicy"]], [IMAGE, "IfNotPresent"]);
    }

    // There is no node, so the test gives the container what a kubelet would.
    let pod = &get(rig, "statefulset fanwave-coordinator")["spec"]["template"]["spec"];
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let list = |value: &Value| value.as_array().unwrap().clone();
    let container = &pod["containers"][0];
    assert_eq!(pod["automountServiceAccountToken"], true);
    rig.sh(&format!(
        "mkdir -m 777 account state config; cp certs/apiserver.crt account/ca.crt; printf default > account/namespace
         kubectl create token {} > account/token; chmod a+r account/*",
        text(&pod["serviceAccountName"])
    ));
    let config = get(rig, &format!("configmap {}", text(&pod["volumes"][0]["configMap"]["name"])));
    rig.write("config/fanwave.toml", text(&config["data"]["fanwave.toml"]));
    let mut words = vec![
        "podman run --detach --name pod --network host --cap-drop all".to_owned(),
        "--env KUBERNETES_SERVICE_HOST=127.0.0.1 --env KUBERNETES_SERVICE_PORT=6443".to_owned(),
        "--volume $PWD/account:/var/run/secrets/kubernetes.io/serviceaccount:ro".to_owned(),
    ];
    for variable in list(&container["env"]) {
        words.push(format!("--env {}={}", text(&variable["name"]), text(&variable["value"])));
    }
    for mount in list(&container["volumeMounts"]) {
        words.push(format!("--volume $PWD/{}:{}", text(&mount["name"]), text(&mount["mountPath"])));
    }
    words.push(text(&container["image"]));
    words.extend(list(&container["args"]).iter().map(text));
    rig.sh(&words.join(" "));

    let invite = "podman exec pod fanwave invite client --state /state/lab --advertise 127.0.0.1:7420";
    rig.ticket = Some(rig.sh(invite).trim().into());
    rig.map(json!([{"id": "u", "run": "true"}])).call("run map.json --detach").exits(0);
    until("it has asked for a worker", || {
        let why = rig.call("why last u").out;
        assert!(!why.contains("failing"), "{why}");
        !list(&get(rig, "jobs")["items"]).is_empty()
    });
    assert_eq!(get(rig, "jobs")["items"][0]["spec"]["template"]["spec"]["containers"][0]["image"], IMAGE);
}
