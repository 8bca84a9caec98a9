//! The few values that were used last, shared between threads.

use std::hash::Hash;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};

use lru::LruCache;

pub struct Recent<K, V>(Arc<Mutex<LruCache<K, V>>>);

impl<K, V> Clone for Recent<K, V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K: Hash + Eq, V: Clone> Recent<K, V> {
    pub fn new(most: usize) -> Self {
        Self(Arc::new(Mutex::new(LruCache::new(NonZeroUsize::new(most).expect("it keeps at least one")))))
    }

    fn values(&self) -> std::sync::MutexGuard<'_, LruCache<K, V>> {
        self.0.lock().expect("no holder panics")
    }

    pub fn get(&self, key: &K) -> Option<V> {
        self.values().get(key).cloned()
    }

    pub fn get_or_default(&self, key: K) -> V
    where
        V: Default,
    {
        self.values().get_or_insert(key, V::default).clone()
    }

    pub fn put(&self, key: K, value: V) {
        self.values().put(key, value);
    }

    pub fn remove(&self, key: &K) {
        self.values().pop(key);
    }
}
