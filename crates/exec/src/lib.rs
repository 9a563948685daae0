//! The interpreter: walks a plan, runs what must finish first, and returns the last pipeline unrun.
//!
//! Each node is asked for just the columns that its parent reads, so nothing else is carried or spilled.

mod cutoff;
mod exchange;
mod grouping;
mod hints;
mod inputs;
mod interpreter;
mod joins;
mod limits;
mod recursion;
mod scans;
mod sieves;

pub use interpreter::{operator_of, pipeline};
