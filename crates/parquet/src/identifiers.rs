//! Compresses pages of ids, hashes and other random text to Snappy, looking for a match once for each value.
//!
//! In such text little repeats but each value's length and first characters. A general encoder tries
//! every byte to learn that, which takes six to ten times as long. Trials decide which one a column gets.

use std::hint::select_unpredictable;

use cupful_column::{Buffer, Bytes, Pool, Result};

use crate::codecs::Compressor;

/// One page in so many is compressed both ways.
const TRIAL_PAGES: usize = 16;
/// How much larger than the library's a page may come out.
const MAX_EXCESS_PERCENT: usize = 5;

const SLOT_BITS: u32 = 12;
/// A shorter copy saves nothing, once the literal after it has its tag.
const MIN_COPY_BYTES: usize = 5;
const MAX_COPY_BYTES: usize = 64;
/// A literal of up to so many bytes moves that many whatever its length. What follows overwrites the excess.
const STEP_BYTES: usize = 48;

/// What trials have shown of one column of plain text.
#[derive(Default)]
pub(crate) struct Trials {
    pages: usize,
    is_random: bool,
}

impl Trials {
    /// From `start`, `page` holds values, each after its length.
    pub fn compress(
        &mut self,
        pool: &Pool,
        compressor: &mut Compressor,
        page: &[u8],
        start: usize,
    ) -> Result<Bytes> {
        let is_trial =
            matches!(compressor, Compressor::Snappy(_)) && self.pages.is_multiple_of(TRIAL_PAGES);
        self.pages += 1;
        if is_trial {
            let quick_bytes = by_value(pool, page, start)?.len();
            let thorough = compressor.compress(pool, page)?;
            self.is_random = quick_bytes * 100 <= thorough.len() * (100 + MAX_EXCESS_PERCENT);
            return Ok(thorough);
        }
        if self.is_random { by_value(pool, page, start) } else { compressor.compress(pool, page) }
    }
}

fn by_value(pool: &Pool, page: &[u8], start: usize) -> Result<Bytes> {
    let mut out = Buffer::scratch(pool, snap::raw::max_compress_len(page.len()) + STEP_BYTES)?;
    let mut encoder = Encoder { page, out: &mut out, read: 0, written: 0 };
    encoder.header();
    encoder.values(start);
    let written = encoder.written;
    Ok(out.freeze().slice(0..written))
}

struct Encoder<'a> {
    page: &'a [u8],
    out: &'a mut [u8],
    read: usize,
    written: usize,
}

impl Encoder<'_> {
    fn header(&mut self) {
        let mut rest = self.page.len();
        while rest >= 0x80 {
            self.put(rest | 0x80, 1);
            rest >>= 7;
        }
        self.put(rest, 1);
    }

    fn values(&mut self, mut at: usize) {
        let page = self.page;
        let word = |at: usize| u64::from_le(bytemuck::pod_read_unaligned(&page[at..at + 8]));
        // The latest value of each length and first three characters, and of each length and first one.
        let [by_three, by_one] = &mut [[0u32; 1 << SLOT_BITS]; 2];
        while at + MAX_COPY_BYTES <= page.len() {
            let head = word(at);
            let replace = |latest: &mut [u32; 1 << SLOT_BITS], key: u64| {
                let slot = key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOT_BITS);
                std::mem::replace(&mut latest[slot as usize], at as u32) as usize
            };
            let (long, short) = (replace(by_three, head << 8), replace(by_one, head << 24));
            let is_long = (at - long <= u16::MAX.into()) & ((word(long) ^ head) << 8 == 0);
            let from = select_unpredictable(is_long, long, short);
            let mut same = 0;
            loop {
                let more = (word(at + same) ^ word(from + same)).trailing_zeros() as usize / 8;
                same += more;
                if more < 8 || same == MAX_COPY_BYTES {
                    break;
                }
            }
            let value_bytes = 4 + head as u32 as usize;
            let length = same.min(value_bytes);
            if length >= MIN_COPY_BYTES && (1..=u16::MAX.into()).contains(&(at - from)) {
                self.literal(at);
                self.copy(at - from, length);
            }
            at += value_bytes;
        }
        self.literal(page.len());
    }

    #[inline(always)]
    fn literal(&mut self, end: usize) {
        let (rest, length) = (&self.page[self.read..], end - self.read);
        if let Some(step) = rest.first_chunk::<STEP_BYTES>().filter(|_| length <= STEP_BYTES) {
            self.put(length.wrapping_sub(1) << 2, usize::from(length > 0));
            self.out[self.written..][..STEP_BYTES].copy_from_slice(step);
        } else if let Some(stated) = length.checked_sub(1) {
            if stated < 60 {
                self.put(stated << 2, 1);
            } else {
                let width = stated.ilog2() as usize / 8 + 1;
                self.put((59 + width) << 2, 1);
                self.put(stated, width);
            }
            self.out[self.written..][..length].copy_from_slice(&rest[..length]);
        }
        (self.read, self.written) = (end, self.written + length);
    }

    #[inline(always)]
    fn copy(&mut self, distance: usize, length: usize) {
        let is_near = (length < 12) & (distance < 2048);
        let near = (distance & 0xff) << 8 | distance >> 8 << 5 | (length - 4) << 2 | 1;
        let far = distance << 8 | (length - 1) << 2 | 2;
        self.put(select_unpredictable(is_near, near, far), 3 - usize::from(is_near));
        self.read += length;
    }

    #[inline(always)]
    fn put(&mut self, number: usize, width: usize) {
        self.out[self.written..][..4].copy_from_slice(&(number as u32).to_le_bytes());
        self.written += width;
    }
}

#[cfg(test)]
mod tests {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::Compression;

    fn plain(values: impl Iterator<Item = Vec<u8>>) -> Vec<u8> {
        values
            .flat_map(|value| [&(value.len() as u32).to_le_bytes(), &value[..]].concat())
            .collect()
    }

    proptest! {
        #[test]
        fn the_library_reads_back_any_page(
            levels in vec(0..3u8, 4..100),
            values in vec((vec(0..3u8, 0..9), prop_oneof![40 => 1..3usize, 10 => 1..40usize, 1 => 1..20_000usize]), 0..150),
        ) {
            let page = [&levels[..], &plain(values.iter().map(|(run, times)| run.repeat(*times)))].concat();
            let packed = by_value(&Pool::heap(), &page, levels.len()).unwrap();
            prop_assert!(snap::raw::Decoder::new().decompress_vec(&packed).unwrap() == page);
        }
    }

    #[test]
    fn trials_follow_a_column_from_ids_to_phrases() {
        let (pool, mut trials) = (Pool::heap(), Trials::default());
        let mut compressor = Compressor::new(&pool, Compression::Snappy).unwrap();
        let random = |row: u32| BuildHasherDefault::<DefaultHasher>::new().hash_one(row);
        let ids = plain((0..4000).map(|row| format!("{:016x}", random(row)).into()));
        let phrases =
            plain((0..4000).map(|row| format!("{} parcels are late", random(row)).into()));
        for (page, is_random) in [(ids, true), (phrases, false)] {
            for _ in 0..TRIAL_PAGES {
                let packed = trials.compress(&pool, &mut compressor, &page, 0).unwrap();
                assert!(snap::raw::Decoder::new().decompress_vec(&packed).unwrap() == page);
            }
            assert_eq!(trials.is_random, is_random);
        }
    }
}
