//! Joins: both sides are partitioned alike, or a side that turns out small is read by every task.

use cupful_column::Result;
use cupful_expr::Expr;
use cupful_plan::{Column, JoinKind, Node, Plan, Sides};

use crate::Planner;
use crate::fragment::Fragment;

/// Every task loads a side that is sent to all, so it must be small however large the other is.
const MAX_BROADCAST_BYTES: u64 = 32 << 20;

/// For each side, what must equal the other side's.
fn equated(plan: &Plan) -> [Vec<Expr>; 2] {
    let sides = Sides::new(&plan.inputs[0], &plan.inputs[1]);
    let pairs: Vec<_> = match &plan.node {
        Node::Asof { pairs, .. } => {
            let keys = pairs[..pairs.len() - 1].iter().map(<[Expr; 2]>::each_ref);
            keys.filter(|pair| !pair.iter().any(|key| key.is_volatile())).collect()
        }
        Node::Join { conditions, .. } => {
            conditions.iter().filter_map(|condition| sides.key(condition)).collect()
        }
        _ => Vec::new(),
    };
    pairs.into_iter().map(|[left, right]| (left.clone(), right.clone())).unzip().into()
}

impl Planner<'_> {
    pub(crate) fn join(
        &mut self,
        plan: &Plan,
        sides: [Fragment; 2],
        columns: &[Vec<Column>],
    ) -> Result<Fragment> {
        // Whether each output row comes from one row of the side. If so, the other may be sent to all tasks.
        let leads = match plan.node {
            Node::Join { kind: JoinKind::Inner, .. } => [true, true],
            Node::Join { kind: JoinKind::Right, .. } => [false, true],
            Node::Join { kind: JoinKind::Full, .. } => [false, false],
            _ => [true, false],
        };
        let sides = match sides.iter().all(Fragment::is_single) {
            true => sides,
            false => self.align(plan, sides, columns, leads)?,
        };
        let mut known =
            sides.iter().zip(leads).filter(|(side, leads)| *leads && !side.hashed.is_empty());
        let mut hashed = known.next().map_or(Vec::new(), |(side, _)| side.hashed.clone());
        if let Some((other, _)) = known.next() {
            hashed
                .iter_mut()
                .zip(&other.hashed)
                .for_each(|(equals, more)| equals.extend(more.iter().cloned()));
        }
        let [left, right] = sides.map(|side| side.parts);
        let parts = left
            .into_iter()
            .zip(right)
            .map(|pair| Plan::new(plan.node.clone(), <[Plan; 2]>::from(pair)));
        Ok(Fragment { parts: parts.collect(), hashed })
    }

    /// Gives both sides as many parts, so that each part can be joined with its like.
    fn align(
        &mut self,
        plan: &Plan,
        sides: [Fragment; 2],
        columns: &[Vec<Column>],
        leads: [bool; 2],
    ) -> Result<[Fragment; 2]> {
        let (keys, bytes) =
            (equated(plan), [0, 1].map(|side| sides[side].estimated_bytes(&columns[side])));
        let (mut small, mut large) = if bytes[0] < bytes[1] { (0, 1) } else { (1, 0) };
        if keys[0].is_empty() && !leads[large] {
            (small, large) = (large, small);
        }
        // A side that is partitioned already stays, and the other follows it.
        let known = [0, 1].map(|side| sides[side].hashed_among(&keys[side]));
        let places =
            known[large].clone().or(known[small].clone()).unwrap_or((0..keys[0].len()).collect());
        let chosen =
            |side: usize| Vec::from_iter(places.iter().map(|&place| keys[side][place].clone()));
        let is_placed = |side: usize| known[side].as_ref() == Some(&places);
        let keeps_order =
            |side: usize| matches!(plan.node, Node::Asof { .. }) && plan.inputs[side].is_ordered();
        let [left, right] = sides;
        let (mut smaller, mut larger) = if small == 0 { (left, right) } else { (right, left) };
        let may_broadcast = leads[large] && !is_placed(large);
        let worth = (bytes[large] as u64 / larger.parts.len() as u64).min(MAX_BROADCAST_BYTES);
        if !is_placed(small) || may_broadcast && bytes[small] as u64 <= worth {
            let written =
                self.write(smaller, &columns[small], chosen(small), keeps_order(small))?;
            // Ties of an as-of join have equal keys, so reading one partition after another keeps their order.
            if may_broadcast && (places.is_empty() || written.all.flat_bytes() <= worth) {
                let copies = Fragment::of(vec![written.whole(); larger.parts.len()]);
                return Ok(if small == 0 { [copies, larger] } else { [larger, copies] });
            }
            let hashed = chosen(small).into_iter().map(|key| vec![key]).collect();
            smaller = Fragment { parts: written.by_partition(), hashed };
        }
        if !is_placed(large) {
            larger = self.hash(larger, &columns[large], chosen(large), keeps_order(large))?;
        }
        Ok(if small == 0 { [smaller, larger] } else { [larger, smaller] })
    }
}
