//! Serving one connection.

use std::convert::Infallible;
use std::time::Duration;

use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::Io;
use crate::dial::http2;

/// A connection whose caller has not shown who it is by then is closed.
pub const INTRODUCTION: Duration = Duration::from_secs(10);
/// After a failure to accept, such as a lack of file descriptors.
pub const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Waits for a connection. Its handshake is left to the future that is returned with its address.
pub async fn accept(
    listener: &TcpListener,
    acceptor: &TlsAcceptor,
) -> (std::net::IpAddr, impl Future<Output = Option<TlsStream<TcpStream>>> + use<>) {
    loop {
        let Ok((stream, from)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        stream.set_nodelay(true).ok();
        let handshake = tokio::time::timeout(INTRODUCTION, acceptor.accept(stream));
        return (from.ip().to_canonical(), async { handshake.await.ok()?.ok() });
    }
}

/// Answers calls until the connection ends.
pub async fn answer_calls<F>(io: impl Io, answer: impl Fn(http::Request<Incoming>) -> F)
where
    F: Future<Output = Result<http::Response<tonic::body::Body>, Infallible>> + Send + 'static,
{
    let mut builder = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
    builder
        .timer(TokioTimer::new())
        .keep_alive_interval(http2::KEEP_ALIVE)
        .keep_alive_timeout(http2::KEEP_ALIVE_TIMEOUT);
    builder.initial_stream_window_size(http2::STREAM_WINDOW).initial_connection_window_size(http2::CONNECTION_WINDOW);
    builder
        .max_frame_size(http2::FRAME)
        .serve_connection(TokioIo::new(io), hyper::service::service_fn(answer))
        .await
        .ok();
}
