//! Sinks that only store rows.

use std::sync::Arc;

use cupful_column::{Batch, DataType, MIB, Result};
use cupful_spill::{Partition, Scatter, Shuffle, ShuffleWriter, Workspace};
use parking_lot::Mutex;

use crate::{Context, Needs, Pipeline, Sink, Writer};

/// Stores rows so that they are read back in order.
pub struct Spool {
    space: Arc<Workspace>,
    rows: Mutex<Partition>,
}

impl Spool {
    pub fn collect(context: &Context, pipeline: Pipeline, types: &[DataType]) -> Result<Partition> {
        let spool =
            Self { space: Arc::clone(context), rows: Mutex::new(Partition::empty(&types.into())) };
        pipeline.run(context, &spool)?;
        Ok(spool.rows.into_inner())
    }
}

impl Sink for Spool {
    fn needs(&self) -> Needs {
        Needs::fixed(MIB)
    }

    fn writer(&self, _: usize) -> Result<Box<dyn Writer + '_>> {
        Ok(Box::new(SpoolWriter {
            spool: self,
            scatter: Scatter::single(&self.space, self.rows.lock().types()),
            last_ended: None,
        }))
    }
}

struct SpoolWriter<'a> {
    spool: &'a Spool,
    scatter: Scatter,
    last_ended: Option<u64>,
}

impl SpoolWriter<'_> {
    /// Consecutive morsels can share a page, since no other writer's rows come between them.
    fn enter(&mut self, morsel: u64) -> Result<()> {
        if self.last_ended.is_some_and(|last| last + 1 == morsel) {
            Ok(())
        } else {
            self.scatter.set_sequence(morsel)
        }
    }
}

impl Writer for SpoolWriter<'_> {
    fn push(&mut self, morsel: u64, batch: Batch) -> Result<()> {
        self.enter(morsel)?;
        self.scatter.append(&batch)
    }

    fn end_morsel(&mut self, morsel: u64) -> Result<()> {
        self.enter(morsel)?;
        self.last_ended = Some(morsel);
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        let rows = self.scatter.finish_single()?;
        self.spool.rows.lock().absorb(rows);
        Ok(())
    }
}

impl Sink for Arc<Shuffle> {
    fn needs(&self) -> Needs {
        Needs::ELASTIC
    }

    fn writer(&self, grant_bytes: usize) -> Result<Box<dyn Writer + '_>> {
        Ok(Box::new(Shuffle::writer(self, grant_bytes)))
    }
}

impl Writer for ShuffleWriter {
    fn push(&mut self, _: u64, batch: Batch) -> Result<()> {
        ShuffleWriter::push(self, &batch)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        ShuffleWriter::finish(*self)
    }
}
