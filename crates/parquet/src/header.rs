//! A page's header: a small Thrift struct in the compact protocol.

use cupful_column::Result;

use crate::{corrupt, signed_varint, take, varint};

const MAX_DEPTH: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Data {
        level_encoding: i64,
    },
    /// The levels come first, and are never compressed.
    DataV2 {
        level_bytes: usize,
        is_compressed: bool,
    },
    Dictionary,
    Other,
}

#[derive(Clone, Copy)]
pub(crate) struct Header {
    pub kind: Kind,
    pub bytes: usize,
    pub compressed_bytes: usize,
    pub checksum: Option<u32>,
    pub values: usize,
    pub encoding: i64,
}

/// The numbers and booleans of a struct and of the structs in it, by field id.
#[derive(Default)]
struct Fields([[Option<i64>; 9]; 9]);

impl Header {
    /// Moves `bytes` past the header.
    pub fn read(bytes: &mut &[u8]) -> Result<Self> {
        let mut fields = Fields::default();
        read_struct(bytes, &mut fields, 0, 0)?;
        let size = |outer: usize, id: usize| {
            let size = fields.0[outer][id]
                .and_then(|size| i32::try_from(size).ok())
                .and_then(|size| usize::try_from(size).ok());
            size.ok_or_else(|| corrupt("a page header lacks a size"))
        };
        let (kind, values, encoding) = match fields.0[0][1] {
            Some(0) => (
                Kind::Data { level_encoding: fields.0[5][3].unwrap_or(-1) },
                size(5, 1)?,
                fields.0[5][2],
            ),
            Some(2) => (Kind::Dictionary, size(7, 1)?, fields.0[7][2]),
            Some(3) => (
                Kind::DataV2 {
                    level_bytes: size(8, 5)? + size(8, 6)?,
                    is_compressed: fields.0[8][7] != Some(0),
                },
                size(8, 1)?,
                fields.0[8][4],
            ),
            _ => (Kind::Other, 0, None),
        };
        let checksum = fields.0[0][4].map(|checksum| checksum as u32);
        Ok(Self {
            kind,
            bytes: size(0, 2)?,
            compressed_bytes: size(0, 3)?,
            checksum,
            values,
            encoding: encoding.unwrap_or(-1),
        })
    }
}

fn read_struct(bytes: &mut &[u8], fields: &mut Fields, outer: usize, depth: usize) -> Result<()> {
    let mut id = 0usize;
    loop {
        let tag = take(bytes, 1)?[0];
        if tag == 0 {
            return Ok(());
        }
        id = if tag >> 4 == 0 {
            signed_varint(bytes)? as usize
        } else {
            id.wrapping_add(usize::from(tag >> 4))
        };
        let number = match tag & 15 {
            kind @ (1 | 2) => Some(i64::from(kind == 1)),
            4..=6 => Some(signed_varint(bytes)?),
            kind => {
                skip(bytes, kind, fields, if depth == 0 && id > 0 { id } else { usize::MAX }, depth)
                    .map(|()| None)?
            }
        };
        if let Some(slot) = fields.0.get_mut(outer).and_then(|fields| fields.get_mut(id)) {
            *slot = number;
        }
    }
}

fn skip(
    bytes: &mut &[u8],
    kind: u8,
    fields: &mut Fields,
    outer: usize,
    depth: usize,
) -> Result<()> {
    match kind {
        _ if depth > MAX_DEPTH => Err(corrupt("a page header is nested too deeply")),
        1..=3 => take(bytes, 1).map(drop),
        4..=6 => varint(bytes).map(drop),
        7 => take(bytes, 8).map(drop),
        8 => varint(bytes).and_then(|length| take(bytes, length as usize)).map(drop),
        9 | 10 => {
            let tag = take(bytes, 1)?[0];
            let count = if tag >> 4 == 15 { varint(bytes)? } else { (tag >> 4).into() };
            (0..count).try_for_each(|_| skip(bytes, tag & 15, fields, usize::MAX, depth + 1))
        }
        12 => read_struct(bytes, fields, outer, depth + 1),
        _ => Err(corrupt("a page header has an unknown field type")),
    }
}
