//! Where data lives: finding files, reading ranges of them, and writing them so that they appear whole.

mod input;
mod listing;
mod output;

pub use input::{FileEntry, Input};
pub use listing::list;
pub use output::Output;
