//! Serving the metrics in Prometheus's text format.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use prometheus::{TEXT_FORMAT, TextEncoder, proto};

use super::export::Sampler;
use super::metrics::{BY_RUN, Metric, Sample};

pub fn serve_prometheus(listener: tokio::net::TcpListener, metrics: &'static [Metric], sampler: Sampler) {
    let routes = axum::Router::new().route("/metrics", get(move || page(metrics, sampler)));
    tokio::spawn(axum::serve(listener, routes).into_future());
}

async fn page(metrics: &'static [Metric], sampler: Sampler) -> Response {
    match tokio::task::spawn_blocking(move || text(metrics, &sampler())).await {
        Ok(Ok(text)) => ([(header::CONTENT_TYPE, TEXT_FORMAT)], text).into_response(),
        Ok(Err(_)) | Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

fn text(metrics: &[Metric], samples: &[Sample]) -> prometheus::Result<String> {
    let served = metrics.iter().filter(|metric| metric.name != BY_RUN);
    let families: Vec<_> = served.filter_map(|metric| family(metric, samples)).collect();
    TextEncoder::new().encode_to_string(&families)
}

/// `None` for a metric that has no samples yet, which the encoder would refuse.
fn family(metric: &Metric, samples: &[Sample]) -> Option<proto::MetricFamily> {
    let own: Vec<_> =
        samples.iter().filter(|sample| sample.name == metric.name).map(|sample| series(metric, sample)).collect();
    if own.is_empty() {
        return None;
    }
    let mut family = proto::MetricFamily::default();
    let name = metric.name.replace('.', "_");
    if metric.is_counter {
        family.set_name(name + "_total");
        family.set_field_type(proto::MetricType::COUNTER);
    } else {
        family.set_name(name);
        family.set_field_type(proto::MetricType::GAUGE);
    }
    family.set_help(metric.help.into());
    family.set_metric(own);
    Some(family)
}

fn series(metric: &Metric, sample: &Sample) -> proto::Metric {
    let mut series = proto::Metric::from_label(sample.labels.iter().map(|(name, value)| label(name, value)).collect());
    if metric.is_counter {
        let mut counter = proto::Counter::default();
        counter.set_value(sample.value);
        series.set_counter(counter);
    } else {
        let mut gauge = proto::Gauge::default();
        gauge.set_value(sample.value);
        series.set_gauge(gauge);
    }
    series
}

fn label(name: &str, value: &str) -> proto::LabelPair {
    let mut label = proto::LabelPair::default();
    label.set_name(name.into());
    label.set_value(value.into());
    label
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::telemetry::metrics::{COORDINATOR, Tally};

    #[test]
    fn the_page_has_each_sampled_metric_but_none_by_run() {
        let mut tally = Tally::default();
        tally.add("fanwave.runs.live", &[], 2.0);
        tally.add("fanwave.attempts", &[("outcome", "failed")], 1.0);
        tally.add(BY_RUN, &[("run", "0123456789")], 1.0);
        let page = text(COORDINATOR, &tally.into_samples()).unwrap();
        let expected = [
            "# HELP fanwave_runs_live Runs in progress",
            "# TYPE fanwave_runs_live gauge",
            "fanwave_runs_live 2",
            "# HELP fanwave_attempts_total Attempts that have ended, by outcome",
            "# TYPE fanwave_attempts_total counter",
            "fanwave_attempts_total{outcome=\"failed\"} 1",
        ];
        assert_eq!(page.lines().collect::<Vec<_>>(), expected);
    }
}
