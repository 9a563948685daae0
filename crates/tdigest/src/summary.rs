//! A finished digest: its quantiles, and its stored form.

use bytemuck::{Pod, Zeroable};

use crate::{Centroid, MAX_CENTROIDS};

const VERSION: u64 = 1;

/// What centroids cannot tell: the exact ends, and how many values were not finite.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Outliers {
    least: f64,
    most: f64,
    /// Of negative infinity, infinity and NaN, which is the order that they rank in.
    counts: [f64; 3],
}

impl Default for Outliers {
    fn default() -> Self {
        Self { least: f64::INFINITY, most: f64::NEG_INFINITY, counts: [0.0; 3] }
    }
}

impl Outliers {
    /// Takes note of a value. Returns whether it is finite, and so belongs in a centroid.
    #[inline(always)]
    pub fn observe(&mut self, value: f64) -> bool {
        if !(value >= self.least && value <= self.most) {
            if !value.is_finite() {
                self.counts[if value.is_nan() { 2 } else { usize::from(value > 0.0) }] += 1.0;
                return false;
            }
            (self.least, self.most) = (self.least.min(value), self.most.max(value));
        }
        true
    }

    pub fn merge(&mut self, other: &Self) {
        (self.least, self.most) = (self.least.min(other.least), self.most.max(other.most));
        self.counts.iter_mut().zip(other.counts).for_each(|(count, other)| *count += other);
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Summary<'a> {
    pub outliers: Outliers,
    /// In order of their means.
    pub centroids: &'a [Centroid],
}

fn between(low: f64, high: f64, weight: f64) -> f64 {
    match high - low {
        _ if weight == 0.0 || low == high => low,
        gap if gap.is_finite() => (low + gap * weight).min(high),
        _ => low * (1.0 - weight) + high * weight,
    }
}

impl<'a> Summary<'a> {
    /// The estimate at `fraction`, from 0 to 1, interpolated as `quantile_cont` is. `None` if there are no values.
    pub fn quantile(&self, fraction: f64) -> Option<f64> {
        let Outliers { least, most, counts: [below, above, not_numbers] } = self.outliers;
        let finite: f64 = self.centroids.iter().map(|centroid| centroid.weight).sum();
        let target = (below + finite + above + not_numbers - 1.0) * fraction.clamp(0.0, 1.0);
        // The curve runs through these ranks and values. A centroid's mean is at its middle rank.
        let run = |first: f64, count: f64, value: f64| {
            [(first, value), (first + count - 1.0, value)].into_iter().filter(move |_| count > 0.0)
        };
        let middles = self.centroids.iter().scan(below, |first, centroid| {
            Some((
                std::mem::replace(first, *first + centroid.weight) + (centroid.weight - 1.0) / 2.0,
                centroid.mean,
            ))
        });
        let points = run(0.0, below, f64::NEG_INFINITY)
            .chain(run(below, finite.min(1.0), least))
            .chain(middles)
            .chain(run(below + finite - 1.0, finite.min(1.0), most))
            .chain(run(below + finite, above, f64::INFINITY))
            .chain(run(below + finite + above, not_numbers, f64::NAN));
        let mut previous = None;
        for (rank, value) in points {
            if let Some((low_rank, low)) = previous.filter(|_| rank > target) {
                return Some(between(low, value, (target - low_rank) / (rank - low_rank)));
            }
            previous = Some((rank, value));
        }
        previous.map(|(_, value)| value)
    }

    /// The size of the stored form: a version, the outliers, then the centroids, all as little-endian words.
    pub fn stored_bytes(&self) -> usize {
        8 + size_of::<Outliers>() + size_of_val(self.centroids)
    }

    /// `out` must be [`Self::stored_bytes`] long.
    pub fn store(&self, out: &mut [u8]) {
        const { assert!(cfg!(target_endian = "little")) };
        let (header, centroids) = out.split_at_mut(8 + size_of::<Outliers>());
        header[..8].copy_from_slice(&VERSION.to_le_bytes());
        header[8..].copy_from_slice(bytemuck::bytes_of(&self.outliers));
        centroids.copy_from_slice(bytemuck::cast_slice(self.centroids));
    }

    /// `None` unless the bytes are a stored digest.
    pub fn load(bytes: &'a [u8]) -> Option<Self> {
        let (outliers, centroids) =
            bytes.strip_prefix(&VERSION.to_le_bytes())?.split_at_checked(size_of::<Outliers>())?;
        let centroids: &[Centroid] = bytemuck::try_cast_slice(centroids).ok()?;
        let is_sound = centroids.len() <= MAX_CENTROIDS
            && centroids.iter().all(|centroid| {
                { centroid.mean }.is_finite() && (1.0..1e30).contains(&{ centroid.weight })
            })
            && centroids.is_sorted_by(|left, right| { left.mean } <= { right.mean });
        is_sound.then(|| Self { outliers: bytemuck::pod_read_unaligned(outliers), centroids })
    }
}
