//! Finds keys by their words. A packed key is its word; a hashed one is checked, and tries the next word if it lost a collision.

use super::Packer;
use super::words::WordTable;
use crate::compare::mark_different;
use crate::hash::hash_rows;
use crate::select::{flagged, within};
use crate::{Buffer, Cells, NO_ROW, Pool, Result, Vector};

pub(super) struct Lookup<'a> {
    pub pool: &'a Pool,
    pub words: &'a WordTable,
    pub packer: Option<&'a Packer>,
    pub hash_mask: u64,
}

impl Lookup<'_> {
    /// The number of each row's key, or [`NO_ROW`]. The keys are canonical, and `stored` has them by number.
    pub fn find<'a>(
        &self,
        stored: impl Iterator<Item = Cells<'a>> + Clone,
        keys: Vec<Vector>,
        rows: usize,
    ) -> Result<Buffer<u32>> {
        let pool = self.pool;
        if self.words.len() == 0 {
            return Buffer::filled(pool, rows, NO_ROW);
        }
        let mut ids = Buffer::scratch(pool, rows)?;
        if let Some(packer) = self.packer {
            let (words, outside) = packer.pack_known(&keys, rows)?;
            self.words.find(&words, &mut ids);
            if let Some(outside) = outside {
                ids.iter_mut()
                    .zip(outside.iter())
                    .for_each(|(id, &outside)| *id |= u32::from(outside).wrapping_neg());
            }
            return Ok(ids);
        }
        debug_assert!(!self.words.is_direct());
        let mut attempt = Attempt::new(pool, keys, rows, self.hash_mask)?;
        loop {
            let mut found = Buffer::scratch(pool, attempt.words.len())?;
            self.words.find(&attempt.words, &mut found);
            attempt.record(&found, &mut ids);
            if attempt.settle(stored.clone(), &found)? {
                return Ok(ids);
            }
        }
    }
}

/// The rows of a batch that have not yet found their hashed key, with the words to try next.
pub(super) struct Attempt {
    pub keys: Vec<Vector>,
    pub words: Buffer<u64>,
    /// Their places in the batch, or `None` for all of it.
    rows: Option<Buffer<u32>>,
}

impl Attempt {
    pub fn new(pool: &Pool, keys: Vec<Vector>, rows: usize, hash_mask: u64) -> Result<Self> {
        let mut words = hash_rows(pool, &keys, rows)?;
        if hash_mask != u64::MAX {
            words.iter_mut().for_each(|hash| *hash &= hash_mask);
        }
        Ok(Self { keys, words, rows: None })
    }

    /// The place in the batch of one of its rows.
    #[inline(always)]
    pub fn place(&self, row: usize) -> usize {
        self.rows.as_ref().map_or(row, |rows| rows[row] as usize)
    }

    /// Writes what its rows found at their places in `ids`.
    pub fn record(&self, found: &[u32], ids: &mut [u32]) {
        match &self.rows {
            None => ids.copy_from_slice(found),
            Some(rows) => rows.iter().zip(found).for_each(|(&row, &id)| ids[row as usize] = id),
        }
    }

    /// Keeps the rows that differ from the row of `stored` that they found. Returns true if there are none.
    pub fn settle<'a>(
        &mut self,
        stored: impl Iterator<Item = Cells<'a>>,
        found: &[u32],
    ) -> Result<bool> {
        let pool = &self.words.pool().clone();
        let candidates =
            Buffer::collect(pool, found.iter().map(|&id| if id == NO_ROW { 0 } else { id }))?;
        let mut differs = Buffer::<u8>::zeroed(pool, found.len())?;
        for (key, stored) in self.keys.iter().zip(stored) {
            mark_different(key.flatten(pool)?.cells(), stored, &candidates, &mut differs);
        }
        differs.iter_mut().zip(found).for_each(|(differs, &id)| *differs &= u8::from(id != NO_ROW));
        let losers = flagged(pool, &differs)?;
        if losers.is_empty() {
            return Ok(true);
        }
        self.keys = self.keys.iter().map(|key| key.take(pool, &losers)).collect::<Result<_>>()?;
        let next = |&row: &u32| self.words[row as usize].wrapping_add(1);
        self.words = Buffer::collect(pool, losers.iter().map(next))?;
        self.rows = Some(within(self.rows.take(), losers));
        Ok(false)
    }
}

/// Some rows of the keys, with equal values given equal bits.
pub(super) fn canonical(
    pool: &Pool,
    keys: &[Vector],
    rows: std::ops::Range<usize>,
) -> Result<Vec<Vector>> {
    keys.iter().map(|key| key.slice(pool, rows.clone())?.canonical(pool)).collect()
}
