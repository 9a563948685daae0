//! Merging sorted centroids under the size limit.

use bytemuck::{Pod, Zeroable};

/// A centroid may span one step of `asin(2q - 1)`, of which there are this many from q = 0 to 1.
pub(crate) const STEPS: usize = 180;
/// No centroid spans a gap wider than the values' range over this. Its mean would lie where no value does.
pub(crate) const GAPS: usize = 40;
/// Any two neighbours span more than a step or have a gap between them, or they would have merged.
pub const MAX_CENTROIDS: usize = 2 * STEPS + GAPS + 2;

/// Packed, so that it can be read in place from stored bytes.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Centroid {
    pub mean: f64,
    pub weight: f64,
}

impl Centroid {
    #[inline(always)]
    pub fn of(value: f64) -> Self {
        Self { mean: value, weight: 1.0 }
    }
}

/// Sorts finite values, as integers, which is quicker.
pub fn sort_values(values: &mut [f64]) {
    let bits: &mut [i64] = bytemuck::cast_slice_mut(values);
    let flip =
        |bits: &mut [i64]| bits.iter_mut().for_each(|bits| *bits ^= (*bits >> 63) & i64::MAX);
    flip(bits);
    bits.sort_unstable();
    flip(bits);
}

/// Merges two sorted lists into as few centroids as the limit allows, at the start of `out`.
#[inline]
pub fn compress<'a, T>(
    own: &[Centroid],
    more: &[T],
    centroid: impl Fn(&T) -> Centroid,
    out: &'a mut [Centroid; MAX_CENTROIDS],
) -> &'a [Centroid] {
    let total: f64 = own.iter().map(|own| own.weight).sum::<f64>()
        + more.iter().map(|more| centroid(more).weight).sum::<f64>();
    let (sine, cosine) = (std::f64::consts::PI / STEPS as f64).sin_cos();
    // The weight at which a centroid that starts after `before` must end: one step on, by rotation.
    let limit_after = |before: f64| {
        let (across, up) = (total - 2.0 * before, 2.0 * (before * (total - before)).sqrt());
        if across <= -total * cosine { total } else { (total - across * cosine + up * sine) / 2.0 }
    };
    let ends = own
        .first()
        .into_iter()
        .chain(own.last())
        .map(|own| own.mean)
        .chain(more.first().into_iter().chain(more.last()).map(|more| centroid(more).mean));
    let widest_gap = ends.clone().fold(f64::MIN, f64::max) / GAPS as f64
        - ends.fold(f64::MAX, f64::min) / GAPS as f64;
    let (mut own_at, mut more_at, mut count) = (0, 0, 0);
    let (mut before, mut limit, mut sum, mut weight, mut first, mut last) =
        (0.0, -1.0, 0.0, 0.0, 0.0, 0.0);
    let end = Centroid { mean: f64::INFINITY, weight: f64::INFINITY };
    for _ in 0..=own.len() + more.len() {
        let (left, right) =
            (own.get(own_at).copied().unwrap_or(end), more.get(more_at).map_or(end, &centroid));
        let takes_own = left.mean <= right.mean;
        let next = std::hint::select_unpredictable(takes_own, left, right);
        (own_at, more_at) = (own_at + usize::from(takes_own), more_at + usize::from(!takes_own));
        if (before + weight + next.weight > limit || next.mean - last > widest_gap)
            && (count < MAX_CENTROIDS - 1 || next.weight == end.weight)
        {
            // Held between its members, so that rounding or overflow cannot disorder the means.
            out[count] = Centroid { mean: f64::min(f64::max(sum / weight, first), last), weight };
            count += usize::from(weight > 0.0);
            before += weight;
            (limit, sum, weight, first) = (limit_after(before), 0.0, 0.0, next.mean);
        }
        (sum, weight, last) = (sum + next.mean * next.weight, weight + next.weight, next.mean);
    }
    &out[..count]
}
