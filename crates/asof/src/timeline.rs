//! One side in memory, sorted by key and time, in which rows of the other side find their place.

use cupful_column::guide::Guide;
use cupful_column::key::{CodeCache, KeyIndex};
use cupful_column::search::{LANES, in_lanes, split_points};
use cupful_column::{Array, Batch, Buffer, NO_ROW, Native, Result, Team, Vector};
use cupful_sort::{Arrangement, arrange};
use cupful_spill::Workspace;

use crate::AsofSpec;
use crate::spec::with_time;

/// What a timeline takes for each row, beside the row.
pub(crate) const ROW_BYTES: usize = 64;

pub(crate) struct Timeline {
    keys: KeyIndex,
    /// Each key's positions, without its null times.
    pub ranges: Buffer<[u32; 2]>,
    /// The batch's row at each position.
    pub rows: Buffer<u32>,
    pub times: Array,
    guide: Option<Guide>,
}

impl Timeline {
    /// Rows that tie are in order of the `tie_breaker` column if there is one.
    pub fn new(
        space: &Workspace,
        team: Team<'_>,
        spec: &AsofSpec,
        batch: &Batch,
        tie_breaker: Option<usize>,
    ) -> Result<Self> {
        let (pool, keys) = (&space.pool, batch.columns()[..spec.key_count].to_vec());
        let (keys, ids) = KeyIndex::new(pool, team, (keys, batch.rows()), space.tuning.hash_mask)?;
        let times = spec.times(pool, batch)?;
        let mut sorted_by = vec![times.clone()];
        sorted_by.extend(Vector::flatten_all(pool, &batch.pick(tie_breaker.as_slice()))?);
        let Arrangement { order, ranges } = arrange(pool, team, (ids, keys.len()), sorted_by)?;
        let rows = order.map_or_else(|| Buffer::collect(pool, 0..batch.rows() as u32), Ok)?;
        let times = times.take_with(pool, team, &rows)?;
        let guide = with_time!(times, T => Guide::new(pool, team, times.values::<T>(), &ranges)?);
        Ok(Self { keys, ranges, rows, times, guide })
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
            let (keys, times) = (in_lanes(ids), in_lanes(times));
            let ranges = keys.map(|id| self.ranges.get(id as usize).copied().unwrap_or_default());
            let near = match &self.guide {
                Some(guide) => std::array::from_fn(|lane| guide.narrow(keys[lane], times[lane])),
                None => ranges,
            };
            let splits = split_points(own, near, times, &is_before);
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
