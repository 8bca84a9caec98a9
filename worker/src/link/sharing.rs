//! The worker's part in moving large blobs: serving its peers, and telling the coordinator what it has.

use std::sync::Arc;

use fanwave_proto::{Address, digest, v1};
use tokio::task::JoinHandle;

use crate::cache::Cache;
use crate::config::{Config, PeerListen};
use crate::peers::{Dialer, Listener, Service};
use crate::wire::write_holdings;

pub struct Sharing {
    cache: Arc<Cache>,
    /// A submitter's cache holds private inputs, so it tells nobody what it has, and serves nobody.
    is_shared: bool,
    /// What a listener is opened with, until it is.
    to_listen: Option<(PeerListen, String, Service)>,
    listener: Option<Arc<Listener>>,
    following: Option<JoinHandle<()>>,
    syncing: Option<JoinHandle<()>>,
}

impl Sharing {
    pub fn new(cache: Arc<Cache>, dialer: Arc<Dialer>, config: &Config, lab: &Address) -> Self {
        let (setting, is_shared) = (config.peer_listen, config.shared);
        let to_listen = match lab {
            Address::Lab(ticket) if is_shared && setting != PeerListen::Off => {
                Some((setting, ticket.address.clone(), Service::new(cache.clone(), dialer)))
            }
            _ => None,
        };
        Self { cache, is_shared, to_listen, listener: None, following: None, syncing: None }
    }

    pub async fn listen(&mut self) -> anyhow::Result<()> {
        if let Some((setting, coordinator, service)) = self.to_listen.take() {
            self.listener = Some(Listener::open(setting, coordinator, service).await?);
        }
        Ok(())
    }

    pub fn address(&self) -> Option<v1::PeerAddress> {
        self.listener.as_ref()?.address()
    }

    /// A connection may have broken because this machine has moved to another network.
    pub fn follow_the_route(&mut self) {
        if let Some(listener) =
            self.listener.clone().filter(|_| self.following.as_ref().is_none_or(JoinHandle::is_finished))
        {
            self.following = Some(tokio::spawn(async move { listener.follow_the_route().await }));
        }
    }

    /// Ends when there may be something to tell. It syncs what has been pinned meanwhile, and loses nothing if it is cancelled.
    pub async fn changed(&mut self) {
        let holdings = self.cache.holdings();
        if self.syncing.is_none() && holdings.has_unsynced() {
            let cache = self.cache.clone();
            self.syncing = Some(tokio::task::spawn_blocking(move || cache.sync_pins()));
        }
        let Some(syncing) = &mut self.syncing else { return holdings.changed().await };
        tokio::select! {
            () = holdings.changed() => {}
            _ = syncing => self.syncing = None,
        }
    }

    pub fn take_untold(&self) -> Vec<v1::Holdings> {
        let untold = self.cache.holdings().take_untold();
        if self.is_shared { write_holdings(&untold) } else { Vec::new() }
    }

    /// For a hello.
    pub fn take_all(&self) -> Vec<v1::Holdings> {
        if self.is_shared { write_holdings(&self.cache.holdings().take_all()) } else { Vec::new() }
    }

    pub fn unpin(&self, stored: &v1::Digests) {
        for digest in digest::decode_all(&stored.digests).unwrap_or_default() {
            self.cache.holdings().unpin(digest);
        }
    }

    /// Of outputs that the coordinator's store lacks.
    pub fn kept_bytes(&self) -> u64 {
        self.cache.holdings().pinned_bytes()
    }
}
