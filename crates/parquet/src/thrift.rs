//! Walks a struct in Thrift's compact protocol, without building anything.

use cupful_column::Result;

use crate::{corrupt, signed_varint, take, varint};

const MAX_DEPTH: usize = 16;
pub(crate) const I32: u8 = 5;

pub(crate) struct Field {
    /// Ends with the ids of the fields that it is inside, then its own, and starts with zeros. An id that is not a positive byte is 255.
    pub path: [u8; 8],
    pub kind: u8,
    /// Its value, if it is a number or a boolean.
    pub number: Option<i64>,
    /// How far its tag is from the end of the bytes.
    pub from_end: usize,
}

/// Visits every field, and moves `bytes` past the struct.
pub(crate) fn walk(bytes: &mut &[u8], visit: &mut impl FnMut(Field)) -> Result<()> {
    fields(bytes, 0, 1, visit)
}

#[inline(always)]
fn value(
    bytes: &mut &[u8],
    kind: u8,
    path: u64,
    depth: usize,
    visit: &mut impl FnMut(Field),
) -> Result<()> {
    match kind {
        _ if depth > MAX_DEPTH => Err(corrupt("a header is nested too deeply")),
        1..=3 => take(bytes, 1).map(drop),
        4..=6 => varint(bytes).map(drop),
        7 => take(bytes, 8).map(drop),
        8 => varint(bytes).and_then(|length| take(bytes, length as usize)).map(drop),
        9 | 10 => list(bytes, path, depth + 1, visit),
        12 => fields(bytes, path, depth + 1, visit),
        _ => Err(corrupt("a header has an unknown field type")),
    }
}

fn list(bytes: &mut &[u8], path: u64, depth: usize, visit: &mut impl FnMut(Field)) -> Result<()> {
    let tag = take(bytes, 1)?[0];
    let count = if tag >> 4 == 15 { varint(bytes)? } else { (tag >> 4).into() };
    (0..count).try_for_each(|_| value(bytes, tag & 15, path, depth, visit))
}

fn fields(
    bytes: &mut &[u8],
    outer: u64,
    depth: usize,
    visit: &mut impl FnMut(Field),
) -> Result<()> {
    let mut id = 0i64;
    loop {
        let (from_end, tag) = (bytes.len(), take(bytes, 1)?[0]);
        if tag == 0 {
            return Ok(());
        }
        id = if tag >> 4 == 0 { signed_varint(bytes)? } else { id.wrapping_add((tag >> 4).into()) };
        let path = outer << 8 | if (1..255).contains(&id) { id as u64 } else { 255 };
        let number = match tag & 15 {
            kind @ (1 | 2) => Some(i64::from(kind == 1)),
            4..=6 => Some(signed_varint(bytes)?),
            kind => value(bytes, kind, path, depth, visit).map(|()| None)?,
        };
        visit(Field { path: path.to_be_bytes(), kind: tag & 15, number, from_end });
    }
}
