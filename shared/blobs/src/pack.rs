//! Packs: a folder's small files in a few large blobs, so that they cost no transfer or sync each.

use std::io;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Files up to this size go into packs.
pub(crate) const MEMBER_BYTES: u64 = 512 << 10;

const USUAL_BYTES: u64 = 4 << 20;
const MOST_BYTES: usize = 12 << 20;
/// A tiny file counts as this much, which bounds how many one pack holds.
const LEAST_WEIGHT: u64 = 4 << 10;

#[derive(Serialize, Deserialize)]
pub(crate) struct Member<'a> {
    pub executable: bool,
    #[serde(borrow, serialize_with = "as_bytes")]
    pub content: &'a [u8],
}

fn as_bytes<S: serde::Serializer>(content: &&[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(content)
}

pub(crate) fn append(pack: &mut Vec<u8>, member: &Member<'_>) {
    postcard::to_extend(member, pack).expect("a vector grows as needed");
}

/// Whether a pack ends after this file. That depends on the file's own name and size, so a change
/// to one file of a folder leaves the other packs as they were.
pub(crate) fn ends_after(path: &[u8], size: u64, pack_bytes: usize) -> bool {
    let draw = crate::short_hash(path);
    draw % USUAL_BYTES < size.max(LEAST_WEIGHT) || pack_bytes >= MOST_BYTES
}

/// Where each member's bytes are in the pack.
pub fn members(pack: &[u8]) -> io::Result<Vec<Range<usize>>> {
    let (mut members, mut rest) = (Vec::new(), pack);
    while !rest.is_empty() {
        let member: Member<'_>;
        (member, rest) =
            postcard::take_from_bytes(rest).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
        let end = pack.len() - rest.len();
        members.push(end - member.content.len()..end);
    }
    Ok(members)
}

pub fn lacks_a_file() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a pack lacks a file")
}
