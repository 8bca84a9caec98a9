//! Reaching a coordinator: over TLS with a ticket, or without a network where it is the user's own.
//! Reaching a peer.

use std::error::Error;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::mpsc;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Status};

use crate::v1::lab_client::LabClient;
use crate::v1::peer_client::PeerClient;
use crate::{Fingerprint, MESSAGE_BYTES, Ticket, tls};

/// HTTP/2 settings for both ends, sized so that one stream can fill a fast link.
pub(crate) mod http2 {
    use std::time::Duration;

    pub const STREAM_WINDOW: u32 = 4 << 20;
    pub const CONNECTION_WINDOW: u32 = 16 << 20;
    pub const FRAME: u32 = 1 << 20;
    pub const KEEP_ALIVE: Duration = Duration::from_secs(5);
    pub const KEEP_ALIVE_TIMEOUT: Duration = Duration::from_secs(15);
}

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The coordinator can stand in for a peer, so a firewall is waited for only until one lost packet has been sent again.
const PEER_CONNECT_TIMEOUT: Duration = Duration::from_millis(1500);

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin + 'static {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Io for T {}

#[derive(Clone, Debug)]
pub enum Address {
    Lab(Ticket),
    /// An embedded lab in another process.
    Socket(PathBuf),
    /// An embedded lab in this process, which accepts the streams sent here.
    InProcess(mpsc::Sender<DuplexStream>),
}

pub type Client = LabClient<InterceptedService<Channel, Bearer>>;

#[derive(Clone)]
pub struct Bearer(Option<AsciiMetadataValue>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(header) = &self.0 {
            request.metadata_mut().insert("authorization", header.clone());
        }
        Ok(request)
    }
}

impl Address {
    /// A client with a connection of its own, which is made on first use and again after a break.
    pub fn client(&self) -> Client {
        let header = match self {
            Self::Lab(ticket) => ticket.secret.header().parse().ok(),
            Self::Socket(_) | Self::InProcess(_) => None,
        };
        let header = header.map(|mut header: AsciiMetadataValue| {
            header.set_sensitive(true);
            header
        });
        LabClient::with_interceptor(self.channel(), Bearer(header)).max_decoding_message_size(MESSAGE_BYTES)
    }

    /// A connection that presents no secret.
    pub fn channel(&self) -> Channel {
        let address = self.clone();
        lazy_channel(move || {
            let address = address.clone();
            async move { address.connect_or_follow().await }
        })
    }

    /// The certificate is checked wherever the lab is found, so a forwarding address is trusted no more than the first.
    async fn connect_or_follow(&self) -> io::Result<Box<dyn Io>> {
        let connected = self.connect_in_time().await;
        let (Self::Lab(ticket), Err(_)) = (self, &connected) else { return connected };
        let moved_to = ticket.forwarding.as_ref().and_then(|file| std::fs::read_to_string(file).ok());
        match moved_to.filter(|address| *address != ticket.address) {
            Some(address) => Self::Lab(Ticket { address, ..ticket.clone() }).connect_in_time().await.or(connected),
            None => connected,
        }
    }

    async fn connect_in_time(&self) -> io::Result<Box<dyn Io>> {
        tokio::time::timeout(CONNECT_TIMEOUT, self.connect()).await?
    }

    async fn connect(&self) -> io::Result<Box<dyn Io>> {
        Ok(match self {
            Self::Lab(ticket) => secured(TcpStream::connect(&ticket.address).await?, ticket.fingerprint).await?,
            Self::Socket(path) => Box::new(UnixStream::connect(path).await?),
            Self::InProcess(listener) => {
                let (ours, theirs) = tokio::io::duplex(http2::FRAME as usize);
                listener.send(theirs).await.map_err(|_| io::ErrorKind::ConnectionRefused)?;
                Box::new(ours)
            }
        })
    }
}

/// A client with a connection of its own to a worker.
pub fn peer_client(address: std::net::SocketAddr, fingerprint: Fingerprint) -> PeerClient<Channel> {
    let channel = lazy_channel(move || async move {
        secured(tokio::time::timeout(PEER_CONNECT_TIMEOUT, TcpStream::connect(address)).await??, fingerprint).await
    });
    PeerClient::new(channel).max_decoding_message_size(MESSAGE_BYTES)
}

async fn secured(stream: TcpStream, fingerprint: Fingerprint) -> io::Result<Box<dyn Io>> {
    stream.set_nodelay(true)?;
    let name = tls::SERVER_NAME.try_into().expect("it is a valid name");
    Ok(Box::new(tls::connector(fingerprint).connect(name, stream).await?))
}

fn lazy_channel<F>(connect: impl Fn() -> F + Send + 'static) -> Channel
where
    F: Future<Output = io::Result<Box<dyn Io>>> + Send + 'static,
{
    let connector = tower::service_fn(move |_| {
        let connecting = connect();
        async { connecting.await.map(TokioIo::new) }
    });
    Endpoint::from_static("http://fanwave")
        .initial_stream_window_size(http2::STREAM_WINDOW)
        .initial_connection_window_size(http2::CONNECTION_WINDOW)
        .max_frame_size(http2::FRAME)
        .http2_keep_alive_interval(http2::KEEP_ALIVE)
        .keep_alive_timeout(http2::KEEP_ALIVE_TIMEOUT)
        .connect_with_connector_lazy(connector)
}

/// Whether the call failed on the way, so that the same call may work later.
pub fn is_transient(status: &Status) -> bool {
    let causes = || std::iter::successors(status.source(), |&error| error.source());
    let is_impostor = causes().any(|cause| cause.to_string().contains(tls::WRONG_CERTIFICATE));
    !is_impostor
        && (status.source().is_some() || matches!(status.code(), Code::Unavailable | Code::Cancelled | Code::Unknown))
}

/// What went wrong, in the words of whatever noticed it first.
pub fn describe(status: &Status) -> String {
    let first_cause = std::iter::successors(status.source(), |&error| error.source()).last();
    first_cause.map_or_else(|| status.message().to_owned(), ToString::to_string)
}
