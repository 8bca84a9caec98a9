//! Reading the text files that people write.

use std::io::{self, Read};
use std::path::Path;

use crate::{limits, size};

/// Reads a file of at most [`limits::MAP_BYTES`], honouring a byte-order mark.
pub fn read(path: &Path) -> io::Result<String> {
    let file = std::fs::File::open(path)?;
    match file.metadata()?.len() {
        stated if stated > limits::MAP_BYTES => Err(too_large()),
        stated => read_stream(file, stated as usize),
    }
}

/// Likewise for a pipe, which may be longer than `expected_bytes`.
pub fn read_stream(stream: impl Read, expected_bytes: usize) -> io::Result<String> {
    let mut bytes = Vec::with_capacity(expected_bytes + 1);
    if stream.take(limits::MAP_BYTES + 1).read_to_end(&mut bytes)? as u64 > limits::MAP_BYTES {
        return Err(too_large());
    }
    decode(&bytes)
}

fn too_large() -> io::Error {
    io::Error::other(format!("the file is larger than the limit of {}", size(limits::MAP_BYTES)))
}

/// The parser's own message would quote the line, which may hold a key.
pub fn read_toml<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T, String> {
    let text = read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    toml::from_str(&text).map_err(|error| {
        let line = 1 + text[..error.span().map_or(0, |span| span.start)].matches('\n').count();
        format!("{}:{line}: {}", path.display(), error.message())
    })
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

/// `text` in the encoding, and with the byte-order mark, that `original` has.
pub fn encode_like(original: &[u8], text: &str) -> Vec<u8> {
    let (encoding, mark) = encoding_rs::Encoding::for_bom(original).unwrap_or((encoding_rs::UTF_8, 0));
    let order = if encoding == encoding_rs::UTF_16BE { u16::to_be_bytes } else { u16::to_le_bytes };
    let body = if encoding == encoding_rs::UTF_8 {
        text.into()
    } else {
        text.encode_utf16().flat_map(order).collect::<Vec<u8>>()
    };
    [&original[..mark], &body].concat()
}
