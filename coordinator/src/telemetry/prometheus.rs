//! The metrics in Prometheus's text format. Every label's value is one of a few words of fanwave's own.

use axum::routing::get;

use super::export::Sampler;
use super::metrics::{BY_RUN, Metric, Sample};

pub fn serve_prometheus(listener: tokio::net::TcpListener, metrics: &'static [Metric], sampler: Sampler) {
    let page = async move || ([("content-type", "text/plain; version=0.0.4")], text(metrics, &sampler()));
    tokio::spawn(axum::serve(listener, axum::Router::new().route("/metrics", get(page))).into_future());
}

fn text(metrics: &[Metric], samples: &[Sample]) -> String {
    let mut out = String::new();
    for metric in metrics.iter().filter(|metric| metric.name != BY_RUN) {
        let (suffix, kind) = if metric.is_counter { ("_total", "counter") } else { ("", "gauge") };
        let name = metric.name.replace('.', "_") + suffix;
        out += &format!("# HELP {name} {}\n# TYPE {name} {kind}\n", metric.help);
        for Sample { labels, value, .. } in samples.iter().filter(|sample| sample.name == metric.name) {
            let labels: Vec<String> = labels.iter().map(|(key, value)| format!("{key}=\"{value}\"")).collect();
            out += &format!("{name}{{{}}} {value}\n", labels.join(","));
        }
    }
    out
}
