//! Finished rows, in memory or on disk, which can be read any number of times.

use std::collections::VecDeque;
use std::sync::Arc;

use cupful_column::{Batch, Buffer, Bytes, DataType, Result};

use crate::chain::{ChainCursor, Claim};
use crate::codec::{Codec, Codings, Layouts};
use crate::scatter::{HEADER_BYTES, stride};
use crate::{Chain, Workspace};

/// What one writer contributed.
#[derive(Clone)]
pub(crate) struct Segment {
    pub chain: Chain,
    pub codec: Arc<Codec>,
}

/// The pages go when the last clone and the last reader do.
#[derive(Clone)]
pub struct Partition {
    pub(crate) types: Arc<[DataType]>,
    pub(crate) segments: Vec<Segment>,
    pub(crate) rows: u64,
    pub(crate) heap_bytes: u64,
}

impl Partition {
    pub fn empty(types: &Arc<[DataType]>) -> Self {
        Self { types: types.clone(), segments: Vec::new(), rows: 0, heap_bytes: 0 }
    }

    pub fn types(&self) -> &Arc<[DataType]> {
        &self.types
    }

    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// An upper bound on the size of the rows as flat columns, plus `extra_row_bytes` for each.
    pub fn flat_bytes(&self, extra_row_bytes: usize) -> u64 {
        let row_bytes =
            extra_row_bytes + self.types.iter().map(|data_type| data_type.width()).sum::<usize>();
        self.rows * row_bytes as u64 + self.heap_bytes
    }

    pub fn absorb(&mut self, other: Self) {
        self.segments.extend(other.segments);
        self.rows += other.rows;
        self.heap_bytes += other.heap_bytes;
    }

    pub fn scan(&self, space: &Arc<Workspace>) -> Scan {
        let cursors = self
            .segments
            .iter()
            .map(|segment| (segment.chain.cursor(), segment.codec.clone(), None))
            .collect();
        Scan {
            space: space.clone(),
            batch_rows: space.batch_rows(self.types.iter().copied()),
            cursors,
        }
    }

    pub fn reader(&self, space: &Arc<Workspace>) -> PartitionReader {
        let mut scan = self.scan(space);
        PartitionReader::new(space, move || scan.claim())
    }

    pub fn for_each_batch(
        &self,
        space: &Arc<Workspace>,
        mut visit: impl FnMut(Batch) -> Result<()>,
    ) -> Result<()> {
        let mut reader = self.reader(space);
        while let Some(batch) = reader.next_batch()? {
            visit(batch)?;
        }
        Ok(())
    }
}

/// Hands out a partition's pages in the order of their sequence marks.
#[derive(Clone)]
pub struct Scan {
    space: Arc<Workspace>,
    batch_rows: usize,
    cursors: Vec<(ChainCursor, Arc<Codec>, Option<Codings>)>,
}

impl Scan {
    /// Claims the next page, or several small ones. Loading, which is the slow part, does not need the scan.
    pub fn claim(&mut self) -> Result<Option<PageClaim>> {
        self.space.cancel.check()?;
        let mut first: Option<(u64, usize)> = None;
        for (index, (cursor, ..)) in self.cursors.iter_mut().enumerate() {
            first = first.into_iter().chain(cursor.peek()?.map(|tag| (tag, index))).min();
        }
        self.cursors
            .iter_mut()
            .for_each(|(cursor, _, loaded)| drop(loaded.take_if(|_| cursor.is_spent())));
        let Some((cursor, codec, loaded)) = first.map(|(_, index)| &mut self.cursors[index]) else {
            self.cursors.clear();
            return Ok(None);
        };
        let codings = loaded.insert(loaded.clone().map_or_else(|| codec.codings(), Ok)?).clone();
        Ok(cursor.claim(self.space.tuning.page_bytes)?.map(|claim| PageClaim {
            claim,
            codec: codec.clone(),
            codings,
            batch_rows: self.batch_rows,
        }))
    }

    /// Passes over enough pages to keep a thread busy for a while, and at least `least_rows` rows.
    /// Returns how many rows they have, and a reader of them.
    pub fn claim_stretch(&mut self, least_rows: u64) -> Result<Option<(u64, PartitionReader)>> {
        const USUAL_PAGES: usize = 16;
        // The reader claims them again as it goes, so that a long stretch keeps none from being evicted.
        let (space, mut own) = (self.space.clone(), self.clone());
        let usual_rows = (USUAL_PAGES * space.tuning.batch_rows) as u64;
        let (mut claims, mut rows, mut bytes) = (0, 0, 0);
        while (rows < least_rows
            || rows < usual_rows && bytes < USUAL_PAGES * space.tuning.page_bytes)
            && let Some(next) = self.claim()?
        {
            rows += next.claim.rows();
            bytes += next.claim.page_lengths().sum::<usize>().max(space.tuning.page_bytes / 4);
            claims += 1;
        }
        let mut unread = 0..claims;
        let claim = move || unread.next().map_or(Ok(None), |_| own.claim());
        Ok((rows > 0).then(|| (rows, PartitionReader::new(&space, claim))))
    }
}

pub struct PageClaim {
    pub(crate) claim: Claim,
    codings: Codings,
    pub(crate) codec: Arc<Codec>,
    batch_rows: usize,
}

impl PageClaim {
    pub fn rows(&self) -> u64 {
        self.claim.rows()
    }
    pub fn load(self, space: &Workspace) -> Result<Page> {
        let (bytes, codec) = (self.claim.load(space)?, (self.codec.layouts.clone(), self.codings));
        Ok(Page::new(bytes, self.claim.page_ranges(), codec, self.batch_rows))
    }
}

/// A page in memory, or several small ones, whose rows are then handed out together.
pub struct Page {
    bytes: Bytes,
    layouts: Layouts,
    codings: Codings,
    unread: VecDeque<Unread>,
    batch_rows: usize,
}

/// What is left of one page.
struct Unread {
    layout: usize,
    rows: usize,
    front: usize,
    tail_end: usize,
}

impl Page {
    pub(crate) fn new(
        bytes: Bytes,
        pages: impl Iterator<Item = std::ops::Range<usize>>,
        (layouts, codings): (Layouts, Codings),
        batch_rows: usize,
    ) -> Self {
        let unread = pages.map(|page| {
            let front = page.start + HEADER_BYTES;
            let [layout, rows]: [u32; 2] = bytemuck::pod_read_unaligned(&bytes[page.start..front]);
            Unread { layout: layout as usize, rows: rows as usize, front, tail_end: page.end }
        });
        let unread: VecDeque<_> = unread.collect();
        let rows: usize = unread.iter().map(|page| page.rows).sum();
        // Even batches, so that the last is not a sliver.
        let batch_rows = rows.div_ceil(rows.div_ceil(batch_rows).max(1));
        Self { bytes, layouts, codings, unread, batch_rows }
    }

    pub fn next_batch(&mut self, space: &Workspace) -> Result<Option<Batch>> {
        let Some(number) = self.unread.front().map(|page| page.layout) else { return Ok(None) };
        let alike = self.unread.iter().take_while(|page| page.layout == number);
        let rows = alike.map(|page| page.rows).sum::<usize>().min(self.batch_rows);
        let layout = &self.layouts[number];
        let stride = stride(layout);
        let mut words = Buffer::<u64>::scratch(&space.pool, rows * layout.words())?;
        let (mut done, mut stacks) = (0, Vec::new());
        for page in &mut self.unread {
            let taken = page.rows.min(rows - done);
            if taken == 0 {
                break;
            }
            for (index, words) in words.chunks_exact_mut(rows).enumerate() {
                let source =
                    self.bytes[page.front + index * 8..][..(taken - 1) * stride + 8].as_ptr();
                for (row, word) in words[done..done + taken].iter_mut().enumerate() {
                    // SAFETY: the slice above reaches to the end of the last row's word.
                    *word = unsafe { source.add(row * stride).cast::<u64>().read_unaligned() };
                }
            }
            (page.rows, page.front) = (page.rows - taken, page.front + taken * stride);
            done += taken;
            stacks.push((taken, &mut page.tail_end));
        }
        let columns = layout.unpack(
            &space.pool,
            (&words, rows),
            &self.codings,
            (&self.bytes, &mut stacks),
        )?;
        self.unread.retain(|page| page.rows > 0);
        Ok(Some(Batch::new(columns, rows)))
    }
}

/// Reads a partition, or a stretch of one, on one thread. The order is the same each time.
pub struct PartitionReader {
    space: Arc<Workspace>,
    claim: Box<dyn FnMut() -> Result<Option<PageClaim>> + Send>,
    page: Option<Page>,
}

impl PartitionReader {
    fn new(
        space: &Arc<Workspace>,
        claim: impl FnMut() -> Result<Option<PageClaim>> + Send + 'static,
    ) -> Self {
        Self { space: space.clone(), claim: Box::new(claim), page: None }
    }
    pub fn next_batch(&mut self) -> Result<Option<Batch>> {
        loop {
            if let Some(page) = &mut self.page
                && let Some(batch) = page.next_batch(&self.space)?
            {
                return Ok(Some(batch));
            }
            self.page = None;
            let Some(claim) = (self.claim)()? else { return Ok(None) };
            self.page = Some(claim.load(&self.space)?);
        }
    }
}
