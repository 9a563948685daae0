//! Gives the `min` and `max` of whole Parquet columns an aggregate of their own, which statistics can answer.

use std::collections::BTreeSet;

use cupful_join::JoinKind;

use crate::reuse::Reused;
use crate::{Ids, Node, Plan};

pub fn apply(ids: &Ids, plan: &mut Plan) {
    plan.inputs.iter_mut().for_each(|input| apply(ids, input));
    let (Node::Aggregate { keys, aggregates }, [input]) = (&plan.node, &mut plan.inputs[..]) else {
        return;
    };
    if !keys.is_empty() {
        return;
    }
    let (mut extremes, mut rest): (Vec<_>, Vec<_>) =
        aggregates.iter().cloned().partition(|(_, call)| call.is_in_statistics(input));
    let read_anyway: BTreeSet<_> = rest
        .iter_mut()
        .flat_map(|(_, call)| call.exprs_mut())
        .flat_map(|expr| expr.columns())
        .collect();
    rest.extend(
        extremes.extract_if(.., |(_, call)| call.args[0].columns().is_subset(&read_anyway)),
    );
    if extremes.is_empty() || rest.is_empty() {
        return;
    }
    let rows = Reused::new(ids, input.take());
    let [rest, extremes] = [rest, extremes]
        .map(|aggregates| rows.read(ids).then(Node::Aggregate { keys: Vec::new(), aggregates }));
    *plan = rows.used_by(rest.join(extremes, JoinKind::Inner, Vec::new()));
}
