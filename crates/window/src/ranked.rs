//! Frames that need their values in order: quantiles, distinct counts, and the extremes of text.
//!
//! A stretch of rows a few frames long is sorted, and the frame becomes a set of ranks. Rows join
//! and leave by flipping a bit, and a pointer steps from one answer to the next, so a row costs
//! about the same whatever the frame's width. Only a very wide frame's stretch goes to disk.

use std::ops::Range;
use std::sync::Arc;

use cupful_aggregate::{Fraction, Function, quantile};
use cupful_column::{Array, Buffer, DataType, Result};
use cupful_sort::{Groups, NO_POSITION, Sequence};
use cupful_spill::{Cursor, Workspace};

use crate::bit_tree::BitTree;
use crate::evaluation::{Column, Evaluate, Lookup, Start};
use crate::ranks::{FLAG_BITS, IS_NULL, Ranks, TIES_BEFORE, rank, rank_on_disk};
use crate::{Bound, Frame};

/// With no `function`, counts distinct values.
pub(crate) fn prepare(
    space: &Arc<Workspace>,
    groups: &Groups,
    column: usize,
    function: Option<Function>,
    frame: &Frame,
) -> Result<Start<Evaluate>> {
    let (space, values) = (space.clone(), groups.sequence(column)?);
    // Every thread would rank most of the rows for such frames, so they rank all once, together.
    let is_open = [&frame.start, &frame.end].iter().any(|bound| matches!(bound, Bound::Unbounded));
    let rank_all = |context| rank_on_disk(context, &values, 0..values.len());
    let all = groups.context().filter(|_| is_open).map(rank_all).transpose()?;
    Ok(Box::new(move |grant_bytes| {
        let stretch = all.clone().map(|all| Stretch::new(&space, all, grant_bytes));
        Ok(evaluator(space.clone(), (values.clone(), stretch), function.clone(), grant_bytes))
    }))
}

fn evaluator(
    space: Arc<Workspace>,
    (values, mut stretch): (Sequence, Option<Stretch>),
    function: Option<Function>,
    grant_bytes: usize,
) -> Evaluate {
    let wanted = function.as_ref().and_then(|function| match *function {
        Function::Quantile { fraction, discrete } => Some((fraction, discrete)),
        _ => Fraction::new(f64::from(u8::from(*function == Function::Max)))
            .map(|fraction| (fraction, true)),
    });
    Box::new(move |places, frames| {
        let start = frames.iter().map(|frame| frame[0]).min().unwrap_or(0);
        let end = frames.iter().map(|frame| frame[1]).max().unwrap_or(0);
        stretch.take_if(|stretch| start < stretch.rows.start || end > stretch.rows.end);
        let stretch = match &mut stretch {
            Some(stretch) => stretch,
            none => {
                let ranks = rank(&space, &values, start..end, grant_bytes)?;
                none.insert(Stretch::new(&space, ranks, grant_bytes))
            }
        };
        let (Some((fraction, discrete)), Some(function)) = (wanted, &function) else {
            let counts =
                places.map(|row, _, _| stretch.move_to(frames[row]).map(|()| stretch.distinct))?;
            return Ok(Column::Ready(Array::new(DataType::Int64, counts, None)));
        };
        let (mut highs, mut weights) = (
            Buffer::filled(&places.pool, frames.len(), NO_POSITION)?,
            Buffer::zeroed(&places.pool, frames.len())?,
        );
        let lows = places.map(|row, _, _| {
            stretch.move_to(frames[row])?;
            if stretch.members == 0 {
                return Ok(NO_POSITION);
            }
            let (low, high, weight) = quantile::ranks(fraction, discrete, stretch.members);
            let low = stretch.select(low)?;
            (highs[row], weights[row]) = (stretch.select(high)?, weight);
            Ok(low)
        })?;
        if discrete {
            return Ok(Column::Fetched {
                lookup: stretch.sorted.clone(),
                positions: lows,
                default: None,
            });
        }
        let (low, high) = (stretch.sorted.take(&lows)?, stretch.sorted.take(&highs)?);
        quantile::interpolate(
            &places.pool,
            &low,
            &high,
            &weights,
            function.result_type(low.data_type()),
        )
        .map(Column::Ready)
    })
}

struct Stretch {
    rows: Range<u64>,
    /// The values by rank.
    sorted: Lookup,
    /// Each row's entry, by position from the start of the stretch: a cursor for each end of the frame.
    entries: [Cursor<u64>; 2],
    frame: [u64; 2],
    set: BitTree,
    /// The members that equal the rank before them.
    tied: BitTree,
    members: u64,
    distinct: u64,
    /// A rank, and the number of members below it.
    pointer: u64,
    below: u64,
}

impl Stretch {
    fn new(
        space: &Arc<Workspace>,
        Ranks { rows, sorted, entries }: Ranks,
        grant_bytes: usize,
    ) -> Self {
        let len = rows.end - rows.start;
        let [set, tied] =
            [(); 2].map(|()| BitTree::new(space, len + 2, space.hold(grant_bytes / 2)));
        let (sorted, entries, frame) =
            (Lookup::new(&sorted), [entries.cursor(), entries.cursor()], [rows.start; 2]);
        Self {
            rows,
            sorted,
            entries,
            frame,
            set,
            tied,
            members: 0,
            distinct: 0,
            pointer: 0,
            below: 0,
        }
    }

    fn move_to(&mut self, [start, end]: [u64; 2]) -> Result<()> {
        let [old_start, old_end] = std::mem::replace(&mut self.frame, [start, end]);
        (old_start..start.min(old_end)).try_for_each(|position| self.flip(0, position, false))?;
        (end.max(old_start)..old_end)
            .rev()
            .try_for_each(|position| self.flip(1, position, false))?;
        (start..old_start.min(end)).rev().try_for_each(|position| self.flip(0, position, true))?;
        (old_end.max(start)..end).try_for_each(|position| self.flip(1, position, true))
    }

    #[inline]
    fn flip(&mut self, cursor: usize, position: u64, joins: bool) -> Result<()> {
        let entry = self.entries[cursor].get(position - self.rows.start)?;
        if entry & IS_NULL != 0 {
            return Ok(());
        }
        let (rank, ties_before, step) =
            (entry >> FLAG_BITS, entry & TIES_BEFORE != 0, if joins { 1 } else { u64::MAX });
        self.set.flip(rank)?;
        if ties_before {
            self.tied.flip(rank)?;
        }
        // Equal values are ranked by position and frames have no gaps, so a twin would be adjacent.
        let has_twin =
            (ties_before && self.set.contains(rank - 1)?) || self.tied.contains(rank + 1)?;
        self.members = self.members.wrapping_add(step);
        self.below = self.below.wrapping_add(if rank < self.pointer { step } else { 0 });
        self.distinct = self.distinct.wrapping_add(if has_twin { 0 } else { step });
        Ok(())
    }

    /// The rank of the member that has `index` members below it.
    fn select(&mut self, index: u64) -> Result<u64> {
        while self.below > index {
            (self.pointer, self.below) =
                (self.set.nearest(self.pointer - 1, false)?, self.below - 1);
        }
        self.pointer = self.set.nearest(self.pointer, true)?;
        while self.below < index {
            (self.pointer, self.below) =
                (self.set.nearest(self.pointer + 1, true)?, self.below + 1);
        }
        Ok(self.pointer)
    }
}
