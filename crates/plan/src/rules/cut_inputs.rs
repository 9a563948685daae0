//! Repeats a limit or top-N further down: on the left of a join that keeps every left row, and in the parts of a union.

use cupful_expr::{ColumnId, Expr};
use cupful_join::JoinKind;

use super::push_filters::substituted;
use crate::{Node, Order, Plan};

/// An input is cut only if it has so many rows for each that is wanted, and is not tiny.
const LEAST_ROWS_PER_RESULT: f64 = 64.0;
const LEAST_ROWS: f64 = 5000.0;
/// A smaller right side is soon built, and then the left streams past it, in order, only until there are enough rows.
const LEAST_RIGHT_ROWS: f64 = 250_000.0;

pub fn apply(plan: &mut Plan) {
    plan.for_each(&mut |plan| {
        // A join may order fewer rows differently, so with an offset, pages of its result would overlap.
        if let Node::Limit { limit: Some(rows), offset: 0 } = plan.node {
            sink(&mut plan.inputs[0], &[], rows)
        }
    });
}

/// Only the first `rows` of `plan` in this order are wanted.
fn sink(plan: &mut Plan, order: &[Order], rows: u64) {
    match &plan.node {
        Node::Project(computed) => {
            if let Some(order) = in_terms_of(computed, order) {
                sink(&mut plan.inputs[0], &order, rows)
            }
        }
        Node::Sort { order: own, .. } if order.is_empty() => sink(&mut plan.inputs[0], own, rows),
        Node::Join { kind: JoinKind::Left | JoinKind::Mark, .. }
            if !order.is_empty() || plan.inputs[1].estimated_rows() >= LEAST_RIGHT_ROWS =>
        {
            let left = &mut plan.inputs[0];
            let passed =
                Vec::from_iter(left.columns().iter().map(|column| (column.id, column.expr())));
            if let Some(order) = in_terms_of(&passed, order) {
                cut(left, order, rows)
            }
        }
        // The gain is in what a top-N of its own lets a scan skip.
        Node::Union(columns) if !order.is_empty() => {
            for (index, part) in plan.inputs.iter_mut().enumerate() {
                let passed = Vec::from_iter(columns.iter().map(|(column, sources)| {
                    (column.id, Expr::column(sources[index], column.data_type))
                }));
                if let Some(order) = in_terms_of(&passed, order)
                    && part.scanned_column(&order[0].expr).is_some()
                {
                    cut(part, order, rows)
                }
            }
        }
        _ => {}
    }
}

fn in_terms_of(computed: &[(ColumnId, Expr)], order: &[Order]) -> Option<Vec<Order>> {
    let below = |key: &Order| {
        let expr = substituted(&mut vec![key.expr.clone()], computed).pop()?;
        (!expr.is_volatile()).then_some(Order { expr, ..*key })
    };
    order.iter().map(below).collect()
}

fn cut(plan: &mut Plan, order: Vec<Order>, rows: u64) {
    if plan.estimated_rows() >= (rows as f64 * LEAST_ROWS_PER_RESULT).max(LEAST_ROWS) {
        if !order.is_empty() {
            *plan = plan.take().then(Node::Sort { order, limit: Some(rows) });
        }
        *plan = plan.take().then(Node::Limit { limit: Some(rows), offset: 0 });
    }
}
