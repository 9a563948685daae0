//! One column of one segment: its values as they are, as runs, or as codes into a dictionary.
//!
//! Runs and dictionaries are read as dictionary vectors, so a filter tests each value only once.

use std::ops::Range;
use std::sync::Arc;

use cupful_column::key::KeyTable;
use cupful_column::select::{Changes, flagged};
use cupful_column::simd::vectorized;
use cupful_column::{Array, Buffer, DataType, Dictionary, Physical, Pool, Result, Vector};

use crate::damaged;
use crate::flat::{self, Flat};
use crate::numbers::{self, Cursor, Numbers, put};

const PLAIN: u32 = 0;
const RUNS: u32 = 1;
const DICTIONARY: u32 = 2;
const LEAST_ROWS_PER_RUN: usize = 16;
const LEAST_ROWS_PER_ENTRY: usize = 4;
/// A dictionary is given up at once if nearly all of so many first rows differ.
const TRIAL_ROWS: usize = 2048;

/// Appends the chunk, and returns how many values it has if they are few.
pub(crate) fn encode(out: &mut Buffer<u8>, array: &Array) -> Result<Option<usize>> {
    let (pool, rows, data_type) = (&out.pool().clone(), array.len(), array.data_type());
    // As keys, the two zeros of a float would be one, and so would a month and 30 days.
    let exact = Vector::Flat(array.clone().with_type(match data_type.physical() {
        Physical::F32 => DataType::UInt32,
        Physical::F64 => DataType::UInt64,
        Physical::Interval => DataType::Int128,
        _ => data_type,
    }));
    let mut coded = |kind: u32, entries: Array, codes: &[u32]| {
        put(out, bytemuck::bytes_of(&[kind, entries.len() as u32]))?;
        flat::encode(out, &entries.with_type(data_type))?;
        numbers::encode(out, &Buffer::collect(pool, codes.iter().map(|&code| code.into()))?)
    };
    if (data_type.is_view() || data_type.is_float())
        && let Some((entries, codes)) = dictionary(pool, &exact)?
    {
        let count = entries.len();
        return coded(DICTIONARY, entries, &codes).map(|()| Some(count));
    }
    let starts = flagged(pool, &Changes::default().next(pool, &[exact], rows)?)?;
    if starts.len() * LEAST_ROWS_PER_RUN <= rows {
        return coded(RUNS, array.take(pool, &starts)?, &starts).map(|()| None);
    }
    put(out, bytemuck::bytes_of(&[PLAIN, rows as u32]))?;
    flat::encode(out, array).map(|()| None)
}

fn dictionary(pool: &Pool, values: &Vector) -> Result<Option<(Array, Buffer<u32>)>> {
    let (mut table, mut codes) = (
        KeyTable::new(pool, &[values.data_type()], 0, u64::MAX),
        Buffer::with_capacity(pool, values.len())?,
    );
    for start in (0..values.len()).step_by(TRIAL_ROWS) {
        let part = values.slice(pool, start..values.len().min(start + TRIAL_ROWS))?;
        codes.extend_from_slice(&table.insert(std::slice::from_ref(&part), part.len())?)?;
        if table.len() * LEAST_ROWS_PER_ENTRY > values.len() || table.len() > codes.len() / 16 * 15
        {
            return Ok(None);
        }
    }
    Ok(Some((table.into_keys()?.remove(0), codes)))
}

pub(crate) enum Chunk {
    Plain(Flat),
    /// With the row that each run starts at.
    Runs(Arc<Dictionary>, Buffer<u32>),
    Dictionary(Arc<Dictionary>, Numbers),
}

impl Chunk {
    pub fn open(pool: &Pool, data_type: DataType, rows: usize, bytes: &[u8]) -> Result<Self> {
        let cursor = &mut Cursor { bytes, at: 0 };
        let [kind, count]: [u32; 2] = cursor.read()?;
        let count = Some(count as usize)
            .filter(|&count| count == rows || (kind != PLAIN && (1..rows).contains(&count)))
            .ok_or_else(|| damaged("a count is impossible"))?;
        let values = Flat::open(pool, data_type, count, cursor)?;
        let entries = || values.read(pool, bytes, 0..count, None).map(Dictionary::new);
        match kind {
            PLAIN => Ok(Self::Plain(values)),
            DICTIONARY => Ok(Self::Dictionary(entries()?, Numbers::open(cursor, rows)?)),
            RUNS => {
                match Numbers::open(cursor, count)?
                    .read(pool, bytes, 0..count, None, |start| start as u32)?
                {
                    starts if starts.first() == Some(&0) && starts.is_sorted() => {
                        Ok(Self::Runs(entries()?, starts))
                    }
                    _ => Err(damaged("runs are out of order")),
                }
            }
            _ => Err(damaged("an encoding is unknown")),
        }
    }

    /// These rows, or those of them that are `selected`.
    pub fn read(
        &self,
        pool: &Pool,
        bytes: &[u8],
        rows: Range<usize>,
        selected: Option<&[u32]>,
    ) -> Result<Vector> {
        match self {
            Self::Plain(values) => values.read(pool, bytes, rows, selected).map(Vector::Flat),
            Self::Runs(entries, starts) => {
                let mut codes = Buffer::scratch(pool, rows.len())?;
                let (mut run, mut done) =
                    (starts.partition_point(|&start| start as usize <= rows.start) - 1, 0);
                while done < rows.len() {
                    let end =
                        starts.get(run + 1).map_or(rows.end, |&next| rows.end.min(next as usize))
                            - rows.start;
                    codes[done..end].fill(run as u32);
                    (run, done) = (run + 1, end);
                }
                let all = Vector::Dictionary(entries.clone(), codes.freeze());
                selected.map_or(Ok(all.clone()), |selected| all.take(pool, selected))
            }
            Self::Dictionary(entries, codes) => {
                let codes = codes.read(pool, bytes, rows, selected, |code| code as u32)?;
                match vectorized(
                    #[inline(always)]
                    || codes.iter().fold(0, |most, &code| code.max(most)),
                ) as usize
                {
                    most if most < entries.values().len() => {
                        Ok(Vector::Dictionary(entries.clone(), codes.freeze()))
                    }
                    _ => Err(damaged("a code is not in its dictionary")),
                }
            }
        }
    }
}
