//! Uses inequalities to narrow a probe row's candidates, in place of comparing all pairs.
//!
//! Each key's rows are sorted by one column, so inequalities on it are binary searches. For one on
//! another column, such as the end of an interval, running extremes give another search, and a tree of
//! block extremes skips what is left that cannot match.

use std::cmp::Ordering;

use cupful_column::compare::{Comparator, comparator};
use cupful_column::search::{LANES, in_lanes, split_points};
use cupful_column::{Array, Buffer, Cells, NO_ROW, Native, Pool, Result, View, with_native};

use crate::{Inequality, Side};

const BLOCK_BITS: u32 = 3;

/// Splits the inequalities into those on the column to sort `build` by, and the rest.
pub(crate) fn split(
    inequalities: &[Inequality],
    build: Side,
) -> (Vec<Inequality>, Vec<Inequality>) {
    let column = |inequality: &Inequality| *build.of(&inequality.columns);
    let uses = |inequality: &&Inequality| {
        inequalities.iter().filter(|other| column(other) == column(inequality)).count()
    };
    let sorted = inequalities.iter().rev().max_by_key(uses).map(column);
    inequalities.iter().partition(|inequality| Some(column(inequality)) == sorted)
}

/// Narrows each probe row's range of sorted, non-null build rows to those that satisfy `inequality`.
pub(crate) fn narrow(
    inequality: Inequality,
    side: Side,
    build: &Array,
    probe: &Array,
    ranges: &mut [[u32; 2]],
) {
    #[inline(always)]
    fn search<T: Copy>(
        builds: &[T],
        probes: &[T],
        ranges: &mut [[u32; 2]],
        keeps_start: bool,
        is_before: impl Fn(T, T) -> bool + Copy,
    ) {
        let mut last = 0;
        for (ranges, probes) in ranges.chunks_mut(LANES).zip(probes.chunks(LANES)) {
            // Probes often come nearly in order, and then most split where the last did.
            let is_same = |(&[start, end], &probe): (&[u32; 2], &T)| {
                (start..=end).contains(&last)
                    && (last == start || is_before(builds[last as usize - 1], probe))
                    && (last == end || !is_before(builds[last as usize], probe))
            };
            let splits = match ranges.iter().zip(probes).all(is_same) {
                true => [last; LANES],
                false => split_points(builds, in_lanes(ranges), in_lanes(probes), is_before),
            };
            ranges
                .iter_mut()
                .zip(splits)
                .for_each(|(range, split)| range[usize::from(keeps_start)] = split);
            last = splits[LANES - 1];
        }
    }
    let keeps_start = inequality.order_of(side).is_lt();
    let (equal_is_before, heaps): (_, [&[u8]; 2]) =
        (keeps_start == inequality.or_equal, [build.heap(), probe.heap()]);
    if build.data_type().is_view() && build.longest().max(probe.longest()) <= View::MAX_INLINE {
        let is_before = |own: View, other: View| {
            own.inline_rank() < other.inline_rank() + u128::from(equal_is_before)
        };
        search(build.values(), probe.values(), ranges, keeps_start, is_before)
    } else {
        with_native!(build.data_type(),
        T => match equal_is_before {
            true => search(build.values(), probe.values(), ranges, keeps_start, |own: T, other| !other.sql_less(own)),
            false => search(build.values(), probe.values(), ranges, keeps_start, |own: T, other| own.sql_less(other)),
        },

        _ => search(build.values(), probe.values(), ranges, keeps_start, |own: View, other| {
            own.order(heaps[0], &other, heaps[1]).then(if equal_is_before { Ordering::Less } else { Ordering::Greater }).is_lt()
        }));
    }
    probe.validity().for_each_null(probe.len(), |row| ranges[row] = [0, 0]);
}

/// For blocks of build rows, and blocks of blocks, the row that is most likely to satisfy an inequality.
pub(crate) struct Extremes {
    pub inequality: Inequality,
    side: Side,
    compare: Comparator,
    levels: Vec<Buffer<u32>>,
    /// For each row, the greatest of its key's values up to it, or the least from it on. Either ascends, and so can be searched.
    pub running: Array,
}

impl Extremes {
    pub fn new(
        pool: &Pool,
        inequality: Inequality,
        side: Side,
        build: &Array,
        keys: &[[u32; 2]],
    ) -> Result<Self> {
        let (cells, compare, wanted) =
            (build.cells(), comparator(build.data_type()), inequality.order_of(side));
        let best = |rows: &[u32]| {
            let valid = rows
                .iter()
                .copied()
                .filter(|&row| row != NO_ROW && cells.validity.get(row as usize));
            valid
                .reduce(|best, row| {
                    if compare(&cells, row as usize, &cells, best as usize) == wanted {
                        row
                    } else {
                        best
                    }
                })
                .unwrap_or(NO_ROW)
        };
        let mut levels = vec![Buffer::collect(
            pool,
            Buffer::collect(pool, 0..build.len() as u32)?.chunks(1 << BLOCK_BITS).map(best),
        )?];
        while let Some(top) = levels.last().filter(|top| top.len() > 1) {
            levels.push(Buffer::collect(pool, top.chunks(1 << BLOCK_BITS).map(best))?);
        }
        let mut running = Buffer::collect(pool, 0..build.len() as u32)?;
        for &[start, end] in keys {
            let rows = (0..end - start)
                .map(|step| if wanted.is_gt() { start + step } else { end - 1 - step });
            let Some(mut so_far) = rows.clone().find(|&row| cells.validity.get(row as usize))
            else {
                continue;
            };
            for row in rows {
                so_far = best(&[so_far, row]);
                running[row as usize] = so_far;
            }
        }
        Ok(Self { inequality, side, compare, levels, running: build.take(pool, &running)? })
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
