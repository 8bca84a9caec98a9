//! The messages about large blobs.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use fanwave_blobs::Digest;
use fanwave_core::{AttemptId, Holding, Network, Priority, Serving, Transfer};
use fanwave_proto::v1::transfer::Kind;
use fanwave_proto::{Malformed, digest, v1};

pub fn holdings(message: &v1::Holdings) -> Result<Vec<(Digest, Holding)>, Malformed> {
    let v1::Holdings { gone, cached, syncing, kept } = message;
    let mut holdings = Vec::new();
    for (blobs, holding) in
        [(gone, Holding::Gone), (cached, Holding::Cached), (syncing, Holding::Syncing), (kept, Holding::Kept)]
    {
        holdings.extend(digest::decode_all(blobs)?.into_iter().map(|blob| (blob, holding)));
    }
    Ok(holdings)
}

/// Where a worker is that has connected from `seen_at`, and where its peers find it.
pub(super) fn network(
    seen_at: IpAddr,
    listening: Option<v1::PeerAddress>,
) -> Result<(Network, Option<v1::PeerAddress>), Malformed> {
    let machine = if seen_at.is_loopback() { Ipv4Addr::LOCALHOST.into() } else { seen_at };
    let Some(listening) = listening else { return Ok((Network { machine, serving: Serving::Nobody }, None)) };
    let mut address: SocketAddr = listening.address.parse().map_err(|_| Malformed("address for peers"))?;
    if address.ip().is_unspecified() {
        address.set_ip(seen_at);
    }
    let serving = if address.ip().is_loopback() { Serving::ItsMachine } else { Serving::Everybody };
    Ok((Network { machine, serving }, Some(v1::PeerAddress { address: address.to_string(), ..listening })))
}

pub fn transfer(id: AttemptId, transfer: &Transfer) -> v1::Transfer {
    let priority = match transfer.priority() {
        Priority::Urgent => v1::Priority::Urgent,
        Priority::Safety => v1::Priority::Safety,
        Priority::Background => v1::Priority::Background,
    };
    let kind = if transfer.is_upload() { Kind::Upload } else { Kind::Copy };
    v1::Transfer { id: id.0, kind: kind.into(), blobs: digest::encode_all(transfer.blobs()), priority: priority.into() }
}
