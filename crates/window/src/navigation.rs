//! The functions that fetch a value from another row: `lag`, `lead` and `nth_value`.

use std::sync::Arc;

use cupful_column::{DataType, Result};
use cupful_sort::{Groups, NO_POSITION, Sequence};
use cupful_spill::{Cursor, Tape, TapeWriter, Workspace};

use crate::evaluation::{Column, Evaluate, Lookup, Start};

/// Counts only some rows, so that skipping the others costs nothing.
struct Counted {
    /// For each position and the end, how many counted rows come before it: a cursor for each end of a range.
    before: [Cursor<u64>; 2],
    positions: Cursor<u64>,
}

impl Counted {
    fn new([before, positions]: &[Tape<u64>; 2]) -> Self {
        Self { before: [before.cursor(), before.cursor()], positions: positions.cursor() }
    }

    /// The tapes that count the rows that are not null. `None` if that is all of them.
    fn valid_rows(space: &Arc<Workspace>, sequence: &Sequence) -> Result<Option<[Tape<u64>; 2]>> {
        let mut values = sequence.values::<u8>();
        if !values.has_nulls() {
            return Ok(None);
        }
        let resident = sequence.as_array().map_or(0, |array| array.len() + 1);
        let (mut before, mut positions) =
            (TapeWriter::new(space, resident), TapeWriter::new(space, resident));
        for position in 0..sequence.len() {
            before.push(positions.len())?;
            if values.is_valid(position)? {
                positions.push(position)?;
            }
        }
        before.push(positions.len())?;
        Ok(Some([before.finish()?, positions.finish()?]))
    }
}

/// The position of the row at `index` among those that count in `start..end`.
#[inline(always)]
fn nth(
    counted: &mut Option<Counted>,
    [start, end]: [u64; 2],
    index: u64,
    from_end: bool,
) -> Result<u64> {
    let (start, end) = match counted {
        Some(counted) => (counted.before[0].get(start)?, counted.before[1].get(end)?),
        None => (start, end),
    };
    let rank = if from_end { end.wrapping_sub(index + 1) } else { start.wrapping_add(index) };
    match counted {
        Some(counted) if index < end - start => counted.positions.get(rank),
        _ => Ok(if index < end - start { rank } else { NO_POSITION }),
    }
}

pub(crate) fn shift(
    space: &Arc<Workspace>,
    groups: &Groups,
    args: &[usize],
    rows: i64,
    ignore_nulls: bool,
) -> Result<Start<Evaluate>> {
    let (values, default) = (groups.sequence(args[0])?, args.get(1).copied());
    let tapes = if ignore_nulls && rows != 0 { Counted::valid_rows(space, &values)? } else { None };
    Ok(Box::new(move |_| {
        let (lookup, mut counted) = (Lookup::new(&values), tapes.as_ref().map(Counted::new));
        Ok(Box::new(move |places, _| {
            let positions = places.map(|_, position, partition| match rows {
                ..0 => {
                    nth(&mut counted, [partition.start, position], rows.unsigned_abs() - 1, true)
                }
                0 => Ok(position),
                1.. => {
                    nth(&mut counted, [position + 1, partition.end], rows.unsigned_abs() - 1, false)
                }
            })?;
            Ok(Column::Fetched { lookup: lookup.clone(), positions, default })
        }))
    }))
}

pub(crate) fn nth_value(
    space: &Arc<Workspace>,
    groups: &Groups,
    args: &[usize],
    index: u64,
    from_end: bool,
) -> Result<Start<Evaluate>> {
    let all_valid = |batch: &_| {
        cupful_aggregate::reducer::reducer_input(
            &space.pool,
            &cupful_aggregate::Function::Count,
            batch,
        )
    };
    let required = (args.len() > 1)
        .then(|| groups.derived_sequence(&args[1..], DataType::UInt8, all_valid))
        .transpose()?;
    let tapes =
        required.map(|required| Counted::valid_rows(space, &required)).transpose()?.flatten();
    let values = groups.sequence(args[0])?;
    Ok(Box::new(move |_| {
        let (lookup, mut counted) = (Lookup::new(&values), tapes.as_ref().map(Counted::new));
        Ok(Box::new(move |places, frames| {
            let positions =
                places.map(|row, _, _| nth(&mut counted, frames[row], index, from_end))?;
            Ok(Column::Fetched { lookup: lookup.clone(), positions, default: None })
        }))
    }))
}
