//! Parquet's mix of runs and bit-packed groups, which holds null flags and dictionary codes.

use cupful_column::bits::{GroupLoop, Groups, Window, bits_at, pack, unpack, with_unpacker};
use cupful_column::{Bitmap, Buffer, Bytes, Pool, Result};

use crate::{corrupt, take, varint};

/// A header of one byte counts less than this: of repeats, or of packed groups.
const SHORT_COUNT: usize = 64;
/// So many bits fit in a word, from anywhere in its first byte.
const WORD_BITS: usize = 56;

pub(crate) struct Decoder {
    bytes: Bytes,
    /// Where the header after the current run is.
    at: usize,
    width: usize,
    run: Run,
    left: usize,
}

#[derive(Clone, Copy)]
enum Run {
    Repeated(u32),
    /// Where its bytes start, and the next index in it.
    Packed(usize, usize),
}

impl Decoder {
    pub fn new(bytes: Bytes, width: usize) -> Result<Self> {
        if width > 32 {
            Err(corrupt("a bit width is over 32"))
        } else {
            Ok(Self { bytes, at: 0, width, run: Run::Repeated(0), left: 0 })
        }
    }

    fn refill(&mut self) -> Result<()> {
        while self.left == 0 {
            let mut rest = &self.bytes[self.at..];
            let header = varint(&mut rest)?;
            let count = (header >> 1).min(u32::MAX.into()) as usize;
            (self.run, self.left) = if header & 1 == 1 {
                let start = self.bytes.len() - rest.len();
                // Some writers leave off the padding of the last group.
                let present = if count * self.width <= rest.len() {
                    count * 8
                } else {
                    rest.len() * 8 / self.width
                };
                rest = rest.get(count * self.width..).unwrap_or_default();
                (Run::Packed(start, 0), present)
            } else {
                let value = take(&mut rest, self.width.div_ceil(8))?;
                (
                    Run::Repeated(value.iter().rfold(0, |all, &byte| all << 8 | u32::from(byte))),
                    count,
                )
            };
            self.at = self.bytes.len() - rest.len();
        }
        Ok(())
    }

    /// Moves past at least one and at most `most` values of one run. Returns the run as it was, and how many.
    fn advance(&mut self, most: usize) -> Result<(Run, usize)> {
        self.refill()?;
        let (run, count) = (self.run, self.left.min(most));
        self.left -= count;
        if let Run::Packed(_, next) = &mut self.run {
            *next += count;
        }
        Ok((run, count))
    }

    pub fn skip(&mut self, mut count: usize) -> Result<()> {
        while count > 0 {
            count -= self.advance(count)?.1;
        }
        Ok(())
    }

    pub fn read(&mut self, mut out: &mut [u32]) -> Result<()> {
        while !out.is_empty() {
            let (run, mut count) = self.advance(out.len())?;
            match run {
                Run::Repeated(value) => out[..count].fill(value),
                Run::Packed(start, next) => {
                    unpack(&self.bytes[start..], next, self.width, &mut out[..count])
                }
            }
            if out.len() - count >= SHORT_COUNT {
                let Self { bytes, at, width, .. } = self;
                count += with_unpacker(
                    *width,
                    ShortRuns { bytes, at, width: *width, out: &mut out[count..] },
                );
            }
            out = &mut out[count..];
        }
        Ok(())
    }

    /// For values of one bit: the next `rows` of them, or `None` if they are all one run of ones.
    pub fn read_bitmap(&mut self, pool: &Pool, rows: usize) -> Result<Option<Bitmap>> {
        self.refill()?;
        if matches!(self.run, Run::Repeated(1)) && self.left >= rows {
            return self.skip(rows).map(|()| None);
        }
        let mut words = Buffer::<u64>::scratch(pool, rows / 64 + 2)?;
        let (out, mut done) = (bytemuck::cast_slice_mut::<_, u8>(&mut words), 0);
        let mut write = |at: usize, bits: u64| {
            let word = u64::from(out[at / 8]) & ((1 << (at % 8)) - 1) | bits << (at % 8);
            out[at / 8..][..8].copy_from_slice(&word.to_le_bytes());
        };
        while done < rows {
            let (run, count) = self.advance(WORD_BITS.min(rows - done))?;
            write(
                done,
                match run {
                    Run::Repeated(value) => u64::from(value & 1).wrapping_neg(),
                    Run::Packed(start, next) => {
                        bits_at(&self.bytes[start + next / 8..], 0, 64) >> (next % 8)
                    }
                },
            );
            done += count;
            // Scattered nulls make short runs of both kinds, so nothing here branches on the kind.
            let (bytes, mut at): (&[u8], _) =
                (if self.left == 0 { &self.bytes } else { &[] }, self.at);
            while let Some(&word) = bytes.get(at..).and_then(<[u8]>::first_chunk) {
                let (header, bits) = (usize::from(word[0]), u64::from_le_bytes(word) >> 8);
                let (is_packed, units) = (header & 1 == 1, header >> 1);
                let (count, length, bits) = std::hint::select_unpredictable(
                    is_packed,
                    (units * 8, units, bits),
                    (units, 1, (bits & 1).wrapping_neg()),
                );
                if count > WORD_BITS.min(rows - done) {
                    break;
                }
                write(done, bits);
                (done, at) = (done + count, at + 1 + length);
            }
            self.at = at;
        }
        words.truncate(rows.div_ceil(64));
        Ok(Some(Bitmap::from_words(words)))
    }
}

/// Reads whole runs with one-byte headers while there is room to read and write past them.
struct ShortRuns<'a> {
    bytes: &'a [u8],
    at: &'a mut usize,
    width: usize,
    out: &'a mut [u32],
}

impl GroupLoop for ShortRuns<'_> {
    #[inline(always)]
    fn run(self, unpack: impl Fn(&Window) -> [u32; 8]) -> usize {
        let Self { bytes, at: next_header, width, out } = self;
        let (mut at, mut done, value_bytes) = (*next_header, 0, width.div_ceil(8));
        while let Some(&word @ [header @ ..0x80, ..]) = bytes[at..].first_chunk::<8>() {
            let count = usize::from(header >> 1);
            if header & 1 == 0 {
                let Some(room) = out[done..].first_chunk_mut::<SHORT_COUNT>() else { break };
                let value = (u64::from_le_bytes(word) >> 8 & ((1 << (8 * value_bytes)) - 1)) as u32;
                room[..24].fill(value);
                if count > 24 {
                    room[24..].fill(value);
                }
                (done, at) = (done + count, at + 1 + value_bytes);
            } else {
                let Some(out) = out[done..].as_chunks_mut().0.get_mut(..count) else { break };
                if (Groups { bytes: &bytes[at + 1..], width, out }).run(&unpack) < count {
                    break;
                }
                (done, at) = (done + count * 8, at + 1 + count * width);
            }
        }
        *next_header = at;
        done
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

#[cfg(test)]
mod tests {
    use cupful_column::Validity;
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn any_runs_are_read_and_skipped_in_any_steps(
            width in prop_oneof![Just(1usize), 0..=32usize],
            runs in vec((any::<bool>(), prop_oneof![0..9usize, 0..200usize], any::<u64>()), 0..80),
            steps in vec((any::<bool>(), prop_oneof![1..70usize, 1..2000usize]), 1..9),
        ) {
            let (pool, mut values) = (Pool::heap(), Vec::new());
            let mut bytes = Buffer::new(&pool);
            for (is_packed, count, seed) in runs {
                let value = |index: usize| (cupful_column::hash::mix(seed ^ index as u64) & ((1 << width) - 1)) as u32;
                if is_packed {
                    let run = Vec::from_iter((0..count * 8).map(value));
                    push_varint(&mut bytes, count << 1 | 1)?;
                    pack(&mut bytes, &run, width)?;
                    values.extend(run);
                } else {
                    encode_run(&mut bytes, value(0), count, width)?;
                    values.extend(vec![value(0); count]);
                }
            }
            let bytes = bytes.freeze();
            let (mut numbers, mut flags) = (Decoder::new(bytes.clone(), width)?, Decoder::new(bytes, width)?);
            let mut rest = &values[..];
            for &(skips, count) in steps.iter().cycle() {
                let Some(expected) = rest.split_off(..count.min(rest.len()).max(1)) else { break };
                let mut out = expected.iter().map(|value| !value).collect::<Vec<_>>();
                if skips {
                    numbers.skip(out.len())?;
                } else {
                    numbers.read(&mut out)?;
                    prop_assert_eq!(&out, expected);
                }
                if width == 1 {
                    let bitmap = flags.read_bitmap(&pool, out.len())?;
                    let valid = Validity(bitmap.as_ref().map(Bitmap::words));
                    prop_assert_eq!(Vec::from_iter((0..out.len()).map(|row| u32::from(valid.get(row)))), expected);
                }
            }
            prop_assert!(numbers.read(&mut [0]).is_err());
        }
    }
}
