//! Walks a struct in Thrift's compact protocol, without building anything.

use cupful_column::Result;

use crate::{corrupt, signed_varint, take, varint};

const MAX_DEPTH: usize = 16;
pub(crate) const I32: u8 = 5;

pub(crate) struct Field<'a> {
    /// The ids of the fields that it is inside, then its own.
    pub path: &'a [i64],
    pub kind: u8,
    /// Its value, if it is a number or a boolean.
    pub number: Option<i64>,
    /// How far its tag is from the end of the bytes.
    pub from_end: usize,
}

/// Visits every field, and moves `bytes` past the struct.
pub(crate) fn walk(bytes: &mut &[u8], visit: &mut dyn FnMut(Field<'_>)) -> Result<()> {
    value(bytes, 12, &mut Vec::new(), 0, visit)
}

fn value(
    bytes: &mut &[u8],
    kind: u8,
    path: &mut Vec<i64>,
    depth: usize,
    visit: &mut dyn FnMut(Field<'_>),
) -> Result<()> {
    match kind {
        _ if depth > MAX_DEPTH => Err(corrupt("a header is nested too deeply")),
        1..=3 => take(bytes, 1).map(drop),
        4..=6 => varint(bytes).map(drop),
        7 => take(bytes, 8).map(drop),
        8 => varint(bytes).and_then(|length| take(bytes, length as usize)).map(drop),
        9 | 10 => {
            let tag = take(bytes, 1)?[0];
            let count = if tag >> 4 == 15 { varint(bytes)? } else { (tag >> 4).into() };
            (0..count).try_for_each(|_| value(bytes, tag & 15, path, depth + 1, visit))
        }
        12 => fields(bytes, path, depth + 1, visit),
        _ => Err(corrupt("a header has an unknown field type")),
    }
}

fn fields(
    bytes: &mut &[u8],
    path: &mut Vec<i64>,
    depth: usize,
    visit: &mut dyn FnMut(Field<'_>),
) -> Result<()> {
    let mut id = 0i64;
    loop {
        let (from_end, tag) = (bytes.len(), take(bytes, 1)?[0]);
        if tag == 0 {
            return Ok(());
        }
        id = if tag >> 4 == 0 { signed_varint(bytes)? } else { id.wrapping_add((tag >> 4).into()) };
        path.push(id);
        let number = match tag & 15 {
            kind @ (1 | 2) => Some(i64::from(kind == 1)),
            4..=6 => Some(signed_varint(bytes)?),
            kind => value(bytes, kind, path, depth, visit).map(|()| None)?,
        };
        visit(Field { path, kind: tag & 15, number, from_end });
        path.pop();
    }
}
