//! The expressions that an operator needs from its input, each computed once.

use cupful_column::DataType;
use cupful_expr::Expr;
use cupful_plan::Order;
use cupful_sort::SortKey;

#[derive(Default)]
pub(crate) struct Inputs(pub Vec<Expr>);

impl Inputs {
    /// The position that the expression will have.
    pub fn add(&mut self, expr: &Expr) -> usize {
        self.0.iter().position(|known| known == expr && !expr.is_volatile()).unwrap_or_else(|| {
            self.0.push(expr.clone());
            self.0.len() - 1
        })
    }

    pub fn add_all<'a>(&mut self, exprs: impl IntoIterator<Item = &'a Expr>) -> Vec<usize> {
        exprs.into_iter().map(|expr| self.add(expr)).collect()
    }

    pub fn add_order(&mut self, order: &[Order]) -> Vec<SortKey> {
        order
            .iter()
            .map(|&Order { ref expr, descending, nulls_first }| SortKey {
                column: self.add(expr),
                descending,
                nulls_first,
            })
            .collect()
    }

    pub fn types(&self) -> Vec<DataType> {
        self.0.iter().map(|expr| expr.data_type).collect()
    }
}
