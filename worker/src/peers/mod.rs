//! Large blobs between workers. The coordinator says who fetches what from whom, and vouches for each request.

mod fetch;
mod listener;
mod service;
mod stream;
mod traffic;

pub use fetch::{Dialer, Fetcher};
pub use listener::Listener;
pub use service::Service;
pub use traffic::Traffic;
