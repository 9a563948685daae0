//! A HyperLogLog for each group, all in one buffer of the pool.
//!
//! A group starts as a small set of its values' marks, which counts all but exactly, and becomes registers
//! when those would be smaller. Either depends only on which values there were, so threads change nothing.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use cupful_column::hash::{hash_rows, mix};
use cupful_column::simd::vectorized;
use cupful_column::{Array, Batch, Buffer, Builder, DataType, Pool, Result, Vector};

use crate::accumulator::Accumulator;

/// The standard error is 1.04 over the root of the number of registers: 1.6%.
const INDEX_BITS: u32 = 12;
const REGISTERS: usize = 1 << INDEX_BITS;
/// A set is at most half full, and at most as large as the registers.
const MAX_SET_WORDS: usize = REGISTERS / 4;
const RANK_BITS: u32 = 6;

/// The top of a hash, and its rank: one more than the leading zeros after its register's index. Never zero.
fn mark_of(hash: u64) -> u32 {
    let rank = (hash << INDEX_BITS | 1 << (INDEX_BITS - 1)).leading_zeros() + 1;
    ((hash >> (32 + RANK_BITS)) as u32) << RANK_BITS | rank
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Slot {
    start: usize,
    words: u32,
    /// The marks in the set, or `DENSE`.
    count: u32,
}

const DENSE: u32 = u32::MAX;

impl Slot {
    fn range(self) -> Range<usize> {
        self.start..self.start + self.words as usize
    }
}

pub(crate) struct Sketches {
    column: usize,
    slots: Buffer<Slot>,
    words: Buffer<u32>,
}

impl Sketches {
    pub fn new(pool: &Pool, column: usize) -> Self {
        Self { column, slots: Buffer::new(pool), words: Buffer::new(pool) }
    }

    #[inline(always)]
    fn add(&mut self, group: usize, mark: u32) -> Result<()> {
        let slot = self.slots[group];
        if slot.count != DENSE {
            return self.add_to_set(group, mark);
        }
        let registers = bytemuck::cast_slice_mut::<_, u8>(&mut self.words[slot.range()]);
        let register = &mut registers[(mark >> (32 - INDEX_BITS)) as usize];
        *register = (*register).max((mark % (1 << RANK_BITS)) as u8);
        Ok(())
    }

    fn add_to_set(&mut self, group: usize, mark: u32) -> Result<()> {
        let slot = self.slots[group];
        let set = &mut self.words[slot.range()];
        let mask = set.len().wrapping_sub(1);
        let mut places = (0..set.len()).map(|step| ((mark >> RANK_BITS) as usize + step) & mask);
        match places.find(|&place| set[place] == 0 || set[place] == mark) {
            Some(place) if set[place] == mark => Ok(()),
            Some(place) if slot.count < slot.words / 2 => {
                (set[place], self.slots[group].count) = (mark, slot.count + 1);
                Ok(())
            }
            _ => {
                self.grow(group, (4 * slot.words as usize).max(4))?;
                self.add(group, mark)
            }
        }
    }

    /// Moves the group to a set of so many words, or to registers if that is too many.
    fn grow(&mut self, group: usize, words: usize) -> Result<()> {
        let (start, count) = (self.words.len(), if words > MAX_SET_WORDS { DENSE } else { 0 });
        let slot = Slot { start, words: words.min(MAX_SET_WORDS) as u32, count };
        self.words.resize(slot.range().end, 0)?;
        for place in std::mem::replace(&mut self.slots[group], slot).range() {
            if let mark @ 1.. = self.words[place] {
                self.add(group, mark)?;
            }
        }
        Ok(())
    }
}

/// Ertl's improved estimator (2017), which needs no table of corrections. The hash has so many
/// bits that no register fills, so its term for those is left out.
fn estimate(registers: &[u8]) -> f64 {
    let size = registers.len() as f64;
    let zeros: u32 = registers.iter().map(|&rank| u32::from(rank == 0)).sum();
    let mut empty = f64::from(zeros) / size;
    let (mut sigma, mut weight) = (empty, 1.0);
    while empty > 0.0 && empty < 1.0 {
        empty *= empty;
        (sigma, weight) = (sigma + empty * weight, 2.0 * weight);
    }
    // In fixed point the sum is exact, and can be vectorised.
    const ONE: u64 = 1 << (63 - INDEX_BITS);
    let all: u64 = vectorized(
        #[inline(always)]
        || registers.iter().map(|&rank| ONE >> (rank % 64)).sum(),
    );
    let ranked = (all - u64::from(zeros) * ONE) as f64 / ONE as f64;
    size * size / (2.0 * std::f64::consts::LN_2 * (size * sigma + ranked))
}

impl Accumulator for Sketches {
    /// The registers, or else the marks, which are fewer bytes.
    fn state_types(&self) -> Vec<DataType> {
        vec![DataType::Binary]
    }

    fn used_bytes(&self) -> usize {
        size_of_val(&self.slots[..]) + size_of_val(&self.words[..])
    }

    fn resize(&mut self, groups: usize) -> Result<()> {
        self.words.truncate(if groups == 0 { 0 } else { usize::MAX });
        self.slots.resize(groups, Slot::zeroed())
    }

    fn update(&mut self, groups: Option<&[u32]>, input: &Batch) -> Result<()> {
        let pool = self.words.pool().clone();
        let values = input.column(self.column).canonical(&pool)?;
        let (hashes, bitmap) =
            (hash_rows(&pool, std::slice::from_ref(&values), input.rows())?, values.bitmap(&pool)?);
        let validity = cupful_column::Validity(bitmap.as_ref().map(|bits| bits.words()));
        for (row, &hash) in hashes.iter().enumerate().filter(|&(row, _)| validity.get(row)) {
            self.add(groups.map_or(0, |groups| groups[row] as usize), mark_of(mix(mix(hash))))?;
        }
        Ok(())
    }

    fn merge(&mut self, groups: &[u32], states: &[Vector]) -> Result<()> {
        let states = states[0].flatten(self.words.pool())?;
        for (row, group) in groups.iter().map(|&group| group as usize).enumerate() {
            let state = states.cells().bytes_at(row);
            if state.len() < REGISTERS {
                let mut marks = state.as_chunks().0.iter().map(|&mark| u32::from_le_bytes(mark));
                marks.try_for_each(|mark| self.add(group, mark))?;
                continue;
            }
            if self.slots[group].count != DENSE {
                self.grow(group, usize::MAX)?;
            }
            let registers =
                bytemuck::cast_slice_mut::<_, u8>(&mut self.words[self.slots[group].range()]);
            registers.iter_mut().zip(state).for_each(|(own, &other)| *own = other.max(*own));
        }
        Ok(())
    }

    fn export(&mut self, groups: Range<usize>) -> Result<Vec<Array>> {
        let mut out = Builder::new(self.words.pool(), DataType::Binary);
        for slot in &self.slots[groups] {
            let words = &self.words[slot.range()];
            match slot.count {
                DENSE => out.push_bytes(bytemuck::cast_slice(words))?,
                count => out.push_with(count as usize * 4, |bytes| {
                    let marks = words.iter().filter(|&&mark| mark != 0);
                    bytes
                        .as_chunks_mut()
                        .0
                        .iter_mut()
                        .zip(marks)
                        .for_each(|(own, mark)| *own = mark.to_le_bytes())
                })?,
            }
        }
        Ok(vec![out.finish()])
    }

    fn finish(&mut self, groups: Range<usize>) -> Result<Array> {
        let count = |slot: &Slot| match slot.count {
            DENSE => estimate(bytemuck::cast_slice(&self.words[slot.range()])).round() as i64,
            count => count.into(),
        };
        let counts = Buffer::collect(self.words.pool(), self.slots[groups].iter().map(count))?;
        Ok(Array::new(DataType::Int64, counts, None))
    }
}
