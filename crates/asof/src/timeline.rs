//! One side in memory, sorted by key and time, in which rows of the other side find their place.

use cupful_column::key::{CodeCache, KeyTable};
use cupful_column::search::{LANES, in_lanes, split_points};
use cupful_column::{Array, Batch, Buffer, DataType, NO_ROW, Native, Result, Vector};
use cupful_sort::{SortKey, group_rows, sorted_rows};
use cupful_spill::Workspace;

use crate::AsofSpec;
use crate::spec::with_time;

/// What a timeline takes for each row, beside the row.
pub(crate) const ROW_BYTES: usize = 64;

pub(crate) struct Timeline {
    keys: KeyTable,
    /// Each key's positions, without its null times.
    pub ranges: Buffer<[u32; 2]>,
    /// The batch's row at each position.
    pub rows: Buffer<u32>,
    pub times: Array,
}

impl Timeline {
    /// Rows that tie are in order of the `tie_breaker` column if there is one.
    pub fn new(
        space: &Workspace,
        spec: &AsofSpec,
        batch: &Batch,
        tie_breaker: Option<usize>,
    ) -> Result<Self> {
        let pool = &space.pool;
        let mut keys = space.key_table(
            &spec.left_types[..spec.key_count],
            batch.flat_bytes().max(cupful_column::MIB),
        );
        let ids = keys.insert(&batch.columns()[..spec.key_count], batch.rows())?;
        let (times, starts) = (spec.times(pool, batch)?, group_rows(pool, &ids, keys.len())?.1);
        let mut ranges = Buffer::collect(pool, starts.windows(2).map(|pair| [pair[0], pair[1]]))?;
        times.validity().for_each_null(batch.rows(), |row| ranges[ids[row] as usize][1] -= 1);
        let mut columns = vec![Array::new(DataType::UInt32, ids, None), times];
        columns.extend(Vector::flatten_all(pool, &batch.pick(tie_breaker.as_slice()))?);
        let rows = sorted_rows(
            pool,
            &columns,
            batch.rows(),
            &(0..columns.len()).map(SortKey::ascending).collect::<Vec<_>>(),
        )?;
        Ok(Self { keys, ranges, times: columns[1].take(pool, &rows)?, rows })
    }

    /// For each row of `other`: the position of the first later row with its key, or with `forward`
    /// unset, of the last earlier one. `NO_ROW` if there is none.
    pub fn neighbours(
        &self,
        spec: &AsofSpec,
        cache: &mut CodeCache,
        other: &Batch,
        forward: bool,
    ) -> Result<Buffer<u32>> {
        let pool = self.rows.pool();
        let (mut positions, times) = (
            self.keys.find(cache, &other.columns()[..spec.key_count], other.rows())?,
            spec.times(pool, other)?,
        );
        times.validity().for_each_null(other.rows(), |row| positions[row] = NO_ROW);
        match forward == spec.matching.allows_exact {
            true => {
                with_time!(times, T => self.search::<T>(&mut positions, times.values(), forward, |own, other| own.sql_less(other)))
            }
            false => {
                with_time!(times, T => self.search::<T>(&mut positions, times.values(), forward, |own, other| !other.sql_less(own)))
            }
        }
        Ok(positions)
    }

    /// Turns key numbers into positions.
    fn search<T: Native>(
        &self,
        ids: &mut [u32],
        times: &[T],
        forward: bool,
        is_before: impl Fn(T, T) -> bool,
    ) {
        let own = self.times.values::<T>();
        for (ids, times) in ids.chunks_mut(LANES).zip(times.chunks(LANES)) {
            let ranges =
                in_lanes(ids).map(|id| self.ranges.get(id as usize).copied().unwrap_or_default());
            let splits = split_points(own, ranges, in_lanes(times), &is_before);
            for ((id, [start, end]), split) in ids.iter_mut().zip(ranges).zip(splits) {
                let position = split.wrapping_sub(u32::from(!forward));
                *id = std::hint::select_unpredictable(
                    (position >= start) & (position < end),
                    position,
                    NO_ROW,
                );
            }
        }
    }
}
