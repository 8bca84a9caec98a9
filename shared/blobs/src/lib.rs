//! Files and folders as content-addressed blobs.
//!
//! A [`Listing`] turns a path into an [`Artifact`] and a [`Parcel`] of the blobs behind it. A
//! [`Layout`] turns artifacts back into files, reading blobs from any [`Source`].

mod arrival;
mod artifact;
mod capture;
mod digest;
mod layout;
mod links;
mod listing;
mod manifest;
mod outline;
pub mod pack;
mod parcel;
pub mod paths;
mod pieces;
mod source;
mod sparse;
mod stamp;
mod store;
mod streamed;
mod write;

pub use arrival::{Arrival, Arrivals, Caching, OutOfStep};
pub use artifact::{Artifact, Content, Stamps};
pub use capture::capture;
pub use digest::{Damaged, Digest, short_hash};
pub use layout::{Layout, Placed, StoredFile, Thing};
pub use links::Boundary;
pub use listing::{Found, Kind, Listing, walk};
pub use manifest::{Clash, Entry, FileNode, Manifest, Node};
pub use outline::{Cut, Outline};
pub use parcel::Parcel;
pub use pieces::{Form, Pieces};
pub use source::{Layered, Receive, Source};
pub use sparse::{SparseWriter, is_all_zeros};
pub use stamp::{Signature, Stamp};
pub use store::Store;
pub use write::{Target, create_file};

use std::io;
use std::path::Path;

/// Adds the path to an error of the operating system's, and keeps its kind.
pub fn at(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| match error.raw_os_error().is_none() {
        true => error,
        false => io::Error::new(error.kind(), format!("{}: {error}", path.display())),
    }
}
