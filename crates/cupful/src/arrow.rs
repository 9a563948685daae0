//! Results as Arrow record batches, which are the caller's, outside the budget.

pub use cupful_arrow::{
    ArrowError, RecordBatch, RecordBatchIterator, RecordBatchReader, SchemaRef, ffi_stream,
    into_error, to_fields,
};
use cupful_arrow::{RecordBuilder, to_schema};
use cupful_column::{Batch, Field, MIB, Pool, Result};
use cupful_pipeline::{Sink, Writer};
use parking_lot::Mutex;

use crate::query::Attempt;
use crate::{Batches, Query};

const BATCH_ROWS: usize = 1 << 16;
const BATCH_BYTES: usize = 4 * MIB;

impl Query {
    /// All the rows, converted by all threads.
    pub fn to_arrow(&self) -> Result<(SchemaRef, Vec<RecordBatch>)> {
        self.run(|Attempt { context, fields, pipeline, .. }| {
            let sink = Gather { fields, batches: Mutex::default() };
            pipeline.run(&context, &sink)?;
            let mut batches = sink.batches.into_inner();
            batches.sort_by_key(|(morsel, _)| *morsel);
            Ok((to_schema(&sink.fields), batches.into_iter().map(|(_, batch)| batch).collect()))
        })
    }
}

struct Gather {
    fields: Vec<Field>,
    batches: Mutex<Vec<(u64, RecordBatch)>>,
}

impl Sink for Gather {
    fn writer(&self, _: usize) -> Result<Box<dyn Writer + '_>> {
        Ok(Box::new(GatherWriter(self, RecordBuilder::new(&Pool::heap(), &self.fields))))
    }
}

struct GatherWriter<'a>(&'a Gather, RecordBuilder);

impl Writer for GatherWriter<'_> {
    fn push(&mut self, morsel: u64, batch: Batch) -> Result<()> {
        self.1.append(&batch)?;
        if self.1.rows() >= BATCH_ROWS || self.1.used_bytes() >= BATCH_BYTES {
            self.end_morsel(morsel)
        } else {
            Ok(())
        }
    }

    fn end_morsel(&mut self, morsel: u64) -> Result<()> {
        if self.1.rows() > 0 {
            let batch = self.1.finish()?;
            self.0.batches.lock().push((morsel, batch));
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

/// A running query's rows, in record batches.
pub struct RecordBatches {
    batches: Batches,
    pending: RecordBuilder,
    rows: Option<usize>,
    rest: Option<Batch>,
}

impl Batches {
    /// Each batch but the last has so many rows, or by default about 4 MiB.
    pub fn into_arrow(self, rows: Option<std::num::NonZeroUsize>) -> RecordBatches {
        RecordBatches {
            pending: RecordBuilder::new(&Pool::heap(), self.fields()),
            batches: self,
            rows: rows.map(usize::from),
            rest: None,
        }
    }
}

impl RecordBatches {
    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let (heap, most) = (Pool::heap(), self.rows.unwrap_or(BATCH_ROWS));
        let (mut ready, mut rows, mut bytes) = (Vec::new(), 0, 0);
        while rows < most && (self.rows.is_some() || bytes < BATCH_BYTES) {
            let mut next = self.rest.take().or_else(|| self.batches.next_ready());
            if next.is_none() {
                // The query needs its memory back before it goes on.
                self.convert(std::mem::take(&mut ready))?;
                next = self.batches.next_in_pool().transpose()?;
            }
            let Some(batch) = next else { break };
            let taken = batch.slice(&heap, 0..batch.rows().min(most - rows))?;
            self.rest = (taken.rows() < batch.rows())
                .then(|| batch.slice(&heap, taken.rows()..batch.rows()))
                .transpose()?;
            (rows, bytes) = (rows + taken.rows(), bytes + taken.flat_bytes());
            ready.push(taken);
        }
        self.convert(ready)?;
        (rows > 0).then(|| self.pending.finish_by(self.batches.team(bytes))).transpose()
    }

    fn convert(&mut self, batches: Vec<Batch>) -> Result<()> {
        let team = self.batches.team(batches.iter().map(Batch::flat_bytes).sum());
        self.pending.append_by(team, &batches)
    }
}

impl Iterator for RecordBatches {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_batch().map_err(|error| ArrowError::ExternalError(error.into())).transpose()
    }
}

impl RecordBatchReader for RecordBatches {
    fn schema(&self) -> SchemaRef {
        self.pending.schema().clone()
    }
}
