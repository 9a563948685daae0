//! Sorting: in memory, through the partitioned buffer, and group by group for other operators.

mod arrange;
mod grouper;
mod groups;
mod lanes;
mod memory;
mod presorted;
mod ranges;
mod sequence;
mod sorter;
mod tally;
mod top;

pub use arrange::{Arrangement, arrange};
pub use grouper::{GroupReader, GroupSorter, GroupSpec, Grouped, Unsorted};
pub use groups::{Batches, Groups};
pub use lanes::{RowOrder, SortKey, leading_words};
pub use memory::{group_rows, sorted_rows};
pub use sequence::{NO_POSITION, Sequence, SequenceReader, Values};
pub use sorter::{Sorter, sort};
