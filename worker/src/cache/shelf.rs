//! What a worker keeps on disk for later attempts, within a limit. Each thing is made once, however
//! many attempts want it, and what has gone unused longest is evicted first.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use fanwave_blobs::Digest;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    Blob(Digest),
    Layer(Digest),
    /// There can be several copies of the same inputs, each with a number.
    Copy(Digest, u64),
}

/// Something on the shelf. It is not evicted while anyone else holds it.
pub trait Kept: Any + Send + Sync {
    fn remove_files(&self);

    /// The other things that it holds for as long as it is on the shelf.
    fn borrowed(&self) -> Vec<Key> {
        Vec::new()
    }
}

enum State {
    Arriving,
    /// `used` is the count of uses on the whole shelf when this thing last had one.
    Here {
        kept: Arc<dyn Kept>,
        bytes: u64,
        used: u64,
    },
}

#[derive(Default)]
struct Contents {
    states: BTreeMap<Key, State>,
    /// What is here, least recently used first. What another thing has borrowed is left out, so that
    /// eviction has to pass over only the few things that running attempts hold.
    queue: BTreeMap<u64, Key>,
    uses: u64,
    bytes: u64,
}

impl Contents {
    fn insert(&mut self, key: Key, kept: Arc<dyn Kept>, bytes: u64) {
        for borrowed in kept.borrowed() {
            if let Some(State::Here { used, .. }) = self.states.get(&borrowed) {
                self.queue.remove(used);
            }
        }
        self.uses += 1;
        self.queue.insert(self.uses, key);
        self.states.insert(key, State::Here { kept, bytes, used: self.uses });
        self.bytes += bytes;
    }

    fn remove(&mut self, key: Key) -> Option<Arc<dyn Kept>> {
        let State::Here { kept, bytes, used } = self.states.remove(&key)? else { return None };
        self.queue.remove(&used);
        self.bytes -= bytes;
        for borrowed in kept.borrowed() {
            if let Some(State::Here { used, .. }) = self.states.get(&borrowed) {
                self.queue.insert(*used, borrowed);
            }
        }
        Some(kept)
    }

    /// Returns the thing, if it is here.
    fn mark_used(&mut self, key: Key) -> Option<Arc<dyn Kept>> {
        let State::Here { kept, used, .. } = self.states.get_mut(&key)? else { return None };
        self.uses += 1;
        if self.queue.remove(used).is_some() {
            self.queue.insert(self.uses, key);
        }
        *used = self.uses;
        Some(kept.clone())
    }

    /// The first entry of the queue, from `from` on, that nobody holds.
    fn next_unheld(&self, from: u64) -> Option<(u64, Key)> {
        let is_unheld =
            |key| matches!(self.states.get(key), Some(State::Here { kept, .. }) if Arc::strong_count(kept) == 1);
        self.queue.range(from..).find(|(_, key)| is_unheld(key)).map(|(&used, &key)| (used, key))
    }
}

pub struct Shelf {
    limit_bytes: u64,
    contents: Mutex<Contents>,
    arrived: Condvar,
    /// Hears of each thing that is evicted or thrown out.
    on_removal: Box<dyn Fn(Key) + Send + Sync>,
}

/// The keys whose things its holder must make. When it is dropped, others may claim those that are still missing.
pub struct Claim<'a> {
    shelf: &'a Shelf,
    keys: Vec<Key>,
}

impl Claim<'_> {
    pub fn keys(&self) -> &[Key] {
        &self.keys
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let mut contents = self.shelf.contents();
        for key in &self.keys {
            if let Some(State::Arriving) = contents.states.get(key) {
                contents.states.remove(key);
            }
        }
        self.shelf.arrived.notify_all();
    }
}

fn downcast<T: Kept>(kept: Arc<dyn Kept>) -> Arc<T> {
    (kept as Arc<dyn Any + Send + Sync>).downcast().expect("each kind of key has one type")
}

impl Shelf {
    pub fn new(limit_bytes: u64) -> Self {
        Self { limit_bytes, contents: Mutex::default(), arrived: Condvar::new(), on_removal: Box::new(drop) }
    }

    pub fn telling(self, on_removal: impl Fn(Key) + Send + Sync + 'static) -> Self {
        Self { on_removal: Box::new(on_removal), ..self }
    }

    /// Whether somebody has claimed it, and is making it.
    pub fn is_arriving(&self, key: Key) -> bool {
        matches!(self.contents().states.get(&key), Some(State::Arriving))
    }

    pub fn limit_bytes(&self) -> u64 {
        self.limit_bytes
    }

    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().expect("no holder panics")
    }

    /// The wanted things that are here, and those that the caller must now make. Waits a while if
    /// all of them are being made by others.
    pub fn claim<T: Kept>(&self, wanted: &[Key]) -> (Vec<Arc<T>>, Claim<'_>) {
        let are_all_arriving = |contents: &mut Contents| {
            wanted.iter().all(|key| matches!(contents.states.get(key), Some(State::Arriving)))
        };
        let waited = self.arrived.wait_timeout_while(self.contents(), Duration::from_millis(100), are_all_arriving);
        let (mut contents, _) = waited.expect("no holder panics");
        let mut here = Vec::new();
        let mut keys = Vec::new();
        for &key in wanted {
            if let Some(kept) = contents.mark_used(key) {
                here.push(downcast(kept));
            } else if contents.states.insert(key, State::Arriving).is_none() {
                keys.push(key);
            }
        }
        (here, Claim { shelf: self, keys })
    }

    pub fn get<T: Kept>(&self, key: Key) -> Option<Arc<T>> {
        match self.contents().states.get(&key)? {
            State::Here { kept, .. } => Some(downcast(kept.clone())),
            State::Arriving => None,
        }
    }

    /// Says whether it was taken, which it is not if the shelf has one already.
    pub fn put(&self, key: Key, kept: Arc<dyn Kept>, bytes: u64) -> bool {
        let mut contents = self.contents();
        let is_new = !matches!(contents.states.get(&key), Some(State::Here { .. }));
        if is_new {
            contents.insert(key, kept, bytes);
        }
        is_new
    }

    /// Takes one of the copies of these inputs off the shelf, for the caller alone.
    pub fn take_copy<T: Kept>(&self, inputs: Digest) -> Option<Arc<T>> {
        let mut contents = self.contents();
        let (&key, _) = contents.states.range(Key::Copy(inputs, 0)..=Key::Copy(inputs, u64::MAX)).next()?;
        contents.remove(key).map(downcast)
    }

    /// Throws out something that has been found damaged, unless another has taken its place.
    pub fn discard<T: Kept>(&self, key: Key, damaged: &Arc<T>) {
        let mut contents = self.contents();
        let is_the_one = |kept: &Arc<dyn Kept>| std::ptr::addr_eq(Arc::as_ptr(kept), Arc::as_ptr(damaged));
        if matches!(contents.states.get(&key), Some(State::Here { kept, .. }) if is_the_one(kept)) {
            contents.remove(key);
            (self.on_removal)(key);
            drop(contents);
            damaged.remove_files();
        }
    }

    pub fn make_room(&self, bytes: u64) {
        self.trim(self.limit_bytes.saturating_sub(bytes));
    }

    /// Evicts until at most `bytes` are held, or the rest is in use. An evicted layer lets go of its
    /// blobs, so that takes more than one round.
    pub fn trim(&self, bytes: u64) {
        loop {
            let evicted = self.evict(bytes);
            if evicted.is_empty() {
                return;
            }
            evicted.iter().for_each(|kept| kept.remove_files());
        }
    }

    fn evict(&self, bytes: u64) -> Vec<Arc<dyn Kept>> {
        let mut contents = self.contents();
        let mut evicted = Vec::new();
        let mut from = 0;
        while contents.bytes > bytes
            && let Some((used, key)) = contents.next_unheld(from)
        {
            evicted.extend(contents.remove(key));
            (self.on_removal)(key);
            from = used;
            if matches!(key, Key::Layer(_)) {
                break;
            }
        }
        evicted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Removed = Arc<Mutex<Vec<Key>>>;

    struct Thing {
        key: Key,
        borrowed: Vec<Arc<Thing>>,
        removed: Removed,
    }

    impl Kept for Thing {
        fn remove_files(&self) {
            self.removed.lock().unwrap().push(self.key);
        }

        fn borrowed(&self) -> Vec<Key> {
            self.borrowed.iter().map(|thing| thing.key).collect()
        }
    }

    fn blob(number: u64) -> Key {
        Key::Blob(Digest::of(&number.to_le_bytes()))
    }

    /// With this many blobs of one byte each.
    fn shelf_with(count: u64) -> (Shelf, Removed) {
        let shelf = Shelf::new(count);
        let removed = Removed::default();
        for key in (0..count).map(blob) {
            shelf.put(key, Arc::new(Thing { key, borrowed: Vec::new(), removed: removed.clone() }), 1);
        }
        (shelf, removed)
    }

    #[test]
    fn what_has_gone_unused_longest_is_evicted_unless_it_is_held() {
        let (shelf, removed) = shelf_with(5);
        drop(shelf.claim::<Thing>(&[blob(0)]));
        let held = shelf.get::<Thing>(blob(1));
        shelf.make_room(2);
        assert_eq!(*removed.lock().unwrap(), [2, 3].map(blob));
        drop(held);
        shelf.trim(0);
        assert_eq!(*removed.lock().unwrap(), [2, 3, 1, 4, 0].map(blob));
    }

    #[test]
    fn eviction_does_not_look_at_what_a_layer_has_borrowed_until_the_layer_goes() {
        let (shelf, removed) = shelf_with(1000);
        let key = Key::Layer(Digest::empty());
        let borrowed = (0..999).map(|number| shelf.get(blob(number)).unwrap()).collect();
        let layer = Arc::new(Thing { key, borrowed, removed: removed.clone() });
        shelf.put(key, layer.clone(), 0);
        assert_eq!(shelf.contents().queue.len(), 2);
        shelf.trim(0);
        assert_eq!(*removed.lock().unwrap(), [blob(999)]);
        drop(layer);
        shelf.trim(997);
        assert_eq!(*removed.lock().unwrap(), [blob(999), key, blob(0), blob(1)]);
    }
}
