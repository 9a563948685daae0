//! SQL to plans. Every node of the syntax tree is bound exhaustively, so a clause that is not
//! supported is refused by name, never ignored.

mod asof;
mod binder;
mod calls;
mod dialect;
mod exprs;
mod literals;
mod options;
mod select;
mod statement;
mod subqueries;
mod tables;
mod tokens;

pub use binder::{Catalog, Table};
pub use literals::parse_type;
pub use options::{Options, Setting};
pub use statement::{Query, Statement, parse};

use cupful_column::{Error, Result};

/// Fails with the name of the first clause that is present.
fn refuse<const N: usize>(clauses: [(bool, &str); N]) -> Result<()> {
    clauses
        .iter()
        .find(|(present, _)| *present)
        .map_or(Ok(()), |(_, name)| Err(Error::unsupported(name)))
}
