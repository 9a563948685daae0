//! What to join, and what that means for the side that is built and the side that probes.

use std::cmp::Ordering;

use cupful_column::DataType;
use cupful_expr::Expr;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
    /// The left rows that have a match.
    Semi,
    /// The left rows that have none.
    Anti,
    /// Every left row once, with whether it has a match.
    Mark,
}

/// Also an index into the pairs of a [`JoinSpec`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Left,
    Right,
}

impl Side {
    pub const fn other(self) -> Self {
        if matches!(self, Self::Left) { Self::Right } else { Self::Left }
    }

    pub fn of<T>(self, pair: &[T]) -> &T {
        &pair[self as usize]
    }
}

/// A left and a right column of one type, which must be equal.
#[derive(Clone, Copy, Debug)]
pub struct Key {
    pub columns: [usize; 2],
    pub nulls_match: bool,
}

/// A left and a right column of one type, where the left must be `order` or, if allowed, equal.
#[derive(Clone, Copy, Debug)]
pub struct Inequality {
    pub columns: [usize; 2],
    pub order: Ordering,
    pub or_equal: bool,
}

impl Inequality {
    /// How the column of `side` must compare with the other.
    pub fn order_of(self, side: Side) -> Ordering {
        if side == Side::Left { self.order } else { self.order.reverse() }
    }

    pub(crate) fn accepts(self, side: Side, order: Ordering) -> bool {
        order == self.order_of(side) || (self.or_equal && order.is_eq())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Output {
    Column(Side, usize),
    /// Whether the row has a match, in a mark join.
    Mark,
}

#[derive(Clone)]
pub struct JoinSpec {
    pub kind: JoinKind,
    pub types: [Vec<DataType>; 2],
    pub keys: Vec<Key>,
    pub inequalities: Vec<Inequality>,
    /// Any other condition, over the left columns followed by the right.
    pub residual: Option<Expr>,
    pub output: Vec<Output>,
}

/// Which rows of one side come out on their own, once all their matches are known.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Alone {
    None,
    Unmatched,
    Matched,
    All,
}

/// What a join hands on: pairs, and rows of either side on their own.
#[derive(Clone, Copy)]
pub(crate) struct Emit {
    pub pairs: bool,
    pub alone: [Alone; 2],
}

impl JoinSpec {
    pub(crate) fn emit(&self) -> Emit {
        let (pairs, alone) = match self.kind {
            JoinKind::Inner => (true, [Alone::None, Alone::None]),
            JoinKind::Left => (true, [Alone::Unmatched, Alone::None]),
            JoinKind::Right => (true, [Alone::None, Alone::Unmatched]),
            JoinKind::Full => (true, [Alone::Unmatched, Alone::Unmatched]),
            JoinKind::Semi => (false, [Alone::Matched, Alone::None]),
            JoinKind::Anti => (false, [Alone::Unmatched, Alone::None]),
            JoinKind::Mark => (false, [Alone::All, Alone::None]),
        };
        Emit { pairs, alone }
    }

    pub(crate) fn key_columns(&self, side: Side) -> Vec<usize> {
        self.keys.iter().map(|key| *side.of(&key.columns)).collect()
    }

    /// For each column, whether a table on `side` needs its values, and not only the keys made of them.
    pub(crate) fn reads(&self, side: Side) -> Vec<bool> {
        let first = if side == Side::Left { 0 } else { self.types[0].len() };
        let tested = self.residual.as_ref().map(Expr::columns).unwrap_or_default();
        let is_read = |column: usize| {
            self.output.contains(&Output::Column(side, column))
                || self
                    .inequalities
                    .iter()
                    .any(|inequality| *side.of(&inequality.columns) == column)
                || tested.contains(&(first + column))
        };
        (0..side.of(&self.types).len()).map(is_read).collect()
    }

    pub fn output_types(&self) -> Vec<DataType> {
        let type_of = |output: &Output| {
            if let Output::Column(side, column) = *output {
                side.of(&self.types)[column]
            } else {
                DataType::Boolean
            }
        };
        self.output.iter().map(type_of).collect()
    }

    /// What a table takes for each row of `side`, beside the row: slots, a copy of the key, and order.
    pub(crate) fn table_row_bytes(&self, side: Side) -> usize {
        let key_bytes = |&column: &usize| {
            side.of(&self.types)[column].width()
                * if side.of(&self.types)[column].is_view() { 3 } else { 1 }
        };
        32 + self.key_columns(side).iter().map(key_bytes).sum::<usize>()
            + 16 * self.inequalities.len().min(2)
    }
}
