//! Makes a join on `a OR b` one join for each alternative, so that each has a key and no pair is compared in vain.

use cupful_column::{DataType, Result};
use cupful_expr::{Expr, Kind};
use cupful_join::JoinKind;

use super::push_filters;
use crate::reuse::Reused;
use crate::{Ids, Node, Plan, Sides};

const MAX_ALTERNATIVES: usize = 8;
/// Against fewer rows, comparing all pairs is as quick as reading the other side again.
const LEAST_ROWS: f64 = 16.0;

pub fn apply(ids: &Ids, plan: &mut Plan) -> Result<()> {
    plan.inputs.iter_mut().try_for_each(|input| apply(ids, input))?;
    let Node::Join { kind, ref conditions, mark } = plan.node else { return Ok(()) };
    if !conditions.iter().any(|condition| condition.kind == Kind::Or) {
        return Ok(());
    }
    let sides = Sides::new(&plan.inputs[0], &plan.inputs[1]);
    let Some(chosen) = conditions.iter().position(|condition| can_split(&sides, condition)) else {
        return Ok(());
    };
    if conditions.iter().any(|condition| sides.key(condition).is_some() || condition.is_volatile())
        || plan.inputs.iter().any(|input| input.estimated_rows() < LEAST_ROWS)
    {
        return Ok(());
    }
    let mut common = conditions.clone();
    let split = Split { ids, alternatives: common.remove(chosen).args, common };
    let (left, right) = (plan.inputs[0].take(), Reused::new(ids, plan.inputs[1].take()));
    let joined = match kind {
        JoinKind::Semi | JoinKind::Anti => split.filtered(left, &right, kind == JoinKind::Semi)?,
        JoinKind::Mark => {
            let (marked, has_match) = split.marked(left, &right)?;
            marked.with_columns(mark.map(|id| (id, has_match)).into_iter().collect())
        }
        _ => {
            let left = Reused::new(ids, left);
            let united = split.united(kind, &left, &right)?;
            left.used_by(united)
        }
    };
    *plan = right.used_by(push_filters::apply(joined, Vec::new())?);
    Ok(())
}

/// Keys are computed for all rows, so no term may have been guarding another against an error.
fn can_split(sides: &Sides, condition: &Expr) -> bool {
    let is_key = |term: &Expr| sides.key(term).is_some();
    let has_key = |one: &Expr| one.clone().into_conjuncts().iter().any(is_key);
    let alternatives = || condition.args.iter();
    condition.kind == Kind::Or
        && condition.args.len() <= MAX_ALTERNATIVES
        && alternatives().any(has_key)
        && alternatives().all(|one| has_key(one) || sides.of(one).is_some())
        && (condition.cannot_fail() || alternatives().all(is_key))
}

struct Split<'a> {
    ids: &'a Ids,
    alternatives: Vec<Expr>,
    common: Vec<Expr>,
}

impl Split<'_> {
    fn conditions(&self, alternative: &Expr) -> Vec<Expr> {
        [alternative.clone().into_conjuncts(), self.common.clone()].concat()
    }

    /// The rows, and whether each has a match.
    fn marked(&self, mut rows: Plan, other: &Reused) -> Result<(Plan, Expr)> {
        let mut marks = Vec::new();
        for alternative in &self.alternatives {
            let (mark, conditions) =
                (self.ids.column(DataType::Boolean), self.conditions(alternative));
            let join = Node::Join { kind: JoinKind::Mark, conditions, mark: Some(mark.id) };
            rows = Plan::new(join, [rows, other.read(self.ids)]);
            marks.push(mark.expr());
        }
        Ok((rows, Expr::or(marks)?))
    }

    fn filtered(&self, rows: Plan, other: &Reused, wants_match: bool) -> Result<Plan> {
        let columns = rows.columns().into_iter().map(|column| (column.id, column.expr())).collect();
        let (marked, has_match) = self.marked(rows, other)?;
        let is_wanted = if wants_match { has_match } else { Expr::call("not", [has_match])? };
        Ok(marked.filter(vec![is_wanted]).then(Node::Project(columns)))
    }

    /// Each pair from the first alternative that it meets, and then the rows that an outer join keeps.
    fn united(&self, kind: JoinKind, left: &Reused, right: &Reused) -> Result<Plan> {
        let (mut parts, mut missed_earlier) = (Vec::new(), Vec::new());
        for alternative in &self.alternatives {
            let conditions = [self.conditions(alternative), missed_earlier.clone()].concat();
            parts.push(left.read(self.ids).join(right.read(self.ids), JoinKind::Inner, conditions));
            let is_met = Expr::coalesce(vec![alternative.clone(), Expr::literal(false)])?;
            missed_earlier.push(Expr::call("not", [is_met])?);
        }
        for (outer, kept, other) in [(JoinKind::Left, left, right), (JoinKind::Right, right, left)]
        {
            if kind == outer || kind == JoinKind::Full {
                let absent = other.columns().into_iter();
                let nulls =
                    absent.map(|column| (column.id, Expr::null(column.data_type))).collect();
                parts.push(self.filtered(kept.read(self.ids), other, false)?.with_columns(nulls));
            }
        }
        Ok(Plan::union_of_alike(parts))
    }
}
