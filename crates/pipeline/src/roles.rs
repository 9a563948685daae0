//! The roles in a pipeline. Each has a shared half, and a half that belongs to one thread.

use cupful_column::{Batch, MIB, Result};

/// The working memory that one thread's half of a role needs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Needs {
    pub least_bytes: usize,
    /// Whether more makes it faster.
    pub elastic: bool,
}

impl Needs {
    /// For roles that partition, or work on one partition at a time.
    pub const ELASTIC: Self = Self { least_bytes: 2 * MIB, elastic: true };

    pub const fn fixed(bytes: usize) -> Self {
        Self { least_bytes: bytes, elastic: false }
    }
}

pub trait Source: Send + Sync {
    fn needs(&self) -> Needs {
        Needs::default()
    }

    /// As [`Stage::shared_bytes`], for a source that has stages inside.
    fn shared_bytes(&self) -> usize {
        0
    }

    /// No more threads than this can be kept busy.
    fn max_readers(&self) -> usize;

    /// Whether its readers know [`Reader::morsel_rows`].
    fn is_counted(&self) -> bool {
        false
    }

    fn reader(&self, grant_bytes: usize) -> Result<Box<dyn Reader>>;
}

pub trait Reader: Send {
    /// Claims the next morsel. Across all readers, morsels are numbered from zero without gaps, in
    /// row order, and a reader's numbers only go up.
    fn next_morsel(&mut self) -> Result<Option<u64>>;

    /// How many rows the morsel that has just been claimed will give, if the source is counted. It need not then be read.
    fn morsel_rows(&mut self) -> Result<u64>;

    /// The next batch of the claimed morsel. Batches may be empty.
    fn next_batch(&mut self) -> Result<Option<Batch>>;
}

/// The shared half of a streaming operator.
pub trait Stage: Send + Sync {
    /// Memory that the stage itself holds for as long as the pipeline runs.
    fn shared_bytes(&self) -> usize {
        0
    }

    /// Whether it gives one row for each that it takes.
    fn keeps_rows(&self) -> bool {
        false
    }

    /// Whether it must see all rows, in order, on one thread.
    fn is_serial(&self) -> bool {
        false
    }

    fn operator(&self) -> Result<Box<dyn Operator>>;
}

pub trait Operator: Send {
    /// Takes a batch that is not empty. Called only when `pull` has nothing left.
    fn push(&mut self, batch: Batch) -> Result<()>;

    fn pull(&mut self) -> Result<Option<Batch>>;

    /// Whether it wants no more input.
    fn is_satisfied(&self) -> bool {
        false
    }
}

pub trait Sink: Sync {
    fn needs(&self) -> Needs {
        Needs::default()
    }

    fn writer(&self, grant_bytes: usize) -> Result<Box<dyn Writer + '_>>;

    /// Called when a thread fails, to release any writers that wait for its rows.
    fn abandon(&self) {}
}

pub trait Writer {
    /// Takes a batch that is not empty.
    fn push(&mut self, morsel: u64, batch: Batch) -> Result<()>;

    /// Called once for every morsel, even one that gave no rows.
    fn end_morsel(&mut self, _morsel: u64) -> Result<()> {
        Ok(())
    }

    /// Not called if the pipeline fails.
    fn finish(self: Box<Self>) -> Result<()>;
}
