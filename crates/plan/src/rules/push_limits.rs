//! Tells a sort how many rows a limit above it wants, which makes it a top-N.

use crate::{Node, Plan};

pub fn apply(plan: &mut Plan) {
    plan.for_each(&mut |plan| {
        let Node::Limit { limit: Some(limit), offset } = plan.node else { return };
        let mut below = &mut plan.inputs[0];
        while matches!(below.node, Node::Project(_)) {
            below = &mut below.inputs[0];
        }
        if let Node::Sort { limit: wanted, .. } = &mut below.node {
            *wanted = limit.checked_add(offset);
        }
    });
}
