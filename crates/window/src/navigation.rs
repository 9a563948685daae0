//! The functions that fetch a value from another row: `lag`, `lead` and `nth_value`.

use std::sync::Arc;

use cupful_column::{DataType, Result};
use cupful_sort::{Groups, NO_POSITION};
use cupful_spill::Workspace;

use crate::counted::Counted;
use crate::evaluation::{Column, Evaluate, Lookup, Start};

/// The position of the row at `index` among those that count in `start..end`.
#[inline(always)]
fn nth(
    counted: &mut Option<Counted>,
    [start, end]: [u64; 2],
    index: u64,
    from_end: bool,
) -> Result<u64> {
    let (start, end) = match counted {
        Some(counted) => (counted.before(0, start)?, counted.before(1, end)?),
        None => (start, end),
    };
    let rank = if from_end { end.wrapping_sub(index + 1) } else { start.wrapping_add(index) };
    match counted {
        Some(counted) if index < end - start => counted.position(rank),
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
    let blocks =
        if ignore_nulls && rows != 0 { Counted::valid_rows(space, &values)? } else { None };
    Ok(Box::new(move |_| {
        let (lookup, mut counted) = (Lookup::new(&values), blocks.as_ref().map(Counted::new));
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
    let blocks =
        required.map(|required| Counted::valid_rows(space, &required)).transpose()?.flatten();
    let values = groups.sequence(args[0])?;
    Ok(Box::new(move |_| {
        let (lookup, mut counted) = (Lookup::new(&values), blocks.as_ref().map(Counted::new));
        Ok(Box::new(move |places, frames| {
            let positions =
                places.map(|row, _, _| nth(&mut counted, frames[row], index, from_end))?;
            Ok(Column::Fetched { lookup: lookup.clone(), positions, default: None })
        }))
    }))
}
