//! Limit nodes, and the ways of reaching their rows with less work, or with more threads.

use cupful_column::Result;
use cupful_pipeline::{Limit, Pipeline};
use cupful_plan::{Column, Node, Plan, Source};
use cupful_spill::Partition;

use crate::interpreter::{Advice, Interpreter, types_of};

/// So many batches, if they are easy to come by, are passed on by one thread.
const MAX_SERIAL_BATCHES: usize = 24;
/// More than this is not stored for the sake of threads, since it would need a disk that the query otherwise does not.
const MAX_STORED_BYTES: u64 = 1 << 30;

/// A preview tries so many rows for each that is wanted, and at least a quarter of a batch.
const TRIED_PER_RESULT: u64 = 16;

impl Interpreter<'_> {
    /// The first `rows` rows of large joins, if the start of one table gives enough. Otherwise both
    /// sides would be partitioned whole before any came out.
    fn preview(&mut self, plan: &Plan, rows: u64, wanted: &[Column]) -> Result<Option<Partition>> {
        let context = self.context;
        let is_read_once = |node: &Node| match node {
            Node::Scan { source: Source::Stored(_), .. } => false,
            Node::Scan { source: Source::Exchange(_), .. } => true,
            Node::Scan { source, .. } => !source.is_portable(self.storage),
            _ => false,
        };
        // A profile is of the plan's own nodes, which a trial does not run.
        if context.profile().is_some() || context.tuning.skips_optimizer {
            return Ok(None);
        }
        let tried = (rows * TRIED_PER_RESULT).max(context.tuning.batch_rows as u64 / 4);
        let Some(trial) = plan.preview(tried).filter(|_| !plan.any(&is_read_once)) else {
            return Ok(None);
        };
        let found = self.columns(&trial, wanted)?.leading(context, &types_of(wanted), rows)?;
        Ok((found.rows() >= rows).then_some(found))
    }
    pub fn limit(
        &mut self,
        input: &Plan,
        limit: Option<u64>,
        offset: u64,
        wanted: &[Column],
    ) -> Result<Pipeline> {
        let (context, end) = (self.context, limit.unwrap_or(u64::MAX).saturating_add(offset));
        let is_long = end > (MAX_SERIAL_BATCHES * context.tuning.batch_rows) as u64;
        if offset == 0
            && !is_long
            && end > 0
            && let Some(rows) = self.preview(input, end, wanted)?
        {
            return Ok(Pipeline::from_partitions(context, vec![rows]).between(context, 0..end));
        }
        let mut is_search = false;
        match &input.below_projections().node {
            Node::Aggregate { aggregates, .. } if aggregates.is_empty() && limit.is_some() => {
                self.advice = Some(Advice::SomeGroups(end));
            }
            Node::Scan { filters, .. } => is_search = !filters.is_empty(),
            node => is_search = matches!(node, Node::Filter(_) | Node::Join { .. }),
        }
        let (rows, types) = (self.columns(input, wanted)?, types_of(wanted));
        if is_long && rows.is_counted() {
            return Ok(rows.between(context, offset..end));
        }
        if limit.is_none() && !rows.is_serial() {
            return Ok(rows.after(context, offset));
        }
        let row_bytes: usize = types.iter().map(|data_type| data_type.width()).sum();
        let is_storable = (1..=MAX_STORED_BYTES / row_bytes.max(1) as u64).contains(&end);
        if (is_search || is_long) && is_storable && context.threads() > 1 {
            let leading = rows.leading(context, &types, end)?;
            return Ok(
                Pipeline::from_partitions(context, vec![leading]).between(context, offset..end)
            );
        }
        Ok(rows.then(Limit::new(&context.pool, offset, limit)))
    }
}
