//! Stops the input of a `DISTINCT` of which only some rows are wanted.

use std::sync::Arc;

use cupful_column::key::KeyTable;
use cupful_column::{Batch, DataType, MIB, Result};
use cupful_pipeline::{Context, Operator, Pipeline, Stage};
use cupful_spill::Workspace;

/// A thread whose keys take more stops counting them, and passes all rows on.
const MAX_TABLE_BYTES: usize = MIB;

/// Enough of the input to have `wanted` different rows, if it has so many.
pub fn first_keys(context: &Context, input: Pipeline, types: &[DataType], wanted: u64) -> Pipeline {
    let shared_bytes = (context.threads() * 2 * MAX_TABLE_BYTES).min(context.working_bytes() / 4);
    input.then(FirstKeys {
        space: Arc::clone(context),
        types: types.to_vec(),
        wanted,
        shared_bytes,
    })
}

struct FirstKeys {
    space: Arc<Workspace>,
    types: Vec<DataType>,
    wanted: u64,
    shared_bytes: usize,
}

impl Stage for FirstKeys {
    fn shared_bytes(&self) -> usize {
        self.shared_bytes
    }

    fn operator(&self) -> Result<Box<dyn Operator>> {
        let max_bytes = self.space.hold(MAX_TABLE_BYTES);
        let seen = Some(self.space.key_table(&self.types, max_bytes));
        Ok(Box::new(Counter { seen, max_bytes, missing: self.wanted, output: None }))
    }
}

struct Counter {
    seen: Option<KeyTable>,
    max_bytes: usize,
    missing: u64,
    output: Option<Batch>,
}

impl Operator for Counter {
    fn push(&mut self, batch: Batch) -> Result<()> {
        if let Some(seen) = &mut self.seen {
            let known = seen.len();
            seen.insert(batch.columns(), batch.rows())?;
            if seen.len() == known {
                return Ok(());
            }
            self.missing = self.missing.saturating_sub((seen.len() - known) as u64);
        }
        self.seen.take_if(|seen| seen.used_bytes() > self.max_bytes);
        self.output = Some(batch);
        Ok(())
    }

    fn pull(&mut self) -> Result<Option<Batch>> {
        Ok(self.output.take())
    }

    fn is_satisfied(&self) -> bool {
        self.missing == 0
    }
}
