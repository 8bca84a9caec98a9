//! The edges along which items pass as they are made.

use serde::{Deserialize, Serialize};

use super::{Plan, UnitId};

/// Where a streamed unit's items come from.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Stream {
    pub source: UnitId,
    /// A position among the source's outputs.
    pub output: u32,
}

impl Plan {
    /// Present if the unit takes its items as its source's tasks finish. A unit that asks for that
    /// waits for the whole source all the same if either of them does all its items in one task.
    pub fn stream_of(&self, unit: UnitId) -> Option<Stream> {
        self[unit].stream.as_deref().copied().filter(|stream| self[unit].split && self[stream.source].split)
    }

    pub fn streams_from(&self, reader: UnitId, source: UnitId) -> bool {
        self.stream_of(reader).is_some_and(|stream| stream.source == source)
    }

    pub fn streamed_readers(&self, source: UnitId) -> impl Iterator<Item = UnitId> {
        let readers = if self[source].split { self.readers(source) } else { &[] };
        readers.iter().copied().filter(move |&reader| self.streams_from(reader, source))
    }
}
