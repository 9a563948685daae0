//! Window functions over partitions of any size.
//!
//! Functions read their arguments through cursors that mostly move forwards, so the same code runs
//! whether a partition is in memory or on disk, and its time does not depend on the frame's width.

mod bit_tree;
mod bounds;
mod contenders;
mod counted;
mod evaluation;
mod navigation;
mod operator;
mod ranked;
mod ranking;
mod ranks;
mod sliding;
mod spec;
mod totals;

pub use contenders::contenders;
pub use operator::window;
pub use spec::{Bound, Frame, Ranking, Units, Window, WindowFunction};
