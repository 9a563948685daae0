//! Aggregates that need a whole group in order: quantiles and `string_agg`.
//!
//! They read the group as a sequence, so one that is larger than memory is no special case.

use std::sync::Arc;

use cupful_column::{Array, Batch, Buffer, Builder, DataType, Error, Result, copy_text};
use cupful_pipeline::{Context, Morsels, Needs, Pipeline};
use cupful_sort::{
    GroupReader, GroupSorter, GroupSpec, Groups, NO_POSITION, Sequence, SequenceReader, SortKey,
    Unsorted, Values,
};
use cupful_spill::{Cursor, Piece, Workspace};

use crate::narrow::{Giant, MAX_QUANTILES};
use crate::select::{self, GROUP_BYTES, ROW_BYTES};
use crate::{Aggregate, Fraction, Function, quantile};

/// Quantiles of one column that can be had without sorting it.
#[derive(Clone)]
struct Selection {
    key_count: usize,
    column: usize,
    /// Each fraction, and whether it is discrete.
    wanted: Vec<(Fraction, bool)>,
}

impl Selection {
    fn of(aggregates: &[Aggregate], input: &[DataType], key_count: usize) -> Option<Self> {
        let column = Some(aggregates[0].args[0]).filter(|&column| !input[column].is_view())?;
        let quantile = |aggregate: &Aggregate| match aggregate.function {
            Function::Quantile { fraction, discrete } => Some((fraction, discrete)),
            _ => None,
        };
        Some(Self {
            key_count,
            column,
            wanted: aggregates.iter().map(quantile).collect::<Option<_>>()?,
        })
    }

    fn suits_giants(&self) -> bool {
        self.wanted.len() <= MAX_QUANTILES
    }

    /// If one group has most of the piece: its results, and the pieces that are left.
    fn of_giant(&self, context: &Context, piece: &Piece) -> Result<Option<(Batch, Vec<Piece>)>> {
        if !self.suits_giants() {
            return Ok(None);
        }
        let Some(giant) = Giant::find(context, &piece.inputs[0], self.key_count, self.column)?
        else {
            return Ok(None);
        };
        Ok(Some((giant.quantiles(&self.wanted)?, Piece::zip(vec![vec![giant.others]]))))
    }
}

/// The order in which an aggregate wants its group.
pub(crate) fn wanted_order(aggregate: &Aggregate) -> Vec<SortKey> {
    if aggregate.function.depends_on_order() {
        aggregate.order.clone()
    } else {
        vec![SortKey::ascending(aggregate.args[0])]
    }
}

/// Groups by the first `key_count` columns. All aggregates want the same order of the same column.
pub(crate) struct OrderedAggregate {
    pub sorter: GroupSorter,
    aggregates: Arc<[Aggregate]>,
    selection: Option<Selection>,
    results: Vec<DataType>,
    key_count: usize,
}

impl OrderedAggregate {
    pub fn new(
        space: &Arc<Workspace>,
        input: &[DataType],
        key_count: usize,
        aggregates: Vec<Aggregate>,
        expected_rows: u64,
    ) -> Self {
        let selection = Selection::of(&aggregates, input, key_count);
        let is_never_sorted =
            key_count == 0 && selection.as_ref().is_some_and(Selection::suits_giants);
        let spec = GroupSpec {
            types: input.to_vec(),
            keys: (0..key_count).collect(),
            order: if is_never_sorted { Vec::new() } else { wanted_order(&aggregates[0]) },
            stable: aggregates.iter().any(|aggregate| aggregate.function.depends_on_order()),
        };
        let results = aggregates.iter().map(|aggregate| aggregate.result_type(input)).collect();
        Self {
            sorter: GroupSorter::new(space, spec, expected_rows),
            aggregates: aggregates.into(),
            selection,
            results,
            key_count,
        }
    }

    pub fn finish(self, context: &Context) -> Result<Pipeline> {
        let Self { sorter, aggregates, selection, results, key_count } = self;
        let (mut grouped, space) = (sorter.finish(context)?, Arc::clone(context));
        if grouped.pieces.is_empty() && key_count == 0 {
            let nulls = results
                .iter()
                .map(|&result| Array::nulls(&space.pool, result, 1))
                .collect::<Result<Vec<_>>>()?;
            return Ok(Pipeline::from_batches(vec![Batch::from_arrays(nulls, 1)]));
        }
        let mut tasks = Vec::new();
        for giant in grouped.take_giants(context) {
            let Some(selection) = selection.as_ref().filter(|own| own.suits_giants()) else {
                tasks.push(Task::Sorted(
                    Current::new(context, &aggregates, grouped.sort(context, giant)?)?.into(),
                ));
                continue;
            };
            match selection.of_giant(context, &giant)? {
                Some((results, rest)) => {
                    tasks.push(Task::Done(results));
                    grouped.pieces.extend(rest);
                }
                None => tasks.push(Task::Piece(giant)),
            }
        }
        tasks.extend(grouped.pieces.drain(..).map(Task::Piece));
        Ok(Pipeline::from_items(tasks, Needs::ELASTIC, move |grant_bytes| {
            Ok(Finisher {
                context: Context::nested(&space, grant_bytes),
                aggregates: aggregates.clone(),
                selection: selection.clone(),
                reader: grouped.reader(grant_bytes),
                done: None,
                current: None,
            })
        }))
    }
}

/// All threads have worked on a giant before its turn comes.
enum Task {
    Piece(Piece),
    Sorted(Box<Current>),
    Done(Batch),
}

struct Finisher {
    context: Context,
    aggregates: Arc<[Aggregate]>,
    selection: Option<Selection>,
    reader: GroupReader,
    done: Option<Batch>,
    current: Option<Current>,
}

struct Current {
    groups: std::ops::Range<u64>,
    starts: Cursor<u64>,
    keys: Vec<SequenceReader>,
    values: Sequence,
    reader: SequenceReader,
    nulls: Values<u8>,
    max_groups: u64,
}

impl Finisher {
    /// The results of the next piece, if they can be had without sorting it.
    fn select(&mut self) -> Result<Option<Batch>> {
        let Some(selection @ Selection { column, wanted, .. }) = &self.selection else {
            return Ok(None);
        };
        let pool = &self.context.pool;
        match self.reader.next_unsorted(ROW_BYTES, GROUP_BYTES + 16 * wanted.len())? {
            None => Ok(None),
            Some(Unsorted::Loaded { rows, groups, keys }) => {
                let values = rows.column(*column).flatten(pool)?;
                let results = select::quantiles(pool, &values, groups, keys.rows(), wanted)?;
                Ok(Some(
                    results
                        .into_iter()
                        .fold(keys, |batch, result| batch.with_column(result.into())),
                ))
            }
            Some(Unsorted::Oversized(piece)) => {
                let (results, rest) = selection.of_giant(&self.context, &piece)?.unzip();
                rest.unwrap_or_else(|| vec![piece])
                    .into_iter()
                    .for_each(|piece| self.reader.start(piece));
                Ok(results)
            }
        }
    }
}

impl Current {
    fn new(space: &Workspace, aggregates: &[Aggregate], groups: Groups) -> Result<Self> {
        let (keys, values) = (groups.key_sequences()?, groups.sequence(aggregates[0].args[0])?);
        let group_bytes = keys.iter().map(|key| key.longest() + 16).sum::<usize>()
            + aggregates.len() * (values.longest() + 16);
        Ok(Self {
            groups: 0..groups.starts.len() - 1,
            starts: groups.starts.cursor(),
            keys: keys.iter().map(Sequence::reader).collect(),
            reader: values.reader(),
            nulls: values.values(),
            values,
            max_groups: (space.tuning.batch_bytes / group_bytes).clamp(1, space.tuning.batch_rows)
                as u64,
        })
    }

    fn next_batch(&mut self, space: &Workspace, aggregates: &[Aggregate]) -> Result<Option<Batch>> {
        let pool = &space.pool;
        // Each group's first position, end, and number of values. Joined text grows with the rows.
        let (mut spans, mut ids) = (Buffer::<[u64; 3]>::new(pool), Buffer::new(pool));
        let joins_text = aggregates.iter().any(|aggregate| aggregate.function.depends_on_order());
        for group in self.groups.by_ref() {
            let (start, end) = (self.starts.get(group)?, self.starts.get(group + 1)?);
            spans.push([start, end, self.nulls.count_valid(start..end)?])?;
            ids.push(group)?;
            if (if joins_text { end - spans[0][0] } else { ids.len() as u64 }) >= self.max_groups {
                break;
            }
        }
        if ids.is_empty() {
            return Ok(None);
        }
        let mut columns =
            self.keys.iter_mut().map(|key| key.take(&ids)).collect::<Result<Vec<_>>>()?;
        for Aggregate { function, .. } in aggregates {
            columns.push(match *function {
                Function::StringAgg { ref separator } => {
                    self.join_text(space, &spans, separator.as_bytes())?
                }
                Function::Quantile { fraction, discrete } => {
                    let places = spans.iter().map(|&[start, _, count]| match count {
                        0 => (NO_POSITION, NO_POSITION, 0.0),
                        _ => {
                            let (low, high, weight) = quantile::ranks(fraction, discrete, count);
                            (start + low, start + high, weight)
                        }
                    });
                    let lows = Buffer::collect(pool, places.clone().map(|place| place.0))?;
                    let highs = Buffer::collect(pool, places.clone().map(|place| place.1))?;
                    let low = self.reader.take(&lows)?;
                    let ends =
                        [low.clone(), if discrete { low } else { self.reader.take(&highs)? }];
                    let weights = Buffer::collect(pool, places.map(|place| place.2))?;
                    quantile::combine(pool, (fraction, discrete), ends, &weights)?
                }
                _ => return Err(Error::internal(format_args!("{function:?} needs no order"))),
            });
        }
        Ok(Some(Batch::from_arrays(columns, ids.len())))
    }

    fn join_text(
        &mut self,
        space: &Workspace,
        spans: &[[u64; 3]],
        separator: &[u8],
    ) -> Result<Array> {
        let (mut out, mut text) =
            (Builder::new(&space.pool, self.values.data_type()), Buffer::new(&space.pool));
        // The groups are consecutive and may be tiny, so their values are read together.
        let mut unread = spans[0][0]..spans[spans.len() - 1][1];
        let (mut values, mut rows) = (Array::nulls(&space.pool, self.values.data_type(), 0)?, 0..0);
        let max_bytes = space.pool.max_row_bytes();
        for &[start, end, count] in spans {
            let mut total_bytes = 0;
            text.clear();
            for _ in start..end {
                if rows.is_empty()
                    && let Some(next) = self.reader.next_array(&mut unread)?
                {
                    (rows, values) = (0..next.len(), next);
                }
                if let Some(row) = rows.next().filter(|&row| values.validity().get(row)) {
                    let value = values.cells().bytes_at(row);
                    // Past the limit the rest is only measured, so that the error can name a budget.
                    total_bytes += separator.len() + value.len();
                    if total_bytes <= max_bytes {
                        let room = text.extend_scratch(separator.len() + value.len())?;
                        copy_text(room, separator);
                        copy_text(&mut room[separator.len()..], value);
                    }
                }
            }
            if total_bytes > max_bytes {
                return Err(Error::needs_budget(
                    format_args!("a string_agg of {total_bytes} bytes"),
                    total_bytes * 16,
                ));
            }
            if count == 0 { out.push_null()? } else { out.push_bytes(&text[separator.len()..])? }
        }
        Ok(out.finish())
    }
}

impl Morsels<Task> for Finisher {
    fn start(&mut self, task: Task) -> Result<()> {
        match task {
            Task::Piece(piece) => self.reader.start(piece),
            Task::Sorted(groups) => self.current = Some(*groups),
            Task::Done(results) => self.done = Some(results),
        }
        Ok(())
    }

    fn next_batch(&mut self) -> Result<Option<Batch>> {
        if self.done.is_some() {
            return Ok(self.done.take());
        }
        loop {
            if let Some(current) = &mut self.current
                && let Some(batch) = current.next_batch(&self.context, &self.aggregates)?
            {
                return Ok(Some(batch));
            }
            self.current = None;
            if let Some(batch) = self.select()? {
                return Ok(Some(batch));
            }
            let Some(groups) = self.reader.next_groups(8)? else { return Ok(None) };
            self.current = Some(Current::new(&self.context, &self.aggregates, groups)?);
        }
    }
}
