//! As-of joins: each left row takes the right row with its key that is closest in time.
//!
//! Input need not be sorted, and ties go by input order whatever the threads and budget: backwards
//! the last such row wins, forwards the first, and between the two the earlier. There are four ways,
//! chosen from the real sizes and order:
//!
//! - `lookup`: the right side fits in memory, and the left streams past.
//! - `merge`: both sides come in time order, and are merged in one pass.
//! - `pieces`: both are partitioned by key, and each right piece streams past its sorted left piece.
//! - `sorted`: one key is too large even for that, so both sides are sorted together on disk.

mod lookup;
mod merge;
mod pieces;
mod sorted;
mod spec;
mod strategy;
mod timeline;

pub use spec::{AsofSpec, Direction, Matching};
pub use strategy::asof_join;
