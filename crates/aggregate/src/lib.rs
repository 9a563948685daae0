//! Grouping and aggregation that spill: any mix of plain, distinct and order-dependent aggregates.

mod accumulator;
mod best;
mod branches;
mod digest;
mod first_keys;
mod function;
mod hash;
mod narrow;
mod ordered;
mod phases;
pub mod quantile;
pub mod reducer;
mod select;
mod sketch;
mod statistics;
mod table;

pub use accumulator::collect_results;
pub use branches::aggregate;
pub use first_keys::first_keys;
pub use function::{Aggregate, Fraction, Function, Statistic};
pub use phases::{Phase, aggregate_phase};
