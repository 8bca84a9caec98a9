//! Decoded manifests and lists of items, which every batch of a unit would otherwise fetch again.

use std::any::Any;
use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use fanwave_blobs::Digest;

/// Past this size, whatever is not in use is forgotten.
const MEMO_BYTES: u64 = 128 << 20;
/// A value counts as in use for this long, so that units with long lists do not evict each other's in turn.
const IN_USE_FOR: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Memo(Mutex<HashMap<Digest, Arc<Mutex<Option<Entry>>>>>);

/// It is locked while its value is being made.
struct Entry {
    value: Arc<dyn Any + Send + Sync>,
    used_at: Instant,
}

/// Names something that is worked out from `value`, and from blobs of this size in all.
pub fn key_of(value: &impl serde::Serialize, size: u64) -> Digest {
    Digest { size, ..Digest::of(&postcard::to_vec(value).expect("a vector grows as needed")) }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder panics")
}

fn is_in_use(entry: &Arc<Mutex<Option<Entry>>>) -> bool {
    Arc::strong_count(entry) > 1 || lock(entry).as_ref().is_some_and(|entry| entry.used_at.elapsed() < IN_USE_FOR)
}

impl Memo {
    pub fn get<T: Any + Send + Sync>(&self, key: Digest, make: impl FnOnce() -> io::Result<T>) -> io::Result<Arc<T>> {
        if key.is_small() {
            return make().map(Arc::new);
        }
        let mut known = lock(&self.0);
        if !known.contains_key(&key) && known.keys().map(|key| key.size).sum::<u64>() > MEMO_BYTES {
            known.retain(|_, entry| is_in_use(entry));
        }
        let entry = known.entry(key).or_default().clone();
        drop(known);
        let mut entry = lock(&entry);
        let value = match entry.take().and_then(|entry| entry.value.downcast().ok()) {
            Some(value) => value,
            None => Arc::new(make()?),
        };
        *entry = Some(Entry { value: value.clone(), used_at: Instant::now() });
        Ok(value)
    }

    pub fn clear(&self) {
        lock(&self.0).clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_large_values_that_are_used_in_turn_are_each_made_once() {
        let memo = Memo::default();
        let mut made = Vec::new();
        for name in ["a", "b", "a", "b"] {
            let make = || {
                made.push(name);
                Ok(name)
            };
            assert_eq!(*memo.get(key_of(&name, 2 * MEMO_BYTES), make).unwrap(), name);
        }
        assert_eq!(made, ["a", "b"]);
    }
}
