//! What a worker keeps on disk for later attempts, within a limit. Each thing is made once, however
//! many attempts want it, and what has gone unused longest is evicted first.

use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use fanwave_blobs::Digest;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Key {
    Blob(Digest),
    Layer(Digest),
    /// There can be several copies of the same inputs, each with a number.
    Copy(Digest, u64),
}

/// Something on the shelf. It is not evicted while anyone else holds it.
pub trait Kept: Any + Send + Sync {
    fn remove_files(&self);
}

enum State {
    Arriving,
    Here { kept: Arc<dyn Kept>, bytes: u64, used: Instant },
}

#[derive(Default)]
struct Contents {
    states: HashMap<Key, State>,
    bytes: u64,
}

impl Contents {
    fn remove(&mut self, key: Key) -> Option<Arc<dyn Kept>> {
        let State::Here { kept, bytes, .. } = self.states.remove(&key)? else { return None };
        self.bytes -= bytes;
        Some(kept)
    }
}

pub struct Shelf {
    limit_bytes: u64,
    contents: Mutex<Contents>,
    arrived: Condvar,
}

/// The duty to make some things. Any that has not been put on the shelf by its end is for others to claim.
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
        Self { limit_bytes, contents: Mutex::default(), arrived: Condvar::new() }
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
        let (mut here, mut keys) = (Vec::new(), Vec::new());
        for &key in wanted {
            match contents.states.get_mut(&key) {
                Some(State::Here { kept, used, .. }) => {
                    *used = Instant::now();
                    here.push(downcast(kept.clone()));
                }
                Some(State::Arriving) => {}
                None => {
                    contents.states.insert(key, State::Arriving);
                    keys.push(key);
                }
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
            contents.states.insert(key, State::Here { kept, bytes, used: Instant::now() });
            contents.bytes += bytes;
        }
        is_new
    }

    /// Takes one thing off the shelf for the caller alone.
    pub fn take_any<T: Kept>(&self, is_wanted: impl Fn(Key) -> bool) -> Option<Arc<T>> {
        let mut contents = self.contents();
        let key = contents.states.keys().copied().find(|&key| is_wanted(key))?;
        contents.remove(key).map(downcast)
    }

    /// Throws out something that has been found damaged, unless another has taken its place.
    pub fn discard<T: Kept>(&self, key: Key, damaged: &Arc<T>) {
        let mut contents = self.contents();
        let is_the_one = |kept: &Arc<dyn Kept>| std::ptr::addr_eq(Arc::as_ptr(kept), Arc::as_ptr(damaged));
        if matches!(contents.states.get(&key), Some(State::Here { kept, .. }) if is_the_one(kept)) {
            contents.remove(key);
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
        if contents.bytes <= bytes {
            return Vec::new();
        }
        let mut unused = Vec::new();
        for (key, state) in &contents.states {
            if let State::Here { kept, used, .. } = state
                && Arc::strong_count(kept) == 1
            {
                unused.push((*used, *key));
            }
        }
        unused.sort_by_key(|(used, _)| *used);
        let mut evicted = Vec::new();
        for (_, key) in unused {
            evicted.extend(contents.remove(key));
            if contents.bytes <= bytes || matches!(key, Key::Layer(_)) {
                break;
            }
        }
        evicted
    }
}
