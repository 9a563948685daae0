//! Spreads out the values of the valid rows, which files store side by side, to make room for the nulls.

use crate::{Bitmap, Buffer, Result};

/// For each byte of validity, how many valid rows come before each of its eight.
static RANKS: [[u8; 8]; 256] = {
    let (mut table, mut index) = ([[0; 8]; 256], 0usize);
    while index < 256 * 8 {
        let (mask, bit) = (index / 8, index % 8);
        table[mask][bit] = (mask & ((1 << bit) - 1)).count_ones() as u8;
        index += 1;
    }
    table
};

/// A value for each of `rows`: the next of `values` if the row is valid, and otherwise `filler`.
pub fn expand(
    mut values: Buffer<u32>,
    valid: &Bitmap,
    rows: usize,
    filler: u32,
) -> Result<Buffer<u32>> {
    let mut out = Buffer::scratch(values.pool(), rows.next_multiple_of(8))?;
    // Eight are read at a time.
    values.extend_from_slice(&[0; 8])?;
    let masks = bytemuck::cast_slice(valid.words());
    match out.as_chunks_mut().0 {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the CPU has AVX2.
        out if crate::simd::has_avx2() => unsafe { with_avx2(&values, masks, filler, out) },
        out => in_eights(&values, masks, out, |values, mask| {
            let value = |bit: usize| values[usize::from(RANKS[mask][bit]) % 8];
            std::array::from_fn(|bit| {
                std::hint::select_unpredictable(mask >> bit & 1 == 1, value(bit), filler)
            })
        }),
    }
    out.truncate(rows);
    Ok(out)
}

#[inline(always)]
fn in_eights(
    values: &[u32],
    masks: &[u8],
    out: &mut [[u32; 8]],
    place: impl Fn(&[u32; 8], usize) -> [u32; 8],
) {
    let mut next = 0;
    for (out, &mask) in out.iter_mut().zip(masks) {
        *out =
            place(values[next..].first_chunk().expect("each valid row has a value"), mask.into());
        next += mask.count_ones() as usize;
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,popcnt")]
fn with_avx2(values: &[u32], masks: &[u8], filler: u32, out: &mut [[u32; 8]]) {
    use std::arch::x86_64::*;
    let bits = _mm256_setr_epi32(1, 2, 4, 8, 16, 32, 64, 128);
    in_eights(values, masks, out, |values, mask| {
        let ranks = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(i64::from_le_bytes(RANKS[mask])));
        let placed = _mm256_permutevar8x32_epi32(bytemuck::cast(*values), ranks);
        let is_valid =
            _mm256_cmpeq_epi32(_mm256_and_si256(_mm256_set1_epi32(mask as i32), bits), bits);
        bytemuck::cast(_mm256_blendv_epi8(_mm256_set1_epi32(filler as i32), placed, is_valid))
    })
}
