//! Numbers the rows that are not null, so that skipping the others costs nothing.

use std::ops::Range;
use std::sync::Arc;

use cupful_column::Result;
use cupful_sort::Sequence;
use cupful_spill::{Cursor, Tape, TapeWriter, Workspace};

const BLOCK_ROWS: u64 = 64;

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Block {
    counted_before: u64,
    is_counted: u64,
}

pub(crate) struct Counted {
    /// One for each end of a range of positions, which may be far apart.
    ends: [Cursor<Block>; 2],
    blocks: Cursor<Block>,
    block_count: u64,
    /// The block that was last looked in, the numbers of its counted rows, and where in it those are.
    block: u64,
    numbers: Range<u64>,
    places: [u8; BLOCK_ROWS as usize],
}

impl Counted {
    pub fn new(blocks: &Tape<Block>) -> Self {
        Self {
            ends: [blocks.cursor(), blocks.cursor()],
            blocks: blocks.cursor(),
            block_count: blocks.len(),
            block: 0,
            numbers: 0..0,
            places: [0; _],
        }
    }

    /// `None` if no row is null. The last block includes the position after the rows.
    pub fn valid_rows(space: &Arc<Workspace>, sequence: &Sequence) -> Result<Option<Tape<Block>>> {
        let (mut values, rows) = (sequence.values::<u8>(), sequence.len());
        if !values.has_nulls() {
            return Ok(None);
        }
        let resident = sequence.as_array().map_or(0, |_| rows / BLOCK_ROWS + 1);
        let (mut blocks, mut counted_before) = (TapeWriter::new(space, resident as usize), 0);
        for first in (0..=rows).step_by(BLOCK_ROWS as usize) {
            let is_counted = values.valid_bits(first..rows.min(first + BLOCK_ROWS))?;
            blocks.push(Block { counted_before, is_counted })?;
            counted_before += u64::from(is_counted.count_ones());
        }
        blocks.finish().map(Some)
    }

    /// How many counted rows come before `position`, which is this `end` of a range.
    #[inline(always)]
    pub fn before(&mut self, end: usize, position: u64) -> Result<u64> {
        let block = self.ends[end].get(position / BLOCK_ROWS)?;
        let earlier = block.is_counted & ((1 << (position % BLOCK_ROWS)) - 1);
        Ok(block.counted_before + u64::from(earlier.count_ones()))
    }

    /// Where the counted row with this number is.
    #[inline(always)]
    pub fn position(&mut self, number: u64) -> Result<u64> {
        if !self.numbers.contains(&number) {
            self.seek(number)?;
        }
        Ok(self.block * BLOCK_ROWS + u64::from(self.places[(number - self.numbers.start) as usize]))
    }

    /// The block is usually near the last, so the search widens from there.
    fn seek(&mut self, number: u64) -> Result<()> {
        let mut is_later = |block| self.blocks.get(block).map(|own| own.counted_before > number);
        let (mut low, mut high, mut step) = (self.block, self.block + 1, 1);
        while is_later(low)? {
            (low, high, step) = (low.saturating_sub(step), low, 2 * step);
        }
        while high < self.block_count && !is_later(high)? {
            (low, high, step) = (high, self.block_count.min(high + step), 2 * step);
        }
        while low + 1 < high {
            let middle = low.midpoint(high);
            if is_later(middle)? { high = middle } else { low = middle }
        }
        let Block { counted_before, mut is_counted } = self.blocks.get(low)?;
        let count = is_counted.count_ones();
        for place in &mut self.places[..count as usize] {
            *place = is_counted.trailing_zeros() as u8;
            is_counted &= is_counted - 1;
        }
        (self.block, self.numbers) = (low, counted_before..counted_before + u64::from(count));
        Ok(())
    }
}
