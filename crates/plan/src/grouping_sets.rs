//! `GROUPING SETS`: the input is stored once, and aggregated once for each set.
//!
//! If one set has all the keys, and the others can be made from its results, only those are stored.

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
    mut input: Plan,
    sets: &[Vec<Expr>],
    keys: &[(ColumnId, Expr)],
    aggregates: Calls,
    groupings: &[Grouping],
) -> Result<Plan> {
    let (mut sources, mut steps) = (keys.to_vec(), TwoSteps::default());
    let is_finest = |set: &Vec<Expr>| keys.iter().all(|(_, key)| set.contains(key));
    if sets.iter().any(is_finest) && aggregates.iter().all(|(_, call)| can_split(call)) {
        aggregates.iter().try_for_each(|(id, call)| steps.add(ids, *id, call))?;
        let finest = |(_, key): &mut (_, Expr)| {
            let column = ids.column(key.data_type);
            (column.id, std::mem::replace(key, column.expr()))
        };
        let keys = sources.iter_mut().map(finest).collect();
        input = input.then(Node::Aggregate { keys, aggregates: steps.first });
    } else {
        steps.second = aggregates;
    }
    let (id, mut parts) = (ids.next(), Vec::new());
    for set in sets {
        // No part sees another's columns, so they can all use the same ids.
        let (mut own, mut added) = (Vec::new(), steps.results.clone());
        for ((id, key), source) in keys.iter().zip(&sources) {
            match set.contains(key) {
                true => own.push(source.clone()),
                false => added.push((*id, Expr::null(key.data_type))),
            }
        }
        added.extend(groupings.iter().map(|(id, asked)| {
            let bits = asked.iter().fold(0, |bits, key| bits << 1 | i128::from(!set.contains(key)));
            (*id, Expr::typed_literal(DataType::Int64, Value::Integer(bits)))
        }));
        let groups = Node::Aggregate { keys: own, aggregates: steps.second.clone() };
        parts.push(input.stored_as(id).then(groups).with_columns(added));
    }
    Ok(Plan::union_of_alike(parts).with(id, input))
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

/// Aggregates of rows, aggregates of those, and the results that they make.
#[derive(Default)]
struct TwoSteps {
    first: Calls,
    second: Calls,
    results: Vec<(ColumnId, Expr)>,
}

impl TwoSteps {
    fn add(&mut self, ids: &Ids, id: ColumnId, call: &AggregateCall) -> Result<()> {
        let mut twice = |first: &Function, second: &Function| {
            let first = AggregateCall { function: first.clone(), ..call.clone() };
            let middle = ids.column(first.data_type());
            let second = AggregateCall {
                function: second.clone(),
                args: vec![middle.expr()],
                ..call.clone()
            };
            let last = ids.column(second.data_type());
            self.first.push((middle.id, first));
            self.second.push((last.id, second));
            last.expr()
        };
        let result = match &call.function {
            Function::Count => {
                Expr::coalesce(vec![twice(&Function::Count, &Function::Sum), Expr::literal(0)])?
            }
            Function::Average => {
                let [sum, count] = [Function::Sum, Function::Count]
                    .map(|first| twice(&first, &Function::Sum).cast(DataType::Float64));
                Expr::call("/", [sum?, count?])?
            }
            same => twice(same, same),
        };
        self.results.push((id, result.cast(call.data_type())?));
        Ok(())
    }
}
