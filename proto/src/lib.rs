//! The gRPC contract, and what both ends need to speak it: tickets, TLS, dialling and blob transfer.

mod arrived;
mod convert;
mod dial;
mod moves;
pub mod serve;
mod sources;
mod ticket;
pub mod tls;
pub mod transfer;
mod worker_state;

pub use arrived::{Arrived, matching_files};
pub use convert::{Malformed, digest};
pub use dial::{Address, Client, Io, describe, is_transient, peer_client};
pub use sources::Sources;
pub use ticket::{Fingerprint, Role, Secret, Ticket, TicketError, random};
pub use worker_state::WorkerState;

/// The messages and services of `fanwave.proto`.
pub mod v1 {
    tonic::include_proto!("fanwave.v1");
}

/// The encoded `FileDescriptorSet` of the contract.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The protocol versions that this build speaks.
pub const PROTOCOLS: std::ops::RangeInclusive<u32> = 3..=3;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A larger message is refused, which ends its stream. A worker therefore checks each result against this.
pub const MESSAGE_BYTES: usize = 16 << 20;

/// How many bytes of small blobs one assignment or result carries.
pub const INLINE_BYTES: u64 = 64 << 10;

/// How many blobs one Holdings or one order to unpin names.
pub const BLOBS_PER_MESSAGE: usize = 10_000;
/// The size of the mark that a list task gives each item.
pub const MARK_BYTES: usize = 16;

/// The trace's id, which starts with the run's, and that of its span with this number. Backends
/// sample by a trace id's last bytes, and some need span ids to differ between traces.
pub fn trace_ids(run: u64, span: u64) -> (u128, u64) {
    let hash = blake3::hash(&run.to_le_bytes());
    let salt = u64::from_le_bytes(*hash.as_bytes().first_chunk().expect("a hash is longer"));
    (u128::from(run) << 88 | u128::from(salt), span ^ salt)
}
