//! Sorts the input into partitions, and shares them among the threads.
//!
//! A thread takes a piece of many partitions at a time. One partition that is far too large for it is
//! sorted by all threads, and then taken in stretches.

use std::sync::Arc;

use cupful_column::{Batch, DataType, Result};
use cupful_pipeline::{Context, Morsels, Needs, Pipeline};
use cupful_sort::{Batches, GroupReader, GroupSorter, GroupSpec, Groups, SortKey, sort};
use cupful_spill::{Piece, Workspace};

use crate::evaluation::{Evaluation, Prepared, Spec};
use crate::{Bound, Ranking, Window, WindowFunction, totals};

/// What a function may keep for each row of a partition in memory.
const FUNCTION_ROW_BYTES: usize = 12;

/// A stretch is so many sliding frames long, to repay building its first.
const FRAMES_PER_STRETCH: u64 = 6;

/// The input rows, each followed by its value of every window. `ordered` says whether the input has
/// an order that ties must keep.
pub fn window(
    context: &Context,
    (input, ordered): (Pipeline, bool),
    types: &[DataType],
    partition: Vec<usize>,
    order: Vec<SortKey>,
    mut windows: Vec<Window>,
) -> Result<Pipeline> {
    for Window { frame, .. } in &mut windows {
        for bound in [&mut frame.start, &mut frame.end] {
            if bound.is_open(!order.is_empty()) {
                *bound = Bound::Unbounded;
            }
        }
    }
    if partition.is_empty()
        && order.is_empty()
        && let Some(aggregates) =
            windows.iter().map(totals::as_aggregate).collect::<Option<Vec<_>>>()
    {
        return totals::with_totals(context, input, types, &aggregates);
    }
    let is_number =
        |window: &Window| matches!(window.function, WindowFunction::Ranking(Ranking::RowNumber));
    if partition.is_empty()
        && windows.iter().all(is_number)
        && (!order.is_empty() || input.is_counted())
    {
        let rows =
            if order.is_empty() { input } else { sort(context, input, types, &order, None)? };
        let columns = (0..types.len()).chain(windows.iter().map(|_| types.len()));
        return Ok(rows.numbered(context).pick(columns.collect()));
    }
    let stable = ordered && windows.iter().any(Window::sees_ties);
    let sorter = GroupSorter::new(
        context,
        GroupSpec { types: types.to_vec(), keys: partition, order: order.clone(), stable },
        input.expected_rows,
    );
    input.run(context, &sorter)?;
    let (mut grouped, space) = (sorter.finish(context)?, Arc::clone(context));
    let spec = Arc::new(Spec { types: types.to_vec(), order, windows });
    let giants = grouped.take_giants(context);
    let pieces = std::mem::take(&mut grouped.pieces);
    let max_readers = if giants.is_empty() { pieces.len() } else { usize::MAX };
    let stretches =
        giants.into_iter().map(|giant| stretches(context, &spec, &grouped.sort(context, giant)?));
    let stretches = stretches.collect::<Result<Vec<_>>>()?.into_iter().flatten();
    let mut tasks = stretches.chain(pieces.into_iter().map(|piece| Ok(Task::Piece(piece))));
    Ok(Pipeline::from_feed(
        max_readers,
        move || tasks.next().transpose(),
        Needs::ELASTIC,
        move |grant_bytes| {
            Ok(Windows {
                space: space.clone(),
                spec: spec.clone(),
                reader: grouped.reader(grant_bytes),
                grant_bytes,
                giant: None,
                current: None,
            })
        },
    ))
}

enum Task {
    Piece(Piece),
    /// Rows of a giant, and the position of the first.
    Stretch(Arc<Prepared>, u64, Batches),
}

fn stretches(
    context: &Context,
    spec: &Spec,
    giant: &Groups,
) -> Result<impl Iterator<Item = Result<Task>> + Send + use<>> {
    let prepared = Arc::new(Prepared::new(context, spec, giant)?);
    let mut next = giant.stretches((0..spec.types.len()).collect());
    let fair_rows = giant.rows.div_ceil(context.threads() as u64);
    Ok(std::iter::from_fn(move || {
        let stretch = next((FRAMES_PER_STRETCH * prepared.sliding_rows()).min(fair_rows));
        Some(stretch.transpose()?.map(|(first, rows)| Task::Stretch(prepared.clone(), first, rows)))
    }))
}

struct Windows {
    space: Arc<Workspace>,
    spec: Arc<Spec>,
    reader: GroupReader,
    grant_bytes: usize,
    /// If `current` is of a giant. It is kept from one stretch to the next, so a running total only catches up.
    giant: Option<Arc<Prepared>>,
    current: Option<Evaluation>,
}

impl Morsels<Task> for Windows {
    fn start(&mut self, task: Task) -> Result<()> {
        let last = self.giant.take().zip(self.current.take());
        match task {
            Task::Piece(piece) => self.reader.start(piece),
            Task::Stretch(giant, first, rows) => {
                let same = last.filter(|(known, _)| Arc::ptr_eq(known, &giant));
                let current =
                    same.map_or_else(|| giant.start(self.grant_bytes), |(_, own)| Ok(own))?;
                self.current.insert(current).resume(first, rows)?;
                self.giant = Some(giant);
            }
        }
        Ok(())
    }

    fn next_batch(&mut self) -> Result<Option<Batch>> {
        loop {
            let batch =
                self.current.as_mut().map_or(Ok(None), |own| own.next_batch(&self.space))?;
            if batch.is_some() || self.giant.is_some() {
                return Ok(batch);
            }
            self.current = None;
            let Some(groups) =
                self.reader.next_groups(FUNCTION_ROW_BYTES * self.spec.windows.len())?
            else {
                return Ok(None);
            };
            let current =
                Prepared::new(&self.space, &self.spec, &groups)?.start(self.grant_bytes)?;
            self.current
                .insert(current)
                .resume(0, groups.batches((0..self.spec.types.len()).collect()))?;
        }
    }
}
