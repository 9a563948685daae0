//! The 16-byte view of a text or binary value, laid out as Arrow's.
//!
//! Up to 12 bytes sit in the view, padded with zeros, so equal short values have equal views. A
//! longer value keeps its first 4 bytes there, with an offset into its array's heap. An array has
//! one heap, so Arrow's buffer index is always zero.

use std::cmp::Ordering;

use bytemuck::{Pod, Zeroable};

use crate::ByteLanes;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, align(16))]
pub struct View {
    /// The length, then the first 4 bytes.
    pub head: u64,
    /// The next 8 bytes, or the buffer index and offset.
    pub rest: u64,
}

/// For each inline length, the bits of a view that hold its bytes.
static INLINE_MASKS: [u128; View::MAX_INLINE + 1] = {
    let mut masks = [0; View::MAX_INLINE + 1];
    let mut len = 0;
    while len < masks.len() {
        masks[len] = ((1u128 << (8 * len)) - 1) << 32;
        len += 1;
    }
    masks
};

impl View {
    pub const MAX_INLINE: usize = 12;

    /// The view of `bytes`, which if they are long must be at `offset` in the heap.
    #[inline]
    pub fn new(bytes: &[u8], offset: usize) -> Self {
        let len = bytes.len();
        let four = |at: usize| u64::from(u32::from_le_bytes(*bytes[at..].first_chunk().unwrap()));
        let (first, rest) = match len {
            0 => (0, 0),
            1..4 => {
                let byte = |at: usize| u64::from(bytes[at]) << (8 * at);
                (byte(0) | byte(len / 2) | byte(len - 1), 0)
            }
            4..8 => (four(0), four(len - 4) >> (8 * (8 - len))),
            8..=Self::MAX_INLINE => (four(0), four(4) | four(len - 4) << (8 * (len - 8))),
            _ => (four(0), (offset as u64) << 32),
        };
        Self { head: len as u64 | first << 32, rest }
    }

    /// The view of `heap[start..start + len]`. Unlike [`Self::new`], it rarely branches on length.
    #[inline(always)]
    pub fn within(heap: &[u8], start: usize, len: usize) -> Self {
        match heap[start..].first_chunk::<16>() {
            Some(chunk) => {
                let bits =
                    u128::from_le_bytes(*chunk) << 32 & INLINE_MASKS[len.min(Self::MAX_INLINE)];
                let rest =
                    if len > Self::MAX_INLINE { (start as u64) << 32 } else { (bits >> 64) as u64 };
                Self { head: bits as u64 | len as u64, rest }
            }
            None => Self::new(&heap[start..start + len], start),
        }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.head as u32 as usize
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline(always)]
    pub fn is_inline(&self) -> bool {
        self.len() <= Self::MAX_INLINE
    }

    /// The bytes that this value takes in the heap.
    #[inline(always)]
    pub fn heap_len(&self) -> usize {
        if self.is_inline() { 0 } else { self.len() }
    }

    #[inline(always)]
    pub fn offset(&self) -> usize {
        (self.rest >> 32) as usize
    }

    #[inline(always)]
    pub fn moved_to(self, offset: usize) -> Self {
        Self { head: self.head, rest: (offset as u64) << 32 }
    }

    #[inline(always)]
    pub fn bytes<'a>(&'a self, heap: &'a [u8]) -> &'a [u8] {
        if self.is_inline() {
            &bytemuck::bytes_of(self)[4..4 + self.len()]
        } else {
            &heap[self.offset()..self.offset() + self.len()]
        }
    }

    /// Whether a byte passes `test`, which compares lanes.
    #[inline(always)]
    pub fn has_byte(&self, heap: &[u8], test: impl Fn(ByteLanes) -> ByteLanes) -> bool {
        if !self.is_inline() {
            return crate::has_byte(self.bytes(heap), test);
        }
        test(bytemuck::cast(*self)).to_bitmask() >> 4 & ((1 << self.len()) - 1) != 0
    }

    #[inline(always)]
    pub fn append_to(&self, heap: &[u8], out: &mut Vec<u8>) {
        if !self.is_inline() {
            return crate::append_text(out, self.bytes(heap));
        }
        let end = out.len() + self.len();
        out.extend_from_slice(&bytemuck::bytes_of(self)[4..]);
        out.truncate(end);
    }

    #[inline(always)]
    pub(crate) fn prefetch(&self, heap: &[u8]) {
        let start = std::hint::select_unpredictable(self.is_inline(), 0, self.offset());
        crate::simd::prefetch(heap, start);
        crate::simd::prefetch(heap, start.wrapping_add(self.len().wrapping_sub(1)));
    }

    #[inline(always)]
    pub fn equals(&self, heap: &[u8], other: &Self, other_heap: &[u8]) -> bool {
        if self.is_inline() {
            (self.head == other.head) & (self.rest == other.rest)
        } else {
            self.head == other.head && same_bytes(self.bytes(heap), other.bytes(other_heap))
        }
    }

    #[inline(always)]
    pub fn order(&self, heap: &[u8], other: &Self, other_heap: &[u8]) -> Ordering {
        if self.is_inline() & other.is_inline() {
            return self.inline_rank().cmp(&other.inline_rank());
        }
        let prefix = |view: &Self| ((view.head >> 32) as u32).swap_bytes();
        prefix(self).cmp(&prefix(other)).then_with(|| self.bytes(heap).cmp(other.bytes(other_heap)))
    }

    /// A number that orders inline views as their bytes do.
    #[inline(always)]
    pub fn inline_rank(&self) -> u128 {
        (bytemuck::cast::<_, u128>(*self) >> 32).swap_bytes() | self.len() as u128
    }
}

/// The two overlapping words that cover text of 16 to 32 bytes. Most long text is, and a call into
/// the C library would cost more than the work.
#[inline(always)]
pub(crate) fn covering_words(bytes: &[u8]) -> Option<(&[u8; 16], &[u8; 16])> {
    bytes.first_chunk().zip(bytes.last_chunk()).filter(|_| bytes.len() <= 32)
}

#[inline(always)]
pub(crate) fn same_bytes(left: &[u8], right: &[u8]) -> bool {
    covering_words(left)
        .zip(covering_words(right))
        .map_or_else(|| left == right, |(left, right)| (left.0 == right.0) & (left.1 == right.1))
}

/// For a loop that is at `row`: fetches the text of a later one, which after a sort or join may be anywhere.
#[inline(always)]
pub fn prefetch_text(views: &[View], row: usize, heap: &[u8]) {
    const DISTANCE: usize = 24;
    if let Some(view) = views.get(row + DISTANCE) {
        view.prefetch(heap);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_constructors_agree_at_every_length() {
        let heap: Vec<u8> = (1..=60).collect();
        for len in 0..30 {
            let view = View::within(&heap, 7, len);
            assert_eq!(view, View::new(&heap[7..7 + len], 7));
            assert_eq!(view.bytes(&heap), &heap[7..7 + len]);
        }
    }
}
