//! Tells what is below a limit how many rows are wanted: a sort becomes a top-N, and recursion stops.
//! A filter on a rank is a limit for each partition, and a bare `EXISTS` is a limit of one.

use cupful_expr::{ColumnId, Expr};
use cupful_join::JoinKind;
use cupful_window::{Ranking, WindowFunction};

use crate::{Node, Plan, WindowCall};

pub fn apply(plan: &mut Plan) {
    plan.for_each(&mut |plan| {
        if let Node::Join {
            kind: JoinKind::Semi | JoinKind::Anti | JoinKind::Mark, conditions, ..
        } = &plan.node
            && conditions.is_empty()
        {
            plan.inputs[1] = plan.inputs[1].take().then(Node::Limit { limit: Some(1), offset: 0 });
        }
        if let Node::Limit { limit: Some(limit), offset } = plan.node {
            want(&mut plan.inputs[0], limit.saturating_add(offset));
        }
        if let (Node::Filter(conditions), [input]) = (&plan.node, &mut plan.inputs[..])
            && let Node::Window { windows, limit, .. } = &mut input.node
            && windows.iter().all(|(_, call)| counts_earlier_rows(call))
        {
            let bounds = |(id, _): &(ColumnId, _)| {
                conditions.iter().filter_map(|one| most_of(*id, one)).min()
            };
            *limit = windows.iter().filter_map(bounds).min();
        }
    });
}

/// Such a window is the same without the rows that come later.
fn counts_earlier_rows(call: &WindowCall) -> bool {
    matches!(call.function, WindowFunction::Ranking(Ranking::RowNumber | Ranking::Rank))
}

/// The greatest value of an integer column that the condition allows.
fn most_of(column: ColumnId, condition: &Expr) -> Option<u64> {
    let (bound, is_strict) = match condition.as_call()? {
        (name @ ("<" | "<=" | "="), [own, bound]) | (name @ (">" | ">=" | "="), [bound, own])
            if own.as_column() == Some(column) =>
        {
            (bound, !name.ends_with('='))
        }
        _ => return None,
    };
    u64::try_from(bound.as_literal()?.stored()? - i128::from(is_strict)).ok()
}

fn want(plan: &mut Plan, rows: u64) {
    match &mut plan.node {
        Node::Project(_) | Node::Union(_) => {
            plan.inputs.iter_mut().for_each(|input| want(input, rows))
        }
        Node::With { .. } => want(&mut plan.inputs[1], rows),
        Node::Sort { limit, .. } | Node::Recursive { limit, .. } => {
            *limit = Some(limit.unwrap_or(rows).min(rows))
        }
        _ => {}
    }
}
