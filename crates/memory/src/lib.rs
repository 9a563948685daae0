//! A memory budget that owns its pages.
//!
//! Everything that grows with the data is a [`Buffer`] from a [`Pool`], or is covered by a
//! [`Charge`] on it. The pool counts resident pages, not requests, so its limit bounds real RSS.

mod admission;
mod allowance;
mod arena;
mod buffer;
mod ledger;
mod pool;
mod shelf;
mod size;
mod stash;
mod thread;

pub use admission::{Admission, Ticket};
pub use allowance::{Allotment, Allowance};
pub use buffer::{Buffer, Bytes};
pub use ledger::Gauge;
pub use pool::{Charge, Exhausted, Pool, Reclaim};
pub use size::{KIB, MIB, format_size, parse_size};
