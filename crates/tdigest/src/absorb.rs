//! Adding values to the centroids that have room for them, which needs no sorting.

use std::hint::select_unpredictable;

use crate::centroids::{Centroid, GAPS, MAX_CENTROIDS, STEPS};

/// Searches run side by side, so that their loads overlap.
const LANES: usize = 8;
const CELLS: usize = MAX_CENTROIDS.next_power_of_two();
static SHARES: [f64; 2] = [0.0, 1.0];

/// Adds each value to the nearest centroid, if that stays within the size limit. The others are
/// moved to the front of `values`, and their number is returned.
pub fn absorb(centroids: &mut [Centroid], values: &mut [f64]) -> usize {
    let [first, _, .., last] = *centroids else { return values.len() };
    let (count, widest_gap) = (centroids.len(), last.mean / GAPS as f64 - first.mean / GAPS as f64);
    // A centroid's cell holds the values nearer to its mean than to any other.
    let (mut starts, mut limits, mut total) = ([f64::INFINITY; CELLS], [0.0; CELLS], first.weight);
    for (at, pair) in centroids.windows(2).enumerate() {
        starts[at + 1] = f64::midpoint(pair[0].mean, pair[1].mean);
        // Its middle rank, until the total is known.
        limits[at + 1] = total + pair[1].weight / 2.0;
        total += pair[1].weight;
    }
    // The two ends get no room, so every mean that moves has neighbours to hold it.
    let step = std::f64::consts::PI / STEPS as f64 * (1.0 + values.len() as f64 / total);
    for limit in &mut limits[1..count - 1] {
        *limit = step * (*limit * (total - *limit)).sqrt() - 1.0;
    }
    limits[count - 1] = 0.0;
    let (mut pulls, mut left) = ([0.0; CELLS], 0);
    for start in (0..values.len() / LANES).map(|chunk| chunk * LANES) {
        let lanes: [f64; LANES] = std::array::from_fn(|lane| values[start + lane]);
        for (cell, value) in find_cells(&starts, count, lanes).into_iter().zip(lanes) {
            let Centroid { mean, weight } = centroids[cell];
            let pull = value - mean;
            let fits = (weight <= limits[cell]) & (pull.abs() <= widest_gap);
            // A lookup, because choosing between floats compiles to a branch.
            let share = SHARES[usize::from(fits)];
            centroids[cell].weight = weight + share;
            pulls[cell] += pull * share;
            values[left] = value;
            left += usize::from(!fits);
        }
    }
    for (at, centroid) in centroids.iter_mut().enumerate().take(count - 1).skip(1) {
        let mean = centroid.mean + pulls[at] / centroid.weight;
        let mean = if mean > starts[at] { mean } else { starts[at] };
        centroid.mean = if mean < starts[at + 1] { mean } else { starts[at + 1] };
    }
    let odd = values.len() % LANES;
    values.copy_within(values.len() - odd.., left);
    left + odd
}

#[inline(always)]
fn find_cells(starts: &[f64; CELLS], count: usize, lanes: [f64; LANES]) -> [usize; LANES] {
    let mut cells = [0; LANES];
    for level in (0..CELLS.ilog2()).rev() {
        if level == CELLS.ilog2() - 1 && count <= CELLS / 2 {
            continue;
        }
        for (cell, value) in cells.iter_mut().zip(lanes) {
            let next = *cell + (1 << level);
            *cell = select_unpredictable(starts[next % CELLS] <= value, next, *cell);
        }
    }
    cells
}
