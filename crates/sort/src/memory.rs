//! Sorts rows that are in memory.
//!
//! Each row becomes one word: as many leading bits of its key as fit, above its index. Bits that
//! all rows share are left out, so several columns often fit. The words are radix sorted, and runs
//! that tie are sorted again on the bits that follow. The index makes the sort stable.

use cupful_column::simd::vectorized;
use cupful_column::{Array, Batch, Buffer, Cells, Pool, Result, Vector};

use crate::lanes::Lane;
use crate::{RowOrder, SortKey};

/// Runs up to this long are sorted by comparing rows.
const SHORT_RUN: usize = 12;
const LEAST_RADIX_ROWS: usize = 1024;
const DIGIT_BITS: u32 = 11;
/// Keys that still tie after so many rounds are compared instead, which bounds the stack.
const MAX_ROUNDS: usize = 16;

/// The row indexes in sorted order. Needs 20 bytes a row.
pub fn sorted_rows(
    pool: &Pool,
    columns: &[Array],
    rows: usize,
    keys: &[SortKey],
) -> Result<Buffer<u32>> {
    let index_bits = usize::BITS - rows.leading_zeros();
    let order = RowOrder::new(keys, |column| columns[column].data_type());
    let sort = Sort { cells: columns.iter().map(Array::cells).collect(), keys, order, index_bits };
    let mut entries = Buffer::collect(pool, (0..rows).map(|row| row as u64))?;
    sort.refine(&mut entries, &mut Buffer::scratch(pool, rows)?, Lane::default(), 0);
    Buffer::collect(pool, entries.iter().map(|&entry| sort.row(entry) as u32))
}

/// Like [`sorted_rows`]. Only the columns that are keys are flattened.
pub(crate) fn sorted_batch_rows(
    pool: &Pool,
    batch: &Batch,
    keys: &[SortKey],
) -> Result<Buffer<u32>> {
    let columns =
        Vector::flatten_all(pool, &batch.pick(&Vec::from_iter(keys.iter().map(|key| key.column))))?;
    let keys = keys.iter().enumerate().map(|(column, &key)| SortKey { column, ..key });
    sorted_rows(pool, &columns, batch.rows(), &Vec::from_iter(keys))
}

/// Orders rows by their dense group number, stably. Also returns where each group starts, and the end.
pub fn group_rows(pool: &Pool, ids: &[u32], groups: usize) -> Result<(Buffer<u32>, Buffer<u32>)> {
    let mut starts = Buffer::<u32>::zeroed(pool, groups + 2)?;
    ids.iter().for_each(|&id| starts[id as usize + 2] += 1);
    (2..groups + 2).for_each(|index| starts[index] += starts[index - 1]);
    let mut rows = Buffer::scratch(pool, ids.len())?;
    for (row, &id) in ids.iter().enumerate() {
        let next = &mut starts[id as usize + 1];
        rows[*next as usize] = row as u32;
        *next += 1;
    }
    starts.truncate(groups + 1);
    Ok((rows, starts))
}

struct Sort<'a> {
    cells: Vec<Cells<'a>>,
    keys: &'a [SortKey],
    order: RowOrder,
    index_bits: u32,
}

impl Sort<'_> {
    #[inline(always)]
    fn row(&self, entry: u64) -> usize {
        (entry & ((1 << self.index_bits) - 1)) as usize
    }

    /// Sorts entries that tie on everything before `lane`, and are in index order.
    fn refine(&self, entries: &mut [u64], scratch: &mut [u64], mut lane: Lane, round: usize) {
        if entries.len() <= SHORT_RUN || round == MAX_ROUNDS || lane.is_deep() {
            return entries.sort_unstable_by(|&left, &right| {
                let (left, right) = (self.row(left), self.row(right));
                self.order
                    .compare_from(lane.key, &self.cells, left, &self.cells, right)
                    .then(left.cmp(&right))
            });
        }
        let scratch = &mut scratch[..entries.len()];
        let key_bits = self.pack(entries, scratch, &mut lane);
        sort_words(entries, scratch, key_bits);
        if lane.key < self.keys.len() {
            for_each_tie(entries, self.index_bits, |run| {
                self.refine(run, scratch, lane, round + 1)
            });
        }
    }

    /// Fills the top of each entry from `lane` on, leaving `lane` at the first that did not wholly fit.
    fn pack(&self, entries: &mut [u64], words: &mut [u64], lane: &mut Lane) -> u32 {
        entries.iter_mut().for_each(|entry| *entry = self.row(*entry) as u64);
        let (capacity, mut used) = (64 - self.index_bits, 0);
        // With twice the bits that it takes to number the rows, ties are rare.
        while let Some(&key) = self
            .keys
            .get(lane.key)
            .filter(|_| !lane.is_deep() && used < capacity.min(2 * self.index_bits + 4))
        {
            let cells = &self.cells[key.column];
            *lane = lane.skip_flag_unless(!cells.validity.all_valid());
            let goes_on =
                lane.load(key, cells, entries.iter().map(|&entry| self.row(entry)), words);
            let (least, most) = extremes(words);
            let bits = 64 - (most - least).leading_zeros();
            let taken = bits.min(capacity - used);
            used += taken;
            if taken > 0 {
                entries.iter_mut().zip(&*words).for_each(|(entry, word)| {
                    *entry |= (word - least) >> (bits - taken) << (64 - used)
                });
            }
            if taken < bits {
                break;
            }
            *lane = lane.next(goes_on);
        }
        used
    }
}

pub(crate) fn extremes(words: &[u64]) -> (u64, u64) {
    vectorized(
        #[inline(always)]
        || {
            words
                .iter()
                .fold((u64::MAX, 0), |(least, most), &word| (word.min(least), word.max(most)))
        },
    )
}

/// Visits each run of two or more entries that are equal above their lowest `ignored_bits`.
#[inline(always)]
fn for_each_tie(entries: &mut [u64], ignored_bits: u32, mut visit: impl FnMut(&mut [u64])) {
    let mut start = 0;
    while let Some(offset) =
        entries[start..].windows(2).position(|pair| (pair[0] ^ pair[1]) >> ignored_bits == 0)
    {
        start += offset;
        let length = entries[start..]
            .iter()
            .take_while(|&&entry| (entry ^ entries[start]) >> ignored_bits == 0)
            .count();
        visit(&mut entries[start..start + length]);
        start += length;
    }
}

/// Sorts words that are already in order wherever their top `key_bits` tie.
fn sort_words(entries: &mut [u64], scratch: &mut [u64], key_bits: u32) {
    if entries.is_sorted() {
        return;
    }
    if entries.len() < LEAST_RADIX_ROWS {
        return entries.sort_unstable();
    }
    let passes = key_bits.min(entries.len().ilog2() + 3).div_ceil(DIGIT_BITS);
    let (mut from, mut to) = (&mut *entries, &mut *scratch);
    for pass in (1..=passes).rev() {
        let digit = |entry: u64| (entry >> (64 - pass * DIGIT_BITS)) as usize % (1 << DIGIT_BITS);
        let mut next = [0u32; 1 << DIGIT_BITS];
        from.iter().for_each(|&entry| next[digit(entry)] += 1);
        next.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
        for &entry in &*from {
            let slot = &mut next[digit(entry)];
            to[*slot as usize] = entry;
            *slot += 1;
        }
        std::mem::swap(&mut from, &mut to);
    }
    if passes % 2 == 1 {
        entries.copy_from_slice(scratch);
    }
    if passes * DIGIT_BITS < key_bits {
        for_each_tie(entries, 64 - passes * DIGIT_BITS, <[u64]>::sort_unstable);
    }
}
