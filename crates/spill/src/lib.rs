//! The one partitioned, spillable buffer that every blocking operator uses.
//!
//! Rows are packed into pages. A sealed page stays in memory until the pool runs short, and then
//! any thread may write it to disk. Readers see no difference, so spilling is not a second algorithm.

mod bundle;
mod chain;
mod codec;
mod disk;
mod load;
mod partition;
mod portable;
mod profile;
mod scatter;
mod shuffle;
mod splitter;
mod squeeze;
pub mod system;
mod tape;
mod workspace;

pub use chain::Chain;
pub use codec::unite_dictionaries;
pub use disk::Region;
pub use partition::{Page, PageClaim, Partition, PartitionReader, Scan};
pub use portable::{Arrival, Shipped, ship};
pub use profile::{Costs, Profile};
pub use scatter::Scatter;
pub use shuffle::{HashRouter, Router, Shuffle, ShuffleWriter, fan_out_for, fan_out_to_fit};
pub use splitter::{Piece, Splitter, order_for_reading};
pub use tape::{Cursor, PagedArray, Tape, TapeWriter};
pub use workspace::{Cancel, Monitor, SpillSettings, Tuning, Workspace};
