//! Workers as Kubernetes Jobs, through `kubectl`, which knows the user's way into the cluster.

use fanwave_core::WorkerSpec;
use fanwave_proto::Ticket;
use serde_json::{Value, json};
use tokio::process::Command;

use super::{Job, Pool, call, note_of};

const LABEL: &str = "fanwave-pool";
const NOTE: &str = "fanwave-size";
/// For a Job that ends while no coordinator is there to remove it.
const KEPT_SECONDS: u32 = 600;

async fn kubectl(pool: &Pool, args: &[&str], input: &Value) -> anyhow::Result<String> {
    let mut command = Command::new("kubectl");
    command.args(&pool.args).args(args);
    call(command, &input.to_string()).await
}

pub async fn list(pool: &Pool, prefix: &str) -> anyhow::Result<Vec<Job>> {
    let listed: Value = serde_json::from_str(
        &kubectl(pool, &["get", "jobs", "--output=json", &format!("--selector={LABEL}={prefix}")], &Value::Null)
            .await?,
    )?;
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let job = |job: &Value| {
        let mut conditions = job["status"]["conditions"].as_array().into_iter().flatten();
        let end = conditions.find(|condition| {
            condition["status"] == "True" && (condition["type"] == "Complete" || condition["type"] == "Failed")
        });
        let ending = end.map(|end| format!("{}: {}", text(&end["type"]), text(&end["message"])));
        Job { name: text(&job["metadata"]["name"]), note: text(&job["metadata"]["annotations"][NOTE]), ending }
    };
    Ok(listed["items"].as_array().into_iter().flatten().map(job).collect())
}

pub async fn create(pool: &Pool, prefix: &str, worker: &WorkerSpec, ticket: &Ticket) -> anyhow::Result<()> {
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": prefix, "labels": {LABEL: prefix}}, "stringData": {"ticket": ticket.reveal()}});
    // A client-side apply would copy the ticket into an annotation.
    kubectl(pool, &["apply", "--server-side", "--force-conflicts", "--filename=-"], &secret).await?;
    kubectl(pool, &["create", "--filename=-"], &job(pool, prefix, worker)).await.map(drop)
}

fn job(pool: &Pool, prefix: &str, worker: &WorkerSpec) -> Value {
    let mut limits = json!({"cpu": worker.total.millicores / 1000, "memory": format!("{}Mi", worker.total.ram_bytes.div_ceil(1 << 20))});
    if !worker.gpus.is_empty() {
        limits["nvidia.com/gpu"] = worker.gpus.len().into();
    }
    let mut container = json!({
        "name": "worker",
        "image": pool.image,
        "command": [pool.program.as_deref().unwrap_or("fanwave")],
        "args": pool.worker_arguments(worker),
        "env": [{"name": "FANWAVE_TICKET", "valueFrom": {"secretKeyRef": {"name": prefix, "key": "ticket"}}}],
        "resources": {"limits": limits},
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
    });
    // Kubernetes always pulls an image that has no tag. One with a bare name was loaded onto the nodes.
    if pool.image.as_ref().is_some_and(|image| !image.contains([':', '/'])) {
        container["imagePullPolicy"] = "IfNotPresent".into();
    }
    let mut pod = json!({"restartPolicy": "Never", "automountServiceAccountToken": false, "enableServiceLinks": false, "activeDeadlineSeconds": u64::from(pool.minutes) * 60});
    pod.as_object_mut()
        .expect("it is one")
        .extend(pool.pod.clone().into_iter().chain([("containers".into(), json!([container]))]));
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": worker.name, "labels": {LABEL: prefix}, "annotations": {NOTE: note_of(worker)}},
        "spec": {"backoffLimit": 0, "ttlSecondsAfterFinished": KEPT_SECONDS, "template": {"spec": pod}},
    })
}

pub async fn remove(pool: &Pool, names: &[String]) -> anyhow::Result<()> {
    let args: Vec<&str> = ["delete", "jobs", "--ignore-not-found", "--wait=false"]
        .into_iter()
        .chain(names.iter().map(String::as_str))
        .collect();
    kubectl(pool, &args, &Value::Null).await.map(drop)
}
