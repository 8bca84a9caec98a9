//! Traces, metrics, health and logs, as a collector receives them.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{TraceService, TraceServiceServer};
use opentelemetry_proto::tonic::collector::trace::v1::{ExportTraceServiceRequest, ExportTraceServiceResponse};
use opentelemetry_proto::tonic::common::v1::any_value::Value as Any;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use serde_json::{Value, json};

use crate::rig::*;
use crate::scripted::{Reply, Scripted};

#[derive(Clone, Default)]
struct Received {
    spans: Arc<Mutex<Vec<Span>>>,
    /// Of the requests with spans.
    bytes: Arc<AtomicUsize>,
    metrics: Arc<Mutex<String>>,
}

#[tonic::async_trait]
impl TraceService for Received {
    async fn export(
        &self,
        request: tonic::Request<ExportTraceServiceRequest>,
    ) -> tonic::Result<tonic::Response<ExportTraceServiceResponse>> {
        self.add(request.into_inner());
        Ok(tonic::Response::new(Default::default()))
    }
}

impl Received {
    /// A collector of OTLP over both HTTP and gRPC, and a rig that sends to it.
    fn by(protocol: &str) -> (Self, Server, Rig) {
        let (received, mut rig) = (Self::default(), Rig::new());
        let (spans, metrics) = (received.clone(), received.metrics.clone());
        let of_spans = async move |body: axum::body::Bytes| spans.add(Message::decode(body).unwrap());
        let of_metrics = async move |body: axum::body::Bytes| {
            *metrics.lock().unwrap() += &format!("{:?}", ExportMetricsServiceRequest::decode(body).unwrap())
        };
        let routes = axum::Router::new()
            .route("/v1/traces", axum::routing::post(of_spans))
            .route("/v1/metrics", axum::routing::post(of_metrics));
        let server = Server::start(routes.fallback_service(TraceServiceServer::new(received.clone())));
        rig.env = vec![
            ("OTEL_EXPORTER_OTLP_ENDPOINT", server.url.clone()),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol.into()),
            ("OTEL_METRIC_EXPORT_INTERVAL", "300".into()),
        ];
        (received, server, rig)
    }

    /// Like Tempo, it answers that all is well and drops what comes after 5 MB.
    fn add(&self, request: ExportTraceServiceRequest) {
        if self.bytes.fetch_add(request.encoded_len(), Ordering::Relaxed) + request.encoded_len() > 5_000_000 {
            return;
        }
        self.spans
            .lock()
            .unwrap()
            .extend(request.resource_spans.into_iter().flat_map(|all| all.scope_spans).flat_map(|scope| scope.spans));
    }

    fn all(&self, holds: impl Fn(&Span) -> bool) -> Vec<Span> {
        self.spans.lock().unwrap().iter().filter(|span| holds(span)).cloned().collect()
    }

    #[track_caller]
    fn one(&self, name: &str) -> Span {
        until(name, || !self.all(|span| span.name == name).is_empty());
        self.all(|span| span.name == name).remove(0)
    }

    fn children(&self, parent: &Span) -> Vec<String> {
        self.all(|span| span.parent_span_id == parent.span_id).into_iter().map(|span| span.name).collect()
    }
}

fn attribute(span: &Span, key: &str) -> Value {
    match span
        .attributes
        .iter()
        .find(|attribute| attribute.key == key)
        .and_then(|attribute| attribute.value.clone()?.value)
    {
        Some(Any::StringValue(text)) => json!(text),
        Some(Any::IntValue(number)) => json!(number),
        Some(Any::DoubleValue(number)) => json!(number),
        Some(Any::BoolValue(truth)) => json!(truth),
        other => json!(other.map(|other| format!("{other:?}"))),
    }
}

#[test]
fn a_run_is_one_trace_across_machines_and_a_restart_with_progress_while_it_is_live() {
    let (received, _server, mut rig) = Received::by("http/protobuf");
    rig.open_lab("--listen 127.0.0.1:0");
    ["small --cpu 2", "large --cpu 4 --gpu a:8"].iter().for_each(|worker| rig.add_worker(worker));
    let first = json!({"id": "first", "run": "echo $TRACEPARENT", "check": "true", "env": {"TOKEN": "hush-hush"}});
    let run = rig.map(json!([first, {"id": "second", "deps": ["first"], "run": "$HOLD", "needs": {"gpu": true}}, {"id": "bad", "run": "echo hush-hush; false"}])).start("run map.json");
    until("progress arrives", || {
        received.all(|span| span.name == "wave.progress" && attribute(span, "fanwave.units.completed") == 1).len() == 1
    });
    until("the second wave starts", || received.all(|span| span.name == "wave.started").len() == 2);
    until("gauges arrive", || {
        ["fanwave.wave.units", "fanwave.worker.attempts"]
            .iter()
            .all(|name| received.metrics.lock().unwrap().contains(name))
    });
    let (first, bad) = (received.one("attempt first"), received.one("attempt bad"));
    rig.await_unit("second", "in-progress");
    assert!(received.all(|span| span.name == "run").is_empty());
    rig.start_coordinator();
    rig.release();
    run.wait().exits(1);

    let (root, second) = (received.one("run"), received.one("attempt second"));
    assert_eq!(
        [&received.one("wave 0").span_id, &received.one("wave 1").span_id],
        [&first.parent_span_id, &second.parent_span_id]
    );
    assert_eq!(received.children(&root), ["wave 0", "wave 1"]);
    assert_eq!(received.children(&first), ["queue", "stage", "execute", "verify", "collect"]);
    assert!(
        received
            .all(|span| span.trace_id != root.trace_id || span.end_time_unix_nano < span.start_time_unix_nano)
            .is_empty()
    );
    assert_eq!((&second.links[0].span_id, &bad.status.unwrap().message), (&first.span_id, &"exit-code".to_owned()));
    assert_eq!(
        rig.call("logs last first").out,
        format!("00-{}-{}-01\n", hex::encode(&first.trace_id), hex::encode(&first.span_id))
    );
    let keys = ["worker", "runner_up", "shape", "needs.cpu", "critical_path"]
        .map(|key| attribute(&first, &format!("fanwave.{key}")));
    assert_eq!(json!(keys), json!(["small", "large", "single", 1.0, true]));
    assert!(
        attribute(&second, "fanwave.gpus").is_string() && !format!("{:?}", received.all(|_| true)).contains("hush")
    );
}

#[test]
fn an_embedded_run_has_sent_all_over_grpc_when_it_exits_and_model_calls_follow_the_conventions() {
    let ((received, _server, rig), model) =
        (Received::by("grpc"), Scripted::start(|_| Reply::outputs(json!({"o": "hush-hush"}))));
    rig.configure(&model.endpoint("gpt", "price = { call = 0.5 }"));
    rig.map(json!([{"id": "ask", "prompt": "Say hush-hush.", "outputs": ["o"]}])).run("", 0);
    assert_eq!(received.all(|span| span.name == "run").len(), 1);
    let keys = ["operation.name", "provider.name", "request.model", "usage.input_tokens"]
        .map(|key| attribute(&received.one("chat gpt-1"), &format!("gen_ai.{key}")));
    assert_eq!(
        (json!(keys), attribute(&received.one("attempt ask"), "fanwave.cost_usd")),
        (json!(["chat", "openai", "gpt-1", 100]), json!(0.5))
    );
    assert!(!format!("{:?}", received.all(|_| true)).contains("hush"));

    rig.run("--overwrite", 0);
    let ids: Vec<_> = received.all(|_| true).into_iter().map(|span| span.span_id).collect();
    assert_eq!(ids.iter().collect::<std::collections::HashSet<_>>().len(), ids.len(), "two runs share a span id");
}

#[test]
fn a_large_run_stays_within_5_mb_across_a_restart_and_keeps_its_root_its_failure_and_its_critical_item() {
    let (received, _server, mut rig) = Received::by("http/protobuf");
    rig.open_lab("--listen 127.0.0.1:0");
    rig.add_worker("w --cpu 4");
    // Long names make each span large, so that few attempts are enough.
    let id = |n: usize| format!("{n:0>180}");
    let mut units = many(
        3600,
        |n| json!({"id": id(n), "run": ["true"], "deps": (0..if n < 20 { 0 } else { 20 }).map(id).collect::<Vec<_>>()}),
    );
    units.push(json!({"id": "gate", "run": "$HOLD", "deps": (0..3600).map(id).collect::<Vec<_>>()}));
    let run = "[ $FANWAVE_ITEM != 1499 ] || sleep 1; [ $FANWAVE_ITEM != 1234 ]";
    units.push(json!({"id": "items", "deps": ["gate"], "item_count": 1500, "run": run, "allow_failures": 1}));
    let run = rig.map(units).start("run map.json");
    rig.await_unit("gate", "in-progress");
    rig.start_coordinator();
    rig.release();
    run.wait().exits(0);

    for name in ["run", "wave 3", "attempt items[1234]", "attempt items[1499]"] {
        received.one(name);
    }
    let items = received.all(|span| span.name.starts_with("attempt items[")).len();
    assert!((20..500).contains(&items), "{items}");
    assert!((1_000_000..4_500_000).contains(&received.bytes.load(Ordering::Relaxed)), "{:?}", received.bytes);
}

#[test]
fn the_size_of_a_trace_can_be_set() {
    let attempts_sent = |megabytes: &str| {
        let (received, _server, mut rig) = Received::by("http/protobuf");
        rig.env.push(("FANWAVE_TRACE_MB", megabytes.into()));
        rig.map(many(600, |n| json!({"id": format!("u{n}"), "run": ["true"]}))).run("", 0);
        received.all(|span| span.name.starts_with("attempt")).len()
    };
    assert_eq!(attempts_sent("5"), 600);
    assert!((200..500).contains(&attempts_sent("1")));
}

#[test]
fn a_collector_that_is_down_or_hangs_does_not_keep_a_run_from_exiting() {
    let hanging = Server::start(axum::Router::new().fallback(std::future::pending::<()>));
    for url in [hanging.url.clone(), format!("http://127.0.0.1:{}", free_port())] {
        let mut rig = Rig::new();
        rig.env = vec![("OTEL_EXPORTER_OTLP_ENDPOINT", url), ("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000".into())];
        assert_eq!(rig.map(json!([{"id": "u", "run": "true"}])).run("", 0)["state"], "completed");
    }
}

fn lab_with_metrics() -> (Rig, String) {
    let rig = Rig::lab_with("--listen 127.0.0.1:0 --metrics 127.0.0.1:0 --json", &["w --cpu 3"]);
    rig.map(json!([{"id": "good", "run": "true"}, {"id": "bad", "run": "false"}])).run("", 1);
    let log = rig.coordinator.as_ref().unwrap().printed("err");
    (rig, log.split_once("metrics are at http://").unwrap().1.split('/').next().unwrap().into())
}

#[test]
fn metrics_health_and_logs_tell_of_a_run() {
    let (rig, address) = lab_with_metrics();
    let page = http("GET", &format!("http://{address}/metrics"), &[]).2;
    let lines = [
        "fanwave_attempts_total{outcome=\"failed\"} 1",
        "fanwave_lab_capacity{resource=\"cpu\",use=\"free\"} 3",
        "fanwave_workers{state=\"online\"} 1",
    ];
    let run = rig.status()["run"].take();
    assert!(lines.iter().all(|line| page.contains(line)) && !page.contains(run.as_str().unwrap()), "{page}");
    let log: Vec<Value> = rig
        .coordinator
        .as_ref()
        .unwrap()
        .printed("err")
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert!(
        log.iter().any(|line| line["run"] == run && line["unit"] == "bad" && line["kind"] == "exit-code"),
        "{log:?}"
    );

    let ticket: fanwave_proto::Ticket = rig.invite("viewer").parse().unwrap();
    let check = async |shows_secret: bool| {
        let mut request = tonic::Request::new(tonic_health::pb::HealthCheckRequest::default());
        shows_secret.then(|| request.metadata_mut().insert("authorization", ticket.secret.header().parse().unwrap()));
        let answer =
            tonic_health::pb::health_client::HealthClient::new(fanwave_proto::Address::Lab(ticket.clone()).channel())
                .check(request)
                .await;
        answer.map(|answer| answer.into_inner().status().as_str_name()).map_err(|status| status.code())
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    assert_eq!(
        [true, false].map(|shows| runtime.block_on(check(shows))),
        [Ok("SERVING"), Err(tonic::Code::Unauthenticated)]
    );
}

#[test]
#[ignore = "needs prometheus"]
fn prometheus_scrapes_the_coordinator_and_understands_the_grafana_dashboard() {
    let ((rig, target), own) = (lab_with_metrics(), format!("127.0.0.1:{}", free_port()));
    rig.write(
        "prometheus.yml",
        format!(
            "scrape_configs: [{{job_name: fanwave, scrape_interval: 1s, static_configs: [{{targets: ['{target}']}}]}}]"
        ),
    );
    let flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", &format!("--web.listen-address={own}")];
    let _prometheus = Process::start(std::process::Command::new("prometheus").args(flags).current_dir(rig.path("")));
    let _live = rig.map(json!([{"id": "held", "run": "$HOLD"}])).start("run map.json");
    let ask = |query: &str| {
        let url = reqwest::Url::parse_with_params(&format!("http://{own}/api/v1/query"), [("query", query)]).unwrap();
        serde_json::from_str::<Value>(&http("GET", url.as_str(), &[]).2).unwrap_or_default()["data"]["result"][0]["value"][1].clone()
    };
    until("it has scraped", || ask("sum(fanwave_attempts_total)") == "2");
    let dashboard: Value =
        serde_json::from_str(&std::fs::read_to_string(format!("{ROOT}/deploy/grafana.json")).unwrap()).unwrap();
    for target in dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap())
    {
        until(&target.to_string(), || ask(target["expr"].as_str().unwrap()).is_string());
    }
}
