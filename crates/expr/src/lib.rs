//! Typed scalar expressions, the functions they call, and their evaluation a batch at a time.

mod apply;
mod blend;
mod cast;
pub mod coerce;
mod days;
mod evaluate;
mod expr;
mod functions;
mod kernel;
mod number;
mod signature;
mod stages;

pub use cast::{can_cast, cast};
pub use evaluate::Evaluator;
pub use expr::{ColumnId, Expr, Kind};
pub use functions::{find_function, function_names, functions};
pub use signature::{Function, near_miss};
pub use stages::{Filter, Projection};
