//! Integers of up to 32 bits, packed end to end from the least significant bit, as Parquet and the store keep them.

use crate::{Buffer, Result};

/// The value at `index` among values of `width` bits. Bits past the end read as zero.
#[inline]
pub fn bits_at(bytes: &[u8], index: usize, width: usize) -> u64 {
    let (rest, mut wide) = (bytes.get(index * width / 8..).unwrap_or_default(), [0; 16]);
    match rest.first_chunk() {
        Some(chunk) => wide = *chunk,
        None => wide[..rest.len()].copy_from_slice(rest),
    }
    (u128::from_le_bytes(wide) >> (index * width % 8) & ((1 << width) - 1)) as u64
}

pub fn unpack(bytes: &[u8], first: usize, width: usize, out: &mut [u32]) {
    let slow = |out: &mut [u32], first: usize| {
        out.iter_mut()
            .zip(first..)
            .for_each(|(slot, index)| *slot = bits_at(bytes, index, width) as u32)
    };
    let (head, body) = out.split_at_mut(out.len().min(first.next_multiple_of(8) - first));
    slow(head, first);
    let (out, _) = body.as_chunks_mut::<8>();
    let start = first.next_multiple_of(8);
    let rest = bytes.get(start / 8 * width..).unwrap_or_default();
    let done = 8 * with_unpacker(width, Groups { bytes: rest, width, out });
    slow(&mut body[done..], start + done);
}

/// What is read to unpack eight values, of which they are the start.
pub type Window = [u8; 40];

/// A loop that unpacks eight values at a time. They end on a byte, so every group has the same offsets and shifts.
pub trait GroupLoop {
    /// Must be `#[inline(always)]`.
    fn run(self, unpack: impl Fn(&Window) -> [u32; 8]) -> usize;
}

/// Runs the loop with the quickest way that this CPU has to unpack values of this width.
pub fn with_unpacker(width: usize, work: impl GroupLoop) -> usize {
    #[cfg(target_arch = "x86_64")]
    if (width <= 26 || width.is_multiple_of(4)) && crate::simd::has_avx2() {
        // SAFETY: the CPU has AVX2.
        return unsafe { with_avx2(width, work) };
    }
    work.run(|window| {
        std::array::from_fn(|index| {
            let word: u64 = bytemuck::pod_read_unaligned(&window[index * width / 8 % 32..][..8]);
            (u64::from_le(word) >> (index * width % 8) & ((1 << width) - 1)) as u32
        })
    })
}

/// Each value, with the bits before it in its first byte, must fit in 32 bits.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn with_avx2(width: usize, work: impl GroupLoop) -> usize {
    use std::arch::x86_64::*;
    // A shuffle cannot cross the middle of a register, so the last four values are loaded apart.
    let middle = (width / 2).min(16);
    let sources: [u32; 8] = std::array::from_fn(|index| {
        ((index * width / 8 - index / 4 * middle) as u32) * 0x0101_0101 + 0x0302_0100
    });
    let shifts: [u32; 8] = std::array::from_fn(|index| (index * width % 8) as u32);
    let (sources, shifts, mask) = (
        bytemuck::cast(sources),
        bytemuck::cast(shifts),
        _mm256_set1_epi32(((1u64 << width) - 1) as i32),
    );
    work.run(|window| {
        let half = |at: usize| bytemuck::pod_read_unaligned(&window[at..at + 16]);
        let spread = _mm256_shuffle_epi8(_mm256_set_m128i(half(middle), half(0)), sources);
        bytemuck::cast(_mm256_and_si256(_mm256_srlv_epi32(spread, shifts), mask))
    })
}

/// Unpacks groups as far as it can read ahead, and returns how many.
pub struct Groups<'a> {
    pub bytes: &'a [u8],
    pub width: usize,
    pub out: &'a mut [[u32; 8]],
}

impl GroupLoop for Groups<'_> {
    #[inline(always)]
    fn run(self, unpack: impl Fn(&Window) -> [u32; 8]) -> usize {
        let Self { bytes, width, out } = self;
        let Some(spare) = bytes.len().checked_sub(size_of::<Window>()) else { return 0 };
        let count = if out.len() * width <= spare { out.len() } else { spare / width };
        for (group, values) in out[..count].iter_mut().enumerate() {
            // SAFETY: `group * width` is at most `spare`, so a window follows it.
            *values = unpack(unsafe { &*bytes.as_ptr().add(group * width).cast() });
        }
        count
    }
}

/// Packs values with no header, padded with zeros to a whole group of eight.
pub fn pack<T: Copy + Into<u32>>(out: &mut Buffer<u8>, values: &[T], width: usize) -> Result<()> {
    let end = out.len() + values.len().div_ceil(8) * width;
    let bytes = out.extend_scratch(end - out.len() + 40)?;
    let (mut pending, mut bits, mut at) = (0u64, 0, 0);
    for &value in values {
        pending |= u64::from(value.into()) << bits;
        bits += width;
        bytes[at..at + 8].copy_from_slice(&pending.to_le_bytes());
        (at, pending, bits) = (at + bits / 8, pending >> (bits & !7), bits % 8);
    }
    bytes[at..at + 40].fill(0);
    bytes[at] = pending as u8;
    out.truncate(end);
    Ok(())
}
