//! Uses inequalities to narrow a probe row's candidates, in place of comparing all pairs.
//!
//! Each key's rows are sorted by one column, so inequalities on it are binary searches.

use std::cmp::Ordering;

use cupful_column::search::{LANES, in_lanes, split_points};
use cupful_column::{Array, Native, View, with_native};

use crate::{Inequality, Side};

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
