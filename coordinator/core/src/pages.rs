//! A small record for each batch, packed so that ten million fit in memory. The pages are stored one
//! by one, so a snapshot writes only those that have changed.

use std::collections::{BTreeMap, BTreeSet};
use std::marker::PhantomData;
use std::sync::Arc;

use fanwave_plan::UnitId;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A page has the batches that start within this many items, so a byte says where each starts.
const ITEMS_PER_PAGE: u32 = 256;

/// One page, as it is stored.
#[derive(Clone, Debug)]
pub struct Page {
    pub unit: UnitId,
    pub number: u32,
    pub bytes: Arc<Vec<u8>>,
}

/// Records by their unit and their batch's first item. A copy shares its pages with the original.
#[derive(Clone)]
pub struct Pages<T> {
    pages: BTreeMap<(UnitId, u32), Arc<Vec<u8>>>,
    changed: BTreeSet<(UnitId, u32)>,
    record: PhantomData<T>,
}

impl<T> Default for Pages<T> {
    fn default() -> Self {
        Self { pages: BTreeMap::new(), changed: BTreeSet::new(), record: PhantomData }
    }
}

/// Each record of a page with its first item, still packed, in the order in which they were added.
fn packed_records(number: u32, mut bytes: &[u8]) -> impl Iterator<Item = (u32, &[u8])> {
    std::iter::from_fn(move || {
        let ((offset, record), rest): ((u8, &[u8]), _) = postcard::take_from_bytes(bytes).ok()?;
        bytes = rest;
        Some((number * ITEMS_PER_PAGE + u32::from(offset), record))
    })
}

fn unpack<T: DeserializeOwned>((first, record): (u32, &[u8])) -> (u32, T) {
    (first, postcard::from_bytes(record).expect("a stored page is checked against its hash"))
}

fn in_order<T: DeserializeOwned>(number: u32, bytes: &[u8]) -> Vec<(u32, T)> {
    let mut records: Vec<_> = packed_records(number, bytes).collect();
    records.sort_unstable_by_key(|(first, _)| *first);
    records.into_iter().map(unpack).collect()
}

impl<T: Serialize + DeserializeOwned> Pages<T> {
    /// Each batch is added once.
    pub fn insert(&mut self, unit: UnitId, first: u32, record: &T) {
        let record = postcard::to_vec(record).expect("a vector grows as needed");
        let framed = postcard::to_vec(&((first % ITEMS_PER_PAGE) as u8, &record[..])).expect("likewise");
        let key = (unit, first / ITEMS_PER_PAGE);
        let page = Arc::make_mut(self.pages.entry(key).or_default());
        page.reserve_exact(framed.len());
        page.extend(framed);
        self.changed.insert(key);
    }

    pub fn get(&self, unit: UnitId, first: u32) -> Option<T> {
        let number = first / ITEMS_PER_PAGE;
        let found = packed_records(number, self.pages.get(&(unit, number))?).find(|(own, _)| *own == first)?;
        Some(unpack(found).1)
    }

    /// The last record that starts at or before `item`.
    pub fn at_or_before(&self, unit: UnitId, item: u32) -> Option<(u32, T)> {
        self.pages.range((unit, 0)..=(unit, item / ITEMS_PER_PAGE)).rev().find_map(|(&(_, number), bytes)| {
            packed_records(number, bytes)
                .filter(|(first, _)| *first <= item)
                .max_by_key(|(first, _)| *first)
                .map(unpack)
        })
    }

    /// A unit's records in item order.
    pub fn of_unit(&self, unit: UnitId) -> impl Iterator<Item = (u32, T)> {
        self.pages.range((unit, 0)..=(unit, u32::MAX)).flat_map(|(&(_, number), bytes)| in_order(number, bytes))
    }

    /// Every record, for a reader that outlives its borrow of the original.
    pub fn into_records(self) -> impl Iterator<Item = (u32, T)> {
        self.pages.into_iter().flat_map(|((_, number), bytes)| in_order(number, &bytes))
    }

    pub fn iter(&self) -> impl Iterator<Item = (UnitId, u32, T)> {
        self.pages.iter().flat_map(|(&(unit, number), bytes)| {
            in_order(number, bytes).into_iter().map(move |(first, record)| (unit, first, record))
        })
    }

    /// A copy of one unit's pages.
    pub fn only(&self, unit: UnitId) -> Self {
        let pages = self.pages.range((unit, 0)..=(unit, u32::MAX)).map(|(key, bytes)| (*key, bytes.clone()));
        Self { pages: pages.collect(), ..Self::default() }
    }

    /// The pages that have changed since this was last called, or since they were restored.
    pub fn take_changed(&mut self) -> Vec<Page> {
        let page = |(unit, number)| Page { unit, number, bytes: self.pages[&(unit, number)].clone() };
        std::mem::take(&mut self.changed).into_iter().map(page).collect()
    }

    pub fn restore(&mut self, pages: Vec<Page>) {
        self.pages.extend(pages.into_iter().map(|page| ((page.unit, page.number), page.bytes)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_come_back_in_item_order_across_pages_and_only_changed_pages_are_stored_again() {
        let unit = UnitId(1);
        let mut pages = Pages::default();
        for first in [700, 255, 0, 256] {
            pages.insert(unit, first, &first.to_string());
        }
        pages.insert(UnitId(0), 3, &"another unit's".to_owned());
        let mut stored = pages.take_changed();
        pages.insert(unit, 300, &"300".to_owned());
        let changed = pages.take_changed();
        assert_eq!((stored.len(), changed.len()), (4, 1));

        stored.extend(changed);
        let mut restored = Pages::<String>::default();
        restored.restore(stored);
        assert_eq!(restored.of_unit(unit).map(|(_, text)| text).collect::<Vec<_>>(), ["0", "255", "256", "300", "700"]);
        assert_eq!([254, 255, 699].map(|item| restored.at_or_before(unit, item).unwrap().0), [0, 255, 300]);
        assert_eq!([restored.get(unit, 256), restored.get(unit, 257)], [Some("256".to_owned()), None]);
    }
}
