//! Numbers the keys of rows that are all at hand, on several threads, and afterwards only finds them.
//!
//! Keys become words as in a [`super::KeyTable`], but the packing is settled before the first goes in.
//! Each stretch of rows numbers its new keys from its own first row, and the gaps are closed at the
//! end. So keys that are all different get the numbers of their rows, unless hashes collide.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use parking_lot::RwLock;

use super::interner::{Interner, find_codes};
use super::lookup::{Attempt, Lookup, canonical};
use super::words::{OpenWords, WordTable, direct_bits};
use super::{CodeCache, Packer};
use crate::team::Shareable;
use crate::{Array, Buffer, Dictionary, Pool, Result, Team, Vector};

pub struct KeyIndex {
    pool: Pool,
    words: WordTable,
    /// Text that has few values is a key by its code.
    interners: Vec<Option<Interner>>,
    /// Absent if the keys do not pack into a word. Then `stored` has them.
    packer: Option<Packer>,
    stored: Vec<Array>,
    hash_mask: u64,
}

impl KeyIndex {
    /// Also returns the number of each row's key. `hash_mask` is all ones, except in tests.
    pub fn new(
        pool: &Pool,
        team: Team<'_>,
        (mut keys, rows): (Vec<Vector>, usize),
        hash_mask: u64,
    ) -> Result<(Self, Buffer<u32>)> {
        let interners = keys.iter_mut().map(|key| code_text(pool, key)).collect::<Result<_>>()?;
        let packer = fit(pool, team, &keys, rows)?;
        let direct = packer.as_ref().and_then(|packer| direct_bits(packer.layout().bits(), rows));
        let mut words = WordTable::with_room(pool, team, direct, rows)?;
        let hashed = keys.iter().filter(|_| packer.is_none());
        let mut stored = hashed
            .map(|key| key.canonical(pool)?.flatten_with(pool, team))
            .collect::<Result<Vec<_>>>()?;
        let mut firsts = Buffer::<u32>::scratch(pool, if packer.is_none() { rows } else { 0 })?;
        let insertion = Insertion {
            pool,
            keys: &keys,
            packer: packer.as_ref(),
            stored: &stored,
            words: words.open(team),
            firsts: u32::shared(&mut firsts),
            hash_mask,
        };
        let (mut ids, stretch_rows) = (Buffer::scratch(pool, rows)?, team.share_rows(rows));
        let mut counts = vec![0; rows.div_ceil(stretch_rows)];
        let stretches = ids.chunks_mut(stretch_rows).zip(&mut counts).enumerate();
        team.share(stretches, |(stretch, (ids, count))| {
            let first = stretch * stretch_rows;
            for (index, ids) in ids.chunks_mut(team.batch_rows).enumerate() {
                let start = first + index * team.batch_rows;
                *count += insertion.add(start..start + ids.len(), first + *count, ids)?;
            }
            Ok(())
        })?;
        let numbers = Numbers::new(stretch_rows, &counts);
        words.close(team, &numbers)?;
        numbers.renumber(team, &mut ids, 0)?;
        if packer.is_none() && !firsts.iter().take(numbers.len).copied().eq(0..rows as u32) {
            let firsts = numbers.compact(pool, &firsts, 0)?;
            for array in &mut stored {
                *array = array.take_with(pool, team, &firsts)?;
            }
        }
        Ok((Self { pool: pool.clone(), words, interners, packer, stored, hash_mask }, ids))
    }

    pub fn len(&self) -> usize {
        self.words.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Long text aside, which is shared with the rows that it was made from.
    pub fn used_bytes(&self) -> usize {
        let stored = self.stored.iter().map(|array| array.value_bytes().allocated_bytes());
        let interners = self.interners.iter().flatten().map(Interner::used_bytes);
        self.words.allocated_bytes() + stored.chain(interners).sum::<usize>()
    }

    /// The number of each row's key, or [`crate::NO_ROW`].
    pub fn find(&self, cache: &mut CodeCache, keys: &[Vector], rows: usize) -> Result<Buffer<u32>> {
        let Self { pool, words, hash_mask, .. } = self;
        let mut keys = canonical(pool, keys, 0..rows)?;
        find_codes(&self.interners, cache, &mut keys)?;
        let lookup = Lookup { pool, words, packer: self.packer.as_ref(), hash_mask: *hash_mask };
        lookup.find(self.stored.iter().map(Array::cells), keys, rows)
    }
}

/// Replaces text with codes, if it has few values.
fn code_text(pool: &Pool, key: &mut Vector) -> Result<Option<Interner>> {
    if !key.data_type().is_view() {
        return Ok(None);
    }
    let mut interner = Interner::new(pool, key.data_type(), usize::MAX);
    let Some(entries) = interner.intern(&key.base().clone().into())? else {
        return Ok(None);
    };
    let entries = Array::of_numbers(entries);
    *key = match key {
        Vector::Flat(_) => entries.into(),
        Vector::Constant(_, rows) => Vector::Constant(entries, *rows),
        Vector::Dictionary(_, rows) => Vector::Dictionary(Dictionary::new(entries), rows.clone()),
    };
    Ok(Some(interner))
}

/// A packer that makes one word of each of these keys, if any does.
fn fit(pool: &Pool, team: Team<'_>, keys: &[Vector], rows: usize) -> Result<Option<Packer>> {
    let types = Vec::from_iter(keys.iter().map(Vector::data_type));
    let shared = RwLock::new(Some(Packer::for_keys(pool, &types)));
    let admit = |start: usize| {
        let rows = start..rows.min(start + team.batch_rows);
        let (count, keys) = (rows.len(), canonical(pool, keys, rows)?);
        match &*shared.read() {
            Some(packer) if !packer.holds(&keys, count)? => {}
            _ => return Ok(()),
        }
        let mut packer = shared.write();
        while let Some(widening) = packer.as_mut()
            && widening.try_pack(&keys, count)?.is_none()
        {
            packer.take_if(|packer| !packer.layout().is_one_word());
        }
        Ok(())
    };
    // The two ends settle the range of keys that come in order.
    let mut starts = (0..rows).step_by(team.batch_rows);
    starts.next().into_iter().chain(starts.next_back()).try_for_each(admit)?;
    team.share(starts, admit)?;
    Ok(shared.into_inner())
}

struct Insertion<'a> {
    pool: &'a Pool,
    keys: &'a [Vector],
    packer: Option<&'a Packer>,
    /// If keys are hashed, those of all rows, and for each number a row that has its key.
    stored: &'a [Array],
    firsts: &'a [AtomicU32],
    words: OpenWords<'a>,
    hash_mask: u64,
}

impl Insertion<'_> {
    /// Numbers the keys of `rows`, the new ones from `next`, and says how many those were.
    fn add(&self, rows: Range<usize>, next: usize, ids: &mut [u32]) -> Result<usize> {
        let (pool, keys) = (self.pool, canonical(self.pool, self.keys, rows.clone())?);
        if let Some(packer) = self.packer {
            let (words, _) = packer.pack_known(&keys, rows.len())?;
            return Ok(self.words.insert(&words, next, ids, |_, _| {}));
        }
        let (mut attempt, mut count) = (Attempt::new(pool, keys, rows.len(), self.hash_mask)?, 0);
        loop {
            let mut found = Buffer::scratch(pool, attempt.words.len())?;
            count += self.words.insert(&attempt.words, next + count, &mut found, |row, id| {
                self.firsts[id].store((rows.start + attempt.place(row)) as u32, Relaxed)
            });
            attempt.record(&found, ids);
            found.iter_mut().for_each(|id| *id = self.firsts[*id as usize].load(Relaxed));
            if attempt.settle(self.stored.iter().map(Array::cells), &found)? {
                return Ok(count);
            }
        }
    }
}

/// The numbers that each stretch gave out, and what they become without gaps.
pub(super) struct Numbers {
    stretch_rows: usize,
    given: Vec<Range<usize>>,
    /// By how much each stretch's numbers fall.
    gaps: Vec<u32>,
    pub len: usize,
}

impl Numbers {
    fn new(stretch_rows: usize, counts: &[usize]) -> Self {
        let (mut given, mut gaps, mut len) = (Vec::new(), Vec::new(), 0);
        for (first, count) in (0..).step_by(stretch_rows).zip(counts) {
            given.push(first..first + count);
            gaps.push((first - len) as u32);
            len += count;
        }
        Self { stretch_rows, given, gaps, len }
    }

    /// Closes the gaps in numbers that count from `base`. Values below it stay.
    pub fn renumber(&self, team: Team<'_>, values: &mut [u32], base: u32) -> Result<()> {
        if self.gaps.iter().all(|&gap| gap == 0) {
            return Ok(());
        }
        let (shift, run) = (self.stretch_rows.ilog2(), team.share_rows(values.len()));
        team.share(values.chunks_mut(run), |values| {
            for value in values {
                *value -= self.gaps[(value.saturating_sub(base) >> shift) as usize];
            }
            Ok(())
        })
    }

    /// The values that `by_number` has for numbers in use, after its first `base`.
    pub fn compact<T: bytemuck::Pod>(
        &self,
        pool: &Pool,
        by_number: &[T],
        base: usize,
    ) -> Result<Buffer<T>> {
        let mut kept = Buffer::with_capacity(pool, base + self.len)?;
        kept.extend_from_slice(&by_number[..base])?;
        for given in &self.given {
            kept.extend_from_slice(&by_number[base..][given.clone()])?;
        }
        Ok(kept)
    }
}
