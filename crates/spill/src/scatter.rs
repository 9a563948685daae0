//! One thread's writer of rows into the pages of several partitions.
//!
//! A page is a header, then packed rows of one layout going up, a gap, and their long text coming
//! down from the end. Rows are written as whole words, so the gap is never under one word.

use std::sync::Arc;

use cupful_column::key::{Layout, Packed, Packer};
use cupful_column::simd::prefetch_at;
use cupful_column::{Batch, Buffer, DataType, KIB, MIB, Result, copy_text, prefetch_text};

use crate::codec::Codec;
use crate::partition::Segment;
use crate::{Chain, Partition, Workspace};

/// The layout's number and the row count, as two `u32`s.
pub(crate) const HEADER_BYTES: usize = 8;
const WORD_BYTES: usize = 8;
const CACHE_LINE_BYTES: usize = 64;
const RUN_ROWS: usize = 64;
/// Pages start small and grow, so that a small input over many partitions stays small.
const FIRST_PAGE_BYTES: usize = 4 * KIB;

pub(crate) fn stride(layout: &Layout) -> usize {
    layout.bits().div_ceil(8).max(1)
}

/// The unwritten middle of an open page. Both ends are null when no page is open.
#[derive(Clone, Copy)]
struct Gap {
    front: *mut u8,
    back: *mut u8,
}

// SAFETY: a gap points into a page that the same `Scatter` owns.
unsafe impl Send for Gap {}

const CLOSED: Gap = Gap { front: std::ptr::null_mut(), back: std::ptr::null_mut() };

struct Outlet {
    page: Buffer<u8>,
    written_bytes: usize,
    /// What its first full page is short by. Partitions fill at the same pace, so otherwise all would
    /// be written at about the same offset in their pages, and compete for a few sets of the cache.
    stagger_bytes: usize,
    chain: Chain,
    rows: u64,
    heap_bytes: u64,
}

pub struct Scatter {
    space: Arc<Workspace>,
    types: Arc<[DataType]>,
    packer: Packer,
    layouts: Vec<Arc<Layout>>,
    coded_heap_bytes: usize,
    gaps: Vec<Gap>,
    outlets: Vec<Outlet>,
    first_page_bytes: usize,
    page_bytes: usize,
    sequence: u64,
}

impl Scatter {
    /// A writer to `fan_out` partitions, whose open pages stay within about `grant_bytes`.
    pub fn new(
        space: &Arc<Workspace>,
        types: &Arc<[DataType]>,
        fan_out: usize,
        grant_bytes: usize,
    ) -> Self {
        let share = grant_bytes / fan_out;
        let rounded = 1 << share.max(1).ilog2();
        let page_bytes =
            (rounded + (share & rounded >> 1)).max(FIRST_PAGE_BYTES).min(space.tuning.page_bytes);
        let outlet = |(index, chain): (usize, Chain)| Outlet {
            page: Buffer::new(&space.pool),
            written_bytes: 0,
            stagger_bytes: page_bytes.saturating_sub(FIRST_PAGE_BYTES) * index / fan_out,
            chain,
            rows: 0,
            heap_bytes: 0,
        };
        Self {
            space: space.clone(),
            types: types.clone(),
            packer: Packer::for_rows(&space.pool, types, grant_bytes / 4),
            layouts: Vec::new(),
            coded_heap_bytes: 0,
            gaps: vec![CLOSED; fan_out],
            outlets: Chain::several(space, fan_out).into_iter().enumerate().map(outlet).collect(),
            first_page_bytes: if fan_out == 1 { page_bytes } else { FIRST_PAGE_BYTES },
            page_bytes,
            sequence: 0,
        }
    }

    /// A writer to one partition, which keeps the order of its rows.
    pub fn single(space: &Arc<Workspace>, types: &Arc<[DataType]>) -> Self {
        Self::new(space, types, 1, 3 * MIB)
    }

    /// Like [`Self::single`], for rows too few to repay a dictionary.
    pub fn without_dictionaries(space: &Arc<Workspace>, types: &Arc<[DataType]>) -> Self {
        Self { packer: Packer::for_rows(&space.pool, types, 0), ..Self::single(space, types) }
    }

    /// Marks the rows that follow. Scans merge the pages of several writers in order of this mark.
    pub fn set_sequence(&mut self, sequence: u64) -> Result<()> {
        if sequence != self.sequence {
            self.seal_all()?;
            self.sequence = sequence;
        }
        Ok(())
    }

    /// Appends the rows to the first partition.
    pub fn append(&mut self, batch: &Batch) -> Result<()> {
        self.push(batch, &Buffer::zeroed(&self.space.pool, batch.rows())?)
    }

    /// Appends each row to the partition that `targets` names.
    pub fn push(&mut self, batch: &Batch, targets: &[u32]) -> Result<()> {
        if batch.rows() == 0 {
            return Ok(());
        }
        let packed = loop {
            if let Some(packed) = self.packer.try_pack(batch.columns(), batch.rows())? {
                break packed;
            }
        };
        let layout = self.packer.layout().clone();
        if !self.layouts.last().is_some_and(|last| Arc::ptr_eq(last, &layout)) {
            self.seal_all()?;
            self.layouts.push(layout.clone());
        }
        self.coded_heap_bytes = self.packer.coded_heap_bytes();
        assert_eq!(packed.words.len(), layout.words() * targets.len());
        let stride = stride(&layout);
        match (layout.words(), packed.tails.is_empty()) {
            (1, true) => self.write_rows::<false>(&packed, targets, 1, stride),
            (2, true) => self.write_rows::<false>(&packed, targets, 2, stride),
            (3, true) => self.write_rows::<false>(&packed, targets, 3, stride),
            (words, true) => self.write_rows::<false>(&packed, targets, words, stride),
            (words, false) => self.write_rows::<true>(&packed, targets, words, stride),
        }
    }

    /// Finds the places of a run of rows, and only then writes them. In one loop, the CPU would
    /// make each read of a gap wait for the address of the last write, in case that was to the gap.
    #[inline(always)]
    fn write_rows<const TAILS: bool>(
        &mut self,
        packed: &Packed,
        targets: &[u32],
        words: usize,
        stride: usize,
    ) -> Result<()> {
        let (source, rows) = (packed.words.as_ptr(), targets.len());
        let tails: Vec<_> = packed
            .tails
            .iter()
            .map(|array| (array.values::<cupful_column::View>(), &array.heap()[..]))
            .collect();
        let tail_bytes = |row: usize| -> usize {
            if TAILS { tails.iter().map(|(views, _)| views[row].len()).sum() } else { 0 }
        };
        let (mut places, mut first) = ([CLOSED; RUN_ROWS], 0);
        while first < rows {
            let (gaps, mut end) = (&mut self.gaps[..], first);
            for (place, &target) in places.iter_mut().zip(&targets[first..]) {
                let (gap, tail_bytes) = (&mut gaps[target as usize], tail_bytes(end));
                let Gap { front, back } = *gap;
                if back.addr() - front.addr() < stride + WORD_BYTES + tail_bytes {
                    break;
                }
                (place.front, gap.front) = (front, front.wrapping_add(stride));
                // There are too many pages being filled for the CPU to see where each is heading.
                prefetch_at(front.wrapping_add(CACHE_LINE_BYTES));
                if TAILS {
                    (place.back, gap.back) = (back, back.wrapping_sub(tail_bytes));
                    prefetch_at(gap.back.wrapping_sub(CACHE_LINE_BYTES));
                }
                end += 1;
            }
            for (row, place) in (first..end).zip(&places) {
                // SAFETY: the place has room for the tails, and for `stride + 8` bytes, which is at least
                // `words` words. Its page is still open. `push` checked that `source` holds `words * rows` words.
                unsafe {
                    let (front, mut back) = (place.front.cast::<u64>(), place.back);
                    for word in 0..words {
                        front.add(word).write_unaligned(source.add(word * rows + row).read());
                    }
                    for (views, heap) in tails.iter().filter(|_| TAILS) {
                        prefetch_text(views, row, heap);
                        let bytes = views[row].bytes(heap);
                        back = back.sub(bytes.len());
                        copy_text(std::slice::from_raw_parts_mut(back, bytes.len()), bytes);
                    }
                }
            }
            if end < rows.min(first + RUN_ROWS) {
                let target = targets[end] as usize;
                self.gaps[target] =
                    self.turn_page(target, stride + WORD_BYTES + tail_bytes(end))?;
            }
            first = end;
        }
        Ok(())
    }

    #[cold]
    fn turn_page(&mut self, target: usize, needed: usize) -> Result<Gap> {
        self.seal(target)?;
        let outlet = &mut self.outlets[target];
        let grown = (2 * outlet.written_bytes).next_power_of_two().max(self.first_page_bytes);
        let bytes = match grown < self.page_bytes {
            true => grown,
            false => self.page_bytes - std::mem::take(&mut outlet.stagger_bytes),
        };
        let bytes = bytes.max(HEADER_BYTES + needed);
        if bytes > self.page_bytes {
            // An outsize page would stay open for as long as its partition gets no other row.
            for other in 0..self.outlets.len() {
                if self.outlets[other].page.len() > self.page_bytes {
                    self.seal(other)?;
                }
            }
        }
        let page = &mut self.outlets[target].page;
        *page = Buffer::scratch(&self.space.pool, bytes)?;
        let range = page[HEADER_BYTES..].as_mut_ptr_range();
        Ok(Gap { front: range.start, back: range.end })
    }

    fn seal(&mut self, target: usize) -> Result<()> {
        let (gap, outlet) =
            (std::mem::replace(&mut self.gaps[target], CLOSED), &mut self.outlets[target]);
        let Some(layout) = self.layouts.last().filter(|_| !gap.front.is_null()) else {
            return Ok(());
        };
        let mut page = outlet.page.take();
        let (front, back) =
            (gap.front.addr() - page.as_ptr().addr(), gap.back.addr() - page.as_ptr().addr());
        let (rows, tail_bytes) = ((front - HEADER_BYTES) / stride(layout), page.len() - back);
        // In a nearly full page, the gap costs less than moving the text would.
        if back - front > page.len() / 32 {
            page.copy_within(back.., front + WORD_BYTES);
            page.truncate(front + WORD_BYTES + tail_bytes);
        }
        // Pages can leave the process, and the gap holds whatever the memory was last used for.
        let gap_end = page.len() - tail_bytes;
        page[front..gap_end].fill(0);
        let header = [self.layouts.len() as u32 - 1, rows as u32];
        page[..HEADER_BYTES].copy_from_slice(bytemuck::bytes_of(&header));
        outlet.written_bytes += page.len();
        outlet.rows += rows as u64;
        outlet.heap_bytes += (tail_bytes + rows * self.coded_heap_bytes) as u64;
        outlet.chain.push_rows(&self.space, page, rows as u64, self.sequence)
    }

    fn seal_all(&mut self) -> Result<()> {
        (0..self.outlets.len()).try_for_each(|target| self.seal(target))
    }

    pub fn finish(mut self) -> Result<Vec<Partition>> {
        self.seal_all()?;
        let Self { space, packer, layouts, types, outlets, .. } = self;
        let chains = outlets.iter().filter(|outlet| outlet.rows > 0).count();
        let codec = Arc::new(Codec::new(&space, layouts, packer.into_dictionaries()?, chains)?);
        let partition = |outlet: Outlet| {
            let segment = Segment { chain: outlet.chain, codec: codec.clone() };
            let segments = Vec::from_iter((outlet.rows > 0).then_some(segment));
            Partition {
                types: types.clone(),
                segments,
                rows: outlet.rows,
                heap_bytes: outlet.heap_bytes,
            }
        };
        Ok(outlets.into_iter().map(partition).collect())
    }

    pub fn finish_single(self) -> Result<Partition> {
        Ok(self.finish()?.swap_remove(0))
    }
}
