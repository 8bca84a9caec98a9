//! Moving blobs. Both ends see a transfer as one stream of bytes, the blobs end to end, and do
//! their hashing and file work on blocking threads, so none of this may be called from async code.

mod calls;
mod download;
mod reader;
mod remote;
mod rest;
mod sender;

pub use calls::status_in;
pub use download::Suspicion;
pub use reader::{ChunkReader, Impatience};
pub use remote::{Remote, Tally};
pub use rest::Rest;
pub use sender::{Served, send_blobs, serve};

/// How many chunks wait between a file and the network.
const CHUNKS_AHEAD: usize = 4;
