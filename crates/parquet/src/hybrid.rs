//! Parquet's mix of runs and bit-packed groups, which holds null flags and dictionary codes.

use cupful_column::simd::vectorized;
use cupful_column::{Buffer, Bytes, Result};

use crate::{corrupt, take, varint};

/// The value at `index` among values of `width` bits. Bits past the end read as zero.
#[inline]
pub(crate) fn bits_at(bytes: &[u8], index: usize, width: usize) -> u64 {
    let (rest, mut wide) = (bytes.get(index * width / 8..).unwrap_or_default(), [0; 16]);
    match rest.first_chunk() {
        Some(chunk) => wide = *chunk,
        None => wide[..rest.len()].copy_from_slice(rest),
    }
    (u128::from_le_bytes(wide) >> (index * width % 8) & ((1 << width) - 1)) as u64
}

fn unpack(bytes: &[u8], first: usize, width: usize, out: &mut [u32]) {
    let slow = |out: &mut [u32], first: usize| {
        out.iter_mut()
            .zip(first..)
            .for_each(|(slot, index)| *slot = bits_at(bytes, index, width) as u32)
    };
    let (head, body) = out.split_at_mut(out.len().min(first.next_multiple_of(8) - first));
    slow(head, first);
    // Eight values end on a byte, so within each eight the offsets and shifts are the same.
    let (mask, mut group) = ((1u64 << width) - 1, first.div_ceil(8));
    let offsets: [usize; 8] = std::array::from_fn(|index| index * width / 8 % 32);
    let (groups, tail) = body.as_chunks_mut::<8>();
    vectorized(
        #[inline(always)]
        || {
            for values in groups {
                match bytes.get(group * width..).and_then(<[u8]>::first_chunk::<40>) {
                    Some(window) => (0..8).for_each(|index| {
                        let word = u64::from_le_bytes(
                            *window[offsets[index] % 32..].first_chunk().unwrap(),
                        );
                        values[index] = (word >> (index * width % 8) & mask) as u32;
                    }),
                    None => slow(values, group * 8),
                }
                group += 1;
            }
        },
    );
    slow(tail, group * 8);
}

pub(crate) struct Decoder {
    /// What follows the current run.
    bytes: Bytes,
    width: usize,
    run: Run,
    left: usize,
}

enum Run {
    Repeated(u32),
    /// The bytes from the run's start on, and the next index in it.
    Packed(Bytes, usize),
}

impl Decoder {
    pub fn new(bytes: Bytes, width: usize) -> Result<Self> {
        if width > 32 {
            Err(corrupt("a bit width is over 32"))
        } else {
            Ok(Self { bytes, width, run: Run::Repeated(0), left: 0 })
        }
    }

    fn refill(&mut self) -> Result<()> {
        while self.left == 0 {
            let mut rest = &self.bytes[..];
            let header = varint(&mut rest)?;
            let count = (header >> 1).min(u32::MAX.into()) as usize;
            (self.run, self.left) = if header & 1 == 1 {
                let packed = self.bytes.slice(self.bytes.len() - rest.len()..self.bytes.len());
                // Some writers leave off the padding of the last group.
                let present =
                    (rest.len() * 8).checked_div(self.width).unwrap_or(usize::MAX).min(count * 8);
                rest = rest.get(count * self.width..).unwrap_or_default();
                (Run::Packed(packed, 0), present)
            } else {
                (
                    Run::Repeated(bits_at(take(&mut rest, self.width.div_ceil(8))?, 0, 32) as u32),
                    count,
                )
            };
            self.bytes = self.bytes.slice(self.bytes.len() - rest.len()..self.bytes.len());
        }
        Ok(())
    }

    /// Skips `count` values if they are all one run of `value`.
    pub fn skip_run_of(&mut self, value: u32, count: usize) -> Result<bool> {
        self.refill()?;
        let is_run =
            matches!(self.run, Run::Repeated(repeated) if repeated == value) && self.left >= count;
        self.left -= if is_run { count } else { 0 };
        Ok(is_run)
    }

    pub fn read(&mut self, mut out: &mut [u32]) -> Result<()> {
        while !out.is_empty() {
            self.refill()?;
            let part;
            (part, out) = out.split_at_mut(out.len().min(self.left));
            self.left -= part.len();
            match &mut self.run {
                Run::Repeated(value) => part.fill(*value),
                Run::Packed(bytes, next) => {
                    unpack(bytes, std::mem::replace(next, *next + part.len()), self.width, part)
                }
            }
        }
        Ok(())
    }
}

fn push_varint(out: &mut Buffer<u8>, mut value: usize) -> Result<()> {
    while value >= 0x80 {
        out.push(value as u8 | 0x80)?;
        value >>= 7;
    }
    out.push(value as u8)
}

pub(crate) fn encode_run(
    out: &mut Buffer<u8>,
    value: u32,
    count: usize,
    width: usize,
) -> Result<()> {
    push_varint(out, count << 1)?;
    out.extend_from_slice(&value.to_le_bytes()[..width.div_ceil(8)])
}

/// Packs values with no header, padded with zeros to a whole group of eight.
pub(crate) fn pack<T: Copy + Into<u32>>(
    out: &mut Buffer<u8>,
    values: &[T],
    width: usize,
) -> Result<()> {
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

/// A whole group of eight equal values starts a run; the rest are packed.
pub(crate) fn encode<T: Copy + PartialEq + Into<u32>>(
    out: &mut Buffer<u8>,
    mut values: &[T],
    width: usize,
) -> Result<()> {
    let least_run = if width < 4 { 32 } else { 8 };
    while !values.is_empty() {
        let starts_run = |at: &usize| {
            values
                .get(*at..at + least_run)
                .is_some_and(|run| run.iter().all(|value| *value == run[0]))
        };
        let (packed, rest) =
            values.split_at((0..values.len()).step_by(8).find(starts_run).unwrap_or(values.len()));
        if !packed.is_empty() {
            push_varint(out, packed.len().div_ceil(8) << 1 | 1)?;
            pack(out, packed, width)?;
        }
        let length = rest.iter().take_while(|&value| *value == rest[0]).count();
        rest.first().map_or(Ok(()), |&value| encode_run(out, value.into(), length, width))?;
        values = &rest[length..];
    }
    Ok(())
}
