//! Which input of a join an expression reads.

use std::collections::BTreeSet;

use cupful_expr::{ColumnId, Expr};
use cupful_join::Side;

use crate::Plan;

pub struct Sides([BTreeSet<ColumnId>; 2]);

impl Sides {
    pub fn new(left: &Plan, right: &Plan) -> Self {
        Self([left.column_ids(), right.column_ids()])
    }

    pub fn of_column(&self, id: ColumnId) -> Side {
        if self.0[0].contains(&id) { Side::Left } else { Side::Right }
    }

    /// `None` if it reads both, or neither.
    pub fn of(&self, expr: &Expr) -> Option<Side> {
        let columns = expr.columns();
        let holds = |side: &Side| !columns.is_empty() && columns.is_subset(side.of(&self.0));
        [Side::Left, Side::Right].into_iter().find(holds)
    }

    /// Two values of opposite sides as left then right, and whether that swapped them.
    pub fn orient<'a>(&self, pair: &'a [Expr]) -> Option<([&'a Expr; 2], bool)> {
        let [first, second] = pair else { return None };
        match (self.of(first)?, self.of(second)?) {
            (Side::Left, Side::Right) => Some(([first, second], false)),
            (Side::Right, Side::Left) => Some(([second, first], true)),
            _ => None,
        }
    }

    /// The left and right values, if the condition is an equality that can be hashed.
    pub fn key<'a>(&self, condition: &'a Expr) -> Option<[&'a Expr; 2]> {
        match condition.as_call()? {
            ("=" | "<=>", pair) if !condition.is_volatile() => Some(self.orient(pair)?.0),
            _ => None,
        }
    }
}
