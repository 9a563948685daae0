//! Exact quantiles of many groups in memory, without sorting or even gathering most of the values.
//!
//! Each group's values are counted into bins. That tells which bins hold the wanted ranks, and only
//! their values are collected and selected from. A small group has one bin.

use cupful_column::{Array, Bitmap, Buffer, Error, NO_ROW, Native, Pool, Result, with_native};

use crate::Fraction;
use crate::quantile::{combine, ranks};

/// The most that selecting takes for each value, and for each group beside its results.
pub(crate) const ROW_BYTES: usize = 16;
pub(crate) const GROUP_BYTES: usize = 32;

const ROWS_PER_BIN: usize = 32;
const MAX_BINS: usize = 4096;
const SAMPLED_VALUES: usize = 256;

/// One array for each quantile, with a row for each group. `groups` has each value's group.
pub(crate) fn quantiles(
    pool: &Pool,
    values: &Array,
    groups: Buffer<u32>,
    count: usize,
    wanted: &[(Fraction, bool)],
) -> Result<Vec<Array>> {
    with_native!(values.data_type(), T => Bins::new::<T>(pool, values, groups, count)?.select::<T>(pool, values, wanted), _ => Err(Error::internal("text needs sorting")))
}

struct Bins {
    per_group: usize,
    /// Each value's bin. Nulls have a last one of their own.
    of_row: Buffer<u32>,
    /// How many values are in the bins before each, and then in all.
    before: Buffer<u32>,
}

impl Bins {
    fn new<T: Native>(
        pool: &Pool,
        array: &Array,
        mut of_row: Buffer<u32>,
        groups: usize,
    ) -> Result<Self> {
        let (values, validity) = (array.values::<T>(), array.validity());
        let per_group = if size_of::<T>() > 8 {
            1
        } else {
            1 << (values.len() / groups / ROWS_PER_BIN).clamp(1, MAX_BINS).ilog2()
        };
        if per_group > 1 {
            // The range need not be exact: what lies outside it goes to the first or last bin.
            let rows = (0..values.len())
                .step_by(values.len().div_ceil(SAMPLED_VALUES))
                .filter(|&row| validity.get(row));
            let sample = rows.map(|row| values[row].rank() as u64);
            let (least, most) = (sample.clone().min().unwrap_or(0), sample.max().unwrap_or(0));
            let (shift, last) = (
                ((most - least) / per_group as u64).checked_ilog2().map_or(0, |log| log + 1),
                per_group as u64 - 1,
            );
            cupful_column::simd::writing(
                &mut of_row,
                #[inline(always)]
                |of_row| {
                    for (bin, value) in of_row.iter_mut().zip(values) {
                        *bin = *bin * per_group as u32
                            + ((value.rank() as u64).saturating_sub(least) >> shift).min(last)
                                as u32;
                    }
                },
            );
        }
        validity.for_each_null(values.len(), |row| of_row[row] = (groups * per_group) as u32);
        let mut before = Buffer::<u32>::zeroed(pool, groups * per_group + 1)?;
        let counts = &mut before[..];
        of_row.iter().for_each(|&bin| counts[bin as usize] += 1);
        counts.iter_mut().fold(0, |total, count| total + std::mem::replace(count, total));
        Ok(Self { per_group, of_row, before })
    }

    /// For the two values that a quantile lies between, their bins and ranks there; and the second's weight.
    fn locate(
        &self,
        group: usize,
        (fraction, discrete): (Fraction, bool),
    ) -> Option<([(usize, usize); 2], f64)> {
        let (first, before) =
            (group * self.per_group, &self.before[group * self.per_group..][..=self.per_group]);
        let count = Some(before[self.per_group] - before[0]).filter(|&count| count > 0)?;
        let (low, high, weight) = ranks(fraction, discrete, count.into());
        let place = |rank: u64| {
            let bin = before.partition_point(|&earlier| earlier <= before[0] + rank as u32) - 1;
            (first + bin, (before[0] + rank as u32 - before[bin]) as usize)
        };
        Some(([place(low), place(high)], weight))
    }

    fn select<T: Native>(
        self,
        pool: &Pool,
        array: &Array,
        wanted: &[(Fraction, bool)],
    ) -> Result<Vec<Array>> {
        let (groups, size) = ((self.before.len() - 1) / self.per_group, |bin: usize| {
            self.before[bin + 1] - self.before[bin]
        });
        let (mut ends, mut total) = (Buffer::filled(pool, self.before.len(), NO_ROW)?, 0);
        let places = (0..groups)
            .flat_map(|group| wanted.iter().map(move |&one| (group, one)))
            .filter_map(|(group, one)| self.locate(group, one));
        for (bin, _) in places.flat_map(|(places, _)| places) {
            if ends[bin] == NO_ROW {
                (ends[bin], total) = (total, total + size(bin));
            }
        }
        let mut kept = Buffer::<T>::scratch(pool, total as usize)?;
        let (ends, kept) = (&mut ends[..], &mut kept[..]);
        for (&bin, &value) in self.of_row.iter().zip(array.values::<T>()) {
            let end = &mut ends[bin as usize];
            if *end != NO_ROW {
                (kept[*end as usize], *end) = (value, *end + 1);
            }
        }
        let mut pick = |(bin, rank): (usize, usize)| {
            *kept[(ends[bin] - size(bin)) as usize..ends[bin] as usize]
                .select_nth_unstable_by_key(rank, |value| value.rank())
                .1
        };
        let quantile = |&(fraction, discrete): &(Fraction, bool)| {
            let (mut lows, mut highs, mut weights) = (
                Buffer::<T>::zeroed(pool, groups)?,
                Buffer::<T>::zeroed(pool, groups)?,
                Buffer::zeroed(pool, groups)?,
            );
            let validity = Bitmap::from_fn(pool, groups, |group| {
                self.locate(group, (fraction, discrete))
                    .map(|([low, high], weight)| {
                        (lows[group], weights[group]) = (pick(low), weight);
                        highs[group] = if low == high { lows[group] } else { pick(high) };
                    })
                    .is_some()
            })?;
            let ends =
                [lows, highs].map(|values| Array::new(array.data_type(), values, validity.clone()));
            combine(pool, (fraction, discrete), ends, &weights)
        };
        wanted.iter().map(quantile).collect()
    }
}
