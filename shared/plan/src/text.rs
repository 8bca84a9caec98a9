//! Reading the text files that people write.

use std::io::{self, Read};
use std::path::Path;

use crate::{limits, size};

/// Reads a file of at most [`limits::MAP_BYTES`], honouring a byte-order mark.
pub fn read(path: &Path) -> io::Result<String> {
    let too_large = || io::Error::other(format!("the file is larger than the limit of {}", size(limits::MAP_BYTES)));
    let file = std::fs::File::open(path)?;
    let stated = file.metadata()?.len();
    if stated > limits::MAP_BYTES {
        return Err(too_large());
    }
    // A pipe states no length, so the read is bounded as well.
    let mut bytes = Vec::with_capacity(stated as usize + 1);
    if file.take(limits::MAP_BYTES + 1).read_to_end(&mut bytes)? as u64 > limits::MAP_BYTES {
        return Err(too_large());
    }
    decode(&bytes)
}

pub fn decode(bytes: &[u8]) -> io::Result<String> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (_, _, true) => Err(io::Error::other("the text is not UTF-8; save the file as UTF-8")),
    }
}

/// The items in a list with one to a line. Blank lines hold no item.
pub fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.split(['\n', '\r']).filter(|line| !line.trim().is_empty())
}
