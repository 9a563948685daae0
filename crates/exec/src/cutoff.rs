//! Gives the scan below a top-N a filter, from a first look at both ends of its table.
//!
//! The Nth best of any rows is a bound for the Nth best of all. If the table is in either order of
//! the key, statistics then rule out nearly all of it. If not, and the rows are wide, a scan of the key
//! alone finds the true Nth, so that the other columns are read only from the pages that have the result.

use cupful_column::Result;
use cupful_expr::Expr;
use cupful_pipeline::{Concatenation, Limit, Pipeline, Spool};
use cupful_plan::{Column, Node, Order, Plan, Source};
use cupful_sort::SortKey;

use crate::interpreter::{Interpreter, columns_of};

/// The ends of a table seldom have enough rows to bound more.
const MAX_LIMIT: u64 = 20_000;
/// A literal is outside the budget.
const MAX_BOUND_BYTES: usize = 1024;
/// A scan of the key is worth its time if all the columns are so many times as wide as those that it reads,
const LEAST_WIDTH_RATIO: usize = 6;
/// and if the table has so many rows for each of the result, since a page holds about as many.
const LEAST_ROWS_PER_RESULT: u64 = 10_000;
/// With this ratio it costs so little that it is enough if most rows need not be gathered or stored.
const CHEAP_WIDTH_RATIO: usize = 24;
const LEAST_ROWS_PER_CHEAP_RESULT: u64 = 100;

impl Interpreter<'_> {
    /// A condition on a scanned column, which the first `limit` rows of `input` all meet.
    pub fn cutoff(&self, input: &Plan, order: &Order, limit: u64) -> Result<Option<Expr>> {
        let Some((Node::Scan { source, columns, filters }, key)) =
            input.scanned_column(&order.expr).filter(|_| (1..=MAX_LIMIT).contains(&limit))
        else {
            return Ok(None);
        };
        let mut cutoff = None;
        if let Some(ends) = source.ends(self.context.tuning.batch_rows as u64) {
            let ends = ends.iter().map(|end| self.scan(end, columns, filters, &[key], false));
            let keys =
                Pipeline::new(Concatenation::new(self.context, ends.collect::<Result<_>>()?));
            cutoff = self.up_to_nth(keys, key, order, limit)?;
        }
        let width = |column: &Column| column.data_type.width();
        let tested = columns_of(filters.iter().chain([&key.expr()]));
        let ratio = columns.iter().map(|(column, _)| width(column)).sum::<usize>()
            / tested.iter().map(width).sum::<usize>();
        let least_rows = if ratio >= CHEAP_WIDTH_RATIO {
            LEAST_ROWS_PER_CHEAP_RESULT
        } else {
            LEAST_ROWS_PER_RESULT
        };
        if ratio >= LEAST_WIDTH_RATIO
            && matches!(source, Source::Parquet(_) | Source::Stored(_))
            && source.estimated_rows() / limit >= least_rows
        {
            let filters = Vec::from_iter(cutoff.iter().chain(filters).cloned());
            let keys = self.scan(source, columns, &filters, &[key], false)?;
            cutoff = self.up_to_nth(keys, key, order, limit)?.or(cutoff);
        }
        Ok(cutoff)
    }

    /// The condition that `key` comes no later than the Nth of `keys`.
    fn up_to_nth(
        &self,
        keys: Pipeline,
        key: Column,
        order: &Order,
        limit: u64,
    ) -> Result<Option<Expr>> {
        let (context, &Order { descending, nulls_first, .. }) = (self.context, order);
        let (types, order) = ([key.data_type], [SortKey { column: 0, descending, nulls_first }]);
        let nth = cupful_sort::sort(context, keys, &types, &order, Some(limit))?.then(Limit::new(
            &context.pool,
            limit - 1,
            Some(1),
        ));
        let nth = Spool::collect(context, nth, &types)?.load(context)?;
        let is_usable = nth.rows() > 0 && nth.flat_bytes() <= MAX_BOUND_BYTES;
        let Some(bound) = is_usable.then(|| nth.column(0).value(0)).filter(|nth| !nth.is_null())
        else {
            return Ok(None);
        };
        let bound = Expr::typed_literal(key.data_type, bound);
        let within = Expr::call(if descending { ">=" } else { "<=" }, [key.expr(), bound])?;
        Ok(Some(match nulls_first {
            true => Expr::or(vec![within, Expr::call("is_null", [key.expr()])?])?,
            false => within,
        }))
    }
}
