//! Looks backwards in one pass, when both sides come in time order, by keeping each key's latest row.
//!
//! Threads read the right side in parallel and take turns to merge. The order is checked as it goes,
//! and the output is stored until the end, so a late surprise loses only time.

use std::sync::Arc;

use cupful_column::key::KeyTable;
use cupful_column::{Array, Batch, Buffer, Builder, Error, NO_ROW, Native, Result};
use cupful_pipeline::{Context, InOrder, Needs, Pipeline, Sink, Slices, Writer};
use cupful_spill::{Partition, PartitionReader, Scatter, Workspace};
use parking_lot::Mutex;

use crate::AsofSpec;
use crate::spec::{Candidates, with_time};

/// The lesson of a merge that met a row out of order, or more keys than fit.
struct CannotMerge;

fn cannot_merge() -> Error {
    Error::internal("an as-of merge was given up").with_lesson(CannotMerge)
}

/// The joined rows, or `None` if the inputs do not allow a merge.
pub(crate) fn try_merge(
    context: &Context,
    spec: &AsofSpec,
    left: &Partition,
    right: impl FnOnce() -> Result<Pipeline>,
) -> Result<Option<Partition>> {
    let run = || {
        let mut merge = Merge::new(context, spec, left);
        // An unsorted left side nearly always shows at once, before the right has been started.
        merge.refill_left()?;
        let sink =
            MergeSink { space: context, spec, merge: Mutex::new(merge), turns: InOrder::default() };
        right()?.run(context, &sink)?;
        sink.merge.into_inner().finish()
    };
    run().map(Some).or_else(|error| {
        if error.lesson::<CannotMerge>().is_some() { Ok(None) } else { Err(error) }
    })
}

/// Checks that the times which are not null rise from `last`, a rank, and moves that on.
fn check_order(times: &Array, last: &mut u128) -> Result<()> {
    fn check<T: Native>(times: &Array, last: &mut u128) -> bool {
        let (values, mut rises) = (times.values::<T>(), true);
        times.validity().for_each_valid(values.len(), |row| {
            rises &= std::mem::replace(last, values[row].rank()) <= values[row].rank()
        });
        rises
    }
    if with_time!(times, T => check::<T>(times, last)) { Ok(()) } else { Err(cannot_merge()) }
}

struct Merge<'a> {
    space: &'a Arc<Workspace>,
    spec: &'a AsofSpec,
    max_bytes: usize,
    left_reader: PartitionReader,
    /// What is left of the current left batch.
    left: Option<Batch>,
    last_times: [u128; 2],
    keys: KeyTable,
    /// For each key, its latest row in `history`.
    latest: Buffer<u32>,
    /// Recent right rows: the time, then the wanted columns. The first row is all null.
    history: Vec<Builder>,
    compacted_bytes: usize,
    output: Scatter,
}

impl<'a> Merge<'a> {
    fn new(context: &'a Context, spec: &'a AsofSpec, left: &Partition) -> Self {
        let max_bytes = context.hold(context.working_bytes() / 4);
        let kept = [spec.key_count].into_iter().chain(spec.right_output.iter().copied());
        Self {
            space: context,
            spec,
            max_bytes,
            left_reader: left.reader(context),
            left: None,
            last_times: [0; 2],
            keys: context.key_table(&spec.left_types[..spec.key_count], max_bytes),
            latest: Buffer::new(&context.pool),
            history: kept
                .map(|column| Builder::new(&context.pool, spec.right_types[column]))
                .collect(),
            compacted_bytes: 0,
            output: Scatter::single(context, &spec.output_types().into()),
        }
    }

    /// Returns whether any left rows remain.
    fn refill_left(&mut self) -> Result<bool> {
        if self.left.as_ref().is_none_or(|left| left.rows() == 0) {
            self.left = self.left_reader.next_batch()?;
            self.left.as_ref().map_or(Ok(()), |left| {
                check_order(&self.spec.times(&self.space.pool, left)?, &mut self.last_times[0])
            })?;
        }
        Ok(self.left.is_some())
    }

    fn number_keys(&mut self, batch: &Batch) -> Result<Buffer<u32>> {
        let ids = self.keys.insert(&batch.columns()[..self.spec.key_count], batch.rows())?;
        self.latest.resize(self.keys.len(), 0)?;
        if self.history[0].is_empty() {
            self.history.iter_mut().try_for_each(Builder::push_null)?;
        }
        if self.keys.used_bytes() + self.compacted_bytes > self.max_bytes {
            Err(cannot_merge())
        } else {
            Ok(ids)
        }
    }

    /// Takes in right rows, and settles the left rows that no later right row can affect.
    fn add_right(&mut self, right: &Batch) -> Result<()> {
        let (spec, pool) = (self.spec, &self.space.pool);
        let (times, ids) = (spec.times(pool, right)?, self.number_keys(right)?);
        check_order(&times, &mut self.last_times[1])?;
        let (first, mut applied) = (self.history[0].len() as u32, 0);
        let kept = [spec.key_count].into_iter().chain(spec.right_output.iter().copied());
        self.history
            .iter_mut()
            .zip(kept)
            .try_for_each(|(history, column)| history.append(right.column(column)))?;
        while self.refill_left()?
            && let Some(left) = self.left.take()
        {
            let left_times = spec.times(pool, &left)?;
            let mut counts = Buffer::new(pool);
            with_time!(times, T => count_before::<T>(&left_times, times.values(), applied, spec.matching.allows_exact, &mut counts)?);
            self.left = Some(left.slice(pool, counts.len()..left.rows())?);
            let settled = left.slice(pool, 0..counts.len())?;
            let mut matches = self.number_keys(&settled)?;
            for (found, &count) in matches.iter_mut().zip(counts.iter()) {
                (applied..count as usize)
                    .for_each(|row| self.latest[ids[row] as usize] = first + row as u32);
                (applied, *found) = (count as usize, self.latest[*found as usize]);
            }
            self.emit(settled, matches)?;
            if counts.len() < left.rows() {
                break;
            }
        }
        (applied..ids.len()).for_each(|row| self.latest[ids[row] as usize] = first + row as u32);
        self.compact()
    }

    fn emit(&mut self, left: Batch, rows: Buffer<u32>) -> Result<()> {
        let (spec, pool) = (self.spec, &self.space.pool);
        let gather = |history: &Builder, rows: &[u32]| {
            let mut out = Builder::new(pool, history.data_type());
            out.append_rows(
                history.cells(),
                &Buffer::collect(
                    pool,
                    rows.iter().map(|&row| if row == NO_ROW { 0 } else { row }),
                )?,
            )?;
            Ok::<_, Error>(out.finish())
        };
        let (times, mut rows) = (spec.times(pool, &left)?, rows);
        times.validity().for_each_null(left.rows(), |row| rows[row] = 0);
        let matches = spec
            .choose(&times, vec![Candidates { times: gather(&self.history[0], &rows)?, rows }])?;
        // One long right value may be matched by every left row, and is copied for each.
        let longest: usize = self.history.iter().map(|history| history.cells().longest).sum();
        let step = (self.space.tuning.batch_bytes / longest.max(1)).max(1);
        for start in (0..left.rows()).step_by(step) {
            let part = start..left.rows().min(start + step);
            let wanted = |column: usize| {
                &self.history
                    [1 + spec.right_output.iter().position(|&kept| kept == column).unwrap_or(0)]
            };
            let paired = spec.pair(
                pool,
                left.slice(pool, part.clone())?,
                Buffer::copied(pool, &matches[part])?,
                |column, rows| Ok(gather(wanted(column), rows)?.into()),
            )?;
            let mut slices = Slices::new(paired);
            while let Some(batch) = slices.next_batch(self.space)? {
                self.output.append(&batch)?;
            }
        }
        Ok(())
    }

    /// Drops the rows that are no key's latest, once they are most of the history.
    fn compact(&mut self) -> Result<()> {
        let used_bytes =
            |history: &[Builder]| history.iter().map(Builder::used_bytes).sum::<usize>();
        if used_bytes(&self.history)
            > self.compacted_bytes * 3 / 2 + self.max_bytes.min(2 * self.space.tuning.batch_bytes)
        {
            let mut kept = Buffer::filled(&self.space.pool, 1, 0)?;
            for latest in self.latest.iter_mut().filter(|latest| **latest > 0) {
                kept.push(std::mem::replace(latest, kept.len() as u32))?;
            }
            for history in &mut self.history {
                let all = history.finish();
                history.append_rows(all.cells(), &kept)?;
            }
            self.compacted_bytes = used_bytes(&self.history);
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Partition> {
        while self.refill_left()?
            && let Some(left) = self.left.take()
        {
            let mut matches = self.number_keys(&left)?;
            matches.iter_mut().for_each(|found| *found = self.latest[*found as usize]);
            self.emit(left, matches)?;
        }
        self.output.finish_single()
    }
}

/// For each left row, how many right rows it may match, counting on from `count`. Stops at the first
/// that may match them all, since the next right batch could then affect it.
fn count_before<T: Native>(
    left: &Array,
    right: &[T],
    mut count: usize,
    allows_exact: bool,
    counts: &mut Buffer<u32>,
) -> Result<()> {
    let validity = left.validity();
    counts.reserve(left.len())?;
    for (row, &time) in left.values::<T>().iter().enumerate() {
        let may_match =
            |other: &&T| if allows_exact { !time.sql_less(**other) } else { other.sql_less(time) };
        count +=
            if validity.get(row) { right[count..].iter().take_while(may_match).count() } else { 0 };
        if count == right.len() {
            break;
        }
        counts.push(count as u32)?;
    }
    Ok(())
}

struct MergeSink<'a> {
    space: &'a Workspace,
    spec: &'a AsofSpec,
    merge: Mutex<Merge<'a>>,
    turns: InOrder<()>,
}

impl Sink for MergeSink<'_> {
    fn needs(&self) -> Needs {
        Needs::ELASTIC
    }

    fn writer(&self, grant_bytes: usize) -> Result<Box<dyn Writer + '_>> {
        Ok(Box::new(MergeWriter {
            sink: self,
            waiting: Vec::new(),
            waiting_bytes: 0,
            max_bytes: self.space.hold(grant_bytes / 2),
        }))
    }

    fn abandon(&self) {
        self.turns.abandon();
    }
}

struct MergeWriter<'s, 'a> {
    sink: &'s MergeSink<'a>,
    waiting: Vec<Batch>,
    waiting_bytes: usize,
    max_bytes: usize,
}

impl MergeWriter<'_, '_> {
    fn take_turn(&mut self, morsel: u64) -> Result<()> {
        self.waiting_bytes = 0;
        let mut waiting = self.waiting.drain(..);
        if self.sink.turns.wait_for_turn(morsel) {
            waiting.try_for_each(|batch| self.sink.merge.lock().add_right(&batch))
        } else {
            Ok(())
        }
    }
}

impl Writer for MergeWriter<'_, '_> {
    fn push(&mut self, morsel: u64, batch: Batch) -> Result<()> {
        let batch = self.sink.spec.matchable(&self.sink.space.pool, batch)?;
        self.waiting_bytes += batch.flat_bytes();
        self.waiting.extend((batch.rows() > 0).then_some(batch));
        if self.waiting_bytes > self.max_bytes { self.take_turn(morsel) } else { Ok(()) }
    }

    fn end_morsel(&mut self, morsel: u64) -> Result<()> {
        self.take_turn(morsel)?;
        self.sink.turns.submit(morsel, (), Ok)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}
