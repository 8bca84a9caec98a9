//! The hashes of a large blob's pieces. They are nodes of its BLAKE3 tree, so its digest proves them,
//! and they prove each piece by itself.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use blake3::hazmat::{ChainingValue, HasherExt, Mode, merge_subtrees_non_root, merge_subtrees_root};

use crate::{Damaged, Digest};

/// A piece is passed on only when it is whole, so small pieces keep a chain of relays quick.
const LEAST_PIECE_BYTES: u64 = Digest::LARGE_BYTES / 2;
const MOST_PIECE_BYTES: u64 = 4 << 20;
const USUAL_PIECES: u64 = 8192;
/// A file is hashed by one thread for each so many pieces, up to a limit that a disk can feed.
const PIECES_PER_THREAD: usize = 256;
const MOST_THREADS: usize = 4;

/// How a blob of some size is cut into pieces. All but the last have the same size, a power of two.
#[derive(Clone, Copy)]
pub struct Cut {
    size: u64,
}

impl Cut {
    pub fn of(blob: Digest) -> Self {
        Self { size: blob.size }
    }

    fn piece_bytes(self) -> u64 {
        (self.size / USUAL_PIECES).clamp(LEAST_PIECE_BYTES, MOST_PIECE_BYTES).next_power_of_two()
    }

    pub fn count(self) -> usize {
        self.size.div_ceil(self.piece_bytes()) as usize
    }

    /// The piece that has the byte at `offset`, or the count of pieces at the blob's end.
    pub fn piece_at(self, offset: u64) -> usize {
        if offset >= self.size { self.count() } else { (offset / self.piece_bytes()) as usize }
    }

    pub fn start(self, piece: usize) -> u64 {
        (piece as u64 * self.piece_bytes()).min(self.size)
    }

    pub fn length(self, piece: usize) -> usize {
        (self.start(piece + 1) - self.start(piece)) as usize
    }

    fn hash(self, piece: usize, bytes: &[u8]) -> ChainingValue {
        blake3::Hasher::new().set_input_offset(self.start(piece)).update(bytes).finalize_non_root()
    }

    pub(crate) fn read(self, piece: usize, file: &File, into: &mut Vec<u8>) -> io::Result<()> {
        into.resize(self.length(piece), 0);
        file.read_exact_at(into, self.start(piece))
    }

    fn hash_from(self, file: &File, pieces: Range<usize>) -> io::Result<Vec<ChainingValue>> {
        let mut bytes = Vec::new();
        pieces.map(|piece| self.read(piece, file, &mut bytes).map(|()| self.hash(piece, &bytes))).collect()
    }
}

#[derive(Clone, Debug)]
pub struct Outline {
    digest: Digest,
    hashes: Arc<[ChainingValue]>,
}

/// The hashes of the two subtrees over these pieces, of which there are at least two.
fn halves(hashes: &[ChainingValue]) -> (ChainingValue, ChainingValue) {
    let merged = |hashes: &[ChainingValue]| match hashes {
        [only] => *only,
        several => {
            let (left, right) = halves(several);
            merge_subtrees_non_root(&left, &right, Mode::Hash)
        }
    };
    let (left, right) = hashes.split_at(hashes.len().next_power_of_two() / 2);
    (merged(left), merged(right))
}

impl Outline {
    fn new(size: u64, hashes: Vec<ChainingValue>) -> Self {
        let (left, right) = halves(&hashes);
        let hash = merge_subtrees_root(&left, &right, Mode::Hash).into();
        Self { digest: Digest { hash, size }, hashes: hashes.into() }
    }

    /// `bytes` must be a large blob.
    pub(crate) fn of_bytes(bytes: &[u8]) -> Self {
        let cut = Cut { size: bytes.len() as u64 };
        let pieces = bytes.chunks(cut.piece_bytes() as usize).enumerate();
        Self::new(cut.size, pieces.map(|(piece, bytes)| cut.hash(piece, bytes)).collect())
    }

    /// Hashes the first `size` bytes of a file, which must be those of a large blob.
    pub fn of_file(file: &File, size: u64) -> io::Result<Self> {
        let cut = Cut { size };
        let threads = (cut.count() / PIECES_PER_THREAD).clamp(1, MOST_THREADS);
        let share = |thread: usize| cut.count() * thread / threads..cut.count() * (thread + 1) / threads;
        std::thread::scope(|scope| {
            let others: Vec<_> = (1..threads).map(|n| scope.spawn(move || cut.hash_from(file, share(n)))).collect();
            let mut hashes = cut.hash_from(file, share(0))?;
            for other in others {
                hashes.extend(other.join().expect("hashing does not panic")?);
            }
            Ok(Self::new(size, hashes))
        })
    }

    /// Reads what [`Outline::as_bytes`] gave, and fails with [`Damaged`] if it is another blob's.
    pub(crate) fn read(digest: Digest, from: &mut dyn Read) -> io::Result<Self> {
        let mut hashes = Vec::new();
        for _ in 0..Cut::of(digest).count() {
            let hash = hashes.push_mut(ChainingValue::default());
            from.read_exact(hash)?;
            // Zeros cost a sender nothing, so they could fill this process's memory.
            if *hash == ChainingValue::default() {
                return Err(Damaged(digest).into());
            }
        }
        Self::new(digest.size, hashes).proven_for(digest)
    }

    pub fn proven_for(self, digest: Digest) -> io::Result<Self> {
        if self.digest == digest { Ok(self) } else { Err(Damaged(digest).into()) }
    }

    pub fn digest(&self) -> Digest {
        self.digest
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.hashes.as_flattened()
    }

    pub(crate) fn proves(&self, piece: usize, bytes: &[u8]) -> bool {
        self.hashes[piece] == Cut::of(self.digest).hash(piece, bytes)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn an_outline_gives_the_digest_of_the_whole() {
        let piece = LEAST_PIECE_BYTES as usize;
        for size in [2 * piece, 2 * piece + 1, 3 * piece, 5 * piece - 1, 8 * piece, 600 * piece + 17] {
            let bytes: Vec<u8> = (0..size).map(|n| (n % 251) as u8).collect();
            let mut file = tempfile::tempfile().unwrap();
            file.write_all(&bytes).unwrap();
            assert_eq!(Outline::of_bytes(&bytes).digest(), Digest::of(&bytes));
            assert_eq!(Outline::of_file(&file, size as u64).unwrap().digest(), Digest::of(&bytes));
        }
    }
}
