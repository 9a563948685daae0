//! Conditions that follow from others, and that can be tested sooner.

use std::collections::BTreeSet;

use cupful_column::{DataType, Result};
use cupful_expr::{ColumnId, Expr, Kind};

use crate::{Column, Plan};

/// Whether the condition fails where all these columns are null, as in the rows that an outer join adds.
pub fn rejects_nulls(condition: &Expr, columns: &BTreeSet<ColumnId>) -> bool {
    fn becomes_null(expr: &Expr, columns: &BTreeSet<ColumnId>) -> bool {
        let passes_nulls = match &expr.kind {
            Kind::Column(id) => return columns.contains(id),
            Kind::Call(name) if name == "in" => return becomes_null(&expr.args[0], columns),
            Kind::Call(name) => {
                ["=", "<>", "<", "<=", ">", ">=", "+", "-", "*", "/", "not", "like"]
                    .contains(&&name[..])
            }
            kind => matches!(kind, Kind::Cast { .. }),
        };
        passes_nulls && expr.args.iter().any(|arg| becomes_null(arg, columns))
    }
    becomes_null(
        if let Some(("is_not_null", [tested])) = condition.as_call() { tested } else { condition },
        columns,
    )
}

/// Tests of the columns of `input` that are often null, where a null would fail one of `conditions`.
pub fn without_common_nulls<'a>(
    input: &Plan,
    conditions: impl Iterator<Item = &'a Expr> + Clone,
) -> Result<Vec<Expr>> {
    let is_worth_it = |column: &Expr| {
        super::count_nulls::counts(input, column)
            .is_some_and(|(values, rows)| values < rows / 4 * 3)
            && conditions.clone().any(|condition| rejects_nulls(condition, &column.columns()))
    };
    let columns = input.columns().into_iter().map(Column::expr);
    columns.filter(is_worth_it).map(|column| Expr::call("is_not_null", [column])).collect()
}

/// The `conditions` on one column, restated for each of `partners` that the join `matches` make equal to it.
pub fn said_of_partners(
    conditions: &[Expr],
    matches: &[Expr],
    partners: &BTreeSet<ColumnId>,
) -> Vec<Expr> {
    let mut restated = Vec::new();
    for pair in
        matches.iter().filter_map(|condition| condition.as_call().filter(|(name, _)| *name == "="))
    {
        let (_, [first, second]) = pair else { continue };
        for (own, partner) in [(first, second), (second, first)] {
            // Equal floats or intervals can still be told apart.
            let is_same = own.data_type == partner.data_type
                && !own.data_type.is_float()
                && own.data_type != DataType::Interval;
            let is_usable = is_same && partner.as_column().is_some_and(|id| partners.contains(&id));
            let Some(own) = own.as_column().filter(|_| is_usable) else { continue };
            for condition in conditions
                .iter()
                .filter(|condition| condition.cannot_fail() && condition.columns() == [own].into())
            {
                restated
                    .push_mut(condition.clone())
                    .replace(&mut |part| part.as_column().map(|_| partner.clone()));
            }
        }
    }
    restated
}

/// What `(a AND b) OR (c AND d)` says of these columns alone, such as `a OR c`.
pub fn implied(condition: &Expr, columns: &BTreeSet<ColumnId>) -> Option<Expr> {
    let alternatives =
        condition.args.iter().map(|alternative| alternative.clone().into_conjuncts());
    (condition.kind == Kind::Or).then(|| either(alternatives, columns))?
}

/// What holds of these columns if all the terms of some alternative do.
pub fn either(
    alternatives: impl Iterator<Item = Vec<Expr>>,
    columns: &BTreeSet<ColumnId>,
) -> Option<Expr> {
    let mut distinct = Vec::new();
    for mut terms in alternatives {
        terms.retain(|term| term.cannot_fail() && term.columns().is_subset(columns));
        let all = (!terms.is_empty()).then(|| Expr::and(terms).ok())??;
        distinct.extend((!distinct.contains(&all)).then_some(all));
    }
    Expr::or(distinct).ok()
}
