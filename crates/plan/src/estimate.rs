//! Rough sizes, to choose which side of a join to try first. The join itself goes by real sizes.

use cupful_join::JoinKind;

use crate::{Node, Plan};

const FILTER_SELECTIVITY: f64 = 0.4;
const ROWS_PER_GROUP: f64 = 8.0;

impl Plan {
    pub fn estimated_rows(&self) -> f64 {
        let input = |index: usize| self.inputs[index].estimated_rows();
        let filtered =
            |rows: f64, conditions: usize| rows * FILTER_SELECTIVITY.powi(conditions.min(3) as i32);
        match &self.node {
            Node::Scan { source, filters, .. } => {
                filtered(source.estimated_rows() as f64, filters.len())
            }
            Node::Values { rows, .. } => rows.len() as f64,
            Node::Shared { estimated_rows, .. } => *estimated_rows as f64,
            Node::Filter(conditions) => filtered(input(0), conditions.len()),
            Node::Aggregate { keys, .. } if keys.is_empty() => 1.0,
            Node::Aggregate { keys, .. } => {
                input(0) / (ROWS_PER_GROUP / keys.len() as f64).max(1.0)
            }
            Node::Join { kind: JoinKind::Semi | JoinKind::Anti | JoinKind::Mark, .. } => input(0),
            Node::Join { conditions, .. } if conditions.is_empty() => input(0) * input(1),
            Node::Join { .. } => input(0).max(input(1)),
            Node::Limit { limit, .. } => input(0).min(limit.unwrap_or(u64::MAX) as f64),
            Node::Union(_) => (0..self.inputs.len()).map(input).sum(),
            Node::With { .. } => input(1),
            Node::Project(_) | Node::Asof { .. } | Node::Window { .. } | Node::Sort { .. } => {
                input(0)
            }
        }
    }
}
