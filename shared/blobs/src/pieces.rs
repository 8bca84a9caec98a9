//! Reading a large blob piece by piece, wherever it is.

use std::fs::File;
use std::io;
use std::sync::Arc;

use bytes::Bytes;

use crate::{Arrival, Cut, Damaged, Digest, Outline};

/// How a large blob is sent.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    /// Its reader checks it as a whole.
    Plain,
    /// Its outline comes first, so that its reader can check each piece.
    Outlined,
}

pub struct Pieces {
    digest: Digest,
    body: Body,
}

enum Body {
    Bytes(Bytes),
    File(File, Option<Outline>),
    Arriving(Arc<Arrival>),
}

impl Pieces {
    pub(crate) fn of_bytes(digest: Digest, bytes: Bytes) -> Self {
        Self { digest, body: Body::Bytes(bytes) }
    }

    /// Without its outline, the file is read through if that is asked for.
    pub fn of_file(digest: Digest, file: File, outline: Option<Outline>) -> Self {
        Self { digest, body: Body::File(file, outline) }
    }

    pub fn arriving(arrival: Arc<Arrival>) -> Self {
        Self { digest: arrival.digest(), body: Body::Arriving(arrival) }
    }

    /// `None` if it has not arrived yet.
    pub fn outline(&self) -> io::Result<Option<Outline>> {
        let outline = match &self.body {
            Body::Bytes(bytes) => Outline::of_bytes(bytes),
            Body::File(_, Some(outline)) => outline.clone(),
            Body::File(file, None) => Outline::of_file(file, self.digest.size).map_err(self.damaged_if_short())?,
            Body::Arriving(arrival) => return Ok(arrival.outline()),
        };
        outline.proven_for(self.digest).map(Some)
    }

    /// `None` if it has not arrived yet.
    pub fn piece(&self, piece: usize) -> io::Result<Option<Bytes>> {
        let cut = Cut::of(self.digest);
        let read = |file: &File| {
            let mut bytes = Vec::new();
            cut.read(piece, file, &mut bytes).map_err(self.damaged_if_short())?;
            Ok(Bytes::from(bytes))
        };
        match &self.body {
            Body::Bytes(bytes) => Ok(Some(bytes.slice(cut.start(piece) as usize..cut.start(piece + 1) as usize))),
            Body::File(file, _) => read(file).map(Some),
            Body::Arriving(arrival) => arrival.file_with(piece).as_deref().map(read).transpose(),
        }
    }

    fn damaged_if_short(&self) -> impl Fn(io::Error) -> io::Error {
        |error| if error.kind() == io::ErrorKind::UnexpectedEof { Damaged(self.digest).into() } else { error }
    }
}
