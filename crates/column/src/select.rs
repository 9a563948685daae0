//! Picking out rows: lists of rows from flags, and flags for where sorted columns change.

use crate::compare::mark_different;
use crate::{Array, Buffer, Pool, Result, Vector};

/// The positions of the flags that are not zero.
pub fn flagged(pool: &Pool, flags: &[u8]) -> Result<Buffer<u32>> {
    let (mut buffer, mut count) = (Buffer::scratch(pool, flags.len())?, 0);
    let (rows, (chunks, rest)) = (&mut buffer[..], flags.as_chunks::<8>());
    let mut visit = |first: usize, flags: &[u8]| {
        for (index, &flag) in flags.iter().enumerate() {
            rows[count] = (first + index) as u32;
            count += usize::from(flag != 0);
        }
    };
    for (index, chunk) in chunks.iter().enumerate() {
        if u64::from_ne_bytes(*chunk) != 0 {
            visit(index * 8, chunk);
        }
    }
    visit(chunks.len() * 8, rest);
    buffer.truncate(count);
    Ok(buffer)
}

/// The positions of the values that pass.
pub fn rows_where<T: Copy>(
    pool: &Pool,
    values: &[T],
    passes: impl Fn(T) -> bool,
) -> Result<Buffer<u32>> {
    flagged(pool, &Buffer::collect(pool, values.iter().map(|&value| u8::from(passes(value))))?)
}

/// Follows some columns from batch to batch, to tell where their values change.
#[derive(Default)]
pub struct Changes {
    previous: Option<Vec<Array>>,
}

impl Changes {
    /// A flag for each row that differs from the one before it. The very first row does.
    pub fn next(&mut self, pool: &Pool, columns: &[Vector], rows: usize) -> Result<Buffer<u8>> {
        let mut differs = Buffer::<u8>::zeroed(pool, rows)?;
        let Some(first) = differs.first_mut() else { return Ok(differs) };
        *first = u8::from(self.previous.is_none());
        let arrays = columns
            .iter()
            .map(|column| column.canonical(pool)?.flatten(pool))
            .collect::<Result<Vec<_>>>()?;
        let before = Buffer::collect(pool, (0..rows as u32).map(|row| row.saturating_sub(1)))?;
        for (index, array) in arrays.iter().enumerate() {
            mark_different(array.cells(), array.cells(), &before, &mut differs);
            if let Some(last) = self.previous.as_ref().map(|previous| &previous[index]) {
                mark_different(array.cells(), last.cells(), &[last.len() as u32 - 1], &mut differs);
            }
        }
        self.previous = Some(arrays);
        Ok(differs)
    }
}
