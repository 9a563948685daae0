//! Joins that spill. One side is stored first; its real size decides the rest.
//!
//! If it fits, it becomes a shared table and the other side streams past. If not, the other side is
//! stored too, and partitions are joined pair by pair, each building on its smaller half.

mod column;
mod extremes;
mod order;
mod pairs;
mod pieces;
mod probe;
mod router;
mod sieve;
mod spec;
mod strategy;
mod table;
mod zones;

pub use sieve::Sieve;
pub use spec::{Inequality, JoinKind, JoinSpec, Key, Output, Side};
pub use strategy::join;
