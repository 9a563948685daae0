//! One thread's best N rows so far. Most later rows lose to the Nth at one comparison.

use cupful_column::{Batch, BatchBuilder, DataType, Result, Vector};
use cupful_spill::Workspace;

use crate::ranges::RangeRouter;
use crate::{SortKey, sorted_rows};

pub(crate) struct Top {
    count: usize,
    rows: BatchBuilder,
    /// Routes the rows that can still make it to range zero.
    cutoff: Option<RangeRouter>,
}

impl Top {
    pub fn new(space: &Workspace, types: &[DataType], count: usize) -> Self {
        Self { count: count.max(1), rows: BatchBuilder::new(&space.pool, types), cutoff: None }
    }

    pub fn used_bytes(&self) -> usize {
        self.rows.used_bytes() + self.rows.rows() * 20
    }

    pub fn push(&mut self, space: &Workspace, keys: &[SortKey], batch: &Batch) -> Result<()> {
        match &self.cutoff {
            Some(cutoff) => self.rows.append(&cutoff.first_range(space, batch)?)?,
            None => self.rows.append(batch)?,
        }
        self.trim(space, keys)
    }

    fn trim(&mut self, space: &Workspace, keys: &[SortKey]) -> Result<()> {
        if self.rows.rows() / 2 < self.count {
            return Ok(());
        }
        let (pool, all) = (&space.pool, self.rows.finish());
        let order =
            sorted_rows(pool, &Vector::flatten_all(pool, all.columns())?, all.rows(), keys)?;
        self.cutoff =
            Some(RangeRouter::at_rows(pool, keys, &all, &order[self.count - 1..self.count])?);
        self.rows.append(&all.take(pool, &order[..self.count])?)
    }

    /// The rows kept, in no particular order.
    pub fn finish(mut self) -> Batch {
        self.rows.finish()
    }
}
