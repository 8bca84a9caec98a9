//! Listening for peers.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::Context;
use fanwave_proto::serve::accept;
use fanwave_proto::tls::Identity;
use fanwave_proto::v1;
use tokio::net::{TcpListener, UdpSocket};
use tokio_util::task::AbortOnDropHandle;

use super::Service;
use crate::config::PeerListen;

/// For the coordinator's name to be resolved. The worker joins without a listener if it is not.
const RESOLVED_IN: Duration = Duration::from_secs(5);

pub struct Listener {
    setting: PeerListen,
    /// `HOST:PORT`.
    coordinator: String,
    service: Service,
    /// It lasts as long as this process.
    identity: Identity,
    bound: Mutex<Option<(SocketAddr, AbortOnDropHandle<()>)>>,
}

/// The address that this machine has on the way to `target`. Nothing is sent.
async fn own_address_towards(target: &str) -> io::Result<IpAddr> {
    let mut error = io::Error::other("it names no address");
    let mut targets: Vec<SocketAddr> = tokio::net::lookup_host(target).await?.collect();
    // Most coordinators listen on IPv4 alone, whatever addresses their names have.
    targets.sort_by_key(SocketAddr::is_ipv6);
    for target in targets {
        let any: IpAddr = if target.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let socket = UdpSocket::bind((any, 0)).await?;
        match socket.connect(target).await {
            Ok(()) => return Ok(socket.local_addr()?.ip()),
            Err(unreachable) => error = unreachable,
        }
    }
    Err(error)
}

impl Listener {
    /// Fails only if an address was given and cannot be listened on.
    pub async fn open(setting: PeerListen, coordinator: String, service: Service) -> anyhow::Result<Arc<Self>> {
        let listener = Self { setting, coordinator, service, identity: Identity::generate()?, bound: Mutex::default() };
        if let PeerListen::At(address) = setting {
            listener.bind(address).await.with_context(|| format!("cannot listen for peers on {address}"))?;
        }
        listener.follow_the_route().await;
        Ok(Arc::new(listener))
    }

    fn bound(&self) -> MutexGuard<'_, Option<(SocketAddr, AbortOnDropHandle<()>)>> {
        self.bound.lock().expect("no holder panics")
    }

    pub fn address(&self) -> Option<v1::PeerAddress> {
        let address = self.bound().as_ref()?.0.to_string();
        Some(v1::PeerAddress { address, fingerprint: self.identity.fingerprint().as_bytes().to_vec().into() })
    }

    /// Moves to the interface that now leads to the coordinator, unless an address was given.
    pub async fn follow_the_route(&self) {
        if self.setting != PeerListen::Auto {
            return;
        }
        let Ok(Ok(own)) = tokio::time::timeout(RESOLVED_IN, own_address_towards(&self.coordinator)).await else {
            return;
        };
        let is_there = self.bound().as_ref().is_some_and(|(address, _)| address.ip() == own);
        if !is_there && let Err(error) = self.bind(SocketAddr::new(own, 0)).await {
            tracing::warn!("cannot listen for peers on {own}, so the coordinator will relay: {error}");
        }
    }

    async fn bind(&self, address: SocketAddr) -> anyhow::Result<()> {
        let (socket, acceptor, service) =
            (TcpListener::bind(address).await?, self.identity.acceptor()?, self.service.clone());
        let address = socket.local_addr()?;
        let accepting = tokio::spawn(async move {
            loop {
                let (_, handshake) = accept(&socket, &acceptor).await;
                let service = service.clone();
                tokio::spawn(async move {
                    if let Some(stream) = handshake.await {
                        service.answer(stream).await;
                    }
                });
            }
        });
        tracing::info!("listening for peers on {address}");
        *self.bound() = Some((address, AbortOnDropHandle::new(accepting)));
        Ok(())
    }
}
