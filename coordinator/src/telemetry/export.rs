//! Sending spans and metrics from a thread of their own, so that no collector can hold up a run.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use opentelemetry::metrics::MeterProvider;
use opentelemetry::{Key, KeyValue};
use opentelemetry_otlp::tonic_types::transport::ClientTlsConfig;
use opentelemetry_otlp::{MetricExporter, RetryPolicy, SpanExporter, WithHttpConfig, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::metrics::data::ResourceMetrics;
use opentelemetry_sdk::metrics::exporter::PushMetricExporter;
use opentelemetry_sdk::metrics::{PeriodicReader, SdkMeterProvider, Temporality};
use opentelemetry_sdk::trace::{SpanData, SpanExporter as _};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::metrics::{Metric, Sample};

/// Spans past this many are dropped while the collector is behind.
const QUEUE: usize = 50_000;
const BATCH: usize = 2000;
const GATHER: Duration = Duration::from_millis(200);
const AFTER_FAILURE: Duration = Duration::from_secs(2);
const METRICS_EVERY: Duration = Duration::from_secs(5);
/// At the end, how long a request is waited for from when it was made: if the collector has never
/// answered, and if it has.
const PATIENCE: [Duration; 2] = [Duration::from_millis(400), Duration::from_secs(2)];
const LONGEST_CLOSE: Duration = Duration::from_secs(10);

/// May block, so it is never called on a thread that runs async tasks.
pub type Sampler = Arc<dyn Fn() -> Vec<Sample> + Send + Sync>;

#[derive(Clone, Copy, Default)]
struct Link {
    /// When the request that has not been answered was made.
    asked: Option<Instant>,
    has_answered: bool,
    has_failed: bool,
}

pub struct Exporter {
    spans: Option<mpsc::Sender<SpanData>>,
    closing: CancellationToken,
    /// Closes when the thread has sent all that it has.
    link: watch::Receiver<Link>,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_lowercase()).filter(|value| !value.is_empty())
}

fn setting(signal: &str, name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_{signal}_{name}")).or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

fn is_wanted(signal: &str) -> bool {
    let by_name = variable(&format!("OTEL_{signal}_EXPORTER")).map(|exporters| exporters.contains("otlp"));
    by_name.unwrap_or(setting(signal, "ENDPOINT").is_some())
        && variable("OTEL_SDK_DISABLED").is_none_or(|value| value != "true")
}

/// The library would trust no certificate over gRPC, and would retry out of our sight.
macro_rules! exporter {
    ($kind:ident, $signal:literal) => {
        match setting($signal, "PROTOCOL").as_deref() {
            Some("grpc") if setting($signal, "ENDPOINT").is_some_and(|url| url.starts_with("https")) => {
                $kind::builder()
                    .with_tonic()
                    .with_tls_config(ClientTlsConfig::new().with_enabled_roots())
                    .with_retry_policy(RetryPolicy::disabled())
                    .build()
            }
            Some("grpc") => $kind::builder().with_tonic().with_retry_policy(RetryPolicy::disabled()).build(),
            _ => $kind::builder().with_http().with_retry_policy(RetryPolicy::disabled()).build(),
        }
    };
}

impl Exporter {
    /// `None` unless the environment asks for it. `instance` tells this process from its like.
    pub fn start(role: &'static str, instance: String, metrics: &'static [Metric], sampler: Sampler) -> Option<Self> {
        let (traces, measures) = (is_wanted("TRACES"), is_wanted("METRICS"));
        let ((spans, queue), (report, link), closing) =
            (mpsc::channel(QUEUE), watch::channel(Link::default()), CancellationToken::new());
        let closed = closing.clone();
        let work = async move {
            let resource = resource(role, instance);
            let meters = measures
                .then(|| exporter!(MetricExporter, "METRICS"))
                .and_then(usable)
                .map(|own| meters(own, &resource, metrics, &sampler));
            if let Some(mut exporter) = traces.then(|| exporter!(SpanExporter, "TRACES")).and_then(usable) {
                exporter.set_resource(&resource);
                send_spans(&exporter, queue, &report, &closed).await;
            }
            closed.cancelled().await;
            // Many a trace backend takes no metrics, so these get only the shorter patience.
            report.send_modify(|link| (link.asked, link.has_answered) = (Some(Instant::now()), false));
            tokio::task::spawn_blocking(move || meters.map(|meters| meters.shutdown())).await.ok();
        };
        let runtime =
            (traces || measures).then(|| tokio::runtime::Builder::new_current_thread().enable_all().build().ok())??;
        std::thread::spawn(move || runtime.block_on(work));
        Some(Self { spans: traces.then_some(spans), closing, link })
    }

    pub(crate) fn spans(&self) -> Option<mpsc::Sender<SpanData>> {
        self.spans.clone()
    }

    /// Waits for what is left to be sent, but only while the collector is answering.
    pub async fn close(mut self) {
        self.closing.cancel();
        let start = Instant::now();
        loop {
            let link = *self.link.borrow_and_update();
            let deadline =
                link.asked.map_or(start + LONGEST_CLOSE, |asked| asked + PATIENCE[usize::from(link.has_answered)]);
            if link.has_failed
                || !matches!(
                    tokio::time::timeout_at(deadline.min(start + LONGEST_CLOSE).into(), self.link.changed()).await,
                    Ok(Ok(()))
                )
            {
                return;
            }
        }
    }
}

fn usable<T>(built: Result<T, opentelemetry_otlp::ExporterBuildError>) -> Option<T> {
    built.inspect_err(|error| eprintln!("warning: no telemetry is sent: {error}")).ok()
}

fn resource(role: &'static str, instance: String) -> Resource {
    let given = Resource::builder().build();
    let is_named =
        given.get(&Key::new("service.name")).is_some_and(|name| !name.as_str().starts_with("unknown_service"));
    let own = [
        ("fanwave.role", role.to_owned()),
        ("service.instance.id", instance),
        ("service.version", fanwave_proto::VERSION.into()),
    ];
    let own = own.into_iter().chain((!is_named).then(|| ("service.name", "fanwave".into())));
    Resource::builder().with_attributes(own.map(|(key, value)| KeyValue::new(key, value))).build()
}

/// A batch that fails is tried once more, so that a collector's restart costs nothing.
async fn send_spans(
    exporter: &SpanExporter,
    mut queue: mpsc::Receiver<SpanData>,
    report: &watch::Sender<Link>,
    closed: &CancellationToken,
) {
    let mut batch = Vec::new();
    loop {
        tokio::select! {
            biased;
            _ = queue.recv_many(&mut batch, BATCH) => {}
            () = closed.cancelled() => return,
        }
        for spans in [batch.clone(), std::mem::take(&mut batch)] {
            report.send_modify(|link| link.asked = Some(Instant::now()));
            let sent = exporter.export(spans).await;
            if let Some(error) = sent.as_ref().err().filter(|_| !report.borrow().has_failed) {
                tracing::warn!("the collector takes no spans: {error}");
            }
            report.send_modify(|link| {
                *link = Link { asked: None, has_answered: link.has_answered || sent.is_ok(), has_failed: sent.is_err() }
            });
            match sent {
                Ok(()) => break,
                Err(_) => tokio::time::sleep(AFTER_FAILURE).await,
            }
        }
        if queue.len() < BATCH {
            closed.run_until_cancelled(tokio::time::sleep(GATHER)).await;
        }
    }
}

fn meters(
    exporter: MetricExporter,
    resource: &Resource,
    metrics: &'static [Metric],
    sampler: &Sampler,
) -> SdkMeterProvider {
    let mut reader = PeriodicReader::builder(OnRuntime(exporter, tokio::runtime::Handle::current()));
    if variable("OTEL_METRIC_EXPORT_INTERVAL").is_none() {
        reader = reader.with_interval(METRICS_EVERY);
    }
    let provider = SdkMeterProvider::builder().with_reader(reader.build()).with_resource(resource.clone()).build();
    let meter = provider.meter("fanwave");
    let collection = Arc::new(Mutex::new(Collection::new(metrics, sampler.clone())));
    for metric in metrics {
        let collection = collection.clone();
        let observe = move |observer: &dyn opentelemetry::metrics::AsyncInstrument<f64>| {
            let samples = collection.lock().expect("no holder panics").take(metric);
            for Sample { labels, value, .. } in samples {
                let labels: Vec<_> = labels.into_iter().map(|(key, value)| KeyValue::new(key, value)).collect();
                observer.observe(value, &labels);
            }
        };
        if metric.is_counter {
            meter.f64_observable_counter(metric.name).with_description(metric.help).with_callback(observe).build();
        } else {
            meter.f64_observable_gauge(metric.name).with_description(metric.help).with_callback(observe).build();
        }
    }
    provider
}

/// Shares one call of the sampler among the metrics of a collection. The library calls back once
/// for each metric, so a metric that asks a second time marks the start of the next collection.
struct Collection {
    metrics: &'static [Metric],
    sampler: Sampler,
    untaken: HashMap<&'static str, Vec<Sample>>,
}

impl Collection {
    fn new(metrics: &'static [Metric], sampler: Sampler) -> Self {
        Self { metrics, sampler, untaken: HashMap::new() }
    }

    fn take(&mut self, metric: &Metric) -> Vec<Sample> {
        if !self.untaken.contains_key(metric.name) {
            self.untaken = self.metrics.iter().map(|metric| (metric.name, Vec::new())).collect();
            for sample in (self.sampler)() {
                self.untaken.entry(sample.name).or_default().push(sample);
            }
        }
        self.untaken.remove(metric.name).unwrap_or_default()
    }
}

/// The reader has a plain thread, and the exporter's sockets need a runtime.
struct OnRuntime(MetricExporter, tokio::runtime::Handle);

impl PushMetricExporter for OnRuntime {
    fn export(&self, metrics: &ResourceMetrics) -> impl Future<Output = OTelSdkResult> + Send {
        std::future::ready(self.1.block_on(self.0.export(metrics)))
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.0.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.0.shutdown_with_timeout(timeout)
    }

    fn temporality(&self) -> Temporality {
        self.0.temporality()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;
    use crate::telemetry::metrics::WORKER;

    #[test]
    fn the_sampler_is_called_once_for_each_collection() {
        let calls = AtomicU32::new(0);
        let count_calls = move || {
            let value = f64::from(calls.fetch_add(1, Ordering::Relaxed) + 1);
            vec![Sample { name: WORKER[1].name, labels: Vec::new(), value }]
        };
        let mut collection = Collection::new(WORKER, Arc::new(count_calls));
        for call in [1.0, 2.0, 3.0] {
            let samples = WORKER.iter().flat_map(|metric| collection.take(metric));
            assert_eq!(samples.map(|sample| sample.value).collect::<Vec<_>>(), [call]);
        }
    }
}
