//! `GROUPING SETS`: an aggregate for each set, of an input that is computed once.
//!
//! Where results can be aggregated again, a set is made from the smallest one that has all its keys.

use cupful_aggregate::Function;
use cupful_column::{DataType, Result, Value};
use cupful_expr::{ColumnId, Expr};

use crate::{AggregateCall, Ids, Node, Plan};

/// A call of `grouping()`: its column, and the keys that it asks about.
pub(crate) type Grouping = (ColumnId, Vec<Expr>);
type Calls = Vec<(ColumnId, AggregateCall)>;

/// A plan with the columns of `keys`, `aggregates` and `groupings`.
pub(crate) fn plan(
    ids: &Ids,
    input: Plan,
    sets: &[Vec<Expr>],
    keys: &[(ColumnId, Expr)],
    aggregates: Calls,
    groupings: &[Grouping],
) -> Result<Plan> {
    let is_splittable = aggregates.iter().all(|(_, call)| can_split(call));
    let (calls, results) =
        if is_splittable { split(ids, &aggregates)? } else { (aggregates, Vec::new()) };
    let mut sets = Vec::from_iter(
        sets.iter().map(|set| Vec::from_iter(keys.iter().map(|(_, key)| set.contains(key)))),
    );
    sets.sort_by_key(|set| std::cmp::Reverse(set.iter().filter(|&&has| has).count()));
    let rows = Level {
        set: vec![true; keys.len()],
        keys: keys.iter().map(|(_, key)| key.clone()).collect(),
        calls: calls.clone(),
        shared_as: ids.next(),
        plan: input,
    };
    let (mut levels, mut parts) = (vec![rows], Vec::new());
    for set in sets {
        let covers = |level: &&Level| level.set.iter().zip(&set).all(|(has, wanted)| has >= wanted);
        let level = levels.iter().skip(1).rfind(covers).unwrap_or(&levels[0]).group(ids, set);
        // No part sees another's columns, so they can all use the same ids.
        let key = |((id, _), own): (&(ColumnId, Expr), &Expr)| (*id, own.clone());
        let mut columns = Vec::from_iter(keys.iter().zip(&level.keys).map(key));
        columns.extend(groupings.iter().map(|(id, asked)| {
            let lacks =
                |asked| keys.iter().zip(&level.set).all(|((_, key), has)| key != asked || !has);
            let bits = asked.iter().fold(0, |bits, key| bits << 1 | i128::from(lacks(key)));
            (*id, Expr::typed_literal(DataType::Int64, Value::Integer(bits)))
        }));
        for ((id, call), (_, own)) in calls.iter().zip(&level.calls) {
            // A count is a sum of counts, except at first.
            let value = own.args[0].clone().cast(call.data_type())?;
            let is_count = call.function == Function::Count;
            columns.push((
                *id,
                if is_count { Expr::coalesce(vec![value, Expr::literal(0)])? } else { value },
            ));
        }
        let groups =
            if is_splittable { level.plan.stored_as(level.shared_as) } else { level.plan.clone() };
        parts.push(groups.then(Node::Project(columns)).with_columns(results.clone()));
        levels.extend(is_splittable.then_some(level));
    }
    Ok(levels
        .into_iter()
        .rfold(Plan::union_of_alike(parts), |user, level| user.with(level.shared_as, level.plan)))
}

/// The input, or its groups by one set.
struct Level {
    /// Which of the keys it has.
    set: Vec<bool>,
    /// Null for those that it lacks.
    keys: Vec<Expr>,
    /// What makes a coarser set's results from its rows.
    calls: Calls,
    shared_as: usize,
    plan: Plan,
}

impl Level {
    fn group(&self, ids: &Ids, set: Vec<bool>) -> Self {
        let (mut grouped, mut aggregates) = (Vec::new(), Vec::new());
        let key = |(key, &has): (&Expr, _)| {
            let column = ids.column(key.data_type);
            grouped.extend(bool::then(has, || (column.id, key.clone())));
            if has { column.expr() } else { Expr::null(key.data_type) }
        };
        let keys = self.keys.iter().zip(&set).map(key).collect();
        let call = |(id, call): &(ColumnId, AggregateCall)| {
            let column = ids.column(call.data_type());
            aggregates.push((column.id, call.clone()));
            let function = if call.function == Function::Count {
                Function::Sum
            } else {
                call.function.clone()
            };
            (
                *id,
                AggregateCall {
                    function,
                    args: vec![column.expr()],
                    distinct: false,
                    order: Vec::new(),
                },
            )
        };
        let calls = self.calls.iter().map(call).collect();
        let plan =
            self.plan.stored_as(self.shared_as).then(Node::Aggregate { keys: grouped, aggregates });
        Self { set, keys, calls, shared_as: ids.next(), plan }
    }
}

fn can_split(call: &AggregateCall) -> bool {
    !call.distinct
        && match call.function {
            Function::Count | Function::Sum | Function::Min | Function::Max => true,
            // The sum of the widest numbers could overflow where their average does not.
            Function::Average => {
                call.args[0].data_type.is_numeric() && call.args[0].data_type.width() <= 8
            }
            _ => false,
        }
}

/// Aggregates whose results can be aggregated again, and the results that are made of them.
fn split(ids: &Ids, aggregates: &Calls) -> Result<(Calls, Vec<(ColumnId, Expr)>)> {
    let (mut calls, mut results) = (Vec::new(), Vec::new());
    for (id, call) in aggregates {
        if call.function != Function::Average {
            calls.push((*id, call.clone()));
            continue;
        }
        let [sum, count] = [Function::Sum, Function::Count].map(|function| {
            let part = AggregateCall { function, ..call.clone() };
            let column = ids.column(part.data_type());
            calls.push((column.id, part));
            column.expr().cast(DataType::Float64)
        });
        results.push((*id, Expr::call("/", [sum?, count?])?.cast(call.data_type())?));
    }
    Ok((calls, results))
}
