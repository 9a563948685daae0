//! Rewrites that keep a plan's result and make it cheaper. Each rule is one file.

mod fold_constants;
mod inline_shared;
mod prune_columns;
mod push_filters;
mod push_limits;

use cupful_column::Result;
use cupful_expr::ColumnId;

use crate::Plan;

/// Rewrites a plan of which only the `wanted` columns are read.
pub fn optimize(mut plan: Plan, wanted: &[ColumnId]) -> Result<Plan> {
    inline_shared::apply(&mut plan);
    fold_constants::apply(&mut plan);
    plan = push_filters::apply(plan, Vec::new())?;
    push_limits::apply(&mut plan);
    prune_columns::apply(&mut plan, wanted);
    Ok(plan)
}
