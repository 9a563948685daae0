//! Picking out rows: lists of rows from flags, and flags for where sorted columns change.

use crate::compare::mark_different;
use crate::{Array, Buffer, Pool, Result, Vector};

/// A bit for each flag that is not zero.
#[inline(always)]
pub fn packed_flags(flags: [u8; 8]) -> u8 {
    const LOW_BITS: u64 = u64::from_le_bytes([0x7f; 8]);
    // The top bit of each byte that is not zero, and then those bits side by side.
    let word = u64::from_le_bytes(flags);
    (((((word & LOW_BITS) + LOW_BITS) | word) & !LOW_BITS).wrapping_mul(0x0002_0408_1020_4081)
        >> 56) as u8
}

/// The positions of the flags that are not zero.
pub fn flagged(pool: &Pool, flags: &[u8]) -> Result<Buffer<u32>> {
    /// For each byte, the positions of its set bits.
    static POSITIONS: [[u8; 8]; 256] = {
        let (mut table, mut mask) = ([[0; 8]; 256], 0);
        while mask < 256 {
            let (mut left, mut count) = (mask, 0);
            while left != 0 {
                table[mask][count] = usize::trailing_zeros(left) as u8;
                (left, count) = (left & (left - 1), count + 1);
            }
            mask += 1;
        }
        table
    };
    let (mut buffer, (chunks, rest)) =
        (Buffer::scratch(pool, flags.len())?, flags.as_chunks::<8>());
    let rows = &mut buffer[..];
    let mut count = crate::simd::writing(
        rows,
        #[inline(always)]
        |rows| {
            let mut count = 0;
            for (chunk, first) in chunks.iter().zip((0u32..).step_by(8)) {
                let mask = usize::from(packed_flags(*chunk));
                rows[count..count + 8]
                    .copy_from_slice(&POSITIONS[mask].map(|position| first + u32::from(position)));
                count += mask.count_ones() as usize;
            }
            count
        },
    );
    for (&flag, row) in rest.iter().zip(8 * chunks.len() as u32..) {
        rows[count] = row;
        count += usize::from(flag != 0);
    }
    buffer.truncate(count);
    Ok(buffer)
}

/// The positions of the values that pass.
pub fn rows_where<T: Copy>(
    pool: &Pool,
    values: &[T],
    passes: impl Fn(T) -> bool,
) -> Result<Buffer<u32>> {
    flagged(pool, &crate::simd::collect(pool, values.iter().map(|&value| u8::from(passes(value))))?)
}

/// The rows at these `places` among those `selected`, or among all.
pub fn within(selected: Option<Buffer<u32>>, mut places: Buffer<u32>) -> Buffer<u32> {
    if let Some(rows) = selected {
        places.iter_mut().for_each(|place| *place = rows[*place as usize]);
    }
    places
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
