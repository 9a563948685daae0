//! Gives the scan below a top-N a filter, from a first look at both ends of its table.
//!
//! The Nth best of any rows is a bound for the Nth best of all. If the table is in either order of
//! the key, statistics then rule out nearly all of it. If not, the other columns are hardly read.

use cupful_column::Result;
use cupful_expr::Expr;
use cupful_pipeline::{Concatenation, Limit, Pipeline, Spool};
use cupful_plan::{Node, Order, Plan};
use cupful_sort::SortKey;

use crate::interpreter::Interpreter;

/// The ends of a table seldom have enough rows to bound more.
const MAX_LIMIT: u64 = 20_000;
/// A literal is outside the budget.
const MAX_BOUND_BYTES: usize = 1024;

impl Interpreter<'_> {
    /// A condition on a scanned column, which the first `limit` rows of `input` all meet.
    pub fn cutoff(&self, input: &Plan, order: &Order, limit: u64) -> Result<Option<Expr>> {
        let (context, &Order { descending, nulls_first, .. }) = (self.context, order);
        let Some((Node::Scan { source, columns, filters }, key)) =
            input.scanned_column(&order.expr).filter(|_| (1..=MAX_LIMIT).contains(&limit))
        else {
            return Ok(None);
        };
        let Some(ends) = source.ends(context.tuning.batch_rows as u64) else { return Ok(None) };
        let ends = ends.iter().map(|end| self.scan(end, columns, filters, &[key], false));
        let keys = Pipeline::new(Concatenation::new(context, ends.collect::<Result<_>>()?));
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
