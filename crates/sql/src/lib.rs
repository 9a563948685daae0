//! SQL to plans. Every node of the syntax tree is bound exhaustively, so a clause that is not
//! supported is refused by name, never ignored.

mod asof;
mod binder;
mod calls;
mod changes;
mod definitions;
mod dialect;
mod exprs;
mod grouping;
mod items;
mod literals;
mod options;
mod pivot;
mod rewrite;
mod sampling;
mod script;
mod select;
mod spelling;
mod statement;
mod subqueries;
mod tables;
mod tokens;
mod volumes;

pub use binder::{Catalog, Table};
pub use changes::{Change, Targets};
pub use definitions::{Clash, Definition, Kind};
pub use literals::{parse_number, parse_type};
pub use options::{Options, Setting};
pub use script::Parameters;
pub use spelling::{Fragment, last_statement, quote_name, quote_value, split_expression};
pub use statement::{Name, Query, Statement, is_complete, parse, parse_definition};
pub use tables::missing;

use cupful_column::{Error, Result};

/// Fails with the name of the first clause that is present.
fn refuse<const N: usize>(clauses: [(bool, &str); N]) -> Result<()> {
    clauses
        .iter()
        .find(|(present, _)| *present)
        .map_or(Ok(()), |(_, name)| Err(Error::unsupported(name)))
}
