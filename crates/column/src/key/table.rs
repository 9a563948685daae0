//! Numbers the distinct keys of any columns densely. Groups and windows start here.
//!
//! A key becomes one word. While the values seen so far pack into 64 bits, the word is the key
//! itself, and if they pack into few bits it is its own slot. Otherwise the word is a hash, matches
//! are checked against the stored keys, and a key that loses a collision tries the next word.
//! Null is a key like any other.

use std::ops::Range;

use super::lookup::{Attempt, Lookup, canonical};
use super::words::{WordTable, direct_bits};
use super::{CodeCache, Packer, Purpose};
use crate::{Array, Buffer, Builder, Cells, DataType, NO_ROW, Pool, Result, Vector};

/// Keys are inserted in runs of at most this, which bounds the scratch space.
const CHUNK_ROWS: usize = 4096;

pub struct KeyTable {
    pool: Pool,
    words: WordTable,
    /// Absent once the keys no longer pack into a word.
    packer: Option<Packer>,
    stored: Vec<Builder>,
    expected: usize,
    /// All ones, except in tests that make hashes collide.
    hash_mask: u64,
}

impl KeyTable {
    /// Text is packed as codes while its dictionaries stay within `dictionary_bytes`.
    pub fn new(pool: &Pool, types: &[DataType], dictionary_bytes: usize, hash_mask: u64) -> Self {
        let packer = Packer::new(pool, types, Purpose::Keys, dictionary_bytes);
        Self { packer: Some(packer), hash_mask, ..Self::hashed(pool, types) }
    }

    pub(super) fn hashed(pool: &Pool, types: &[DataType]) -> Self {
        let stored = types.iter().map(|&data_type| Builder::new(pool, data_type)).collect();
        Self {
            pool: pool.clone(),
            words: WordTable::new(pool),
            packer: None,
            stored,
            expected: 0,
            hash_mask: u64::MAX,
        }
    }

    pub fn len(&self) -> usize {
        self.words.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Dictionaries aside, which have their own limit.
    pub fn used_bytes(&self) -> usize {
        self.words.allocated_bytes() + self.stored.iter().map(Builder::used_bytes).sum::<usize>()
    }

    /// Forgets the keys and expects about `expected` next. What was learned of their ranges stays.
    pub fn reset(&mut self, expected: usize) -> Result<()> {
        self.expected = expected;
        self.stored.iter_mut().for_each(Builder::clear);
        self.reset_words()
    }

    fn reset_words(&mut self) -> Result<()> {
        let expected =
            self.expected.max(self.len().min(self.stored.first().map_or(0, Builder::len)));
        self.words.reset(self.direct_bits(expected), expected)
    }

    /// The width of the keys, if so many of them are dense enough to be their own slots.
    fn direct_bits(&self, count: usize) -> Option<usize> {
        direct_bits(self.packer.as_ref()?.layout().bits(), count)
    }

    /// The stored values of one key column, indexed by key number.
    pub fn cells(&self, column: usize) -> Cells<'_> {
        self.stored[column].cells()
    }

    /// Copies out the keys with these numbers.
    pub fn keys(&self, ids: Range<usize>) -> Result<Vec<Array>> {
        self.stored.iter().map(|stored| stored.copy_range(ids.clone())).collect()
    }

    pub fn into_keys(mut self) -> Vec<Array> {
        self.stored.iter_mut().map(Builder::finish).collect()
    }

    fn canonical(&self, keys: &[Vector], rows: Range<usize>) -> Result<Vec<Vector>> {
        canonical(&self.pool, keys, rows)
    }

    /// The number of each row's key. A new key gets the next free number.
    pub fn insert(&mut self, keys: &[Vector], rows: usize) -> Result<Buffer<u32>> {
        let mut ids = Buffer::scratch(&self.pool, rows)?;
        for (index, ids) in ids.chunks_mut(CHUNK_ROWS).enumerate() {
            let keys = self.canonical(keys, index * CHUNK_ROWS..index * CHUNK_ROWS + ids.len())?;
            if !self.words.is_direct() && self.direct_bits(self.len()).is_some() && !self.is_empty()
            {
                self.rebuild()?;
            }
            while !self.try_insert(&keys, ids)? {
                self.rebuild()?;
            }
        }
        Ok(ids)
    }

    /// Fails, inserting nothing, if the packing had to change.
    fn try_insert(&mut self, keys: &[Vector], ids: &mut [u32]) -> Result<bool> {
        let Some(packer) = &mut self.packer else {
            return self.insert_hashed(keys, ids).map(|()| true);
        };
        let Some(packed) = packer.try_pack(keys, ids.len())? else { return Ok(false) };
        self.insert_words(keys, &packed.words, ids)?;
        Ok(true)
    }

    fn rebuild(&mut self) -> Result<()> {
        self.packer.take_if(|packer| !packer.layout().is_one_word());
        self.reset_words()?;
        let keys: Vec<Vector> =
            self.stored.iter_mut().map(|stored| stored.finish().into()).collect();
        // Distinct keys are numbered in order, so each gets its old number back. One at a time
        // where hashes collide, since the loser of a collision is numbered after its batch.
        let rows = keys.first().map_or(0, Vector::len);
        let mut start = 0;
        while start < rows {
            let end =
                start + self.collision_free_rows(&keys, start..rows.min(start + CHUNK_ROWS))?;
            let mut ids = Buffer::scratch(&self.pool, end - start)?;
            match self.try_insert(&self.canonical(&keys, start..end)?, &mut ids)? {
                true => start = end,
                false => self.rebuild()?,
            }
        }
        Ok(())
    }

    /// How many of these distinct keys can be inserted together and keep their order.
    fn collision_free_rows(&self, keys: &[Vector], rows: Range<usize>) -> Result<usize> {
        if self.packer.is_some() {
            return Ok(rows.len());
        }
        let keys = self.canonical(keys, rows.clone())?;
        let hashes = Attempt::new(&self.pool, keys, rows.len(), self.hash_mask)?.words;
        let (mut known, mut among) =
            (Buffer::scratch(&self.pool, rows.len())?, Buffer::scratch(&self.pool, rows.len())?);
        self.words.find(&hashes, &mut known);
        WordTable::new(&self.pool).insert(&hashes, &mut among, &mut Buffer::new(&self.pool))?;
        let collision =
            (0..rows.len()).find(|&row| known[row] != NO_ROW || among[row] as usize != row);
        Ok(collision.map_or(rows.len(), |row| row + 1))
    }

    fn insert_words(&mut self, keys: &[Vector], words: &[u64], ids: &mut [u32]) -> Result<()> {
        let mut new_rows = Buffer::new(&self.pool);
        self.words.insert(words, ids, &mut new_rows)?;
        if !new_rows.is_empty() {
            for (stored, key) in self.stored.iter_mut().zip(keys) {
                match key {
                    Vector::Flat(array) => stored.append_rows(array.cells(), &new_rows)?,
                    _ => stored.append(&key.take(&self.pool, &new_rows)?)?,
                }
            }
        }
        Ok(())
    }

    fn insert_hashed(&mut self, keys: &[Vector], ids: &mut [u32]) -> Result<()> {
        let mut attempt = Attempt::new(&self.pool, keys.to_vec(), ids.len(), self.hash_mask)?;
        loop {
            let mut found = Buffer::scratch(&self.pool, attempt.words.len())?;
            self.insert_words(&attempt.keys, &attempt.words, &mut found)?;
            attempt.record(&found, ids);
            if attempt.settle(self.stored.iter().map(Builder::cells), &found)? {
                return Ok(());
            }
        }
    }

    /// The number of each row's key, or [`NO_ROW`]. The cache is valid until the table changes.
    pub fn find(&self, cache: &mut CodeCache, keys: &[Vector], rows: usize) -> Result<Buffer<u32>> {
        let Self { pool, words, hash_mask, .. } = self;
        let lookup = Lookup { pool, words, packer: self.packer.as_ref(), hash_mask: *hash_mask };
        let keys = canonical(pool, keys, 0..rows)?;
        lookup.find(self.stored.iter().map(Builder::cells), cache, keys, rows)
    }
}
