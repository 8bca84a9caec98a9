//! All of a unit's items, held as they are stored, with an index to find any batch at once.

use std::io;
use std::ops::Range;

use fanwave_plan::Items;
use fanwave_proto::Malformed;

/// One item in this many is in the index.
const STRIDE: usize = 32;

#[derive(Clone, Default)]
pub struct ItemList {
    /// Each item, followed by a NUL.
    text: String,
    /// Where items 0, `STRIDE`, 2 × `STRIDE` and so on start.
    starts: Vec<usize>,
    count: usize,
}

impl ItemList {
    /// Fails for an item that no command could be given, and for too many items.
    pub fn new(items: impl IntoIterator<Item = impl AsRef<str>>) -> io::Result<Self> {
        let mut text = String::new();
        for item in items {
            Items::check_item(item.as_ref()).map_err(io::Error::other)?;
            text.push_str(item.as_ref());
            text.push('\0');
        }
        let list = Self::indexed(text);
        Items::check_count(list.count as u64).map_err(io::Error::other)?;
        Ok(list)
    }

    pub fn decode(bytes: Vec<u8>) -> Result<Self, Malformed> {
        String::from_utf8(bytes).map(Self::indexed).map_err(|_| Malformed("list of items"))
    }

    fn indexed(text: String) -> Self {
        let mut starts = Vec::new();
        let mut count = 0;
        let mut start = 0;
        for item in text.split_terminator('\0') {
            if count % STRIDE == 0 {
                starts.push(start);
            }
            count += 1;
            start += item.len() + 1;
        }
        Self { text, starts, count }
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.text.into_bytes()
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.text.split_terminator('\0')
    }

    /// The items with these indices, as far as the list goes.
    pub fn range(&self, indices: Range<usize>) -> impl Iterator<Item = &str> {
        let start = self.starts.get(indices.start / STRIDE).copied().unwrap_or(self.text.len());
        self.text[start..].split_terminator('\0').skip(indices.start % STRIDE).take(indices.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_range_of_a_stored_list_has_its_own_items() {
        let items: Vec<String> = (0..2 * STRIDE).map(|number| "é".repeat(number % 5)).collect();
        let stored = ItemList::new(&items).unwrap().into_bytes();
        assert_eq!(Some(&stored), Items::List(items.clone()).encode_list().as_ref());
        let list = ItemList::decode(stored).unwrap();
        for first in 0..=items.len() {
            for end in first..=items.len() {
                assert_eq!(list.range(first..end).collect::<Vec<_>>(), items[first..end]);
            }
        }
    }
}
