//! Routes rows to consecutive ranges of their sort key, whose bounds come from a sample.

use std::sync::Arc;

use cupful_column::search::{LANES, in_lanes, split_points};
use cupful_column::select::rows_where;
use cupful_column::{Array, Batch, BatchBuilder, Buffer, Pool, Result, Vector};
use cupful_spill::{Partition, Router, Workspace};

use crate::lanes::{Lane, leading_words};
use crate::memory::extremes;
use crate::{RowOrder, SortKey, sorted_rows};

const SAMPLES_PER_RANGE: u64 = 128;

pub(crate) struct RangeRouter {
    keys: Vec<SortKey>,
    /// For each key, its value in the last row of every range but the last.
    bounds: Vec<Array>,
}

impl RangeRouter {
    /// The ranges that end at these rows of `batch`, which must be in order.
    pub fn at_rows(pool: &Pool, keys: &[SortKey], batch: &Batch, rows: &[u32]) -> Result<Self> {
        let bounds =
            keys.iter().map(|key| batch.column(key.column).take(pool, rows)?.copy_to(pool));
        Ok(Self { keys: keys.to_vec(), bounds: bounds.collect::<Result<_>>()? })
    }

    /// Two ranges, of which the first is all of these up to `last`.
    pub fn joined_up_to(&self, pool: &Pool, last: usize) -> Result<Self> {
        let bounds = self.bounds.iter().map(|bounds| bounds.slice(pool, last..last + 1));
        Ok(Self { keys: self.keys.clone(), bounds: bounds.collect::<Result<_>>()? })
    }

    /// The rows of the first of two ranges. It is usually far the smaller, so one word rules out most.
    pub fn first_range(&self, space: &Workspace, batch: &Batch) -> Result<Batch> {
        let (pool, key) = (&space.pool, self.keys[0]);
        let bound = leading_words(pool, key, &self.bounds[0].cells())?[0];
        let words = leading_words(pool, key, &batch.column(key.column).flatten(pool)?.cells())?;
        let near = batch.select(pool, &rows_where(pool, &words, |word| word <= bound)?)?;
        if near.rows() == 0 {
            return Ok(near);
        }
        near.select(pool, &rows_where(pool, &self.route(space, &near)?, |range| range == 0)?)
    }

    /// Up to `fan_out` ranges of about equal size. If the keys are distinct and there are two or
    /// more rows, no range has them all.
    pub fn sampled(
        space: &Arc<Workspace>,
        input: &Partition,
        keys: &[SortKey],
        fan_out: usize,
    ) -> Result<Self> {
        let (pool, columns) = (&space.pool, keys.iter().map(|key| key.column).collect::<Vec<_>>());
        let types: Vec<_> = columns.iter().map(|&column| input.types()[column]).collect();
        let sample_keys: Vec<_> =
            keys.iter().enumerate().map(|(column, &key)| SortKey { column, ..key }).collect();
        let max_bytes = 4 * space.tuning.batch_bytes;
        let mut step = (input.rows() / (SAMPLES_PER_RANGE * fan_out as u64)).max(1) as usize;
        let (mut sample, mut skip) = (BatchBuilder::new(pool, &types), 0);
        input.for_each_batch(space, |batch| {
            let rows =
                Buffer::collect(pool, (skip..batch.rows()).step_by(step).map(|row| row as u32))?;
            skip = skip + rows.len() * step - batch.rows();
            sample.append(&batch.project(&columns).take(pool, &rows)?)?;
            if sample.used_bytes() > max_bytes && sample.rows() > 2 {
                let all = sample.finish();
                sample.append(
                    &all.take(pool, &Buffer::collect(pool, (0..all.rows() as u32).step_by(2))?)?,
                )?;
                step *= 2;
            }
            Ok(())
        })?;
        let sample = sample.finish();
        let order = sorted_rows(
            pool,
            &Vector::flatten_all(pool, sample.columns())?,
            sample.rows(),
            &sample_keys,
        )?;
        let ranges = fan_out.min(order.len());
        let ends: Vec<_> =
            (1..ranges).map(|range| order[range * order.len() / ranges - 1]).collect();
        Ok(Self { keys: keys.to_vec(), ..Self::at_rows(pool, &sample_keys, &sample, &ends)? })
    }
}

/// For each word, how many of the sorted bounds are less.
fn count_below(bounds: &[u64], words: &[u64], counts: &mut [u32]) {
    let (least, most) = extremes(words);
    let range =
        [least, most.max(least)].map(|word| bounds.partition_point(|&bound| bound < word) as u32);
    if range[0] == range[1] {
        return counts.fill(range[0]);
    }
    for (words, counts) in words.chunks(LANES).zip(counts.chunks_mut(LANES)) {
        let found =
            split_points(bounds, [range; LANES], in_lanes(words), |bound, word| bound < word);
        counts.iter_mut().zip(found).for_each(|(count, found)| *count = found);
    }
}

impl Router for RangeRouter {
    fn fan_out(&self) -> usize {
        self.bounds[0].len() + 1
    }

    /// Narrows each row's candidate bounds a word at a time. Nearly all rows need only the first.
    fn route(&self, space: &Workspace, batch: &Batch) -> Result<Buffer<u32>> {
        let (pool, count) = (&space.pool, self.bounds[0].len());
        let (mut firsts, mut ends) = (
            Buffer::<u32>::zeroed(pool, batch.rows())?,
            Buffer::filled(pool, batch.rows(), count as u32)?,
        );
        let mut open = Buffer::collect(pool, 0..batch.rows() as u32)?;
        let (mut words, mut bound_words) =
            (Buffer::scratch(pool, batch.rows())?, Buffer::scratch(pool, count)?);
        let (mut lane, mut is_first_word) = (Lane::default(), true);
        while let Some(&key) =
            self.keys.get(lane.key).filter(|_| !open.is_empty() && !lane.is_deep())
        {
            let (column, bounds) =
                (batch.column(key.column).flatten(pool)?, self.bounds[lane.key].cells());
            lane = lane
                .skip_flag_unless(!(column.validity().all_valid() && bounds.validity.all_valid()));
            let goes_on =
                lane.load(key, &column.cells(), open.iter().map(|&row| row as usize), &mut words);
            lane.load(key, &bounds, 0..count, &mut bound_words);
            if std::mem::take(&mut is_first_word) {
                count_below(&bound_words, &words, &mut firsts);
                let ties =
                    |(&word, &below): (&u64, &u32)| bound_words.get(below as usize) == Some(&word);
                if !words.iter().zip(firsts.iter()).any(ties) {
                    return Ok(firsts);
                }
            }
            let mut tie_ends = Buffer::collect(pool, 1..count as u32 + 1)?;
            for bound in
                (1..count).rev().filter(|&bound| bound_words[bound - 1] == bound_words[bound])
            {
                tie_ends[bound - 1] = tie_ends[bound];
            }
            let mut still_open = 0;
            for index in 0..open.len() {
                let (row, word) = (open[index] as usize, words[index]);
                let candidates = &bound_words[firsts[row] as usize..ends[row] as usize];
                let is_past_first = candidates.first().is_some_and(|&bound| bound < word);
                let below = if is_past_first {
                    candidates.partition_point(|&bound| bound < word)
                } else {
                    0
                };
                firsts[row] += below as u32;
                if candidates.get(below) == Some(&word) {
                    ends[row] = ends[row].min(tie_ends[firsts[row] as usize]);
                    open[still_open] = row as u32;
                    still_open += 1;
                }
            }
            open.truncate(still_open);
            lane = lane.next(goes_on);
        }
        if lane.is_deep() {
            let keys: Vec<_> = self
                .keys
                .iter()
                .enumerate()
                .map(|(column, &key)| SortKey { column, ..key })
                .collect();
            let arrays = self
                .keys
                .iter()
                .map(|key| batch.column(key.column).flatten(pool))
                .collect::<Result<Vec<_>>>()?;
            let [rows, bounds] = [&arrays, &self.bounds]
                .map(|arrays| arrays.iter().map(Array::cells).collect::<Vec<_>>());
            let (order, indexes) =
                (RowOrder::new(&keys, |column| rows[column].data_type), Vec::from_iter(0..count));
            for row in open.iter().map(|&row| row as usize) {
                let candidates = &indexes[firsts[row] as usize..ends[row] as usize];
                firsts[row] += candidates
                    .partition_point(|&bound| order.compare(&bounds, bound, &rows, row).is_lt())
                    as u32;
            }
        }
        Ok(firsts)
    }
}
