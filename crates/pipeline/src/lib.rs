//! Pipelines: a source, streaming operators and a sink, run by several threads at once.
//!
//! A source hands out its rows in numbered morsels, and the numbers define row order. Each thread
//! has its own reader, operators and writer, and a grant of working memory for them. Operators hand
//! on one bounded batch at a time, so a thread can stop between any two batches and go on later.

mod concatenation;
mod context;
mod counted;
mod lane;
mod leading;
mod limit;
mod offset;
mod order;
mod processors;
mod provider;
mod refill;
mod rejects;
mod repeat;
mod roles;
mod run;
mod scan;
mod sinks;
mod sources;
mod stream;
mod workers;

pub use concatenation::Concatenation;
pub use context::Context;
pub use cupful_spill::Cancel;
pub use limit::Limit;
pub use order::{InOrder, Reorder, ReorderWriter, RowNumbers};
pub use provider::{Held, Provided, Provider};
pub use rejects::Rejects;
pub use repeat::{Interleave, Repeat};
pub use roles::{Needs, Operator, Reader, Sink, Source, Stage, Writer};
pub use run::{AbandonOnDrop, Pipeline};
pub use scan::{Picker, Predicate, RangeHint, ScanFilter, ScanRequest};
pub use sinks::Spool;
pub use sources::{Morsels, Slices};
pub use stream::Stream;
pub use workers::Workers;
