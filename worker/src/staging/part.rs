//! The files that an attempt starts with, and what it costs to write them.

use std::io;

use fanwave_blobs::{Digest, Layout};

/// Making a file takes about as long as writing this many bytes.
const WEIGHT_OF_A_FILE: u64 = 32 << 10;

/// Some of an attempt's files, which other attempts are likely to want too.
pub struct Part<'a> {
    /// The same for parts with the same layout.
    pub key: Digest,
    /// Is not called for a part that is ready in the cache.
    pub layout: Box<dyn Fn() -> io::Result<Layout> + 'a>,
}

impl Part<'_> {
    pub fn of(layout: Layout) -> Self {
        Self { key: layout.fingerprint(), layout: Box::new(move || Ok(layout.clone())) }
    }
}

/// What an attempt starts with. No two parts have a file at the same path.
#[derive(Default)]
pub struct Wanted<'a> {
    pub shared: Vec<Part<'a>>,
    /// What is for this task alone, such as its items.
    pub own: Layout,
}

/// About how many bytes could be written in the time that the layout takes.
pub fn weight_of(layout: &Layout) -> u64 {
    layout.files().map(|file| file.content.size).sum::<u64>() + layout.iter().count() as u64 * WEIGHT_OF_A_FILE
}
