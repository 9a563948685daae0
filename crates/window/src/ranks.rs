//! Ranks the values of a stretch of rows, in memory or on disk.

use std::ops::Range;
use std::sync::Arc;

use cupful_column::select::Changes;
use cupful_column::{Array, Batch, Buffer, Builder, DataType, Result};
use cupful_pipeline::{Context, Pipeline};
use cupful_sort::{Sequence, SequenceWriter, SortKey, sort, sorted_rows};
use cupful_spill::{Scatter, Tape, TapeWriter, Workspace};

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

pub(crate) fn rank_on_disk(
    context: &Context,
    values: &Sequence,
    rows: Range<u64>,
) -> Result<Ranks> {
    let space: &Arc<Workspace> = context;
    let sort_by_first =
        |input, types: [DataType; 2]| sort(context, input, &types, &[SortKey::ascending(0)], None);
    let (mut sorted, mut by_rank) = (
        SequenceWriter::new(space, values.data_type()),
        Scatter::single(space, &[DataType::Int64; 2].into()),
    );
    let (mut rank, mut changes) = (0, Changes::default());
    sort_by_first(numbered(space, values, rows.clone()), [values.data_type(), DataType::Int64])?
        .for_each_in_order(context, |batch| {
            let array = batch.column(0).flatten(&space.pool)?;
            let entries =
                Array::new(DataType::Int64, entries_of(space, &array, rank, &mut changes)?, None);
            sorted.append(&array)?;
            rank += batch.rows() as u64;
            by_rank.append(&batch.project(&[1]).with_column(entries.into()))
        })?;
    let mut entries = TapeWriter::new(space, 0);
    sort_by_first(
        Pipeline::from_partitions(space, vec![by_rank.finish_single()?]),
        [DataType::Int64; 2],
    )?
    .for_each_in_order(context, |batch| {
        entries.extend(batch.column(1).flatten(&space.pool)?.values())
    })?;
    Ok(Ranks { rows, sorted: sorted.finish()?, entries: entries.finish()? })
}
