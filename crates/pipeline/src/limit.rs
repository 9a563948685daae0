//! Keeps a stretch of the rows, and stops the source once it has them.

use cupful_column::{Batch, Pool, Result};

use crate::{Operator, Stage};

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
        let skipped = self.to_skip.min(batch.rows() as u64);
        let kept = self.to_keep.min(batch.rows() as u64 - skipped);
        self.to_skip -= skipped;
        self.to_keep -= kept;
        self.output = Some(batch.slice(&self.pool, skipped as usize..(skipped + kept) as usize)?);
        Ok(())
    }

    fn pull(&mut self) -> Result<Option<Batch>> {
        Ok(self.output.take())
    }

    fn is_satisfied(&self) -> bool {
        self.to_keep == 0
    }
}
