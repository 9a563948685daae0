//! Rows as CSV. A null is an empty field and an empty text is `""`, so both survive a round trip.

use cupful_column::format::formatter;
use cupful_column::{Batch, ByteLanes, DataType, Field, KIB, Pool, Result, Vector, View, has_byte};

use crate::Dialect;

/// Output is handed on in pieces of about this size, so that the buffer stays small.
const PIECE_BYTES: usize = 120 * KIB;

pub struct CsvEncoder {
    dialect: Dialect,
    out: Vec<u8>,
}

#[inline(always)]
fn needs_quotes(
    Dialect { delimiter, quote, .. }: Dialect,
) -> impl Fn(ByteLanes) -> ByteLanes + Copy {
    move |bytes| {
        bytes.simd_eq(delimiter)
            | bytes.simd_eq(quote)
            | bytes.simd_eq(b'\n')
            | bytes.simd_eq(b'\r')
    }
}

impl CsvEncoder {
    pub fn new(dialect: Dialect) -> Self {
        Self { dialect, out: Vec::new() }
    }

    pub fn header(
        &mut self,
        fields: &[Field],
        write: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        for field in fields {
            self.text(field.name.as_bytes(), write)?;
            self.out.push(self.dialect.delimiter);
        }
        self.end_row();
        self.flush(write)
    }

    pub fn encode(
        &mut self,
        pool: &Pool,
        batch: &Batch,
        write: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let arrays = Vector::flatten_all(pool, batch.columns())?;
        let columns: Vec<_> =
            arrays.iter().map(|array| (array.cells(), formatter(array.data_type()))).collect();
        // With such a delimiter, numbers and dates may need quotes too.
        let all_as_text = self.dialect.delimiter.is_ascii_alphanumeric()
            || b" .:+-".contains(&self.dialect.delimiter);
        let needs_quotes = needs_quotes(self.dialect);
        for row in 0..batch.rows() {
            for (cells, format) in &columns {
                match cells.data_type {
                    _ if !cells.validity.get(row) => {}
                    DataType::Text => match &cells.typed::<View>()[row] {
                        view if (1..PIECE_BYTES).contains(&view.len())
                            && !view.has_byte(cells.heap, needs_quotes) =>
                        {
                            view.append_to(cells.heap, &mut self.out)
                        }
                        view => self.text(view.bytes(cells.heap), write)?,
                    },
                    data_type if all_as_text || data_type == DataType::Binary => {
                        self.text(cupful_column::format::to_string(*cells, row).as_bytes(), write)?
                    }
                    _ => format(cells, row, &mut self.out),
                }
                self.out.push(self.dialect.delimiter);
            }
            self.end_row();
            if self.out.len() >= PIECE_BYTES {
                self.flush(write)?;
            }
        }
        self.flush(write)
    }

    fn end_row(&mut self) {
        self.out.pop();
        self.out.push(b'\n');
    }

    fn flush(&mut self, write: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let written = if self.out.is_empty() { Ok(()) } else { write(&self.out) };
        self.out.clear();
        written
    }

    fn text(&mut self, text: &[u8], write: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let is_plain = !text.is_empty() && !has_byte(text, needs_quotes(self.dialect));
        let quote = self.dialect.quote;
        self.out.extend((!is_plain).then_some(quote));
        for part in
            text.split_inclusive(|&byte| byte == quote).flat_map(|part| part.chunks(PIECE_BYTES))
        {
            self.out.extend_from_slice(part);
            self.out.extend(part.ends_with(&[quote]).then_some(quote));
            if self.out.len() >= PIECE_BYTES {
                self.flush(write)?;
            }
        }
        self.out.extend((!is_plain).then_some(quote));
        Ok(())
    }
}
