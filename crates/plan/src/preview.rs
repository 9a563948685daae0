//! A trial plan that may give the first rows of large joins from the start of one table.

use cupful_join::JoinKind;

use crate::rules::cut_inputs::{first_rows, in_terms_of, within};
use crate::{Node, Order, Plan};

/// A side is large if it has so many times the rows that are tried. A smaller one is just built and streamed past.
const LEAST_LARGE_RATIO: f64 = 256.0;

impl Plan {
    /// A copy that reads `tried` rows of one table. What it gives is right, and if sorted, comes before all
    /// that it misses. `None` if that would not help, or if a failed trial would have cost more than scans.
    pub fn preview(&self, tried: u64) -> Option<Self> {
        let is_costly =
            |node: &Node| !matches!(node, Node::Scan { .. } | Node::Project(_) | Node::Join { .. });
        let top = self.below_projections();
        let joins = if let Node::Sort { .. } = top.node { &top.inputs[0] } else { top };
        let mut trial = (!joins.any(&is_costly)).then(|| self.clone())?;
        (!trial.is_volatile() && shorten(&mut trial, &[], tried, false).is_some()).then_some(trial)
    }
}

fn shorten(plan: &mut Plan, order: &[Order], tried: u64, meets_large: bool) -> Option<()> {
    let is_large = |plan: &Plan| plan.estimated_rows() >= tried as f64 * LEAST_LARGE_RATIO;
    let sides: &[usize] = match &plan.node {
        Node::Sort { order, .. } => return shorten(&mut plan.inputs[0], order, tried, meets_large),
        Node::Project(computed) => {
            let order = in_terms_of(computed, order)?;
            return shorten(&mut plan.inputs[0], &order, tried, meets_large);
        }
        Node::Scan { .. } if meets_large && is_large(plan) => {
            *plan = first_rows(plan.take(), order.to_vec(), tried);
            return Some(());
        }
        Node::Join { kind: JoinKind::Inner, .. } => {
            let [left, right] = [0, 1].map(|side| plan.inputs[side].estimated_rows());
            if right > left { &[1, 0] } else { &[0, 1] }
        }
        Node::Join { kind: JoinKind::Left | JoinKind::Semi, .. } => &[0],
        _ => return None,
    };
    let side = *sides.iter().find(|&&side| within(&plan.inputs[side], order))?;
    let meets_large = meets_large || is_large(&plan.inputs[1 - side]);
    shorten(&mut plan.inputs[side], order, tried, meets_large)
}
