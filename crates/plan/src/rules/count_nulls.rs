//! Answers `count` and `IS NULL` from a table's statistics, so that the column need not be read.

use cupful_aggregate::Function;
use cupful_column::Value;
use cupful_expr::Expr;

use crate::{Column, Node, Plan};

pub fn apply(plan: &mut Plan) {
    plan.inputs.iter_mut().for_each(apply);
    let [input] = &plan.inputs[..] else {
        if let Node::Scan { source, columns, filters } = &mut plan.node {
            filters.retain(|filter| match filter.as_call() {
                Some(("is_not_null", [arg])) => {
                    !is_full(field_of(columns, arg).and_then(|field| source.counts(field)))
                }
                _ => true,
            });
        }
        return;
    };
    for expr in plan.node.exprs_mut() {
        expr.replace(&mut |part| match part.as_call()? {
            (name @ ("is_null" | "is_not_null"), [arg]) if is_full(counts(input, arg)) => {
                Some(Expr::literal(name == "is_not_null"))
            }
            _ => None,
        });
    }
    let Node::Aggregate { keys, aggregates } = &mut plan.node else { return };
    let has_all_rows = keys.is_empty()
        && matches!(&input.below_projections().node, Node::Scan { filters, .. } if filters.is_empty());
    let mut known = Vec::new();
    aggregates.retain_mut(|(id, call)| {
        if call.function != Function::Count || call.distinct {
            return true;
        }
        if let [arg] = &call.args[..]
            && let Some((values, _)) = counts(input, arg).filter(|_| has_all_rows)
        {
            known.push((*id, Expr::typed_literal(call.data_type(), Value::Integer(values.into()))));
            return false;
        }
        call.args.retain(|arg| !is_full(counts(input, arg)));
        true
    });
    *plan = plan.take().with_columns(known);
}

fn field_of(columns: &[(Column, usize)], expr: &Expr) -> Option<usize> {
    columns.iter().find(|(column, _)| expr.as_column() == Some(column.id)).map(|(_, field)| *field)
}

/// [`crate::Source::counts`], if `expr` is a copy of a scanned column.
pub(super) fn counts(input: &Plan, expr: &Expr) -> Option<(u64, u64)> {
    let (Node::Scan { source, columns, .. }, column) = input.scanned_column(expr)? else {
        return None;
    };
    source.counts(field_of(columns, &column.expr())?)
}

fn is_full(counts: Option<(u64, u64)>) -> bool {
    counts.is_some_and(|(values, rows)| values == rows)
}
