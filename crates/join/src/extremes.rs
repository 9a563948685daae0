//! Narrows candidates by an inequality on a column that the rows are not sorted by, such as the end of an interval.
//!
//! Running extremes give a binary search, and a tree of block extremes skips what is left that cannot match.

use std::cmp::Ordering;
use std::ops::Range;

use cupful_column::compare::{Comparator, comparator};
use cupful_column::{Array, Buffer, Cells, NO_ROW, Pool, Result, Team};

use crate::{Inequality, Side};

const BLOCK_BITS: u32 = 3;
/// A level with fewer blocks is not worth waking a team for.
const LEAST_SHARED_BLOCKS: usize = 256;

/// For blocks of build rows, and blocks of blocks, the row that is most likely to satisfy an inequality.
pub(crate) struct Extremes {
    pub inequality: Inequality,
    side: Side,
    compare: Comparator,
    levels: Vec<Buffer<u32>>,
    /// For each row, the greatest of its key's values up to it, or the least from it on. Either ascends, and so can be searched.
    pub running: Array,
}

struct Tree<'a> {
    cells: Cells<'a>,
    compare: Comparator,
    wanted: Ordering,
    levels: Vec<Buffer<u32>>,
}

impl Tree<'_> {
    fn is_valid(&self, row: u32) -> bool {
        row != NO_ROW && self.cells.validity.get(row as usize)
    }

    fn best(&self, rows: impl IntoIterator<Item = u32>) -> u32 {
        let Self { cells, compare, wanted, .. } = self;
        let better = |best: u32, row: u32| {
            if compare(cells, row as usize, cells, best as usize) == *wanted { row } else { best }
        };
        rows.into_iter().filter(|&row| self.is_valid(row)).reduce(better).unwrap_or(NO_ROW)
    }

    fn grow(&mut self, pool: &Pool, team: Team<'_>, mut below: usize) -> Result<()> {
        while below > 1 || self.levels.is_empty() {
            let blocks = below.div_ceil(1 << BLOCK_BITS);
            let team = if blocks < LEAST_SHARED_BLOCKS { Team::ALONE } else { team };
            let row_at = |at: usize| self.levels.last().map_or(at as u32, |level| level[at]);
            let level = team.fill(pool, blocks, |first, bests| {
                for (best, block) in bests.iter_mut().zip(first..) {
                    let members = block << BLOCK_BITS..below.min((block + 1) << BLOCK_BITS);
                    *best = self.best(members.map(row_at));
                }
                Ok(())
            })?;
            self.levels.push(level);
            below = blocks;
        }
        Ok(())
    }

    /// The best of these rows, from the largest blocks that cover them.
    fn best_within(&self, Range { mut start, end }: Range<u32>) -> u32 {
        self.best(std::iter::from_fn(|| {
            let left = end.checked_sub(start)?.checked_ilog2()?;
            let height = left.min(start.trailing_zeros()) / BLOCK_BITS;
            let block = start >> (height * BLOCK_BITS);
            start += 1 << (height * BLOCK_BITS);
            Some(
                height
                    .checked_sub(1)
                    .map_or(block, |level| self.levels[level as usize][block as usize]),
            )
        }))
    }

    /// Fills in the running extremes of the rows from `first` on. The tree stands in for the rest of a key that is cut.
    fn run(&self, keys: &[[u32; 2]], first: u32, running: &mut [u32]) {
        let last = first + running.len() as u32;
        running.iter_mut().zip(first..).for_each(|(slot, row)| *slot = row);
        let keys = &keys[keys.partition_point(|&[_, end]| end <= first)..];
        for &[start, end] in keys.iter().take_while(|&&[start, _]| start < last) {
            let (own, is_rising) = (start.max(first)..end.min(last), self.wanted.is_gt());
            let from_edge = |rows: Range<u32>| {
                (0..rows.end - rows.start).map(move |step| {
                    if is_rising { rows.start + step } else { rows.end - 1 - step }
                })
            };
            // Nulls at the edge take the first value, so that the whole still ascends.
            let Some(edge) = from_edge(start..end).find(|&row| self.is_valid(row)) else {
                continue;
            };
            let passed = if is_rising { start..own.start } else { own.end..end };
            let mut so_far = self.best([edge, self.best_within(passed)]);
            for row in from_edge(own) {
                so_far = self.best([so_far, row]);
                running[(row - first) as usize] = so_far;
            }
        }
    }
}

impl Extremes {
    /// `keys` are the ascending ranges of rows that have the same key.
    pub fn new(
        pool: &Pool,
        team: Team<'_>,
        inequality: Inequality,
        side: Side,
        build: &Array,
        keys: &[[u32; 2]],
    ) -> Result<Self> {
        let (compare, wanted) = (comparator(build.data_type()), inequality.order_of(side));
        let mut tree = Tree { cells: build.cells(), compare, wanted, levels: Vec::new() };
        tree.grow(pool, team, build.len())?;
        let running = team.fill(pool, build.len(), |first, running| {
            tree.run(keys, first as u32, running);
            Ok(())
        })?;
        let running = build.take_with(pool, team, &running)?;
        Ok(Self { inequality, side, compare, levels: tree.levels, running })
    }

    /// The first part of `start..end`, within one block, where some row may match `probe[row]`.
    pub fn next_run(
        &self,
        build: &Cells<'_>,
        probe: &Cells<'_>,
        row: usize,
        [mut start, end]: [u32; 2],
    ) -> [u32; 2] {
        if end - start <= 1 << BLOCK_BITS {
            return [start, end];
        }
        let may_match = |level: usize, position: u32| {
            let best = self.levels[level]
                [(u64::from(position) >> (BLOCK_BITS * (level as u32 + 1))) as usize];
            best != NO_ROW
                && self
                    .inequality
                    .accepts(self.side, (self.compare)(build, best as usize, probe, row))
        };
        let block_end = |level: usize, position: u32| {
            (u64::from(position) | ((1 << (BLOCK_BITS * (level as u32 + 1))) - 1)) + 1
        };
        while start < end && probe.validity.get(row) {
            match (0..self.levels.len()).take_while(|&level| !may_match(level, start)).last() {
                Some(level) => start = block_end(level, start).min(end.into()) as u32,
                None => return [start, block_end(0, start).min(end.into()) as u32],
            }
        }
        [end, end]
    }
}
