//! Numbers the distinct keys of any columns densely. Groups and windows start here.
//!
//! A key becomes one word. While the values seen so far pack into 64 bits, the word is the key
//! itself, and if they pack into few bits it is its own slot. Otherwise the word is a hash, matches
//! are checked against the stored keys, and a key that loses a collision tries the next word.
//! Text that has few values takes part as its code. Null is a key like any other.

use std::ops::Range;

use super::interner::{Interner, find_codes};
use super::lookup::{Attempt, Lookup, canonical};
use super::stored::StoredKey;
use super::words::{WordTable, direct_bits};
use super::{CodeCache, Packer};
use crate::{Array, Buffer, Cells, DataType, NO_ROW, Pool, Result, Vector};

/// Keys are inserted in runs of at most this, which bounds the scratch space.
const CHUNK_ROWS: usize = 4096;

pub struct KeyTable {
    pool: Pool,
    words: WordTable,
    /// Absent once the keys no longer pack into a word.
    packer: Option<Packer>,
    stored: Vec<StoredKey>,
    expected: usize,
    /// All ones, except in tests that make hashes collide.
    hash_mask: u64,
}

impl KeyTable {
    /// Text is kept as codes while its dictionaries stay within `dictionary_bytes`.
    pub fn new(pool: &Pool, types: &[DataType], dictionary_bytes: usize, hash_mask: u64) -> Self {
        let columns = types.iter().zip(Interner::for_each_text(pool, types, dictionary_bytes));
        let stored =
            columns.map(|(&data_type, interner)| StoredKey::new(pool, data_type, interner));
        let mut table = Self { stored: stored.collect(), hash_mask, ..Self::hashed(pool, &[]) };
        table.forget_layout();
        table
    }

    pub(super) fn hashed(pool: &Pool, types: &[DataType]) -> Self {
        let stored = types.iter().map(|&data_type| StoredKey::new(pool, data_type, None)).collect();
        Self {
            pool: pool.clone(),
            words: WordTable::new(pool),
            packer: None,
            stored,
            expected: 0,
            hash_mask: u64::MAX,
        }
    }

    fn forget_layout(&mut self) {
        let types = Vec::from_iter(self.stored.iter().map(|stored| stored.values.data_type()));
        self.packer = Some(Packer::for_keys(&self.pool, &types));
    }

    pub fn len(&self) -> usize {
        self.words.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Dictionaries aside, which have their own limit.
    pub fn used_bytes(&self) -> usize {
        self.words.allocated_bytes() + self.stored.iter().map(StoredKey::used_bytes).sum::<usize>()
    }

    /// The most that a key takes when it is copied out, beyond what it takes in the table.
    pub fn unstored_key_bytes(&self) -> usize {
        self.stored.iter().map(StoredKey::unstored_bytes).sum()
    }

    /// Forgets the keys and expects about `expected` next. What was learned of their ranges stays.
    pub fn reset(&mut self, expected: usize) -> Result<()> {
        self.expected = expected;
        for column in 0..self.stored.len() {
            if self.stored[column].clear(&self.pool)? {
                self.forget_layout();
            }
        }
        self.reset_words()
    }

    fn reset_words(&mut self) -> Result<()> {
        let expected = self
            .expected
            .max(self.len().min(self.stored.first().map_or(0, |stored| stored.values.len())));
        self.words.reset(self.direct_bits(expected), expected)
    }

    /// The width of the keys, if so many of them are dense enough to be their own slots.
    fn direct_bits(&self, count: usize) -> Option<usize> {
        direct_bits(self.packer.as_ref()?.layout().bits(), count)
    }

    pub(super) fn first_cells(&self) -> Cells<'_> {
        self.stored[0].values.cells()
    }

    fn cells(&self) -> impl Iterator<Item = Cells<'_>> + Clone {
        self.stored.iter().map(|stored| stored.values.cells())
    }

    /// Copies out the keys with these numbers.
    pub fn keys(&self, ids: Range<usize>) -> Result<Vec<Array>> {
        self.stored.iter().map(|stored| stored.array(&self.pool, ids.clone())).collect()
    }

    /// Like [`Self::keys`], with text that many keys share as a dictionary.
    pub fn key_vectors(&mut self, ids: Range<usize>) -> Result<Vec<Vector>> {
        self.stored.iter_mut().map(|stored| stored.vector(&self.pool, ids.clone())).collect()
    }

    pub fn into_keys(self) -> Result<Vec<Array>> {
        let keys = |mut stored: StoredKey| match stored.interner {
            Some(_) => stored.array(&self.pool, 0..stored.values.len()),
            None => Ok(stored.values.finish()),
        };
        self.stored.into_iter().map(keys).collect()
    }

    /// The number of each row's key. A new key gets the next free number.
    pub fn insert(&mut self, keys: &[Vector], rows: usize) -> Result<Buffer<u32>> {
        self.insert_until(keys, rows, usize::MAX)
    }

    /// Like [`Self::insert`], but stops soon after it has more than `max_keys`. The numbers are then of no use.
    pub fn insert_until(
        &mut self,
        keys: &[Vector],
        rows: usize,
        max_keys: usize,
    ) -> Result<Buffer<u32>> {
        let mut ids = Buffer::scratch(&self.pool, rows)?;
        for (index, ids) in ids.chunks_mut(CHUNK_ROWS).enumerate() {
            let mut keys =
                canonical(&self.pool, keys, index * CHUNK_ROWS..index * CHUNK_ROWS + ids.len())?;
            for (column, key) in keys.iter_mut().enumerate() {
                if self.stored[column].encode(&self.pool, key)? {
                    self.forget_layout();
                    self.rebuild()?;
                }
            }
            if !self.words.is_direct() && self.direct_bits(self.len()).is_some() && !self.is_empty()
            {
                self.rebuild()?;
            }
            while !self.try_insert(&keys, ids)? {
                self.rebuild()?;
            }
            if self.len() > max_keys {
                break;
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
            self.stored.iter_mut().map(|stored| stored.values.finish().into()).collect();
        // Distinct keys are numbered in order, so each gets its old number back. One at a time
        // where hashes collide, since the loser of a collision is numbered after its batch.
        let rows = keys.first().map_or(0, Vector::len);
        let mut start = 0;
        while start < rows {
            let end =
                start + self.collision_free_rows(&keys, start..rows.min(start + CHUNK_ROWS))?;
            let mut ids = Buffer::scratch(&self.pool, end - start)?;
            match self.try_insert(&canonical(&self.pool, &keys, start..end)?, &mut ids)? {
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
        let keys = canonical(&self.pool, keys, rows.clone())?;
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
            for (StoredKey { values: stored, .. }, key) in self.stored.iter_mut().zip(keys) {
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
            if attempt.settle(self.cells(), &found)? {
                return Ok(());
            }
        }
    }

    /// The number of each row's key, or [`NO_ROW`]. The cache is valid until the table changes.
    pub fn find(&self, cache: &mut CodeCache, keys: &[Vector], rows: usize) -> Result<Buffer<u32>> {
        let Self { pool, words, hash_mask, .. } = self;
        let lookup = Lookup { pool, words, packer: self.packer.as_ref(), hash_mask: *hash_mask };
        let mut keys = canonical(pool, keys, 0..rows)?;
        find_codes(self.stored.iter().map(|stored| &stored.interner), cache, &mut keys)?;
        lookup.find(self.cells(), keys, rows)
    }
}
