//! Makes a search for any row beyond a value, as in `x > ALL (...)`, a comparison with the furthest row.
//!
//! A row that differs from the value is beyond it one way or the other. With keys, each has its own furthest rows.

use cupful_aggregate::Function;
use cupful_column::Result;
use cupful_expr::Expr;
use cupful_join::JoinKind;

use crate::{AggregateCall, Ids, Node, Plan, Sides};

/// With fewer rows to a key, searching them is quicker than grouping them.
const LEAST_ROWS_PER_KEY: f64 = 4.0;

pub fn apply(ids: &Ids, plan: &mut Plan) -> Result<()> {
    plan.inputs.iter_mut().try_for_each(|input| apply(ids, input))?;
    let Node::Join { kind: JoinKind::Semi | JoinKind::Anti | JoinKind::Mark, conditions, .. } =
        &mut plan.node
    else {
        return Ok(());
    };
    let sides = Sides::new(&plan.inputs[0], &plan.inputs[1]);
    let Some(mut equalities) =
        conditions.iter().map(|condition| oriented(&sides, condition)).collect::<Option<Vec<_>>>()
    else {
        return Ok(());
    };
    let others =
        Vec::from_iter(equalities.extract_if(.., |(name, _)| !["=", "<=>"].contains(name)));
    let [(name, [value, searched])] = others[..] else { return Ok(()) };
    let right = plan.inputs[1].estimate();
    let key_count = right.combinations(equalities.iter().map(|(_, [_, key])| *key));
    if !equalities.is_empty()
        && key_count.is_none_or(|count| count * LEAST_ROWS_PER_KEY > right.rows)
    {
        return Ok(());
    }
    let (mut keys, mut aggregates, mut rewritten) = (Vec::new(), Vec::new(), Vec::new());
    for (name, [own, key]) in equalities {
        let grouped = ids.column(key.data_type);
        keys.push((grouped.id, key.clone()));
        rewritten.push(Expr::call(name, [own.clone(), grouped.expr()])?);
    }
    let mut tests = Vec::new();
    for (sign, function) in [('<', Function::Max), ('>', Function::Min)] {
        if name.contains(sign) {
            let furthest = ids.column(searched.data_type);
            aggregates.push((furthest.id, AggregateCall::plain(function, searched.clone())));
            tests.push(Expr::call(name, [value.clone(), furthest.expr()])?);
        }
    }
    rewritten.push(Expr::or(tests)?);
    *conditions = rewritten;
    plan.inputs[1] = plan.inputs[1].take().then(Node::Aggregate { keys, aggregates });
    Ok(())
}

/// A comparison between the sides, written with the left first.
fn oriented<'a>(sides: &Sides, condition: &'a Expr) -> Option<(&'a str, [&'a Expr; 2])> {
    let (name, pair) = condition.as_call().filter(|_| !condition.is_volatile())?;
    let mirrored = match name {
        "=" | "<=>" | "<>" => name,
        "<" => ">",
        "<=" => ">=",
        ">" => "<",
        ">=" => "<=",
        _ => return None,
    };
    sides.orient(pair).map(|(pair, is_flipped)| (if is_flipped { mirrored } else { name }, pair))
}
