//! `ui`: the dashboard's server. Its token is the first part of every path, and not a cookie, which
//! a browser would also send to any other server on this machine.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Context;
use axum::extract::{Path, Query, Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{AppendHeaders, Html, IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::json;

use super::answers::Answers;
use super::files::{FileRef, Thumbnails};
use super::media::media_type;
use super::question::Question;
use crate::args::Global;
use crate::exit::{self, is_unreachable};
use crate::show::{self, note};
use crate::submit::interrupts;

/// Even when it is opened on its own, an SVG file runs no script and has no origin. A file's address names its content.
const OF_A_FILE: [(header::HeaderName, &str); 2] = [
    (header::CONTENT_SECURITY_POLICY, "sandbox; default-src 'none'; style-src 'unsafe-inline'"),
    (header::CACHE_CONTROL, "private, max-age=86400, immutable"),
];

struct Server {
    answers: Answers,
    thumbnails: Thumbnails,
}

#[derive(Deserialize)]
struct FileQuery {
    run: String,
    content: FileRef,
    name: String,
}

pub async fn serve(global: &Global, port: u16) -> anyhow::Result<()> {
    let (token, stop) = (hex::encode(fanwave_proto::random::<16>()), interrupts()?);
    let routes = Router::new()
        .route("/{token}/", get(async || Html(super::page(None))))
        .route("/{token}/ask/{topic}", get(ask))
        .route("/{token}/file", get(file))
        .route("/{token}/thumbnail", get(thumbnail))
        .route("/{token}/do/{order}", post(steer))
        .with_state(Arc::new(Server { answers: Answers::new(global)?, thumbnails: Thumbnails::new() }))
        .layer(middleware::from_fn_with_state(blake3::hash(token.as_bytes()), guard));
    let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .await
        .with_context(|| format!("cannot listen on port {port}"))?;
    let url = format!("http://{}/{token}/", listener.local_addr()?);
    note("The dashboard is at this address, which is as secret as your ticket. Ctrl-C stops it.");
    if global.json { show::print_json(&json!({"url": url})) } else { show::print(url) }?;
    Ok(stop.run_until_cancelled(axum::serve(listener, routes).into_future()).await.unwrap_or(Ok(()))?)
}

/// The port is not checked, as a tunnel may change it.
fn is_allowed(request: &Request, token: blake3::Hash) -> bool {
    let text = |name| request.headers().get(name).map(|value: &HeaderValue| value.to_str().unwrap_or_default());
    let host = text(header::HOST).unwrap_or_default();
    let is_local = host
        .parse::<axum::http::uri::Authority>()
        .is_ok_and(|own| ["127.0.0.1", "localhost", "[::1]"].contains(&own.host()));
    let is_own_page = text(header::ORIGIN).is_none_or(|origin| origin.strip_prefix("http://") == Some(host));
    // Comparing hashes takes the same time however much of a guess is right.
    let has_token = blake3::hash(request.uri().path().split('/').nth(1).unwrap_or_default().as_bytes()) == token;
    is_local && is_own_page && has_token
}

/// Every request passes here.
async fn guard(State(token): State<blake3::Hash>, request: Request, next: Next) -> Response {
    let mut response = match is_allowed(&request, token) {
        true => next.run(request).await,
        false => (StatusCode::FORBIDDEN, "Use the address that `fanwave ui` printed.\n").into_response(),
    };
    let always = [
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::X_FRAME_OPTIONS, "DENY"),
    ];
    always
        .into_iter()
        .for_each(|(name, value)| _ = response.headers_mut().insert(name, HeaderValue::from_static(value)));
    response.headers_mut().entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    response
}

fn failure(error: anyhow::Error) -> Response {
    (if is_unreachable(&error) { StatusCode::BAD_GATEWAY } else { StatusCode::BAD_REQUEST }, exit::message(&error))
        .into_response()
}

/// The page is told what an answer has cost, and asks for a costly one less often.
async fn ask(
    State(server): State<Arc<Server>>,
    Path((_, topic)): Path<(String, String)>,
    Query(asked): Query<Question>,
) -> Response {
    let began = Instant::now();
    let answer = server.answers.answer(&topic, &asked).await;
    // A wait for a worker that does not answer costs nothing.
    let has_only_waited = answer.as_ref().is_ok_and(|answer| answer["log"]["gap"] == "unanswered");
    let cost = if has_only_waited { 0 } else { began.elapsed().as_millis() };
    answer.map_or_else(failure, |answer| ([("cost-ms", cost.to_string())], Json(answer)).into_response())
}

async fn file(State(server): State<Arc<Server>>, Query(asked): Query<FileQuery>, headers: HeaderMap) -> Response {
    let run = match server.answers.handle(&asked.run).await {
        Ok(run) => run,
        Err(error) => return failure(error),
    };
    let size = asked.content.size();
    let ranges = headers.get(header::RANGE).and_then(|value| value.to_str().ok());
    let ranges = ranges.map(|text| http_range_header::parse_range_header(text)?.validate(size));
    let (status, range) = match ranges.as_ref().map(|ranges| ranges.as_deref()) {
        Some(Ok([only])) => (StatusCode::PARTIAL_CONTENT, *only.start()..only.end() + 1),
        Some(Err(_)) => return StatusCode::RANGE_NOT_SATISFIABLE.into_response(),
        _ => (StatusCode::OK, 0..size),
    };
    let own_name = asked.name.rsplit('/').next().unwrap_or_default();
    let described = [
        (header::CONTENT_TYPE, media_type(own_name).to_owned()),
        (header::CONTENT_LENGTH, (range.end - range.start).to_string()),
        (header::ACCEPT_RANGES, "bytes".to_owned()),
        (
            header::CONTENT_DISPOSITION,
            format!("inline; filename*=UTF-8''{}", utf8_percent_encode(own_name, NON_ALPHANUMERIC)),
        ),
    ];
    let part = (status == StatusCode::PARTIAL_CONTENT)
        .then(|| (header::CONTENT_RANGE, format!("bytes {}-{}/{size}", range.start, range.end - 1)));
    (status, OF_A_FILE, described, AppendHeaders(part), asked.content.stream(run, range)).into_response()
}

async fn thumbnail(State(server): State<Arc<Server>>, Query(asked): Query<FileQuery>) -> Response {
    let made = async { server.thumbnails.of(&*server.answers.handle(&asked.run).await?, asked.content).await };
    made.await
        .map_or_else(failure, |made| (OF_A_FILE, [(header::CONTENT_TYPE, made.media_type)], made.bytes).into_response())
}

async fn steer(
    State(server): State<Arc<Server>>,
    Path((_, order)): Path<(String, String)>,
    Query(asked): Query<Question>,
) -> Response {
    let answers = &server.answers;
    let (words, values) = match order.as_str() {
        "cancel" | "hold" | "release" | "pin" | "unpin" => (order.as_str(), vec![asked.run]),
        "hold-now" => ("hold --now", vec![asked.run]),
        "priority" => ("priority", vec![asked.run, asked.priority]),
        "rm" => {
            answers.forget(&asked.run);
            ("rm", vec![asked.run])
        }
        "drain" | "resume" => (order.as_str(), vec![asked.worker]),
        "retry" => ("retry --detach --json --brief --as-button", vec![asked.run]),
        "gc-preview" => ("gc --json --dry-run", Vec::new()),
        "gc" => ("gc --json", Vec::new()),
        "gc-workers" => ("gc --json --workers", Vec::new()),
        "approve" => ("approve", vec![asked.run, asked.unit]),
        _ => return StatusCode::NOT_FOUND.into_response(),
    };
    match crate::own_command::run(
        answers.global(),
        words.split(' ').map(String::from).collect(),
        values.into_iter().map(Into::into).collect(),
    )
    .await
    {
        Ok(printed) => Json(serde_json::from_str(&printed).unwrap_or(json!({}))).into_response(),
        Err(why) => (StatusCode::BAD_REQUEST, why).into_response(),
    }
}
