//! Repeats a limit or top-N further down: on the left of a join that keeps every left row, in the parts of a union,
//! and below windows that look only a little ahead.

use cupful_expr::{ColumnId, Expr};
use cupful_join::JoinKind;
use cupful_window::{Bound, Ranking, Units, WindowFunction};

use super::push_filters::substituted;
use crate::{Node, Order, Plan, WindowCall};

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
            if (!order.is_empty() || plan.inputs[1].estimated_rows() >= LEAST_RIGHT_ROWS)
                && within(&plan.inputs[0], order) =>
        {
            cut(&mut plan.inputs[0], order.to_vec(), rows)
        }
        Node::Window { key, windows, .. }
            if key.partition.is_empty()
                && (order.is_empty() || order == key.order)
                && within(&plan.inputs[0], &key.order) =>
        {
            let most = |most: u64, (_, call): &(_, _)| Some(most.max(rows_ahead(call)?));
            if let Some(ahead) = windows.iter().try_fold(0, most) {
                cut(&mut plan.inputs[0], key.order.clone(), rows.saturating_add(ahead))
            }
        }
        // The gain is in what a top-N of its own lets a scan skip.
        Node::Union(columns) if !order.is_empty() => {
            for (index, part) in plan.inputs.iter_mut().enumerate() {
                let passed = Vec::from_iter(columns.iter().map(|(column, sources)| {
                    (column.id, Expr::column(sources[index], column.data_type))
                }));
                if let Some(order) = in_terms_of(&passed, order)
                    && within(part, &order)
                    && part.scanned_column(&order[0].expr).is_some()
                {
                    cut(part, order, rows)
                }
            }
        }
        _ => {}
    }
}

/// How many of the rows after its own a value depends on, if there is a limit.
fn rows_ahead(call: &WindowCall) -> Option<u64> {
    let ahead = match (&call.function, &call.frame.start, &call.frame.end) {
        (WindowFunction::Ranking(Ranking::RowNumber | Ranking::Rank | Ranking::DenseRank), ..) => 0,
        (WindowFunction::Ranking(_), ..) => return None,
        (&WindowFunction::Shift { rows, ignore_nulls }, ..) => {
            (rows <= 0 || !ignore_nulls).then_some(rows)?
        }
        (_, Bound::Unbounded | Bound::Offset(Units::Rows, _), &Bound::Offset(Units::Rows, end)) => {
            end
        }
        _ => return None,
    };
    Some(ahead.max(0) as u64)
}

/// Whether `plan` alone can be put in this order.
pub(crate) fn within(plan: &Plan, order: &[Order]) -> bool {
    let columns = plan.column_ids();
    order.iter().all(|key| !key.expr.is_volatile() && key.expr.columns().is_subset(&columns))
}

pub(crate) fn in_terms_of(computed: &[(ColumnId, Expr)], order: &[Order]) -> Option<Vec<Order>> {
    let below = |key: &Order| {
        let expr = substituted(&mut vec![key.expr.clone()], computed).pop()?;
        Some(Order { expr, ..*key })
    };
    order.iter().map(below).collect()
}

fn cut(plan: &mut Plan, order: Vec<Order>, rows: u64) {
    if plan.estimated_rows() >= (rows as f64 * LEAST_ROWS_PER_RESULT).max(LEAST_ROWS) {
        *plan = first_rows(plan.take(), order, rows);
    }
}

pub(crate) fn first_rows(plan: Plan, order: Vec<Order>, rows: u64) -> Plan {
    let sorted =
        if order.is_empty() { plan } else { plan.then(Node::Sort { order, limit: Some(rows) }) };
    sorted.then(Node::Limit { limit: Some(rows), offset: 0 })
}
