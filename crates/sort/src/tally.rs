//! Bounds a top-N that is too large for memory. Once the first ranges hold N rows, no later one needs more.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cupful_column::{Batch, Buffer, Result};
use cupful_spill::{Router, Workspace};
use parking_lot::Mutex;

use crate::ranges::RangeRouter;

/// Counts the rows that it routes. Each must be routed once, and kept.
pub(crate) struct Tally {
    ranges: RangeRouter,
    limit: u64,
    counts: Mutex<Vec<u64>>,
    last_needed: AtomicUsize,
}

/// One thread's bound, and the range that it ends.
#[derive(Default)]
pub(crate) struct Cutoff(Option<(usize, RangeRouter)>);

impl Tally {
    pub fn new(ranges: RangeRouter, limit: u64) -> Self {
        let count = ranges.fan_out();
        Self { ranges, limit, counts: Mutex::new(vec![0; count]), last_needed: (count - 1).into() }
    }

    /// The rows that can still make it.
    pub fn contenders(
        &self,
        space: &Workspace,
        cutoff: &mut Cutoff,
        batch: Batch,
    ) -> Result<Batch> {
        let last = self.last_needed.load(Relaxed);
        if last + 1 < self.fan_out() && cutoff.0.as_ref().is_none_or(|(range, _)| last < *range) {
            cutoff.0 = Some((last, self.ranges.joined_up_to(&space.pool, last)?));
        }
        match &cutoff.0 {
            Some((_, bound)) => bound.first_range(space, &batch),
            None => Ok(batch),
        }
    }
}

impl Router for Tally {
    fn fan_out(&self) -> usize {
        self.ranges.fan_out()
    }

    fn route(&self, space: &Workspace, batch: &Batch) -> Result<Buffer<u32>> {
        let targets = self.ranges.route(space, batch)?;
        let mut added = Buffer::<u32>::zeroed(&space.pool, self.fan_out())?;
        targets.iter().for_each(|&range| added[range as usize] += 1);
        let mut total = 0;
        let enough = self.counts.lock().iter_mut().zip(added.iter()).position(|(count, &added)| {
            *count += u64::from(added);
            total += *count;
            total >= self.limit
        });
        self.last_needed.fetch_min(enough.unwrap_or(usize::MAX), Relaxed);
        Ok(targets)
    }
}
