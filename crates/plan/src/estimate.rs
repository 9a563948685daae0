//! Rough sizes, to order joins and to choose which side to try first. A join itself goes by real sizes.
//!
//! A join is taken to follow a foreign key, so its keys range over the smaller of the two sides' sets
//! of values. That errs towards large results, which is the cheaper mistake.

use std::collections::HashMap;

use cupful_column::Spread;
use cupful_expr::{ColumnId, Expr, Kind};
use cupful_join::JoinKind;

use crate::{Node, Plan};

/// The share of rows that pass a condition of which nothing is known.
const UNKNOWN_SHARE: f64 = 0.3;
const EQUAL_SHARE: f64 = 0.1;
const ROWS_PER_GROUP: f64 = 8.0;

#[derive(Clone, Default)]
pub(crate) struct Estimate {
    pub rows: f64,
    origins: HashMap<ColumnId, Origin>,
}

/// A column as it is in its table, before any filter.
#[derive(Clone, Copy)]
struct Origin {
    spread: Spread,
    rows: f64,
}

impl Origin {
    fn distinct(self) -> Option<f64> {
        let in_range = self.spread.range.map(|(least, most)| most as f64 - least as f64 + 1.0);
        in_range
            .into_iter()
            .chain(self.spread.distinct.map(|count| count as f64))
            .reduce(f64::min)
            .map(|count| count.min(self.rows).max(1.0))
    }
}

impl Plan {
    pub fn estimated_rows(&self) -> f64 {
        self.estimate().rows
    }

    pub(crate) fn estimate(&self) -> Estimate {
        let input = |index: usize| self.inputs[index].estimate();
        let counted = |rows: f64| Estimate { rows, ..Estimate::default() };
        match &self.node {
            Node::Scan { source, columns, filters } => {
                let rows = source.estimated_rows() as f64;
                let origins = columns.iter().map(|&(column, field)| {
                    (column.id, Origin { spread: source.spread(field), rows })
                });
                Estimate { rows, origins: origins.collect() }.filtered(filters)
            }
            Node::Values { rows, .. } => counted(rows.len() as f64),
            Node::Shared { estimated_rows, .. } => counted(*estimated_rows as f64),
            Node::Filter(conditions) => input(0).filtered(conditions),
            Node::Project(exprs) => input(0).renamed(exprs),
            Node::AggregatePhase { phase: crate::Phase::Merge, keys, .. } => input(0).renamed(keys),
            Node::Aggregate { keys, .. } | Node::AggregatePhase { keys, .. } => {
                let input = input(0);
                let rows = input
                    .combinations(keys.iter().map(|(_, key)| key))
                    .unwrap_or(input.rows / (ROWS_PER_GROUP / keys.len() as f64).max(1.0))
                    .min(input.rows.max(1.0));
                Estimate { rows, ..input.renamed(keys) }
            }
            Node::Join { kind, conditions, .. } => {
                let (left, right) = (input(0), input(1));
                let pairs = left.pairs(&right, conditions, &self.inputs[0].column_ids());
                let rows = match kind {
                    JoinKind::Inner => pairs,
                    JoinKind::Left => pairs.max(left.rows),
                    JoinKind::Right => pairs.max(right.rows),
                    JoinKind::Full => pairs.max(left.rows).max(right.rows),
                    JoinKind::Semi => pairs.min(left.rows),
                    JoinKind::Anti | JoinKind::Mark => left.rows,
                };
                left.beside(right, rows)
            }
            Node::Limit { limit, .. } => {
                let input = input(0);
                Estimate { rows: input.rows.min(limit.unwrap_or(u64::MAX) as f64), ..input }
            }
            Node::Union(_) => counted((0..self.inputs.len()).map(|index| input(index).rows).sum()),
            Node::Recursive { .. } | Node::Repeat { .. } | Node::Interleave(_) => {
                counted(input(0).rows * ROWS_PER_GROUP)
            }
            Node::With { .. } => input(1),
            Node::Asof { .. } | Node::Window { .. } | Node::Sort { .. } => input(0),
        }
    }
}

impl Estimate {
    fn origin(&self, expr: &Expr) -> Option<Origin> {
        match &expr.kind {
            Kind::Column(id) => self.origins.get(id).copied(),
            Kind::Cast { .. } if expr.data_type.is_integer() => self.origin(&expr.args[0]),
            _ => None,
        }
    }

    /// How many different values the keys can have together, if that is known.
    pub fn combinations<'a>(&self, keys: impl IntoIterator<Item = &'a Expr>) -> Option<f64> {
        let distinct = |key: &Expr| match key.data_type {
            _ if key.is_constant() => Some(1.0),
            cupful_column::DataType::Boolean => Some(2.0),
            _ => self.origin(key)?.distinct(),
        };
        keys.into_iter().map(distinct).product()
    }

    fn renamed(self, exprs: &[(ColumnId, Expr)]) -> Self {
        Self {
            origins: exprs
                .iter()
                .filter_map(|(id, expr)| Some((*id, self.origin(expr)?)))
                .collect(),
            ..self
        }
    }

    /// The columns of both, in a result of so many rows.
    pub fn beside(mut self, other: Self, rows: f64) -> Self {
        self.origins.extend(other.origins);
        Self { rows, ..self }
    }

    fn filtered(self, conditions: &[Expr]) -> Self {
        Self { rows: (self.rows * self.share_of_all(conditions)).max(self.rows.min(1.0)), ..self }
    }

    /// The number of pairs that pass. `own` has the columns of this side.
    pub fn pairs(
        &self,
        other: &Self,
        conditions: &[Expr],
        own: &std::collections::BTreeSet<ColumnId>,
    ) -> f64 {
        let (mut values, mut table_rows, mut share) = (1.0, [1f64; 2], 1.0);
        for condition in conditions {
            let Some(("=" | "<=>", [first, second])) = condition.as_call() else {
                share *= UNKNOWN_SHARE;
                continue;
            };
            let keys =
                if first.columns().is_subset(own) { [first, second] } else { [second, first] };
            let origins = [(self, keys[0]), (other, keys[1])].map(|(side, key)| {
                side.origin(key).unwrap_or(Origin { spread: Spread::default(), rows: side.rows })
            });
            values *= origins
                .iter()
                .map(|origin| origin.distinct().unwrap_or(origin.rows))
                .fold(f64::MAX, f64::min)
                .max(1.0);
            table_rows = [0, 1].map(|side| table_rows[side].max(origins[side].rows));
        }
        (self.rows * other.rows / values.min(table_rows[0]).min(table_rows[1]) * share)
            .clamp(1.0, 1e30)
    }

    fn share_of_all(&self, conditions: &[Expr]) -> f64 {
        // Two bounds on one column cut off different rows, so their losses add up.
        let (mut bounded, mut share) = (std::collections::BTreeMap::new(), 1.0);
        for condition in conditions {
            match self.bound(condition) {
                Some((column, kept)) => *bounded.entry(column).or_insert(1.0) -= 1.0 - kept,
                None => share *= self.share(condition),
            }
        }
        share * bounded.values().map(|kept: &f64| kept.max(1e-4)).product::<f64>()
    }

    /// For `column < constant` and the like, the column and the share of its range that passes.
    fn bound(&self, condition: &Expr) -> Option<(ColumnId, f64)> {
        let (name @ ("<" | "<=" | ">" | ">="), [column, limit]) = condition.as_call()? else {
            return None;
        };
        let (least, most) = self.origin(column)?.spread.range?;
        let below = (limit.as_literal()?.stored()? as f64 - least as f64 + 0.5)
            / (most as f64 - least as f64 + 1.0);
        Some((
            column.as_column()?,
            if name.starts_with('<') { below } else { 1.0 - below }.clamp(0.0, 1.0),
        ))
    }

    fn share(&self, condition: &Expr) -> f64 {
        let equal = |column: &Expr| {
            self.origin(column).and_then(Origin::distinct).map_or(EQUAL_SHARE, f64::recip)
        };
        match (&condition.kind, condition.as_call()) {
            (Kind::And, _) => self.share_of_all(&condition.args),
            (Kind::Or, _) => condition
                .args
                .iter()
                .map(|term| self.share_of_all(std::slice::from_ref(term)))
                .sum::<f64>()
                .min(1.0),
            (_, Some(("=" | "<=>" | "in", [column, values @ ..]))) => {
                (equal(column) * values.len() as f64).min(1.0)
            }
            (_, Some(("<>", [column, _]))) => (1.0 - equal(column)).max(0.5),
            (_, Some(("not", [inner]))) => (1.0 - self.share(inner)).max(0.5),
            (_, Some(("is_not_null", _))) => 1.0 - EQUAL_SHARE,
            (_, Some(("is_null" | "like" | "contains" | "starts_with" | "ends_with", _))) => {
                EQUAL_SHARE
            }
            _ => UNKNOWN_SHARE,
        }
    }
}
