//! Narrows a search of sorted numbers to a few positions, by where the probe lies between the least and the greatest.
//!
//! Each range is cut into buckets of equal width. Equal values share a bucket, so any split point lies within
//! the probe's. Values that bunch up only leave more for the binary search to do.

use bytemuck::{Pod, Zeroable};

use crate::{Buffer, Native, Pool, Result, Team};

const BUCKET_ROWS: usize = 4;
/// Ranges that are shorter on average are searched as quickly without a guide.
const LEAST_RANGE_ROWS: usize = 64;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Scale {
    least: u64,
    shift: u64,
    last_bucket: u32,
    first_mark: u32,
}

impl Scale {
    #[inline(always)]
    fn bucket<T: Native>(&self, value: T) -> usize {
        let above_least = (value.rank() as u64).saturating_sub(self.least);
        (above_least >> self.shift).min(self.last_bucket.into()) as usize
    }
}

pub struct Guide {
    scales: Buffer<Scale>,
    /// For each range, where each of its buckets starts, and its end.
    marks: Buffer<u32>,
}

impl Guide {
    /// `ranges` are in order, and each is sorted. It takes under two bytes a value. `None` if it would not help.
    pub fn new<T: Native>(
        pool: &Pool,
        team: Team<'_>,
        values: &[T],
        ranges: &[[u32; 2]],
    ) -> Result<Option<Self>> {
        if size_of::<T>() > 8 || !(1..=values.len() / LEAST_RANGE_ROWS).contains(&ranges.len()) {
            return Ok(None);
        }
        let within = |index: usize| &values[ranges[index][0] as usize..ranges[index][1] as usize];
        let scales = team.fill(pool, ranges.len(), |first, scales| {
            for (scale, index) in scales.iter_mut().zip(first..) {
                let sorted = within(index);
                let [least, most] = [sorted.first(), sorted.last()]
                    .map(|end| end.map_or(0, |end| end.rank() as u64));
                let last_bucket = sorted.len() / BUCKET_ROWS;
                let width = ((most - least) / (last_bucket as u64 + 1)).min(u64::MAX >> 1) + 1;
                *scale = Scale {
                    least,
                    shift: width.next_power_of_two().ilog2().into(),
                    last_bucket: last_bucket as u32,
                    first_mark: (ranges[index][0] as usize / BUCKET_ROWS + 2 * index) as u32,
                };
            }
            Ok(())
        })?;
        let mark_count = values.len() / BUCKET_ROWS + 2 * ranges.len();
        let marks = team.fill(pool, mark_count, |first, marks| {
            let is_reached = |scale: &Scale, mark: usize| scale.first_mark as usize <= mark;
            let mut index = scales[1..].partition_point(|scale| is_reached(scale, first));
            for (start, mark) in marks.iter_mut().zip(first..) {
                index +=
                    usize::from(scales.get(index + 1).is_some_and(|next| is_reached(next, mark)));
                let scale = scales[index];
                let bucket = mark.saturating_sub(scale.first_mark as usize);
                let earlier = within(index).partition_point(|&value| scale.bucket(value) < bucket);
                *start = ranges[index][0] + earlier as u32;
            }
            Ok(())
        })?;
        Ok(Some(Self { scales, marks }))
    }

    /// The part of a range before which all values are less than `probe`, and after which all are greater.
    #[inline(always)]
    pub fn narrow<T: Native>(&self, range: u32, probe: T) -> [u32; 2] {
        let Some(scale) = self.scales.get(range as usize) else { return [0, 0] };
        let mark = scale.first_mark as usize + scale.bucket(probe);
        [self.marks[mark], self.marks[mark + 1]]
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    /// Each range is followed by values that belong to none, as null times are.
    fn check<T: Native>(lists: Vec<(Vec<T>, usize)>, probes: &[T]) {
        let (mut values, mut ranges) = (Vec::new(), Vec::new());
        for (mut list, gap) in lists {
            list.sort_by_key(|value| value.rank());
            ranges.push([values.len(), values.len() + list.len()].map(|end| end as u32));
            values.extend(list.into_iter().chain(vec![T::zeroed(); gap]));
        }
        values.resize(values.len().max(LEAST_RANGE_ROWS * ranges.len()), T::zeroed());
        let guide = Guide::new(&Pool::heap(), Team::ALONE, &values, &ranges).unwrap().unwrap();
        for (index, &[start, end]) in (0..).zip(&ranges) {
            for &probe in probes.iter().chain(values.iter().step_by(7)) {
                let [from, to] = guide.narrow(index, probe);
                assert!(start <= from && from <= to && to <= end);
                assert!((start..from).all(|at| values[at as usize].sql_less(probe)));
                assert!((to..end).all(|at| probe.sql_less(values[at as usize])));
            }
        }
    }

    fn lists<S: Strategy>(value: S) -> impl Strategy<Value = Vec<(Vec<S::Value>, usize)>> {
        let list = (vec(value, 0..200), prop_oneof![0..4usize, Just(200)], 0..9usize);
        vec(list.prop_map(|(list, most, gap)| (list.into_iter().take(most).collect(), gap)), 1..5)
    }

    proptest! {
        #[test]
        fn no_split_point_is_cut_off(
            close in lists(-300..300i32),
            far in lists(prop_oneof![Just(i64::MIN), Just(i64::MAX), any::<i64>()]),
            floats in lists(prop_oneof![prop::num::f64::ANY, -9.0..9.0]),
        ) {
            check(close, &[i32::MIN, -301, 0, 300, i32::MAX]);
            check(far, &[i64::MIN, 0, i64::MAX]);
            check(floats, &[f64::NEG_INFINITY, -0.0, 0.0, f64::NAN]);
        }
    }

    #[test]
    fn evenly_spread_values_leave_a_few_positions() {
        let values = Vec::from_iter((0..10_000i64).map(|index| index * 37 - 5000));
        let guide =
            Guide::new(&Pool::heap(), Team::ALONE, &values, &[[0, 10_000]]).unwrap().unwrap();
        let widths = values.iter().map(|&value| guide.narrow(0, value)).map(|[from, to]| to - from);
        assert!(widths.max() <= Some(2 * BUCKET_ROWS as u32));
    }
}
