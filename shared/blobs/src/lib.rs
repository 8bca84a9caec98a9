//! Files and folders as content-addressed blobs.
//!
//! [`capture`] turns a path into an [`Artifact`] and a [`Parcel`] of the blobs behind it. A
//! [`Layout`] turns artifacts back into files, reading blobs from any [`Source`].

mod capture;
mod digest;
mod layout;
mod manifest;
pub mod pack;
mod parcel;
mod source;
mod store;
mod streamed;

pub use capture::{Capture, capture};
pub use digest::{Damaged, Digest};
pub use layout::{Layout, Target, create_file};
pub use manifest::{Artifact, Clash, Entry, FileNode, Manifest, Node};
pub use parcel::Parcel;
pub use source::{Layered, Receive, Source};
pub use store::Store;

use std::io;
use std::path::Path;

/// Adds the path to an error of the operating system's, and keeps its kind.
pub fn at(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| match error.raw_os_error().is_none() {
        true => error,
        false => io::Error::new(error.kind(), format!("{}: {error}", path.display())),
    }
}
