//! A t-digest (Dunning and Ertl): a small, mergeable summary from which quantiles can be estimated.
//!
//! Values are gathered into centroids, which are kept small near the ends, where precision matters
//! most. Up to 100 values no two share one, so the answers are exact. [`TDigest`] owns its memory;
//! [`Summary`], [`absorb`] and [`compress`] work on memory that the caller provides.

mod absorb;
mod centroids;
mod summary;

pub use absorb::absorb;

pub use centroids::{Centroid, MAX_CENTROIDS, compress, sort_values};
pub use summary::{Outliers, Summary};

const BUFFERED_VALUES: usize = 1024;

#[derive(Clone, Debug, Default)]
pub struct TDigest {
    outliers: Outliers,
    centroids: Vec<Centroid>,
    buffer: Vec<f64>,
}

impl TDigest {
    pub fn add(&mut self, value: f64) {
        if self.outliers.observe(value) {
            self.buffer.push(value);
        }
        if self.buffer.len() == BUFFERED_VALUES {
            let left = absorb(&mut self.centroids, &mut self.buffer);
            self.buffer.truncate(left);
            if left > BUFFERED_VALUES / 3 {
                self.summary();
            }
        }
    }

    pub fn merge(&mut self, other: Summary<'_>) {
        self.summary();
        self.outliers.merge(&other.outliers);
        self.centroids = merged(&self.centroids, other.centroids, |&centroid| centroid);
    }

    /// The digest with all values so far taken in, ready to be asked, merged or stored.
    pub fn summary(&mut self) -> Summary<'_> {
        if !self.buffer.is_empty() {
            sort_values(&mut self.buffer);
            self.centroids = merged(&self.centroids, &self.buffer, |&value| Centroid::of(value));
            self.buffer.clear();
        }
        Summary { outliers: self.outliers, centroids: &self.centroids }
    }
}

fn merged<T>(own: &[Centroid], more: &[T], centroid: impl Fn(&T) -> Centroid) -> Vec<Centroid> {
    let mut out = [Centroid::of(0.0); MAX_CENTROIDS];
    compress(own, more, centroid, &mut out).to_vec()
}
