//! What sending traces costs a run, with the collector up, down and hanging.

use serde_json::json;

use crate::Options;
use crate::lab::Lab;
use crate::measure::Target::AtMost;
use crate::measure::{NO_OP, heading, medians, serve, timed, verdict};

const UNITS: usize = 10_000;

pub fn overhead(options: &Options) -> anyhow::Result<()> {
    let lab = Lab::embedded(options)?;
    lab.write_map("map.json", (0..UNITS).map(|n| json!({"id": format!("u{n}"), "run": [NO_OP]})))?;
    let up = serve(axum::Router::new().fallback(async |_: axum::body::Bytes| ()))?;
    let hanging = serve(axum::Router::new().fallback(std::future::pending::<()>))?;
    let down = format!("http://{}", std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?);
    let with = |url: &str| timed(lab.command("run map.json --cpu 2").env("OTEL_EXPORTER_OTLP_ENDPOINT", url));
    let [none, up, down, hanging] =
        medians(options.rounds, [&mut || with(""), &mut || with(&up), &mut || with(&down), &mut || with(&hanging)])?;
    let figures =
        format!("seconds: no collector {none:.3}, one that is up {up:.3}, down {down:.3}, hanging {hanging:.3}");
    heading(format_args!("{UNITS} no-op units, embedded, start to exit"), figures);
    verdict("× with the collector up", up / none, AtMost(1.15));
    verdict("× with it down", down / none, AtMost(1.05));
    verdict("× with it hanging", hanging / none, AtMost(1.05));
    Ok(())
}
