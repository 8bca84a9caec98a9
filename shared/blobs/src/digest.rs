//! The name of a blob: its BLAKE3 hash and its size.

use std::fmt;
use std::io::{self, BufRead, Write};
use std::str::FromStr;
use std::sync::LazyLock;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest {
    pub hash: [u8; 32],
    pub size: u64,
}

/// A hash that is the same on every machine and in every release. It is too short to withstand a search for a collision.
pub fn short_hash(bytes: &[u8]) -> u64 {
    u64::from_le_bytes(*blake3::hash(bytes).as_bytes().first_chunk().expect("a hash is longer"))
}

/// Bytes that do not match their digest.
#[derive(Debug, thiserror::Error)]
#[error("the data of blob {0} does not match its digest")]
pub struct Damaged(pub Digest);

impl Damaged {
    pub fn in_error(error: &io::Error) -> Option<Digest> {
        Some(error.get_ref()?.downcast_ref::<Self>()?.0)
    }
}

impl From<Damaged> for io::Error {
    fn from(damaged: Damaged) -> Self {
        Self::new(io::ErrorKind::InvalidData, damaged)
    }
}

impl Digest {
    /// Blobs up to this size travel inside messages, and get no file of their own.
    pub const SMALL_BYTES: u64 = 16 << 10;

    /// Blobs of at least this size travel in pieces, and between workers.
    pub const LARGE_BYTES: u64 = 256 << 10;

    /// Every store has the empty blob.
    pub fn empty() -> Self {
        static EMPTY: LazyLock<Digest> = LazyLock::new(|| Digest::of(&[]));
        *EMPTY
    }

    pub fn of(bytes: &[u8]) -> Self {
        Self { hash: blake3::hash(bytes).into(), size: bytes.len() as u64 }
    }

    pub fn of_reader(reader: impl io::Read) -> io::Result<Self> {
        let mut hasher = blake3::Hasher::new();
        hasher.update_reader(reader)?;
        Ok(Self { hash: hasher.finalize().into(), size: hasher.count() })
    }

    pub fn is_small(self) -> bool {
        self.size <= Self::SMALL_BYTES
    }

    pub fn is_large(self) -> bool {
        self.size >= Self::LARGE_BYTES
    }

    pub fn to_bytes(self) -> [u8; 40] {
        let mut bytes = [0; 40];
        bytes[..32].copy_from_slice(&self.hash);
        bytes[32..].copy_from_slice(&self.size.to_le_bytes());
        bytes
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (hash, size) = bytes.split_first_chunk()?;
        Some(Self { hash: *hash, size: u64::from_le_bytes(size.try_into().ok()?) })
    }

    /// Copies this blob from the front of `from`, and fails with [`Damaged`] if it is another.
    pub fn copy(self, from: &mut dyn BufRead, to: &mut dyn Write) -> io::Result<()> {
        let mut hasher = blake3::Hasher::new();
        while hasher.count() < self.size {
            let buffer = from.fill_buf()?;
            let piece = &buffer[..buffer.len().min((self.size - hasher.count()) as usize)];
            if piece.is_empty() {
                return Err(Damaged(self).into());
            }
            hasher.update(piece);
            to.write_all(piece)?;
            let used = piece.len();
            from.consume(used);
        }
        if hasher.finalize() == self.hash { Ok(()) } else { Err(Damaged(self).into()) }
    }

    /// Reads this blob from the front of `from`, checked likewise.
    pub fn read(self, from: &mut dyn BufRead) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(self.size.min(32 << 20) as usize);
        self.copy(from, &mut bytes).map(|()| bytes)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", blake3::Hash::from(self.hash).to_hex(), self.size)
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Digest {
    type Err = &'static str;
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parsed = text
            .split_once('-')
            .and_then(|(hash, size)| Some((blake3::Hash::from_hex(hash).ok()?, size.parse().ok()?)));
        parsed.map(|(hash, size)| Self { hash: hash.into(), size }).ok_or("not a digest")
    }
}

/// Text in a journal, where the empty blob, the commonest by far, is `""`. Bytes in a manifest.
impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match (serializer.is_human_readable(), self.size) {
            (true, 0) => serializer.serialize_str(""),
            (true, _) => serializer.collect_str(self),
            (false, _) => (self.hash, self.size).serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if !deserializer.is_human_readable() {
            return Deserialize::deserialize(deserializer).map(|(hash, size)| Self { hash, size });
        }
        match String::deserialize(deserializer)?.as_str() {
            "" => Ok(Self::empty()),
            text => text.parse().map_err(de::Error::custom),
        }
    }
}
