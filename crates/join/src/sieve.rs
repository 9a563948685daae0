//! A summary of one side's keys, with which a scan on the other side drops rows that cannot match.
//!
//! One bit stands for each key. Neighbouring integers keep neighbouring bits, so dense keys get an
//! exact answer, and a scan in key order stays in cache.

use std::ops::Bound;

use cupful_column::hash::{hash_rows, mix};
use cupful_column::select::flagged;
use cupful_column::simd::writing;
use cupful_column::{Batch, Buffer, DataType, MIB, Pool, Result, Value, Vector, with_integer};
use cupful_pipeline::{Context, Pipeline, RangeHint};
use cupful_spill::Partition;

const LEAST_BITS: u64 = 1 << 18;
const MOST_BITS: u64 = 8 * MIB as u64;
const WANTED_BITS_PER_KEY: u64 = 128;
/// Sieves cannot spill, so a query holds no more than so many of the largest size at once.
const MOST_HELD: u64 = 5;
/// With fewer, too many rows would pass by chance.
const LEAST_BITS_PER_KEY: u64 = 8;

pub struct Sieve {
    words: Buffer<u64>,
    data_type: DataType,
    /// The least and greatest key, if keys are stored as integers.
    range: Option<(i64, i64)>,
}

/// Whether the type is stored as an integer that `i64` holds.
fn is_narrow(data_type: DataType) -> bool {
    with_integer!(data_type, T => T::MAX as u128 <= i64::MAX as u128, _ => false)
}

/// A word for each row that is the same for equal keys: for an integer, itself.
fn key_words(pool: &Pool, keys: &Vector) -> Result<Buffer<u64>> {
    if !is_narrow(keys.data_type()) {
        return hash_rows(pool, &[keys.canonical(pool)?], keys.len());
    }
    let array = keys.flatten(pool)?;
    with_integer!(array.data_type(), T => Buffer::collect(pool, array.values::<T>().iter().map(|&key| key as _)), _ => Ok(Buffer::new(pool)))
}

#[inline(always)]
fn place(word: u64, bits: u32) -> (usize, u64) {
    let bit = word.wrapping_add(mix(word >> bits)) & ((1 << bits) - 1);
    (bit as usize / 64, 1 << (bit % 64))
}

impl Sieve {
    /// A sieve of as many of these columns as fit beside `held_bytes`, or none if there are too many rows for one to help.
    pub fn of(
        context: &Context,
        partitions: &[Partition],
        columns: &[usize],
        held_bytes: usize,
    ) -> Result<Vec<Self>> {
        let (pool, rows) = (&context.pool, partitions.iter().map(Partition::rows).sum::<u64>());
        let most = MOST_BITS.min(1 << (pool.limit_bytes() as u64 / 4).ilog2());
        let bits = (rows * WANTED_BITS_PER_KEY)
            .next_power_of_two()
            .clamp(LEAST_BITS, most.max(LEAST_BITS));
        let room = (MOST_HELD * most.max(LEAST_BITS)).saturating_sub(held_bytes as u64 * 8) / bits;
        let columns = &columns[..columns.len().min(room as usize)];
        if rows * LEAST_BITS_PER_KEY > bits || columns.is_empty() {
            return Ok(Vec::new());
        }
        let empty = |&column: &usize| {
            Ok(Self {
                words: Buffer::zeroed(pool, bits as usize / 64)?,
                data_type: partitions[0].types()[column],
                range: None,
            })
        };
        let start = || columns.iter().map(empty).collect::<Result<Vec<_>>>();
        let add = |sieves: &mut Result<Vec<Self>>, batch: Batch| {
            let sieves = sieves.as_mut().map_err(|error| error.clone())?.iter_mut();
            sieves
                .zip(columns)
                .try_for_each(|(sieve, &column)| sieve.add(pool, batch.column(column)))
        };
        let (keys, bytes) =
            (Pipeline::from_partitions(context, partitions.to_vec()), bits as usize / 8);
        let mut shares = keys.fold(context, columns.len() * bytes, start, add)?.into_iter();
        let mut sieves = shares.next().unwrap_or_else(start)?;
        for share in shares {
            sieves.iter_mut().zip(share?).for_each(|(sieve, other)| sieve.absorb(&other));
        }
        Ok(sieves)
    }

    fn absorb(&mut self, other: &Self) {
        self.words.iter_mut().zip(&*other.words).for_each(|(word, other)| *word |= other);
        let ranges = self.range.into_iter().chain(other.range);
        self.range = ranges.reduce(|own, other| (own.0.min(other.0), own.1.max(other.1)));
    }

    pub fn bytes(&self) -> usize {
        self.words.len() * 8
    }

    /// Roughly what share of the integers in this range would pass.
    pub fn share_of(&self, (least, most): (i64, i64)) -> Option<f64> {
        const TRIALS: u64 = 512;
        let (count, bits) =
            (most.abs_diff(least).saturating_add(1), self.range.map(|_| self.bits())?);
        let passes = |&trial: &u64| {
            let (index, bit) = place((mix(trial) % count).wrapping_add(least as u64), bits);
            self.words[index] & bit != 0
        };
        Some((0..TRIALS).filter(passes).count() as f64 / TRIALS as f64)
    }

    fn bits(&self) -> u32 {
        (self.words.len() * 64).ilog2()
    }

    fn add(&mut self, pool: &Pool, keys: &Vector) -> Result<()> {
        let (words, valid, bits) = (key_words(pool, keys)?, keys.bitmap(pool)?, self.bits());
        let (mut least, mut most) = self.range.unwrap_or((i64::MAX, i64::MIN));
        cupful_column::Validity(valid.as_ref().map(cupful_column::Bitmap::words)).for_each_valid(
            words.len(),
            |row| {
                let (index, bit) = place(words[row], bits);
                self.words[index] |= bit;
                (least, most) = (least.min(words[row] as i64), most.max(words[row] as i64));
            },
        );
        self.range = (least <= most && is_narrow(self.data_type)).then_some((least, most));
        Ok(())
    }

    pub fn hint(&self, field: usize) -> Option<RangeHint> {
        let bound = |key: i64| Bound::Included(Value::from_stored(self.data_type, key.into()));
        self.range.map(|(least, most)| RangeHint {
            field,
            image: None,
            ranges: vec![[least, most].map(bound)],
            wants_nulls: false,
        })
    }

    /// The positions of the keys that may match.
    pub fn select(&self, pool: &Pool, keys: &Vector) -> Result<Buffer<u32>> {
        let (words, bits) = (&self.words[..], self.bits());
        // Keys in one stretch of the range all have their bits moved alike, so that testing them vectorises.
        if let Some((least, _)) = self
            .range
            .filter(|&(least, most)| least >> bits == most >> bits && is_narrow(keys.data_type()))
        {
            let (shift, halves, array) = (
                mix(least as u64 >> bits) as u32,
                bytemuck::cast_slice::<_, u32>(words),
                keys.flatten(pool)?,
            );
            let (mut flags, last) = (Buffer::<u8>::scratch(pool, array.len())?, halves.len() - 1);
            let halves = &halves[..=last];
            with_integer!(array.data_type(), T => writing(&mut flags, #[inline(always)] |flags| {
                for (flag, &key) in flags.iter_mut().zip(array.values::<T>()) {
                    let bit = shift.wrapping_add(key as _);
                    *flag = (halves[(bit as usize / 32) & last] >> (bit % 32) & 1) as u8;
                }
            }), _ => {});
            array.validity().for_each_null(array.len(), |row| flags[row] = 0);
            return flagged(pool, &flags);
        }
        let passes = |&word: &u64| {
            let (index, bit) = place(word, bits);
            u8::from(words[index] & bit != 0)
        };
        flagged(pool, &Buffer::collect(pool, key_words(pool, keys)?.iter().map(passes))?)
    }
}
