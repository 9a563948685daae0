//! Makes a search for any row beyond a value, as in `x > ALL (...)`, a comparison with the furthest row.

use cupful_aggregate::Function;
use cupful_join::JoinKind;

use crate::{AggregateCall, Ids, Node, Plan, Sides};

pub fn apply(ids: &Ids, plan: &mut Plan) {
    plan.inputs.iter_mut().for_each(|input| apply(ids, input));
    if let Node::Join { kind: JoinKind::Semi | JoinKind::Anti | JoinKind::Mark, conditions, .. } =
        &mut plan.node
        && let [condition] = &mut conditions[..]
        && !condition.is_volatile()
        && let Some((name @ ("<" | "<=" | ">" | ">="), pair)) = condition.as_call()
        && let Some(([_, right], is_flipped)) =
            Sides::new(&plan.inputs[0], &plan.inputs[1]).orient(pair)
    {
        let function =
            if name.starts_with('<') == is_flipped { Function::Min } else { Function::Max };
        let furthest = ids.column(right.data_type);
        let searched =
            std::mem::replace(&mut condition.args[usize::from(!is_flipped)], furthest.expr());
        let call =
            AggregateCall { function, args: vec![searched], distinct: false, order: Vec::new() };
        let aggregate = Node::Aggregate { keys: Vec::new(), aggregates: vec![(furthest.id, call)] };
        plan.inputs[1] = plan.inputs[1].take().then(aggregate);
    }
}
