//! Groups in memory: their keys, and each aggregate's states.

use std::ops::Range;
use std::sync::Arc;

use cupful_column::key::{CodeCache, KeyTable};
use cupful_column::{Batch, Buffer, DataType, Result, Vector};
use cupful_spill::Workspace;

use crate::Aggregate;
use crate::accumulator::{Accumulator, accumulator};

/// Both kinds of rows start with the keys.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Rows {
    /// Exported states, to be merged.
    States,
    /// Rows of the input.
    Raw,
}

pub(crate) struct Table {
    space: Arc<Workspace>,
    key_count: usize,
    keys: KeyTable,
    cache: CodeCache,
    accumulators: Vec<(Box<dyn Accumulator>, Range<usize>)>,
    pub state_types: Arc<[DataType]>,
}

impl Table {
    pub fn new(
        space: &Arc<Workspace>,
        input: &[DataType],
        key_count: usize,
        aggregates: &[Aggregate],
        grant_bytes: usize,
    ) -> Result<Self> {
        let (mut state_types, mut accumulators) = (input[..key_count].to_vec(), Vec::new());
        for aggregate in aggregates {
            let (accumulator, first) =
                (accumulator(&space.pool, aggregate, input)?, state_types.len());
            state_types.extend(accumulator.state_types());
            accumulators.push((accumulator, first..state_types.len()));
        }
        let (keys, cache) =
            (space.key_table(&input[..key_count], grant_bytes), CodeCache::default());
        let mut table = Self {
            space: space.clone(),
            key_count,
            keys,
            cache,
            accumulators,
            state_types: state_types.into(),
        };
        table.clear(0)?;
        Ok(table)
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn used_bytes(&self) -> usize {
        self.keys.used_bytes()
            + self
                .accumulators
                .iter()
                .map(|(accumulator, _)| accumulator.used_bytes())
                .sum::<usize>()
    }

    /// Drops all groups. With no keys, the one group is there even if no row comes.
    pub fn clear(&mut self, expected_groups: usize) -> Result<()> {
        self.cache = CodeCache::default();
        self.keys.reset(expected_groups)?;
        self.resize_states()?;
        self.keys.insert(&[], usize::from(self.key_count == 0))?;
        self.resize_states()
    }

    fn resize_states(&mut self) -> Result<()> {
        self.accumulators
            .iter_mut()
            .try_for_each(|(accumulator, _)| accumulator.resize(self.keys.len()))
    }

    /// Returns the group of each row, if there are keys.
    pub fn add(&mut self, kind: Rows, batch: &Batch) -> Result<Buffer<u32>> {
        if self.key_count == 0 && kind == Rows::Raw {
            self.accumulators
                .iter_mut()
                .try_for_each(|(accumulator, _)| accumulator.update(None, batch))?;
            return Ok(Buffer::new(&self.space.pool));
        }
        let groups = self.keys.insert(&batch.columns()[..self.key_count], batch.rows())?;
        self.resize_states()?;
        self.add_to(kind, &groups, batch).map(|()| groups)
    }

    /// The group of each row, or `NO_ROW`. No group may be added until the table is cleared.
    pub fn find(&mut self, batch: &Batch) -> Result<Buffer<u32>> {
        self.keys.find(&mut self.cache, &batch.columns()[..self.key_count], batch.rows())
    }

    pub fn add_to(&mut self, kind: Rows, groups: &[u32], batch: &Batch) -> Result<()> {
        self.accumulators.iter_mut().try_for_each(|(accumulator, columns)| match kind {
            Rows::Raw => accumulator.update(Some(groups), batch),
            Rows::States => accumulator.merge(groups, &batch.columns()[columns.clone()]),
        })
    }

    /// The groups from `first` that make about a batch, as states or as results.
    pub fn batch_from(&mut self, first: usize, finished: bool) -> Result<Option<Batch>> {
        let group_bytes = self.used_bytes() / self.len().max(1) + self.keys.unstored_key_bytes();
        let rows = self
            .space
            .batch_rows(self.state_types.iter().copied())
            .min(self.space.tuning.batch_bytes * 2 / group_bytes.max(1));
        let groups = first..self.len().min(first + rows.max(1));
        if groups.is_empty() {
            return Ok(None);
        }
        let mut columns = self.keys.key_vectors(groups.clone())?;
        for (accumulator, _) in &mut self.accumulators {
            if finished {
                columns.push(accumulator.finish(groups.clone())?.into())
            } else {
                columns.extend(accumulator.export(groups.clone())?.into_iter().map(Vector::from))
            }
        }
        Ok(Some(Batch::new(columns, groups.len())))
    }

    /// Hands every group's state to `write`, and clears the table.
    pub fn flush(&mut self, mut write: impl FnMut(&Batch) -> Result<()>) -> Result<()> {
        let mut next = 0;
        while let Some(batch) = self.batch_from(next, false)? {
            next += batch.rows();
            write(&batch)?;
        }
        self.clear(0)
    }
}
