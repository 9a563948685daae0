//! Reading and writing Parquet inside a budget.
//!
//! The `parquet` crate handles footers, indexes and the writing of page headers. Pages are read,
//! decompressed and decoded here, because the crate allocates whatever size a page claims before its
//! caller can see that size, and because dictionaries should reach the engine as they are.

mod chunk;
mod codecs;
mod column;
mod encode;
mod footer;
mod group;
mod header;
mod hybrid;
mod identifiers;
mod parts;
mod plain;
mod pruning;
mod reader;
mod schema;
mod snappy;
mod stored;
mod table;
mod thrift;
mod transcode;
mod writer;

pub use codecs::Compression;
pub use reader::scan;
pub use table::{NanosecondsFound, ParquetTable};
pub use writer::{FileWriter, RowGroup, RowGroupEncoder, max_row_groups};

use cupful_column::Error;

fn corrupt(what: impl std::fmt::Display) -> Error {
    Error::data(format!("the Parquet data is corrupt: {what}"))
}

#[cold]
fn cut_short() -> Error {
    corrupt("a page is cut short")
}

/// Reads a variable-length unsigned integer from the front of `bytes`.
#[inline(always)]
fn varint(bytes: &mut &[u8]) -> cupful_column::Result<u64> {
    let mut value = 0;
    for (index, &byte) in bytes.iter().enumerate().take(10) {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte & 0x80 == 0 {
            *bytes = &bytes[index + 1..];
            return Ok(value);
        }
    }
    Err(cut_short())
}

#[inline(always)]
fn signed_varint(bytes: &mut &[u8]) -> cupful_column::Result<i64> {
    varint(bytes).map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

#[inline(always)]
fn take<'a>(bytes: &mut &'a [u8], count: usize) -> cupful_column::Result<&'a [u8]> {
    bytes.split_off(..count).ok_or_else(cut_short)
}
