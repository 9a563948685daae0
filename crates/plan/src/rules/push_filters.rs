//! Moves each condition as far down as it can go: into joins, and at best into scans.

use std::collections::{BTreeSet, HashMap};

use cupful_column::Result;
use cupful_expr::{ColumnId, Expr};
use cupful_join::JoinKind;

use super::implications::{either, implied, rejects_nulls, said_of_partners, without_common_nulls};
use crate::{Node, Plan};

/// `plan`, filtered by `conditions`.
pub fn apply(mut plan: Plan, mut conditions: Vec<Expr>) -> Result<Plan> {
    let mut below = vec![Vec::new(); plan.inputs.len()];
    match &mut plan.node {
        Node::Filter(own) => {
            // The inner conditions go first, since they may be guarding the outer ones.
            let (volatile, own): (Vec<_>, Vec<_>) =
                own.drain(..).flat_map(Expr::into_conjuncts).partition(Expr::is_volatile);
            return Ok(apply(plan.inputs.remove(0), own.into_iter().chain(conditions).collect())?
                .filter(volatile));
        }
        Node::Scan { filters, .. } => {
            for condition in conditions.drain(..) {
                let condition =
                    if condition.is_constant() { condition.folded() } else { condition };
                let is_needed = !filters.contains(&condition) && condition != Expr::literal(true);
                filters.extend(is_needed.then_some(condition));
            }
        }
        Node::Project(exprs) => below[0] = substituted(&mut conditions, exprs),
        Node::Aggregate { keys, .. } if !keys.is_empty() => {
            below[0] = substituted(&mut conditions, keys)
        }
        Node::Window { key, .. } => {
            below[0] = take_within(
                &mut conditions,
                &key.partition.iter().filter_map(Expr::as_column).collect(),
            )
        }
        Node::Sort { limit: None, .. } => below[0].append(&mut conditions),
        // Dropping right rows early would change which of them is the closest.
        Node::Asof { .. } | Node::Repeat { .. } => {
            below[0] = take_within(&mut conditions, &plan.inputs[0].column_ids())
        }
        &mut Node::With { id } => {
            let user = apply(plan.inputs[1].take(), conditions)?;
            let definition = apply(plan.inputs[0].take(), asked_of_shared(&user, id))?;
            return Ok(user.with(id, definition));
        }
        Node::Union(columns) => {
            for (index, below) in below.iter_mut().enumerate() {
                let sources = columns.iter().map(|(column, sources)| {
                    (column.id, Expr::column(sources[index], column.data_type))
                });
                *below = substituted(&mut conditions.clone(), &sources.collect::<Vec<_>>());
            }
            conditions.clear();
        }
        Node::Join { kind, conditions: own, mark } => {
            let sides = [0, 1].map(|side| plan.inputs[side].column_ids());
            let is_mark = |expr: &Expr| mark.is_some() && expr.as_column() == *mark;
            let tested = conditions.iter().position(|condition| {
                is_mark(condition)
                    || matches!(condition.as_call(), Some(("not", [arg])) if is_mark(arg))
            });
            if let Some((condition, id)) = tested.map(|index| conditions.remove(index)).zip(*mark) {
                let has_match = condition.as_column().is_some();
                (*kind, *mark) = (if has_match { JoinKind::Semi } else { JoinKind::Anti }, None);
                return apply(plan.with_columns(vec![(id, Expr::literal(has_match))]), conditions);
            }
            // `LEFT JOIN ... WHERE key IS NULL` asks only which rows have no match.
            let asks_unmatched = |condition: &Expr| match condition.as_call() {
                Some(("is_null", [tested])) => tested.as_column().is_some_and(|id| {
                    sides[1].contains(&id) && own.iter().any(|own| rejects_nulls(own, &[id].into()))
                }),
                _ => false,
            };
            if let Some(index) =
                conditions.iter().position(asks_unmatched).filter(|_| *kind == JoinKind::Left)
            {
                conditions.remove(index);
                *kind = JoinKind::Anti;
                let nulls = plan.inputs[1]
                    .columns()
                    .into_iter()
                    .map(|column| (column.id, Expr::null(column.data_type)));
                return apply(plan.with_columns(nulls.collect()), conditions);
            }
            let rejects = sides
                .each_ref()
                .map(|side| conditions.iter().any(|condition| rejects_nulls(condition, side)));
            *kind = match (*kind, rejects) {
                (JoinKind::Left, [_, true])
                | (JoinKind::Right, [true, _])
                | (JoinKind::Full, [true, true]) => JoinKind::Inner,
                (JoinKind::Full, [true, false]) => JoinKind::Left,
                (JoinKind::Full, [false, true]) => JoinKind::Right,
                (kind, _) => kind,
            };
            // Whether each side's rows can come out without a match, and whether they can come out as nulls.
            let (preserved, padded) = match kind {
                JoinKind::Inner | JoinKind::Semi => ([false, false], [false, false]),
                JoinKind::Left => ([true, false], [false, true]),
                JoinKind::Right => ([false, true], [true, false]),
                JoinKind::Full => ([true, true], [true, true]),
                JoinKind::Anti | JoinKind::Mark => ([true, false], [false, false]),
            };
            for side in 0..2 {
                if !preserved[side] {
                    below[side].extend(take_within(own, &sides[side]));
                    below[side].extend(without_common_nulls(
                        &plan.inputs[side],
                        own.iter().chain(conditions.iter().filter(|_| !padded[side])),
                    )?);
                }
                if !padded[side] {
                    below[side].extend(take_within(&mut conditions, &sides[side]));
                }
            }
            if *kind == JoinKind::Inner {
                own.append(&mut conditions);
            }
            let copies = [0, 1].map(|side| said_of_partners(&below[1 - side], own, &sides[side]));
            for (side, copies) in
                copies.into_iter().enumerate().filter(|(side, _)| !preserved[*side])
            {
                below[side].extend(copies);
            }
            if *kind == JoinKind::Inner {
                for (below, side) in below.iter_mut().zip(&sides) {
                    below.extend(own.iter().filter_map(|condition| implied(condition, side)));
                }
            }
        }
        Node::Values { .. }
        | Node::Aggregate { .. }
        | Node::Sort { .. }
        | Node::Limit { .. }
        | Node::Interleave(_)
        | Node::Recursive { .. }
        | Node::AggregatePhase { .. }
        | Node::Shared { .. } => {}
    }
    plan.inputs = plan
        .inputs
        .into_iter()
        .zip(below)
        .map(|(input, conditions)| apply(input, conditions))
        .collect::<Result<_>>()?;
    Ok(plan.filter(conditions))
}

/// What every reading of the shared plan `id` asks of each of its columns, in one way or another.
fn asked_of_shared(user: &Plan, id: usize) -> Vec<Expr> {
    fn collect(plan: &Plan, above: &[Expr], wanted: usize, readings: &mut Vec<Vec<Expr>>) {
        match &plan.node {
            Node::Shared { id, columns, .. } if *id == wanted => {
                let sources = columns
                    .iter()
                    .map(|(column, source)| (column.id, Expr::column(*source, column.data_type)));
                readings.push(substituted(&mut above.to_vec(), &Vec::from_iter(sources)))
            }
            Node::Filter(conditions) => collect(&plan.inputs[0], conditions, wanted, readings),
            _ => plan.inputs.iter().for_each(|input| collect(input, &[], wanted, readings)),
        }
    }
    let mut readings = Vec::new();
    collect(user, &[], id, &mut readings);
    let columns: BTreeSet<_> = readings.iter().take(1).flatten().flat_map(Expr::columns).collect();
    let asked =
        columns.into_iter().filter_map(|column| either(readings.iter().cloned(), &[column].into()));
    asked.flat_map(Expr::into_conjuncts).collect()
}

/// Takes out the conditions that use only these columns.
fn take_within(conditions: &mut Vec<Expr>, columns: &BTreeSet<ColumnId>) -> Vec<Expr> {
    conditions
        .extract_if(.., |condition| {
            condition.columns().is_subset(columns) && !condition.is_volatile()
        })
        .collect()
}

/// Takes out the conditions that use only these computed columns, rewritten to use their inputs.
pub(super) fn substituted(conditions: &mut Vec<Expr>, computed: &[(ColumnId, Expr)]) -> Vec<Expr> {
    /// Copying larger expressions into a condition would cost more than it saves, and could snowball.
    const MAX_PARTS: usize = 16;
    let is_small = |expr: &Expr| expr.is_within(MAX_PARTS);
    let usable: HashMap<_, _> = computed
        .iter()
        .filter(|(_, expr)| is_small(expr) && !expr.is_volatile())
        .map(|(id, expr)| (*id, expr))
        .collect();
    let mut taken = Vec::new();
    conditions.retain(|condition| {
        let is_rename = |id: &ColumnId| usable.get(id).is_some_and(|expr| expr.args.is_empty());
        let can_move = condition
            .columns()
            .iter()
            .all(|id| is_rename(id) || (usable.contains_key(id) && is_small(condition)));
        if can_move {
            let mut moved = condition.clone();
            moved.replace(&mut |part| usable.get(&part.as_column()?).map(|&expr| expr.clone()));
            taken.push(moved);
        }
        !can_move
    });
    taken
}
