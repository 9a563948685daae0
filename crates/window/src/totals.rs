//! Aggregates of all the rows, beside each of them, which need no sort and no single thread.

use cupful_aggregate::{Aggregate, aggregate};
use cupful_column::{DataType, Result, Vector};
use cupful_pipeline::{Context, Pipeline, Spool};

use crate::Window;

/// What a window with no order is as an aggregate, if its frame is its whole partition.
pub(crate) fn as_aggregate(Window { function, args, frame }: &Window) -> Option<Aggregate> {
    let (function, distinct) = function.as_total(frame, false)?;
    Some(Aggregate { distinct, ..Aggregate::new(function, &args[..]) })
}

pub(crate) fn with_totals(
    context: &Context,
    input: Pipeline,
    types: &[DataType],
    aggregates: &[Aggregate],
) -> Result<Pipeline> {
    let stored = Spool::collect(context, input, types)?;
    let rows = || Pipeline::from_partitions(context, vec![stored.clone()]);
    let results: Vec<_> = aggregates.iter().map(|one| one.result_type(types)).collect();
    let totals = aggregate(context, rows(), types, 0, aggregates)?;
    let totals = Spool::collect(context, totals, &results)?.load(context)?;
    Ok(rows().map(move |batch| {
        let (rows, totals) = (batch.rows(), totals.columns().iter());
        Ok(totals.fold(batch, |batch, total| {
            batch.with_column(Vector::Constant(total.base().clone(), rows))
        }))
    }))
}
