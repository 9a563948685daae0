//! Typed vectors, and what every operator does with them: gather, compare, hash, pack and print.

mod array;
mod batch;
mod bitmap;
pub mod bits;
mod builder;
pub mod calendar;
pub mod compare;
pub mod format;
pub mod hash;
pub mod key;
mod native;
pub mod parse;
pub mod pattern;
pub mod search;
pub mod select;
pub mod simd;
mod spread;
mod types;
mod value;
mod vector;
mod view;

pub use array::{Array, Cells, NO_ROW};
pub use batch::{Batch, BatchBuilder};
pub use bitmap::{Bitmap, Validity};
pub use builder::Builder;
pub use cupful_error::{Error, ErrorKind, Result};
pub use cupful_memory::{Buffer, Bytes, Charge, KIB, MIB, Pool};
pub use native::{Interval, Native};
pub use spread::Spread;
pub use types::{DataType, Field, Namer, Physical, TimeUnit};
pub use value::Value;
pub use vector::{Dictionary, Vector};
pub use view::{View, copy_text, prefetch_text};
