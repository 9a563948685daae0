//! Answers a small limit over large joins from the first rows of their largest table, if those give enough.
//!
//! Otherwise both sides would be partitioned whole before the first row came out.

use cupful_column::Result;
use cupful_join::JoinKind;
use cupful_plan::{Column, Node, Plan, Source};
use cupful_spill::Partition;

use crate::interpreter::{Interpreter, types_of};

/// So many rows are tried for each that is wanted, and at least a batch.
const TRIED_PER_RESULT: u64 = 16;
/// A side is large if it has so many times the rows that are tried. A smaller one is just built and streamed past.
const LEAST_LARGE_RATIO: f64 = 64.0;

impl Interpreter<'_> {
    /// At least `rows` rows of `plan`.
    pub fn preview(
        &mut self,
        plan: &Plan,
        rows: u64,
        wanted: &[Column],
    ) -> Result<Option<Partition>> {
        let context = self.context;
        let is_unfit = |node: &Node| match node {
            Node::Scan { source: Source::Stored(_), .. } => false,
            Node::Scan { source: Source::Exchange(_), .. } => true,
            Node::Scan { source, .. } => !source.is_portable(self.storage),
            node => !matches!(node, Node::Project(_) | Node::Join { .. }),
        };
        // A profile is of the plan's own nodes, which a trial does not run.
        if context.profile().is_some() || context.tuning.skips_optimizer || plan.any(&is_unfit) {
            return Ok(None);
        }
        let tried = rows.saturating_mul(TRIED_PER_RESULT).max(context.tuning.batch_rows as u64);
        let mut trial = plan.clone();
        if trial.is_volatile() || !shorten(&mut trial, tried, false) {
            return Ok(None);
        }
        let found = self.columns(&trial, wanted)?.leading(context, &types_of(wanted), rows)?;
        Ok((found.rows() >= rows).then_some(found))
    }
}

/// Cuts one scan short, in such a way that every row that still comes out is right. False if that would not help.
fn shorten(plan: &mut Plan, tried: u64, meets_large: bool) -> bool {
    let is_large = |plan: &Plan| plan.estimated_rows() >= tried as f64 * LEAST_LARGE_RATIO;
    let side = match plan.node {
        Node::Project(_) => return shorten(&mut plan.inputs[0], tried, meets_large),
        Node::Scan { .. } if meets_large && is_large(plan) => {
            *plan = plan.take().then(Node::Limit { limit: Some(tried), offset: 0 });
            return true;
        }
        Node::Join { kind: JoinKind::Inner, .. } => {
            usize::from(plan.inputs[1].estimated_rows() > plan.inputs[0].estimated_rows())
        }
        Node::Join { kind: JoinKind::Left | JoinKind::Semi, .. } => 0,
        _ => return false,
    };
    let meets_large = meets_large || is_large(&plan.inputs[1 - side]);
    shorten(&mut plan.inputs[side], tried, meets_large)
}
