//! The large manifests and lists of items among a task's inputs. Many workers read the same ones,
//! so they come by way of the cache, and from peers.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufReader};

use fanwave_blobs::{Digest, Receive, Source};

use super::{Cache, Supply};

pub struct Indexes<'a> {
    cache: &'a Cache,
    supply: Supply<'a>,
    blobs: HashSet<Digest>,
}

impl<'a> Indexes<'a> {
    pub fn new(cache: &'a Cache, supply: Supply<'a>, blobs: impl Iterator<Item = Digest>) -> Self {
        Self { cache, supply, blobs: blobs.filter(|blob| blob.is_large()).collect() }
    }
}

impl Source for Indexes<'_> {
    fn has(&self, digest: Digest) -> bool {
        self.blobs.contains(&digest)
    }

    fn read(&self, digests: &[Digest], receive: &mut Receive<'_>) -> io::Result<()> {
        self.cache.hold(digests.iter().copied(), self.supply, &mut |blob| {
            receive(
                blob.digest(),
                &mut BufReader::with_capacity(Digest::LARGE_BYTES as usize, File::open(blob.path())?),
            )
        })
    }
}
