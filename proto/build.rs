use prost::Message;

/// The views that the command line prints as JSON.
const PRINTED: &[&str] = &[
    "Action",
    "Amounts",
    "DiskUse",
    "RunDiskUse",
    "AttemptView",
    "Column",
    "Edge",
    "EtaDoubt",
    "GpuHolder",
    "LoadHistory",
    "NamedCommand",
    "Graph",
    "Lane",
    "MoveView",
    "MovedView",
    "NamedUnit",
    "Node",
    "Timeline",
    "UnitDetail",
    "Units",
    "Collected",
    "Counts",
    "Explanation",
    "Finding",
    "GpuView",
    "Identity",
    "ItemsView",
    "Path",
    "Price",
    "Runner",
    "Usage",
    "RunSummary",
    "Runs",
    "Section",
    "UnitView",
    "WaveView",
    "WorkerView",
    "Workers",
];

/// Printed only where they say something, as most units have none of them.
const SPARSE: &[(&str, &[&str])] = &[
    (
        "Option::is_none",
        &[
            "UnitView.failure",
            "UnitView.log_tail",
            "UnitView.phase",
            "UnitView.waiting_for",
            "UnitView.items",
            "UnitView.model",
            "UnitView.model_runner_up",
            "UnitView.effort",
            "UnitView.usage",
            "UnitView.judged_by",
            "UnitView.parent",
            "UnitView.rounds",
            "UnitView.question",
            "RunSummary.usage",
            "RunSummary.name",
            "Action.subject",
            "RunSummary.moved",
            "MoveView.total_bytes",
        ],
    ),
    (
        "Option::is_none",
        &[
            "RunSummary.eta_seconds",
            "RunSummary.limited_by",
            "RunSummary.limit_detail",
            "RunSummary.eta_doubt",
            "RunSummary.front",
            "RunSummary.retry_of",
            "RunSummary.retried_by",
            "UnitView.starts_in_seconds",
            "WorkerView.last_seen",
            "WorkerView.history",
            "GpuView.history",
            "RunSummary.items",
            "RunSummary.held_up",
            "WaveView.items",
            "ItemsView.cancelled",
            "ItemsView.growing",
            "RunSummary.will_fail",
        ],
    ),
    (
        "Vec::is_empty",
        &["UnitView.moves", "ItemsView.failed_names", "MovedView.under_way", "RunSummary.actions", "Collected.workers"],
    ),
    ("std::ops::Not::not", &["UnitView.reused", "UnitView.unverified"]),
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for file in
        ["fanwave.proto", "models.proto", "moves.proto", "pictures.proto", "task.proto", "views.proto", "work.proto"]
    {
        println!("cargo::rerun-if-changed={file}");
    }
    let descriptors = protox::compile(["fanwave.proto"], ["."])?;
    let out = std::path::PathBuf::from(std::env::var("OUT_DIR")?);
    std::fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?;
    let mut builder = tonic_prost_build::configure().bytes(".").build_transport(false);
    for name in PRINTED {
        builder = builder.type_attribute(format!(".fanwave.v1.{name}"), "#[derive(serde::Serialize)]");
    }
    for (test, field) in SPARSE.iter().flat_map(|(test, fields)| fields.iter().map(move |field| (test, field))) {
        builder = builder
            .field_attribute(format!(".fanwave.v1.{field}"), format!("#[serde(skip_serializing_if = {test:?})]"));
    }
    for field in [
        "UnitView.id",
        "UnitView.results",
        "UnitView.log",
        "Usage.charged",
        "UnitView.plan_folder",
        "UnitView.changes_before_sub_plan",
        "RunSummary.needs_submitter",
    ] {
        builder = builder.field_attribute(format!(".fanwave.v1.{field}"), "#[serde(skip)]");
    }
    for boxed in [
        "ToWorker.message.start",
        "ToWorker.message.prefetch",
        "ToWorker.message.warm_up",
        "FromWorker.message.hello",
        "Assignment.work.model",
        "Assignment.work.judge",
        "Assignment.work.merge",
        "Completed.results.sub_plan",
        "Completed.legacy_sub_plan",
        "UnitView.plan_folder",
        "UnitView.changes_before_sub_plan",
        "UnitView.usage",
    ] {
        builder = builder.boxed(format!(".fanwave.v1.{boxed}"));
    }
    Ok(builder.compile_fds(descriptors)?)
}
