//! Rows as JSON objects. What JSON has no type for is a string, except NaN and the infinities.

use cupful_column::format::{formatter, to_string};
use cupful_column::{
    Batch, ByteLanes, DataType, Error, Field, KIB, Namer, Pool, Result, Vector, View, append_text,
};

const PIECE_BYTES: usize = 60 * KIB;
/// An escape can be six times as long as its character.
const TEXT_PIECE_BYTES: usize = PIECE_BYTES / 6;

type Write<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

enum Spelling {
    Bare,
    Float,
    /// In quotes, and never in need of escapes.
    Quoted,
    Text,
    Binary,
}

impl Spelling {
    fn of(data_type: DataType) -> Self {
        match data_type {
            DataType::Text => Self::Text,
            DataType::Binary => Self::Binary,
            _ if data_type.is_float() => Self::Float,
            _ if data_type.is_numeric() || data_type == DataType::Boolean => Self::Bare,
            _ => Self::Quoted,
        }
    }
}

pub struct JsonEncoder {
    /// What comes before each value.
    keys: Vec<String>,
    ending: &'static str,
    out: Vec<u8>,
}

impl JsonEncoder {
    /// In an array, each row starts with a comma, which the caller must take from the first.
    pub fn new(fields: &[Field], is_array: bool) -> Self {
        let ((start, ending), mut namer) =
            (if is_array { (",\n{", "}") } else { ("{", "}\n") }, Namer::default());
        let key = |(index, field): (usize, &Field)| {
            format!(
                "{}{}:",
                if index == 0 { start } else { "," },
                serde_json::Value::from(namer.distinct(&field.name))
            )
        };
        Self { keys: fields.iter().enumerate().map(key).collect(), ending, out: Vec::new() }
    }

    pub fn encode(&mut self, pool: &Pool, batch: &Batch, write: Write<'_>) -> Result<()> {
        let (arrays, out) = (Vector::flatten_all(pool, batch.columns())?, &mut self.out);
        let columns: Vec<_> = (arrays.iter().map(|array| array.cells()))
            .map(|cells| (cells, Spelling::of(cells.data_type), formatter(cells.data_type)))
            .collect();
        for row in 0..batch.rows() {
            for ((cells, spelling, format), key) in columns.iter().zip(&self.keys) {
                append_text(out, key.as_bytes());
                match spelling {
                    _ if !cells.validity.get(row) => out.extend_from_slice(b"null"),
                    Spelling::Bare => format(cells, row, out),
                    Spelling::Float => {
                        format(cells, row, out);
                        respell_if_not_finite(out);
                    }
                    Spelling::Quoted => {
                        out.push(b'"');
                        format(cells, row, out);
                        out.push(b'"');
                    }
                    Spelling::Text => match &cells.typed::<View>()[row] {
                        view if view.len() <= TEXT_PIECE_BYTES
                            && !view.has_byte(cells.heap, needs_escape) =>
                        {
                            out.push(b'"');
                            view.append_to(cells.heap, out);
                            out.push(b'"');
                            flush(out, PIECE_BYTES, write)?;
                        }
                        view => escaped(view.bytes(cells.heap), out, write)?,
                    },
                    Spelling::Binary => escaped(to_string(*cells, row).as_bytes(), out, write)?,
                }
            }
            append_text(out, self.ending.as_bytes());
            flush(out, PIECE_BYTES, write)?;
        }
        flush(out, 1, write)
    }
}

#[inline]
fn flush(out: &mut Vec<u8>, least_bytes: usize, write: Write<'_>) -> Result<()> {
    if out.len() < least_bytes { Ok(()) } else { write(out).map(|()| out.clear()) }
}

/// As Python and DuckDB write and read them.
#[inline]
fn respell_if_not_finite(out: &mut Vec<u8>) {
    let usual = match out.last() {
        Some(b'n') => "NaN",
        Some(b'f') => "Infinity",
        _ => return,
    };
    out.truncate(out.len() - "nan".len());
    out.extend_from_slice(usual.as_bytes());
}

#[inline(always)]
fn needs_escape(bytes: ByteLanes) -> ByteLanes {
    bytes.simd_lt(b' ') | bytes.simd_eq(b'"') | bytes.simd_eq(b'\\')
}

fn escaped(text: &[u8], out: &mut Vec<u8>, write: Write<'_>) -> Result<()> {
    let mut rest = simdutf8::basic::from_utf8(text).map_err(Error::internal)?;
    out.push(b'"');
    while !rest.is_empty() {
        let piece;
        (piece, rest) = rest.split_at(rest.floor_char_boundary(TEXT_PIECE_BYTES));
        let quoted = serde_json::to_vec(piece).map_err(Error::internal)?;
        out.extend_from_slice(&quoted[1..quoted.len() - 1]);
        flush(out, PIECE_BYTES, write)?;
    }
    out.push(b'"');
    Ok(())
}
