//! Frames that need their values in order: quantiles, distinct counts, and the extremes of text.
//!
//! A stretch of rows a few frames long is sorted, and the frame becomes a set of ranks. Rows join
//! and leave by flipping a bit, and a pointer steps from one answer to the next, so a row costs
//! about the same whatever the frame's width. Only a very wide frame's stretch goes to disk.

use std::ops::Range;
use std::sync::Arc;

use cupful_aggregate::{Fraction, Function, quantile};
use cupful_column::select::Changes;
use cupful_column::{Array, Batch, Buffer, Builder, DataType, Result};
use cupful_pipeline::{Context, Pipeline, Spool};
use cupful_sort::{NO_POSITION, Sequence, SequenceWriter, SortKey, sort, sorted_rows};
use cupful_spill::{Cursor, PagedArray, Partition, Scatter, Tape, TapeWriter, Workspace};

use crate::evaluation::{Column, Evaluate, Lookup};

/// Beside its rank, a row's entry says whether it is null, and whether it equals the rank before.
const IS_NULL: u64 = 1;
const TIES_BEFORE: u64 = 2;
const FLAG_BITS: u32 = 2;

/// With no `function`, counts distinct values.
pub(crate) fn evaluator(
    space: &Arc<Workspace>,
    values: Sequence,
    function: Option<Function>,
    grant_bytes: usize,
) -> Evaluate {
    let (space, mut stretch) = (space.clone(), None::<Stretch>);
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
            none => none.insert(Stretch::new(
                &space,
                &values,
                start..values.len().min(end + 2 * (end - start)),
                grant_bytes,
            )?),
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
        values: &Sequence,
        rows: Range<u64>,
        grant_bytes: usize,
    ) -> Result<Self> {
        let len = rows.end - rows.start;
        let fits = values.as_array().is_some()
            || len * (values.longest() as u64 + 64) <= space.hold(grant_bytes) as u64;
        let (sorted, entries) = if fits {
            rank_in_memory(space, values, rows.clone())?
        } else {
            rank_on_disk(space, values, rows.clone(), grant_bytes)?
        };
        let [set, tied] =
            [(); 2].map(|()| BitTree::new(space, len + 2, space.hold(grant_bytes / 2)));
        let (sorted, entries, frame) =
            (Lookup::new(&sorted), [entries.cursor(), entries.cursor()], [rows.start; 2]);
        Ok(Self {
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
        })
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

/// The entries of the next sorted values, of which the first has rank `first_rank`.
fn entries_of(
    space: &Workspace,
    sorted: &Array,
    first_rank: u64,
    changes: &mut Changes,
) -> Result<Buffer<u64>> {
    let (pool, differs) =
        (&space.pool, changes.next(&space.pool, &[sorted.clone().into()], sorted.len())?);
    let entry = |(row, &differs): (usize, &u8)| {
        (first_rank + row as u64) << FLAG_BITS
            | if differs == 0 { TIES_BEFORE } else { 0 }
            | if sorted.validity().get(row) { 0 } else { IS_NULL }
    };
    Buffer::collect(pool, differs.iter().enumerate().map(entry))
}

fn rank_in_memory(
    space: &Arc<Workspace>,
    values: &Sequence,
    mut rows: Range<u64>,
) -> Result<(Sequence, Tape<u64>)> {
    let pool = &space.pool;
    let array = match values.as_array() {
        Some(array) => array.slice(pool, rows.start as usize..rows.end as usize)?,
        None => {
            let (mut all, mut reader) = (Builder::new(pool, values.data_type()), values.reader());
            while let Some(array) = reader.next_array(&mut rows)? {
                all.append(&array.into())?;
            }
            all.finish()
        }
    };
    let order =
        sorted_rows(pool, std::slice::from_ref(&array), array.len(), &[SortKey::ascending(0)])?;
    let (sorted, mut entries) =
        (array.take(pool, &order)?, Buffer::<u64>::scratch(pool, array.len())?);
    order
        .iter()
        .zip(entries_of(space, &sorted, 0, &mut Changes::default())?.iter())
        .for_each(|(&row, &entry)| entries[row as usize] = entry);
    Ok((Sequence::in_memory(space, sorted)?, Tape::in_memory(entries.freeze())))
}

fn rank_on_disk(
    space: &Arc<Workspace>,
    values: &Sequence,
    mut rows: Range<u64>,
    grant_bytes: usize,
) -> Result<(Sequence, Tape<u64>)> {
    let (context, pool, mut reader) =
        (Context::nested(space, grant_bytes), space.pool.clone(), values.reader());
    let sort_by_first = |input: Pipeline, types: [DataType; 2]| -> Result<Partition> {
        Spool::collect(
            &context,
            sort(&context, input, &types, &[SortKey::ascending(0)], None)?,
            &types,
        )
    };
    let numbered = Pipeline::from_fn(move || {
        let first = rows.start;
        let Some(array) = reader.next_array(&mut rows)? else { return Ok(None) };
        let (len, positions) =
            (array.len(), Buffer::collect(&pool, (0..array.len()).map(|row| first + row as u64))?);
        Ok(Some(Batch::from_arrays([array, Array::new(DataType::Int64, positions, None)], len)))
    });
    let (mut sorted, mut by_rank) = (
        SequenceWriter::new(space, values.data_type())?,
        Scatter::single(space, &[DataType::Int64; 2].into()),
    );
    let (mut rank, mut changes) = (0, Changes::default());
    sort_by_first(numbered, [values.data_type(), DataType::Int64])?.for_each_batch(
        space,
        |batch| {
            let array = batch.column(0).flatten(&space.pool)?;
            let entries =
                Array::new(DataType::Int64, entries_of(space, &array, rank, &mut changes)?, None);
            sorted.append(&array)?;
            rank += batch.rows() as u64;
            by_rank.append(&batch.project(&[1]).with_column(entries.into()))
        },
    )?;
    let mut entries = TapeWriter::new(space, 0);
    sort_by_first(
        Pipeline::from_partitions(space, vec![by_rank.finish_single()?]),
        [DataType::Int64; 2],
    )?
    .for_each_batch(space, |batch| {
        entries.extend(batch.column(1).flatten(&space.pool)?.values())
    })?;
    Ok((sorted.finish()?, entries.finish()?))
}

/// A set of numbers as bits, with a bit at each higher level for every word below that is not zero.
struct BitTree {
    levels: Vec<PagedArray<u64>>,
}

impl BitTree {
    fn new(space: &Arc<Workspace>, len: u64, resident_bytes: usize) -> Self {
        Self {
            levels: (0..=len.ilog2() / 6)
                .map(|level| PagedArray::new(space, resident_bytes >> level.min(3)))
                .collect(),
        }
    }

    #[inline]
    fn contains(&mut self, number: u64) -> Result<bool> {
        Ok(*self.levels[0].at(number / 64)? >> (number % 64) & 1 == 1)
    }

    #[inline]
    fn flip(&mut self, mut number: u64) -> Result<()> {
        for level in &mut self.levels {
            let (word, bit) = (level.at(number / 64)?, 1 << (number % 64));
            *word ^= bit;
            if *word & !bit != 0 {
                break;
            }
            number /= 64;
        }
        Ok(())
    }

    /// The first member from `number` on, upwards or downwards. There must be one.
    #[inline]
    fn nearest(&mut self, mut number: u64, upwards: bool) -> Result<u64> {
        let first = |bits: u64| {
            u64::from(if upwards { bits.trailing_zeros() } else { 63 - bits.leading_zeros() })
        };
        let mut level = 0;
        loop {
            let mask =
                if upwards { u64::MAX << (number % 64) } else { u64::MAX >> (63 - number % 64) };
            match *self.levels[level].at(number / 64)? & mask {
                0 => {
                    (number, level) =
                        (if upwards { number / 64 + 1 } else { number / 64 - 1 }, level + 1)
                }
                bits => break number = number / 64 * 64 + first(bits),
            }
        }
        self.levels[..level]
            .iter_mut()
            .rev()
            .try_fold(number, |number, level| Ok(number * 64 + first(*level.at(number)?)))
    }
}
