//! Keeps a stretch of the rows: of any source with one thread, and of stored rows with all.

use std::ops::Range;
use std::sync::Arc;

use cupful_column::{Batch, Pool, Result};
use cupful_spill::{Partition, Workspace};

use crate::{Operator, Pipeline, Stage};

impl Pipeline {
    /// Those of these rows that the partition has.
    pub fn from_rows(space: &Arc<Workspace>, partition: &Partition, rows: Range<u64>) -> Self {
        let expected_rows = rows.end.min(partition.rows()).saturating_sub(rows.start);
        let readers = expected_rows.div_ceil(space.tuning.batch_rows as u64) as usize;
        let (pool, mut scan, mut position) = (space.pool.clone(), partition.scan(space), 0);
        let next = move || {
            let stretch = if position < rows.end { scan.claim_stretch(0)? } else { None };
            Ok(stretch.map(|(count, mut reader)| {
                let first = rows.start.max(position);
                let kept = rows.end.min(position + count).saturating_sub(first);
                let mut limit = Limit::new(&pool, first - position, Some(kept));
                position += count;
                move || match limit.is_satisfied() {
                    true => Ok(None),
                    false => reader.next_batch()?.map(|batch| limit.trim(&batch)).transpose(),
                }
            }))
        };
        let mut pipeline = Self::from_generators(readers, next);
        pipeline.expected_rows = expected_rows;
        pipeline
    }
}

/// Stops the source once it has its rows.
#[derive(Clone)]
pub struct Limit {
    pool: Pool,
    to_skip: u64,
    to_keep: u64,
    output: Option<Batch>,
}

impl Limit {
    pub fn new(pool: &Pool, offset: u64, limit: Option<u64>) -> Self {
        Self {
            pool: pool.clone(),
            to_skip: offset,
            to_keep: limit.unwrap_or(u64::MAX),
            output: None,
        }
    }

    fn trim(&mut self, batch: &Batch) -> Result<Batch> {
        let skipped = self.to_skip.min(batch.rows() as u64);
        let kept = self.to_keep.min(batch.rows() as u64 - skipped);
        self.to_skip -= skipped;
        self.to_keep -= kept;
        batch.slice(&self.pool, skipped as usize..(skipped + kept) as usize)
    }
}

impl Stage for Limit {
    fn is_serial(&self) -> bool {
        true
    }

    fn operator(&self) -> Result<Box<dyn Operator>> {
        Ok(Box::new(self.clone()))
    }
}

impl Operator for Limit {
    fn push(&mut self, batch: Batch) -> Result<()> {
        self.output = Some(self.trim(&batch)?);
        Ok(())
    }

    fn pull(&mut self) -> Result<Option<Batch>> {
        Ok(self.output.take())
    }

    fn is_satisfied(&self) -> bool {
        self.to_keep == 0
    }
}
