//! Knows the number of each row as it streams by, on all threads, if morsels can be counted before they are read.
//!
//! A thread waits only until the morsels before its own have been claimed, never until they have been read.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cupful_column::{Array, Batch, Buffer, DataType, Error, Result};

use crate::lane::{Lane, Step};
use crate::run::AbandonOnDrop;
use crate::{Context, InOrder, Needs, Pipeline, Reader, Source};

impl Pipeline {
    /// Those of these rows that it has. It must be [counted](Self::is_counted). Morsels outside them are not read.
    pub fn between(self, context: &Context, rows: Range<u64>) -> Self {
        self.counted(context, rows, false)
    }

    /// Adds a last column that numbers the rows from one. It must be [counted](Self::is_counted).
    pub fn numbered(self, context: &Context) -> Self {
        self.counted(context, 0..u64::MAX, true)
    }

    fn counted(self, context: &Context, wanted: Range<u64>, adds_numbers: bool) -> Self {
        assert!(self.is_counted());
        let expected_rows = self.expected_rows.min(wanted.end).saturating_sub(wanted.start);
        let mut counted = Self::new(CountedSource(Arc::new(Shared {
            context: context.clone(),
            input: self,
            wanted,
            adds_numbers,
            turns: InOrder::default(),
            claimed_rows: 0.into(),
        })));
        counted.expected_rows = expected_rows;
        counted
    }
}

struct Shared {
    context: Context,
    input: Pipeline,
    wanted: Range<u64>,
    adds_numbers: bool,
    turns: InOrder<()>,
    /// Of the morsels that have had their turn.
    claimed_rows: AtomicU64,
}

struct CountedSource(Arc<Shared>);

impl Source for CountedSource {
    fn needs(&self) -> Needs {
        self.0.input.lane_needs(&self.0.context)
    }

    fn max_readers(&self) -> usize {
        self.0.input.max_threads()
    }

    fn is_counted(&self) -> bool {
        true
    }

    fn reader(&self, grant_bytes: usize) -> Result<Box<dyn Reader>> {
        let lane = self.0.input.lane(&self.0.context, grant_bytes)?;
        Ok(Box::new(CountedReader { shared: self.0.clone(), lane, next_row: 0, kept: 0..0 }))
    }
}

struct CountedReader {
    shared: Arc<Shared>,
    lane: Lane,
    next_row: u64,
    /// The wanted rows of the morsel.
    kept: Range<u64>,
}

impl Reader for CountedReader {
    fn next_morsel(&mut self) -> Result<Option<u64>> {
        let Shared { wanted, turns, claimed_rows, .. } = &*self.shared;
        if claimed_rows.load(Relaxed) >= wanted.end {
            return Ok(None);
        }
        let guard = AbandonOnDrop(|| turns.abandon());
        self.lane.leave_morsel();
        let claimed = self.lane.claim_morsel()?;
        let rows = claimed.map_or(Ok(0), |_| self.lane.morsel_rows())?;
        std::mem::forget(guard);
        // If the turn never comes, another thread has the error.
        let Some(morsel) = claimed.filter(|&morsel| turns.wait_for_turn(morsel)) else {
            return Ok(None);
        };
        self.next_row = claimed_rows.fetch_add(rows, Relaxed);
        turns.submit(morsel, (), Ok)?;
        let start = wanted.start.max(self.next_row);
        self.kept = start..wanted.end.min(self.next_row + rows).max(start);
        Ok(Some(morsel))
    }

    fn morsel_rows(&mut self) -> Result<u64> {
        Ok(self.kept.end - self.kept.start)
    }

    fn next_batch(&mut self) -> Result<Option<Batch>> {
        if self.kept.is_empty() || self.next_row >= self.kept.end {
            return Ok(None);
        }
        let Step::Rows(_, batch) = self.lane.step()? else {
            return Err(Error::internal("a morsel had fewer rows than it was said to"));
        };
        let (pool, first) = (&self.shared.context.pool, self.next_row);
        self.next_row += batch.rows() as u64;
        let [start, end] =
            [self.kept.start, self.kept.end].map(|row| row.clamp(first, self.next_row));
        let batch = batch.slice(pool, (start - first) as usize..(end - first) as usize)?;
        if !self.shared.adds_numbers {
            return Ok(Some(batch));
        }
        let numbers = Buffer::collect(pool, (0..batch.rows()).map(|row| start + 1 + row as u64))?;
        Ok(Some(batch.with_column(Array::new(DataType::Int64, numbers, None).into())))
    }
}
