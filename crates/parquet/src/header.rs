//! A page's header: a small Thrift struct in the compact protocol.

use cupful_column::Result;

use crate::{corrupt, thrift};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Data {
        level_encoding: i64,
    },
    /// The levels come first, and are never compressed.
    DataV2 {
        repetition_bytes: usize,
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
        thrift::walk(bytes, &mut |field| match field.path {
            [.., 0, id @ 1..=8] => fields.0[0][id as usize] = field.number,
            [.., 0, outer @ 1..=8, id @ 1..=8] => {
                fields.0[outer as usize][id as usize] = field.number
            }
            _ => {}
        })?;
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
                    repetition_bytes: size(8, 6)?,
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
