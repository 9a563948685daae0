//! A set of numbers that finds the nearest member in a few steps, and can be larger than memory.

use std::sync::Arc;

use cupful_column::Result;
use cupful_spill::{PagedArray, Workspace};

/// The numbers as bits, with a bit at each higher level for every word below that is not zero.
pub(crate) struct BitTree {
    levels: Vec<PagedArray<u64>>,
}

impl BitTree {
    pub fn new(space: &Arc<Workspace>, len: u64, resident_bytes: usize) -> Self {
        Self {
            levels: (0..=len.ilog2() / 6)
                .map(|level| PagedArray::new(space, resident_bytes >> level.min(3)))
                .collect(),
        }
    }

    #[inline]
    pub fn contains(&mut self, number: u64) -> Result<bool> {
        Ok(*self.levels[0].at(number / 64)? >> (number % 64) & 1 == 1)
    }

    #[inline]
    pub fn flip(&mut self, mut number: u64) -> Result<()> {
        for level in &mut self.levels {
            let (word, bit) = (level.at(number / 64)?, 1 << (number % 64));
            *word ^= bit;
            if *word & !bit != 0 {
                break;
            }
            number /= 64;
        }
        Ok(())
    }

    /// The first member from `number` on, upwards or downwards. There must be one.
    #[inline]
    pub fn nearest(&mut self, mut number: u64, upwards: bool) -> Result<u64> {
        let first = |bits: u64| {
            u64::from(if upwards { bits.trailing_zeros() } else { 63 - bits.leading_zeros() })
        };
        let mut level = 0;
        loop {
            let mask =
                if upwards { u64::MAX << (number % 64) } else { u64::MAX >> (63 - number % 64) };
            match *self.levels[level].at(number / 64)? & mask {
                0 => {
                    (number, level) =
                        (if upwards { number / 64 + 1 } else { number / 64 - 1 }, level + 1)
                }
                bits => break number = number / 64 * 64 + first(bits),
            }
        }
        self.levels[..level]
            .iter_mut()
            .rev()
            .try_fold(number, |number, level| Ok(number * 64 + first(*level.at(number)?)))
    }
}
