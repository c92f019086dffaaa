//! A map that forgets its oldest keys, so that no input is too large for it.

use foldhash::HashMap;
use foldhash::quality::RandomState;
use std::hash::{BuildHasher, Hash};

/// It keeps only a key's hash.
pub struct Recent<V> {
    newer: HashMap<u64, V>,
    older: HashMap<u64, V>,
    remembered: usize,
    hasher: RandomState,
}

impl<V: Default> Recent<V> {
    /// It remembers at least so many keys, and at most twice as many.
    pub fn new(remembered: usize) -> Self {
        Self {
            newer: HashMap::default(),
            older: HashMap::default(),
            remembered,
            hasher: RandomState::default(),
        }
    }

    /// For finding a line's copies. In one input they are near each other, and between inputs they are not.
    pub fn for_inputs(count: usize) -> Self {
        Self::new(if count > 1 { 900_000 } else { 20_000 })
    }

    pub fn entry(&mut self, key: impl Hash) -> &mut V {
        if self.newer.len() >= self.remembered {
            std::mem::swap(&mut self.older, &mut self.newer);
            self.newer.clear();
        }
        let key = self.hasher.hash_one(key);
        self.newer.entry(key).or_insert_with(|| self.older.remove(&key).unwrap_or_default())
    }
}

impl Recent<bool> {
    pub fn is_new(&mut self, key: impl Hash) -> bool {
        !std::mem::replace(self.entry(key), true)
    }
}
