//! External sort by distribution: rows are routed to key ranges, and each range is sorted in cache.
//!
//! Unlike merging runs, this touches each row once on the way out and gives every thread its own
//! ranges. The first rows choose the ranges. If they mislead, a range comes out too large and is
//! split again from a fair sample of itself. Every row carries its number as a last key, which makes
//! the sort stable and lets any range split. Input that is in order already is only stored.

use std::sync::{Arc, OnceLock};

use cupful_column::{Batch, DataType, MIB, Result, Team, Vector};
use cupful_pipeline::{Context, Morsels, Needs, Pipeline, RowNumbers, Sink, Slices, Spool, Writer};
use cupful_spill::{Partition, Shuffle, ShuffleWriter, Workspace, fan_out_for};

use crate::SortKey;
use crate::memory::sorted_batch_rows;
use crate::presorted::{Presorted, PresortedWriter};
use crate::ranges::RangeRouter;
use crate::tally::{Cutoff, Tally};
use crate::top::Top;

/// What sorting takes for each row, beside the row.
pub(crate) const SORT_ROW_BYTES: usize = 20;
/// Smaller inputs are sorted whole, on one thread.
const UNSPLIT_BYTES: usize = 2 * MIB;
/// Larger pieces sort more slowly than their parts would, however much memory there is.
const MAX_PIECE_BYTES: usize = 32 * MIB;
/// Past this, ranges are split only when their turn comes, so that their list stays small.
const MAX_LISTED_RANGES: usize = 4096;

/// Sorts `input` stably. With a `limit`, only that many rows are sure to come out, perhaps more.
pub fn sort(
    context: &Context,
    input: Pipeline,
    types: &[DataType],
    keys: &[SortKey],
    limit: Option<u64>,
) -> Result<Pipeline> {
    let sorter = Sorter::new(context, types, keys, limit);
    input.run(context, &sorter)?;
    sorter.finish(context)
}

/// The most that one thread should load at once, given its grant.
pub(crate) fn piece_bytes(space: &Workspace, grant_bytes: usize) -> u64 {
    space.hold(grant_bytes.min(MAX_PIECE_BYTES)) as u64
}

pub struct Sorter {
    space: Arc<Workspace>,
    types: Arc<[DataType]>,
    keys: Arc<[SortKey]>,
    limit: Option<u64>,
    shuffle: Arc<Shuffle>,
    /// The shuffle's router, if there is a limit.
    tally: Arc<OnceLock<Arc<Tally>>>,
    presorted: Option<Presorted>,
}

impl Sorter {
    pub fn new(
        space: &Arc<Workspace>,
        types: &[DataType],
        keys: &[SortKey],
        limit: Option<u64>,
    ) -> Self {
        let keys: Arc<[_]> =
            keys.iter().copied().chain([SortKey::ascending(types.len())]).collect();
        let types: Arc<[_]> = types.iter().copied().chain([RowNumbers::TYPE]).collect();
        let tally = Arc::<OnceLock<Arc<Tally>>>::default();
        let (own_space, own_keys, own_tally) = (space.clone(), keys.clone(), tally.clone());
        let shuffle = Shuffle::new(
            space,
            types.clone(),
            space.hold(UNSPLIT_BYTES),
            move |so_far, fan_out| {
                let ranges = RangeRouter::sampled(&own_space, so_far, &own_keys, fan_out)?;
                Ok(match limit {
                    Some(limit) => {
                        own_tally.get_or_init(|| Tally::new(ranges, limit).into()).clone()
                    }
                    None => Arc::new(ranges),
                })
            },
        );
        let presorted = (limit.is_none() && keys.len() > 1)
            .then(|| Presorted::new(space, &types, &keys[..keys.len() - 1]));
        Self { space: space.clone(), types, keys, limit, shuffle, tally, presorted }
    }

    /// All the rows, if they came in order and that `will_do`. Otherwise they are all in the shuffle.
    fn take_presorted(&mut self, context: &Context, will_do: bool) -> Result<Option<Partition>> {
        match self.presorted.take().map(Presorted::finish).transpose()? {
            Some((rows, true)) if will_do => Ok(Some(rows)),
            Some((rows, _)) if rows.rows() > 0 => Pipeline::from_partitions(context, vec![rows])
                .run(context, &self.shuffle)
                .map(|()| None),
            _ => Ok(None),
        }
    }

    /// The sorted rows, stored. Their numbers may follow as a last column.
    pub(crate) fn into_partition(mut self, context: &Context) -> Result<Partition> {
        let types = self.types[..self.types.len() - 1].to_vec();
        self.take_presorted(context, true)?
            .map_or_else(|| Spool::collect(context, self.finish(context)?, &types), Ok)
    }

    /// Consecutive key ranges, each unsorted and with the row numbers as a last column. Those well
    /// over `wanted_bytes` are split, by all threads.
    pub fn into_ranges(mut self, context: &Context, wanted_bytes: u64) -> Result<Vec<Partition>> {
        self.take_presorted(context, false)?;
        let (mut pending, mut ranges, mut rows) = (self.shuffle.finish()?, Vec::new(), 0);
        pending.reverse();
        while let Some(range) =
            pending.pop().filter(|_| self.limit.is_none_or(|limit| rows < limit))
        {
            let bytes = range.flat_bytes(SORT_ROW_BYTES);
            if bytes <= 4 * wanted_bytes
                || range.rows() < 2
                || ranges.len() + pending.len() > MAX_LISTED_RANGES
            {
                rows += range.rows();
                ranges.extend((range.rows() > 0).then_some(range));
                continue;
            }
            let fan_out = fan_out_for(context, context.working_bytes() / context.threads())
                .min((2 * bytes / wanted_bytes) as usize);
            let router = Arc::new(RangeRouter::sampled(context, &range, &self.keys, fan_out)?);
            let shuffle = Shuffle::routed(context, self.types.clone(), router);
            Pipeline::from_partitions(context, vec![range]).run(context, &shuffle)?;
            pending.extend(shuffle.finish()?.into_iter().rev());
        }
        Ok(ranges)
    }

    /// The sorted rows.
    pub fn finish(mut self, context: &Context) -> Result<Pipeline> {
        if let Some(rows) = self.take_presorted(context, true)? {
            let columns = (0..self.types.len() - 1).collect();
            return Ok(Pipeline::from_partitions(context, vec![rows]).pick(columns));
        }
        let (space, keys) = (self.space.clone(), self.keys.clone());
        let likely_grant =
            (context.working_bytes() / context.threads() / 4).max(Needs::ELASTIC.least_bytes);
        let ranges = self.into_ranges(context, piece_bytes(context, likely_grant))?;
        Ok(Pipeline::from_items(ranges, Needs::ELASTIC, move |grant_bytes| {
            Ok(RangeSorter {
                space: space.clone(),
                keys: keys.clone(),
                grant_bytes,
                pending: Vec::new(),
                sorted: None,
            })
        }))
    }
}

impl Sink for Sorter {
    fn needs(&self) -> Needs {
        Needs::ELASTIC
    }

    fn writer(&self, grant_bytes: usize) -> Result<Box<dyn Writer + '_>> {
        let top = self.limit.map(|limit| {
            Top::new(&self.space, &self.types, limit.try_into().unwrap_or(usize::MAX))
        });
        let (numbers, shuffle) = (RowNumbers::default(), self.shuffle.writer(grant_bytes));
        Ok(Box::new(SortWriter {
            sorter: self,
            numbers,
            top,
            top_bytes: self.space.hold(grant_bytes / 3),
            cutoff: Cutoff::default(),
            presorted: self.presorted.as_ref().map(Presorted::writer).transpose()?,
            shuffle,
        }))
    }

    fn abandon(&self) {
        self.presorted.iter().for_each(Presorted::give_up);
    }
}

struct SortWriter<'a> {
    sorter: &'a Sorter,
    numbers: RowNumbers,
    /// Given up if the best rows do not fit.
    top: Option<Top>,
    top_bytes: usize,
    cutoff: Cutoff,
    presorted: Option<PresortedWriter<'a>>,
    shuffle: ShuffleWriter,
}

impl SortWriter<'_> {
    fn flush_top(&mut self) -> Result<()> {
        let Some(mut slices) = self.top.take().map(|top| Slices::new(top.finish())) else {
            return Ok(());
        };
        while let Some(batch) = slices.next_batch(&self.sorter.space)? {
            self.shuffle.push(&batch)?;
        }
        Ok(())
    }
}

impl Writer for SortWriter<'_> {
    fn push(&mut self, morsel: u64, batch: Batch) -> Result<()> {
        let Sorter { space, keys, .. } = self.sorter;
        let batch = self.numbers.append(&space.pool, morsel, batch)?;
        if let Some(presorted) = &mut self.presorted
            && presorted.offer(morsel, &batch)?
        {
            return Ok(());
        }
        self.presorted.take().map_or(Ok(()), PresortedWriter::finish)?;
        let batch = match self.sorter.tally.get() {
            Some(tally) => tally.contenders(space, &mut self.cutoff, batch)?,
            None => batch,
        };
        let Some(top) = &mut self.top else { return self.shuffle.push(&batch) };
        top.push(space, keys, &batch)?;
        if top.used_bytes() > self.top_bytes { self.flush_top() } else { Ok(()) }
    }

    fn end_morsel(&mut self, morsel: u64) -> Result<()> {
        self.presorted.as_mut().map_or(Ok(()), |presorted| presorted.end_morsel(morsel))
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.presorted.take().map_or(Ok(()), PresortedWriter::finish)?;
        self.flush_top()?;
        self.shuffle.finish()
    }
}

/// Rows in memory, handed out in a given order.
struct Permuted {
    batch: Batch,
    order: cupful_column::Bytes,
    next: usize,
}

impl Permuted {
    fn next_batch(&mut self, space: &Workspace) -> Result<Option<Batch>> {
        let rest = &self.order.typed::<u32>()[self.next..];
        let rows = &rest[..rest
            .len()
            .min(space.batch_rows(self.batch.columns().iter().map(Vector::data_type)))];
        self.next += rows.len();
        (!rows.is_empty()).then(|| self.batch.take(&space.pool, rows)).transpose()
    }
}

struct RangeSorter {
    space: Arc<Workspace>,
    keys: Arc<[SortKey]>,
    grant_bytes: usize,
    /// Last range first.
    pending: Vec<Partition>,
    sorted: Option<Permuted>,
}

impl Morsels<Partition> for RangeSorter {
    const ROWS: Option<fn(&Partition) -> u64> = Some(Partition::rows);
    fn start(&mut self, range: Partition) -> Result<()> {
        self.pending = vec![range];
        Ok(())
    }

    fn next_batch(&mut self) -> Result<Option<Batch>> {
        let (space, limit) = (&self.space, piece_bytes(&self.space, self.grant_bytes));
        loop {
            if let Some(batch) =
                self.sorted.as_mut().map(|sorted| sorted.next_batch(space)).transpose()?.flatten()
            {
                return Ok(Some(batch));
            }
            self.sorted = None;
            let Some(range) = self.pending.pop() else { return Ok(None) };
            let bytes = range.flat_bytes(SORT_ROW_BYTES);
            if bytes > limit && range.rows() > 1 {
                let fan_out =
                    fan_out_for(space, self.grant_bytes).min((bytes / limit) as usize * 2 + 2);
                let router = Arc::new(RangeRouter::sampled(space, &range, &self.keys, fan_out)?);
                self.pending.extend(
                    Shuffle::split(space, &range, router, self.grant_bytes)?.into_iter().rev(),
                );
                continue;
            }
            let batch = range.load_coded(space, Team::ALONE)?;
            drop(range);
            let order = sorted_batch_rows(&space.pool, &batch, &self.keys)?;
            self.sorted = Some(Permuted {
                batch: batch.project(&Vec::from_iter(0..batch.columns().len() - 1)),
                order: order.freeze(),
                next: 0,
            });
        }
    }
}
