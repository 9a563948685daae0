//! Limit nodes, and the ways of reaching their rows with less work.

use cupful_column::Result;
use cupful_pipeline::{Limit, Pipeline};
use cupful_plan::{Column, Node, Plan};

use crate::interpreter::{Advice, Interpreter, types_of};

/// More rows than this are passed on as they are found, by one thread, and not stored first.
const MAX_SEARCHED_ROWS: u64 = 100_000;

impl Interpreter<'_> {
    pub fn limit(
        &mut self,
        input: &Plan,
        limit: Option<u64>,
        mut offset: u64,
        wanted: &[Column],
    ) -> Result<Pipeline> {
        let (context, end) = (self.context, limit.unwrap_or(u64::MAX).saturating_add(offset));
        let mut is_search = false;
        match &input.below_projections().node {
            Node::Scan { source, filters, .. } if filters.is_empty() && offset > 0 => {
                let (rest, skipped) = source.skip(self.storage, offset)?;
                (self.advice, offset) = (Some(Advice::Instead(rest)), offset - skipped);
            }
            Node::Aggregate { aggregates, .. } if aggregates.is_empty() && limit.is_some() => {
                self.advice = Some(Advice::SomeGroups(end));
            }
            Node::Scan { filters, .. } => is_search = !filters.is_empty(),
            node => is_search = matches!(node, Node::Filter(_) | Node::Join { .. }),
        }
        let mut rows = self.columns(input, wanted)?;
        if is_search && (1..=MAX_SEARCHED_ROWS).contains(&end) {
            rows = Pipeline::from_partitions(
                context,
                vec![rows.leading(context, &types_of(wanted), end)?],
            );
        }
        Ok(rows.then(Limit::new(&context.pool, offset, limit)))
    }
}
