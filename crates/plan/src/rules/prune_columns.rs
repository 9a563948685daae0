//! Drops the columns that nothing reads, so that they are never computed, converted or stored.

use std::collections::BTreeSet;

use cupful_expr::ColumnId;

use crate::{Node, Plan};

pub fn apply(plan: &mut Plan, wanted: &[ColumnId]) {
    prune(plan, &mut wanted.iter().copied().collect());
}

/// Ids are unique, so one set serves the whole plan if readers are visited before what they read.
fn prune(plan: &mut Plan, used: &mut BTreeSet<ColumnId>) {
    match &mut plan.node {
        Node::Project(exprs) => {
            exprs.retain(|(id, _)| used.contains(id));
            if exprs.iter().all(|(id, expr)| expr.as_column() == Some(*id)) {
                *plan = plan.inputs[0].take();
                return prune(plan, used);
            }
        }
        Node::Join { mark: Some(mark), .. } if !used.contains(mark) => {
            *plan = plan.inputs[0].take();
            return prune(plan, used);
        }
        Node::Aggregate { keys, aggregates } => {
            aggregates.retain(|(id, _)| used.contains(id));
            if !keys.iter().all(|(_, key)| key.is_constant()) {
                keys.retain(|(id, key)| used.contains(id) || !key.is_constant());
            }
        }

        Node::Window { windows, .. } => {
            windows.retain(|(id, _)| used.contains(id));
            if windows.is_empty() {
                *plan = plan.inputs[0].take();
                return prune(plan, used);
            }
        }
        Node::Union(columns) => columns.retain(|(column, _)| used.contains(&column.id)),
        Node::Shared { columns, .. } => columns.retain(|(column, _)| used.contains(&column.id)),
        _ => {}
    }
    used.extend(plan.node.columns_read());
    if let Node::Scan { columns, .. } = &mut plan.node {
        columns.retain(|(column, _)| used.contains(&column.id));
    }
    plan.inputs.iter_mut().rev().for_each(|input| prune(input, used));
}
