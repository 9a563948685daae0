//! Reading and writing JSON Lines, and arrays of JSON objects.
//!
//! Each key of the objects is a column. A value that is itself an object or an array stays JSON text.

mod chunks;
mod kinds;
mod reader;
mod survey;
mod table;
mod writer;

pub use table::{JsonTable, Unsurveyed};
pub use writer::JsonEncoder;
