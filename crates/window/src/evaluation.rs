//! Appends each window's column to sorted partitions, or to stretches of them that come in order.
//!
//! What the functions read is prepared once. Any number of threads can then start on it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use cupful_column::{Array, Batch, Buffer, Builder, DataType, Result, Vector};
use cupful_sort::{Batches, Groups, NO_POSITION, Sequence, SequenceReader, SortKey};
use cupful_spill::{Tape, Workspace};

use crate::bounds::{Edge, Places, Runs, edge};
use crate::{Window, WindowFunction, navigation, ranked, ranking, sliding};

/// Makes one thread's state, from its grant.
pub(crate) type Start<T> = Box<dyn Fn(usize) -> Result<T> + Send + Sync>;

/// Computes one window for a batch, given its frames if it uses any.
pub(crate) type Evaluate = Box<dyn FnMut(&Places, &[[u64; 2]]) -> Result<Column> + Send>;

/// A reader that an evaluator shares with the columns that it has returned.
#[derive(Clone)]
pub(crate) struct Lookup(Arc<Mutex<SequenceReader>>);

impl Lookup {
    pub fn new(sequence: &Sequence) -> Self {
        Self(Arc::new(Mutex::new(sequence.reader())))
    }

    fn reader(&self) -> std::sync::MutexGuard<'_, SequenceReader> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn take(&self, positions: &[u64]) -> Result<Array> {
        self.reader().take(positions)
    }
}

pub(crate) enum Column {
    Ready(Array),
    /// Values of other rows, fetched a few at a time since they may be large. Where there is no
    /// such row, the current row's `default` column stands in.
    Fetched {
        lookup: Lookup,
        positions: Buffer<u64>,
        default: Option<usize>,
    },
}

pub(crate) struct Spec {
    pub types: Vec<DataType>,
    pub order: Vec<SortKey>,
    pub windows: Vec<Window>,
}

/// A window's function, and the ends of its frame if it uses one.
type Parts<F, E> = (F, Option<[E; 2]>);

pub(crate) struct Prepared {
    starts: Tape<u64>,
    peers: Option<Tape<u64>>,
    windows: Vec<Parts<Start<Evaluate>, Start<Edge>>>,
    /// For each window that slides, how many rows its frame had when it was last looked at.
    widths: Arc<[Option<AtomicU64>]>,
}

impl Prepared {
    pub fn new(space: &Arc<Workspace>, spec: &Spec, groups: &Groups) -> Result<Self> {
        let peers = spec
            .windows
            .iter()
            .any(Window::needs_peers)
            .then(|| groups.peer_starts())
            .transpose()?;
        let prepare = |window @ Window { function, args, frame }: &Window| {
            let argument = window.argument_type(&spec.types);
            let ranked = |function| ranked::prepare(space, groups, args[0], function, frame);
            let evaluate: Start<Evaluate> = match *function {
                WindowFunction::Ranking(ranking) => {
                    let peers = peers.clone();
                    Box::new(move |_| {
                        Ok(ranking::evaluator(ranking, peers.as_ref().map(Runs::new)))
                    })
                }
                WindowFunction::Shift { rows, ignore_nulls } => {
                    navigation::shift(space, groups, args, rows, ignore_nulls)?
                }
                WindowFunction::Nth { index, from_end } => {
                    navigation::nth_value(space, groups, args, index, from_end)?
                }
                WindowFunction::Aggregate(ref function) if function.has_reducer(argument) => {
                    sliding::evaluator(space, groups, function, args, argument)?
                }
                WindowFunction::Aggregate(ref function) => ranked(Some(function.clone()))?,
                WindowFunction::CountDistinct => ranked(None)?,
            };
            let edge = |bound, is_end| edge(bound, is_end, groups, peers.as_ref(), &spec.order);
            match function.uses_frame() {
                true => Ok((evaluate, Some([edge(&frame.start, false)?, edge(&frame.end, true)?]))),
                false => Ok((evaluate, None)),
            }
        };
        let windows = spec.windows.iter().map(prepare).collect::<Result<_>>()?;
        let widths = spec.windows.iter().map(|window| window.slides().then(AtomicU64::default));
        Ok(Self { starts: groups.starts.clone(), peers, windows, widths: widths.collect() })
    }

    /// About how many rows the widest sliding frame has.
    pub fn sliding_rows(&self) -> u64 {
        self.widths.iter().flatten().map(|width| width.load(Relaxed)).max().unwrap_or(0)
    }

    pub fn start(&self, grant_bytes: usize) -> Result<Evaluation> {
        let share = grant_bytes / self.windows.len().max(1);
        let start = |(evaluate, edges): &Parts<Start<Evaluate>, Start<Edge>>| match edges {
            Some([starts, ends]) => Ok((evaluate(share)?, Some([starts(share)?, ends(share)?]))),
            None => Ok((evaluate(share)?, None)),
        };
        Ok(Evaluation {
            next_input: Box::new(|| Ok(None)),
            position: 0,
            partitions: Runs::new(&self.starts),
            peers: self.peers.as_ref().map(Runs::new),
            evaluators: self.windows.iter().map(start).collect::<Result<_>>()?,
            widths: self.widths.clone(),
            pending: None,
        })
    }
}

/// One thread's way through prepared partitions.
pub(crate) struct Evaluation {
    next_input: Batches,
    position: u64,
    partitions: Runs,
    peers: Option<Runs>,
    evaluators: Vec<Parts<Evaluate, Edge>>,
    widths: Arc<[Option<AtomicU64>]>,
    /// Input rows with their windows, and how many of them have been handed on.
    pending: Option<(Batch, Vec<Column>, usize)>,
}

impl Evaluation {
    /// Goes on with these rows, which start at `first`, after all that it has seen.
    pub fn resume(&mut self, first: u64, rows: Batches) -> Result<()> {
        (self.position, self.next_input) = (first, rows);
        self.peers
            .iter_mut()
            .chain([&mut self.partitions])
            .try_for_each(|runs| runs.seek(first).map(drop))
    }

    fn evaluate(&mut self, space: &Workspace, rows: usize) -> Result<Vec<Column>> {
        let (pool, first) = (&space.pool, self.position);
        self.position += rows as u64;
        let peers = self
            .peers
            .as_mut()
            .map_or(Ok(Buffer::new(pool)), |peers| peers.next(pool, first, rows))?;
        let places = Places {
            pool: pool.clone(),
            first,
            partitions: self.partitions.next(pool, first, rows)?,
            peers,
        };
        let evaluate =
            |((evaluate, edges), width): (&mut Parts<Evaluate, Edge>, &Option<AtomicU64>)| {
                let Some([starts, ends]) = edges else { return evaluate(&places, &[]) };
                let (starts, ends) = (starts(&places)?, ends(&places)?);
                let frames =
                    starts.iter().zip(ends.iter()).map(|(&start, &end)| [start, end.max(start)]);
                let frames = Buffer::collect(pool, frames)?;
                if let Some((width, [start, end])) = width.as_ref().zip(frames.last()) {
                    width.store(end - start, Relaxed);
                }
                evaluate(&places, &frames)
            };
        self.evaluators.iter_mut().zip(&*self.widths).map(evaluate).collect()
    }

    pub fn next_batch(&mut self, space: &Workspace) -> Result<Option<Batch>> {
        let (input, columns, start) = match self.pending.take() {
            Some(pending) => pending,
            None => {
                let Some(input) = (self.next_input)()? else { return Ok(None) };
                let columns = self.evaluate(space, input.rows())?;
                (input, columns, 0)
            }
        };
        let (pool, mut end) = (&space.pool, input.rows());
        for column in &columns {
            if let Column::Fetched { lookup, positions, .. } = column {
                end = start
                    + lookup
                        .reader()
                        .count_within(&positions[start..end], space.tuning.batch_bytes)?;
            }
        }
        let mut output = input.slice(pool, start..end)?;
        for column in &columns {
            let array = match column {
                Column::Ready(array) => array.slice(pool, start..end)?,
                Column::Fetched { lookup, positions, default: None } => {
                    lookup.take(&positions[start..end])?
                }
                Column::Fetched { lookup, positions, default: Some(default) } => with_defaults(
                    space,
                    lookup.take(&positions[start..end])?,
                    output.column(*default),
                    &positions[start..end],
                )?,
            };
            output = output.with_column(array.into());
        }
        self.pending = (end < input.rows()).then_some((input, columns, end));
        Ok(Some(output))
    }
}

fn with_defaults(
    space: &Workspace,
    fetched: Array,
    defaults: &Vector,
    positions: &[u64],
) -> Result<Array> {
    let (pool, rows) = (&space.pool, positions.len());
    let mut both = Builder::new(pool, fetched.data_type());
    both.append(&fetched.into())?;
    both.append(defaults)?;
    let source = |(row, &position): (usize, &u64)| {
        (row + if position == NO_POSITION { rows } else { 0 }) as u32
    };
    both.finish().take(pool, &Buffer::collect(pool, positions.iter().enumerate().map(source))?)
}
