//! Binary searches that advance together, since each step of one alone waits for the last.

use std::hint::select_unpredictable;

pub const LANES: usize = 8;

/// For each probe, the first position of its range of `sorted` that is not before it, or else the range's end.
#[inline(always)]
pub fn split_points<T: Copy>(
    sorted: &[T],
    ranges: [[u32; 2]; LANES],
    probes: [T; LANES],
    is_before: impl Fn(T, T) -> bool,
) -> [u32; LANES] {
    let Some(last) = sorted.len().checked_sub(1) else { return [0; LANES] };
    let passes =
        |position: u32, lane: usize| is_before(sorted[last.min(position as usize)], probes[lane]);
    let (mut bases, mut lengths) =
        (ranges.map(|[start, _]| start), ranges.map(|[start, end]| end - start));
    for _ in 0..lengths.into_iter().fold(0, u32::max).next_power_of_two().ilog2() {
        for lane in 0..LANES {
            let half = lengths[lane] / 2;
            bases[lane] = select_unpredictable(
                passes(bases[lane] + half, lane),
                bases[lane] + half,
                bases[lane],
            );
            lengths[lane] -= half;
        }
    }
    std::array::from_fn(|lane| {
        bases[lane] + u32::from((lengths[lane] > 0) & passes(bases[lane], lane))
    })
}

/// Up to a lane each, with the last in the lanes that are left.
#[inline(always)]
pub fn in_lanes<T: Copy>(values: &[T]) -> [T; LANES] {
    values
        .first_chunk()
        .copied()
        .unwrap_or_else(|| std::array::from_fn(|lane| values[lane.min(values.len() - 1)]))
}
