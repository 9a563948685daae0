//! Rewrites that keep a plan's result and make it cheaper. Each rule is one file.

mod compare_extremes;
mod count_nulls;
pub(crate) mod cut_inputs;
mod fold_constants;
mod ignore_repeats;
mod implications;
mod inline_shared;
mod join_totals;
mod number_keys;
mod order_joins;
mod prune_columns;
mod push_filters;
mod push_limits;
mod push_semi_joins;
mod share_subexpressions;
mod shift_sums;
mod simplify_conditions;
mod split_alternatives;
mod split_extremes;

use cupful_column::Result;
use cupful_expr::ColumnId;

use crate::{Ids, Plan};

/// Rewrites a plan of which only the `wanted` columns are read.
pub fn optimize(mut plan: Plan, wanted: &[ColumnId]) -> Result<Plan> {
    let ids = Ids::after(&mut plan);
    inline_shared::apply(&mut plan);
    fold_constants::apply(&mut plan);
    simplify_conditions::apply(&mut plan)?;
    plan = push_filters::apply(plan, Vec::new())?;
    prune_columns::apply(&mut plan, wanted);
    shift_sums::apply(&ids, &mut plan)?;
    count_nulls::apply(&mut plan);
    push_semi_joins::apply(&mut plan);
    order_joins::apply(&mut plan)?;
    ignore_repeats::apply(&mut plan, wanted);
    push_limits::apply(&mut plan);
    cut_inputs::apply(&mut plan);
    compare_extremes::apply(&ids, &mut plan)?;
    // These read an input twice, with the same column ids, which the rules above could not tell apart.
    split_alternatives::apply(&ids, &mut plan)?;
    split_extremes::apply(&ids, &mut plan);
    number_keys::apply(&ids, &mut plan)?;
    join_totals::apply(&ids, &mut plan)?;
    // Again, since each of the two reads needs only some of the columns.
    prune_columns::apply(&mut plan, wanted);
    share_subexpressions::apply(&ids, &mut plan);
    Ok(plan)
}
