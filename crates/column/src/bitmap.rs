//! Validity bits: one per row, set where the row is not null. Bits past the end are arbitrary.

use crate::{Buffer, Bytes, Pool, Result};

#[derive(Clone)]
pub struct Bitmap(Bytes);

impl Bitmap {
    pub fn from_words(words: Buffer<u64>) -> Self {
        Self(words.freeze())
    }

    /// The bits of `is_valid` for each row, or `None` if all rows are valid.
    #[inline(always)]
    pub fn from_fn(
        pool: &Pool,
        rows: usize,
        mut is_valid: impl FnMut(usize) -> bool,
    ) -> Result<Option<Self>> {
        let mut words = Buffer::scratch(pool, rows.div_ceil(64))?;
        let mut valid = 0;
        for (index, word) in words.iter_mut().enumerate() {
            let first = index * 64;
            *word = (0..(rows - first).min(64))
                .fold(0, |bits, bit| bits | u64::from(is_valid(first + bit)) << bit);
            valid += word.count_ones() as usize;
        }
        Ok((valid < rows).then(|| Self::from_words(words)))
    }

    /// Like [`Self::from_fn`], for a test of each value, which is vectorised.
    #[inline(always)]
    pub fn from_values<T: Copy>(
        pool: &Pool,
        values: &[T],
        is_valid: impl Fn(T) -> bool,
    ) -> Result<Option<Self>> {
        let word = |values: &[T]| {
            (0..)
                .zip(values)
                .fold(0, |bits, (bit, &value): (u32, _)| bits | u64::from(is_valid(value)) << bit)
        };
        let (whole, rest) = values.as_chunks::<64>();
        let mut words = Buffer::filled(pool, values.len().div_ceil(64), word(rest))?;
        crate::simd::writing(
            &mut words,
            #[inline(always)]
            |words| words.iter_mut().zip(whole).for_each(|(slot, values)| *slot = word(values)),
        );
        let valid = Validity(Some(&words)).count_valid(values.len());
        Ok((valid < values.len()).then(|| Self::from_words(words)))
    }

    pub fn words(&self) -> &[u64] {
        self.0.typed()
    }

    pub fn bytes(&self) -> &Bytes {
        &self.0
    }

    /// Valid where both are.
    pub fn both(pool: &Pool, left: Option<&Self>, right: Option<&Self>) -> Result<Option<Self>> {
        let (Some(left), Some(right)) = (left, right) else { return Ok(left.or(right).cloned()) };
        let words = left.words().iter().zip(right.words()).map(|(left, right)| left & right);
        Ok(Some(Self::from_words(Buffer::collect(pool, words)?)))
    }
}

/// Borrowed validity bits, absent when no row is null.
#[derive(Clone, Copy, Default)]
pub struct Validity<'a>(pub Option<&'a [u64]>);

impl Validity<'_> {
    #[inline(always)]
    pub fn get(self, row: usize) -> bool {
        self.0.is_none_or(|words| words[row / 64] >> (row % 64) & 1 == 1)
    }

    #[inline(always)]
    pub fn all_valid(self) -> bool {
        self.0.is_none()
    }

    /// Visits the valid rows among the first `rows`, in order.
    #[inline(always)]
    pub fn for_each_valid(self, rows: usize, mut visit: impl FnMut(usize)) {
        match self.0 {
            None => (0..rows).for_each(visit),
            Some(words) => for_each_bit(words, 0, rows, &mut visit),
        }
    }

    #[inline(always)]
    pub fn for_each_null(self, rows: usize, mut visit: impl FnMut(usize)) {
        if let Some(words) = self.0 {
            for_each_bit(words, u64::MAX, rows, &mut visit);
        }
    }

    pub fn count_valid(self, rows: usize) -> usize {
        let Some(words) = self.0 else { return rows };
        let last = words.get(rows / 64).map_or(0, |word| word & ((1 << (rows % 64)) - 1));
        let ones = |word: &u64| word.count_ones() as usize;
        crate::simd::vectorized(
            #[inline(always)]
            || words[..rows / 64].iter().map(ones).sum::<usize>() + ones(&last),
        )
    }

    /// The bits of these rows.
    pub fn take(self, pool: &Pool, rows: &[u32]) -> Result<Option<Bitmap>> {
        let halves: &[u32] = bytemuck::cast_slice(self.0.unwrap_or_default());
        let Some(last) = halves.len().checked_sub(1) else { return Ok(None) };
        Bitmap::from_values(pool, rows, move |row| {
            halves[(row as usize / 32).min(last)] >> (row % 32) & 1 == 1
        })
    }

    /// The bits of rows `start..start + rows`.
    pub fn slice(self, pool: &Pool, start: usize, rows: usize) -> Result<Option<Bitmap>> {
        let Some(words) = self.0 else { return Ok(None) };
        let shifted = (start / 64..start / 64 + rows.div_ceil(64)).map(|index| {
            let next = words.get(index + 1).copied().unwrap_or(0);
            ((u128::from(next) << 64 | u128::from(words[index])) >> (start % 64)) as u64
        });
        Ok(Some(Bitmap::from_words(Buffer::collect(pool, shifted)?)))
    }
}

#[inline(always)]
fn for_each_bit(words: &[u64], flip: u64, rows: usize, visit: &mut impl FnMut(usize)) {
    for (index, word) in words[..rows.div_ceil(64)].iter().enumerate() {
        let mut bits = (word ^ flip) & u64::MAX >> 64usize.saturating_sub(rows - index * 64);
        while bits != 0 {
            visit(index * 64 + bits.trailing_zeros() as usize);
            bits &= bits - 1;
        }
    }
}
