//! Carries a join's sieves and bounds down to the scans that its other side's keys come from.

use std::sync::Arc;

use cupful_aggregate::{Aggregate, Function, aggregate};
use cupful_column::{Batch, Buffer, Pool, Result};
use cupful_expr::{ColumnId, Expr};
use cupful_join::{Inequality, JoinKind, Side, Sieve};
use cupful_pipeline::{Context, Pipeline, Spool};
use cupful_plan::{Node, Plan, Source};
use cupful_spill::Partition;

use crate::interpreter::Interpreter;

/// A sieve that lets through more than this share of a batch is rested.
const MAX_PASSING_PERCENT: usize = 70;
const RESTED_BATCHES: u32 = 31;

/// A column of a scan.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub column: ColumnId,
    /// An estimate.
    pub rows: f64,
    has_statistics: bool,
    table_rows: u64,
    range: Option<(i64, i64)>,
}

/// A sieve on its way to a scan.
#[derive(Clone)]
pub(crate) struct Target {
    pub sieve: Arc<Sieve>,
    pub column: ColumnId,
    /// A guess at the share of the rows that will pass.
    pub share: f64,
    /// The same for all of one join's.
    pub join: usize,
}

impl Origin {
    /// `kept` is the share of its own table's rows that the sieve was made of.
    pub fn target(&self, sieve: &Arc<Sieve>, join: usize, kept: f64) -> Option<Target> {
        // Only in a dense range does any integer stand for the column's values.
        let dense = self.range.filter(|(least, most)| most.abs_diff(*least) < self.table_rows);
        let tried = dense.and_then(|range| sieve.share_of(range));
        let share = tried.map_or(kept, |share| share.max(kept.min(0.001)));
        (tried != Some(1.0)).then(|| Target {
            sieve: sieve.clone(),
            column: self.column,
            share,
            join,
        })
    }

    pub fn share_kept_by(&self, rows: f64) -> f64 {
        (rows / self.table_rows.max(1) as f64).min(1.0)
    }
}

impl Interpreter<'_> {
    /// An estimate that allows for the sieves of the joins above.
    pub fn sifted_rows(&self, plan: &Plan) -> f64 {
        let is_within = |target: &&Target| {
            plan.any(&|node| matches!(node, Node::Scan { columns, .. } if columns.iter().any(|(own, _)| own.id == target.column)))
        };
        // The sieves of one join drop much the same rows.
        let least = |targets: &[Target]| {
            targets.iter().filter(is_within).map(|target| target.share).fold(1.0, f64::min)
        };
        plan.estimated_rows()
            * self
                .sieves
                .chunk_by(|left, right| left.join == right.join)
                .map(least)
                .product::<f64>()
    }

    pub fn sieve_bytes(&self) -> usize {
        let alike = self.sieves.chunk_by(|left, right| Arc::ptr_eq(&left.sieve, &right.sieve));
        alike.map(|targets| targets[0].sieve.bytes()).sum()
    }
}

/// The scanned columns that equal `column` in every row of `plan`
/// where it is not null, and whose other rows can be dropped without changing those.
pub(crate) fn origins(plan: &Plan, column: ColumnId) -> Vec<Origin> {
    let below = |exprs: &[(ColumnId, Expr)]| {
        let source =
            exprs.iter().find(|(id, _)| *id == column).and_then(|(_, expr)| expr.as_column());
        source.map_or(Vec::new(), |source| origins(&plan.inputs[0], source))
    };
    match &plan.node {
        Node::Scan { source, columns, .. } => {
            let origin = |&(_, field): &(_, usize)| Origin {
                column,
                rows: plan.estimated_rows(),
                has_statistics: matches!(source, Source::Parquet(_) | Source::Stored(_)),
                table_rows: source.estimated_rows(),
                range: source.spread(field).range,
            };
            columns.iter().filter(|(own, _)| own.id == column).map(origin).collect()
        }
        Node::Filter(_) | Node::Sort { limit: None, .. } => origins(&plan.inputs[0], column),
        Node::Project(exprs) | Node::Aggregate { keys: exprs, .. } => below(exprs),
        Node::With { .. } => origins(&plan.inputs[1], column),
        Node::Union(columns) => {
            let sources =
                columns.iter().filter(|(own, _)| own.id == column).flat_map(|(_, sources)| sources);
            plan.inputs
                .iter()
                .zip(sources)
                .flat_map(|(input, &source)| origins(input, source))
                .collect()
        }
        Node::Join { kind, conditions, .. } => {
            let side = usize::from(!plan.inputs[0].column_ids().contains(&column));
            let partner = conditions.iter().find_map(|condition| match condition.as_call()? {
                ("=", [own, other] | [other, own]) if own.as_column() == Some(column) => {
                    other.as_column()
                }
                _ => None,
            });
            let partner = partner.filter(|_| matches!(kind, JoinKind::Inner | JoinKind::Semi));
            [
                origins(&plan.inputs[side], column),
                partner.map_or(Vec::new(), |partner| origins(&plan.inputs[1 - side], partner)),
            ]
            .concat()
        }
        _ => Vec::new(),
    }
}

/// What an inequality with any of the stored `rows`, which are of `side`, asks of each of the other side's `targets`.
pub(crate) fn bounds(
    context: &Context,
    rows: &[Partition],
    side: Side,
    inequality: &Inequality,
    targets: &[Origin],
) -> Result<Vec<Expr>> {
    let column = *side.of(&inequality.columns);
    let data_type = rows[0].types()[column];
    if !targets.iter().any(|target| target.has_statistics) || data_type.is_view() {
        return Ok(Vec::new());
    }
    let (function, name) = if inequality.order_of(side).is_lt() {
        (Function::Min, ">=")
    } else {
        (Function::Max, "<=")
    };
    let values = Pipeline::from_partitions(context, rows.to_vec()).pick(vec![column]);
    let extreme = aggregate(context, values, &[data_type], 0, &[Aggregate::new(function, [0])])?;
    let extreme = Spool::collect(context, extreme, &[data_type])?.load(context)?.column(0).value(0);
    let bound = |target: &Origin| {
        Expr::call(
            name,
            [
                Expr::column(target.column, data_type),
                Expr::typed_literal(data_type, extreme.clone()),
            ],
        )
    };
    targets.iter().map(bound).collect()
}

/// One thread's use of a sieve on one column of its batches.
#[derive(Clone)]
pub(crate) struct Sifter {
    sieve: Arc<Sieve>,
    column: usize,
    resting: u32,
}

impl Sifter {
    pub fn new(sieve: Arc<Sieve>, column: usize) -> Self {
        Self { sieve, column, resting: 0 }
    }

    /// Narrows the selected rows, where `None` is all of them.
    pub fn narrow(
        &mut self,
        pool: &Pool,
        batch: &Batch,
        selected: Option<Buffer<u32>>,
    ) -> Result<Option<Buffer<u32>>> {
        if let Some(left) = self.resting.checked_sub(1) {
            self.resting = left;
            return Ok(selected);
        }
        let column = batch.column(self.column);
        let keys = selected.as_ref().map_or(Ok(column.clone()), |rows| column.take(pool, rows))?;
        let passed = self.sieve.select(pool, &keys)?;
        if passed.len() * 100 > keys.len() * MAX_PASSING_PERCENT {
            self.resting = RESTED_BATCHES;
        }
        Ok(Some(cupful_column::select::within(selected, passed)))
    }
}
