//! Makes several sums of one integer plus constants a single sum and a count.
//!
//! As in DuckDB, a row whose own addition would have overflowed is then no error.

use cupful_aggregate::Function;
use cupful_column::Result;
use cupful_expr::Expr;

use crate::{AggregateCall, Ids, Node, Plan};

/// One or two additions a row cost less than the count.
const LEAST_SUMS: usize = 3;

pub fn apply(ids: &Ids, plan: &mut Plan) -> Result<()> {
    plan.inputs.iter_mut().try_for_each(|input| apply(ids, input))?;
    let Node::Aggregate { aggregates, .. } = &mut plan.node else { return Ok(()) };
    let written = aggregates.clone();
    let sums = Vec::from_iter(written.iter().filter_map(|(id, call)| Some((id, shifted(call)?))));
    let mut derived = Vec::new();
    for &(&id, (term, sign, shift)) in &sums {
        if sums.iter().filter(|(_, (other, ..))| *other == term).count() < LEAST_SUMS {
            continue;
        }
        aggregates.retain(|(other, _)| *other != id);
        let [sum, count] = [Function::Sum, Function::Count].map(|function| {
            let call = AggregateCall::plain(function, term.clone());
            let known = aggregates.iter().position(|(_, other)| *other == call);
            let place = known.unwrap_or_else(|| {
                aggregates.push((ids.next(), call.clone()));
                aggregates.len() - 1
            });
            Expr::column(aggregates[place].0, call.data_type())
        });
        let shifts = Expr::call("*", [shift.clone().cast(sum.data_type)?, count])?;
        derived.push((id, Expr::call(sign, [sum, shifts])?));
    }
    *plan = plan.take().with_columns(derived);
    Ok(())
}

/// The term, the sign and the constant of a sum whose total cannot overflow.
fn shifted(call: &AggregateCall) -> Option<(&Expr, &str, &Expr)> {
    let [arg] = &call.args[..] else { return None };
    let is_plain = call.function == Function::Sum && !call.distinct && !arg.is_volatile();
    if !is_plain || !arg.data_type.is_integer() || arg.data_type.width() > 8 {
        return None;
    }
    let (term, sign, shift) = match arg.as_call()? {
        ("+", [shift, term]) if shift.is_constant() => (term, "+", shift),
        (sign @ ("+" | "-"), [term, shift]) => (term, sign, shift),
        _ => return None,
    };
    (term.data_type == arg.data_type && shift.as_literal().is_some_and(|value| !value.is_null()))
        .then_some((term, sign, shift))
}
