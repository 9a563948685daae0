//! Ranks the values of a stretch of rows, in memory or on disk.

use std::ops::Range;
use std::sync::Arc;

use cupful_column::select::Changes;
use cupful_column::{Array, Batch, Buffer, Builder, DataType, Result};
use cupful_pipeline::{Context, Pipeline};
use cupful_sort::{Groups, Sequence, SortKey, sorted_rows};
use cupful_spill::{Tape, Workspace};

/// Beside its rank, a row's entry says whether it is null, and whether it equals the rank before.
pub(crate) const IS_NULL: u64 = 1;
pub(crate) const TIES_BEFORE: u64 = 2;
pub(crate) const FLAG_BITS: u32 = 2;

/// What ranking in memory takes for a row, beside two copies of its value.
const SORTED_ROW_BYTES: usize = 24;
/// Rows are read for ranking on disk in morsels of so many batches.
const BATCHES_PER_MORSEL: usize = 16;

/// Some rows' values by rank, and each row's entry by its position among them.
#[derive(Clone)]
pub(crate) struct Ranks {
    pub rows: Range<u64>,
    pub sorted: Sequence,
    pub entries: Tape<u64>,
}

/// Ranks `needed`, and up to twice as many rows after it, which later frames will need.
pub(crate) fn rank(
    space: &Arc<Workspace>,
    values: &Sequence,
    needed: Range<u64>,
    grant_bytes: usize,
) -> Result<Ranks> {
    let width = needed.end - needed.start;
    let row_bytes = SORTED_ROW_BYTES + 2 * (values.data_type().width() + values.longest());
    let fitting = if values.as_array().is_some() {
        u64::MAX
    } else {
        (space.hold(grant_bytes) / row_bytes) as u64
    };
    let rows = |count: u64| needed.start..values.len().min(needed.start + count);
    // In memory is so much quicker that it is worth ranking each row several times.
    match fitting >= (width + width / 4).min(values.len() - needed.start) {
        true => rank_in_memory(space, values, rows(fitting.min(3 * width))),
        false => rank_on_disk(&Context::nested(space, grant_bytes), values, rows(3 * width)),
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
) -> Result<Ranks> {
    let (pool, all_rows) = (&space.pool, rows.clone());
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
    let (sorted, entries) =
        (Sequence::in_memory(space, sorted)?, Tape::in_memory(entries.freeze()));
    Ok(Ranks { rows: all_rows, sorted, entries })
}

/// These rows' values, each beside its position.
fn numbered(space: &Workspace, values: &Sequence, rows: Range<u64>) -> Pipeline {
    let (pool, values) = (space.pool.clone(), values.clone());
    let morsel_rows = BATCHES_PER_MORSEL * space.tuning.batch_rows;
    let mut morsels = rows.clone().step_by(morsel_rows).map(move |start| {
        let (pool, mut reader) = (pool.clone(), values.reader());
        let mut rows = start..rows.end.min(start + morsel_rows as u64);
        move || {
            let first = rows.start;
            let Some(array) = reader.next_array(&mut rows)? else { return Ok(None) };
            let len = array.len();
            let positions = Buffer::collect(&pool, (0..len).map(|row| first + row as u64))?;
            Ok(Some(Batch::from_arrays([array, Array::new(DataType::Int64, positions, None)], len)))
        }
    });
    Pipeline::from_generators(usize::MAX, move || Ok(morsels.next()))
}

/// Each row's position and entry, given values and their positions by rank, and those values alone.
fn entries_by_rank(space: &Arc<Workspace>, by_rank: Groups, sorted: &Sequence) -> Pipeline {
    let (space, mut values, mut next) =
        (space.clone(), sorted.reader(), by_rank.stretches(vec![0, 1]));
    Pipeline::from_generators(usize::MAX, move || {
        let morsel_rows = BATCHES_PER_MORSEL * space.tuning.batch_rows;
        let Some((mut rank, mut next_batch)) = next(morsel_rows as u64)? else { return Ok(None) };
        let (space, mut changes) = (space.clone(), Changes::default());
        if rank > 0 {
            changes.next(&space.pool, &[values.take(&[rank - 1])?.into()], 1)?;
        }
        Ok(Some(move || {
            let Some(batch) = next_batch()? else { return Ok(None) };
            let entries =
                entries_of(&space, &batch.column(0).flatten(&space.pool)?, rank, &mut changes)?;
            rank += batch.rows() as u64;
            Ok(Some(
                batch.project(&[1]).with_column(Array::new(DataType::Int64, entries, None).into()),
            ))
        }))
    })
}

pub(crate) fn rank_on_disk(
    context: &Context,
    values: &Sequence,
    rows: Range<u64>,
) -> Result<Ranks> {
    let sort_by_first = |input, first| {
        Groups::sorted(context, input, &[first, DataType::Int64], &[SortKey::ascending(0)])
    };
    let by_rank = sort_by_first(numbered(context, values, rows.clone()), values.data_type())?;
    let sorted = by_rank.sequence(0)?;
    let by_position = sort_by_first(entries_by_rank(context, by_rank, &sorted), DataType::Int64)?;
    Ok(Ranks { rows, sorted, entries: by_position.sequence(1)?.tape() })
}
