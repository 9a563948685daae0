//! Makes a semi join of an inner join that could only repeat rows, where repeats do not matter.
//!
//! They do not below `DISTINCT`, `min` and the like, or in the rows that `IN` or `EXISTS` searches.

use std::collections::BTreeSet;

use cupful_expr::ColumnId;
use cupful_join::JoinKind;

use crate::{Node, Plan};

/// Unread columns must have been pruned.
pub fn apply(plan: &mut Plan, wanted: &[ColumnId]) {
    Readers { used: wanted.iter().copied().collect(), counted: BTreeSet::new() }.visit(plan, false);
}

/// What the nodes so far ask for. They are visited before what they read.
struct Readers {
    used: BTreeSet<ColumnId>,
    /// The shared plans whose repeats matter to some reading.
    counted: BTreeSet<usize>,
}

impl Readers {
    fn visit(&mut self, plan: &mut Plan, is_set: bool) {
        let is_steady = !plan.node.exprs_mut().iter().any(|expr| expr.is_volatile());
        if let Node::Join { kind: kind @ JoinKind::Inner, conditions, .. } = &mut plan.node
            && is_set
            && is_steady
            && !conditions.is_empty()
            && let Some(unread) =
                plan.inputs.iter().rposition(|input| input.column_ids().is_disjoint(&self.used))
        {
            *kind = JoinKind::Semi;
            plan.inputs.swap(unread, 1);
        }
        self.used.extend(plan.node.columns_read());
        if let Node::Shared { id, .. } = plan.node
            && !is_set
        {
            self.counted.insert(id);
        }
        for (index, input) in plan.inputs.iter_mut().enumerate().rev() {
            let is_set = match (&plan.node, index) {
                (Node::Aggregate { aggregates, .. }, _) => aggregates
                    .iter()
                    .all(|(_, call)| call.distinct || !call.function.counts_repeats()),
                (Node::Join { kind: JoinKind::Semi | JoinKind::Anti | JoinKind::Mark, .. }, 1) => {
                    true
                }
                (Node::With { id }, 0) => !self.counted.contains(id),
                (
                    Node::Join { .. }
                    | Node::Project(_)
                    | Node::Filter(_)
                    | Node::Union(_)
                    | Node::With { .. },
                    _,
                ) => is_set,
                _ => false,
            };
            self.visit(input, is_set && is_steady);
        }
    }
}
