//! For each row of a batch: its partition, its peers, and its frame, as ranges of positions.

use std::cmp::Ordering;

use cupful_column::{Buffer, Error, Native, Pool, Result, with_native};
use cupful_sort::{Groups, SortKey, Values};
use cupful_spill::{Cursor, Tape};

use crate::evaluation::Start;
use crate::{Bound, Units};

/// The run of positions that a row is in, and that run's number.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Run {
    pub start: u64,
    pub end: u64,
    pub number: u64,
}

/// Walks forwards along a list of where runs start.
pub(crate) struct Runs {
    starts: Cursor<u64>,
    count: u64,
    number: u64,
}

impl Runs {
    pub fn new(starts: &Tape<u64>) -> Self {
        Self { starts: starts.cursor(), count: starts.len(), number: 0 }
    }

    /// Skips to the run that `position` is in, which is no earlier than the last, and returns its number.
    pub fn seek(&mut self, position: u64) -> Result<u64> {
        // Runs are never empty, so no more of them are skipped than rows.
        let mut last = (self.number + position - self.starts.get(self.number)?).min(self.count - 2);
        while self.number < last {
            let middle = (self.number + last).div_ceil(2);
            if self.starts.get(middle)? <= position {
                self.number = middle
            } else {
                last = middle - 1
            }
        }
        Ok(self.number)
    }

    /// The runs of the next `rows` rows, of which the first is at `first`.
    pub fn next(&mut self, pool: &Pool, first: u64, rows: usize) -> Result<Buffer<Run>> {
        let (mut runs, number) = (Buffer::scratch(pool, rows)?, self.number);
        // Runs are never empty, so the rows are in at most so many, and a step of one is enough.
        let mut starts =
            Buffer::scratch(pool, (self.count - number).min(rows as u64 + 2) as usize)?;
        self.starts.read(number, &mut starts)?;
        let (starts, mut index) = (&starts[..], 0);
        if starts[1] >= first + rows as u64 {
            runs.fill(Run { start: starts[0], end: starts[1], number });
            return Ok(runs);
        }
        for (run, position) in runs.iter_mut().zip(first..) {
            index += usize::from(starts[index + 1] <= position);
            *run =
                Run { start: starts[index], end: starts[index + 1], number: number + index as u64 };
        }
        self.number += index as u64;
        Ok(runs)
    }
}

/// Where the rows of one batch stand.
pub(crate) struct Places {
    pub pool: Pool,
    pub first: u64,
    pub partitions: Buffer<Run>,
    /// Empty unless some function needs them.
    pub peers: Buffer<Run>,
}

impl Places {
    pub fn len(&self) -> usize {
        self.partitions.len()
    }

    #[inline(always)]
    pub fn map<T: bytemuck::Pod>(
        &self,
        mut each: impl FnMut(usize, u64, Run) -> Result<T>,
    ) -> Result<Buffer<T>> {
        let mut results = Buffer::scratch(&self.pool, self.len())?;
        for (row, (result, &partition)) in
            results.iter_mut().zip(self.partitions.iter()).enumerate()
        {
            *result = each(row, self.first + row as u64, partition)?;
        }
        Ok(results)
    }
}

/// Gives one end of each row's frame: its first position, or the one past its last.
pub(crate) type Edge = Box<dyn FnMut(&Places) -> Result<Buffer<u64>> + Send>;

pub(crate) fn edge(
    bound: &Bound,
    is_end: bool,
    groups: &Groups,
    peers: Option<&Tape<u64>>,
    order: &[SortKey],
) -> Result<Start<Edge>> {
    let &Bound::Value { key, limit } = bound else {
        let (bound, peers) = (bound.clone(), peers.cloned());
        return Ok(Box::new(move |_| counted(&bound, is_end, peers.as_ref())));
    };
    let (keys, limits, order) = (groups.sequence(key)?, groups.sequence(limit)?, order[0]);
    Ok(Box::new(move |_| {
        with_native!(keys.data_type(),
            T => Ok(by_value::<T>(keys.values(), limits.values(), order, is_end)),
            _ => Err(Error::internal("a RANGE offset on text")))
    }))
}

fn counted(bound: &Bound, is_end: bool, peers: Option<&Tape<u64>>) -> Result<Edge> {
    let past = i64::from(is_end);
    Ok(match (bound, peers) {
        (Bound::Unbounded, _) => Box::new(move |places| {
            places.map(|_, _, partition| Ok(if is_end { partition.end } else { partition.start }))
        }),
        (&Bound::Offset(Units::Rows, rows), _) => Box::new(move |places| {
            places.map(|_, position, partition| {
                Ok(position
                    .saturating_add_signed(rows.saturating_add(past))
                    .max(partition.start)
                    .min(partition.end))
            })
        }),
        (Bound::Offset(Units::Peers, 0), _) => Box::new(move |places| {
            Buffer::collect(
                &places.pool,
                places.peers.iter().map(|peers| if is_end { peers.end } else { peers.start }),
            )
        }),
        (&Bound::Offset(Units::Peers, count), Some(peers)) => {
            let (mut starts, last) = (peers.cursor(), peers.len() - 1);
            Box::new(move |places| {
                places.map(|row, _, partition| {
                    let number = places.peers[row]
                        .number
                        .saturating_add_signed(count.saturating_add(past))
                        .min(last);
                    Ok(starts.get(number)?.max(partition.start).min(partition.end))
                })
            })
        }
        _ => return Err(Error::internal("a frame has nothing to count")),
    })
}

/// A null's limit is null, so its frame ends where the nulls do.
fn by_value<T: Native>(
    mut keys: Values<T>,
    mut limits: Values<T>,
    order: SortKey,
    is_end: bool,
) -> Edge {
    let compare = move |key: Option<T>, limit: Option<T>| match (key, limit) {
        (Some(key), Some(limit)) => {
            if order.descending {
                limit.sql_order(key)
            } else {
                key.sql_order(limit)
            }
        }
        _ if order.nulls_first => key.is_some().cmp(&limit.is_some()),
        _ => limit.is_some().cmp(&key.is_some()),
    };
    let (first_outside, mut edge) = (if is_end { Ordering::Greater } else { Ordering::Equal }, 0);
    Box::new(move |places| {
        places.map(|_, position, partition| {
            let limit = limits.get(position)?;
            edge = partition.start.max(edge);
            while edge < partition.end && compare(keys.get(edge)?, limit) < first_outside {
                edge += 1;
            }
            // Limits can step back: a month before 31 March is no later than a month before the 30th.
            while edge > partition.start && compare(keys.get(edge - 1)?, limit) >= first_outside {
                edge -= 1;
            }
            Ok(edge)
        })
    })
}
