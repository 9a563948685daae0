//! One CSV stream, written as the rows come.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cupful_column::{Batch, Field, MIB, Pool, Result};
use cupful_csv::{CsvEncoder, Dialect};
use cupful_pipeline::{Context, Needs, Pipeline, Reorder, ReorderWriter, Sink, Writer};

/// Returns the number of rows.
pub(super) fn write(
    context: &Context,
    pipeline: Pipeline,
    mut header: Option<&[Field]>,
    dialect: Dialect,
    write: &mut (dyn FnMut(&[u8]) -> Result<()> + Send),
) -> Result<u64> {
    // The header waits for the first rows, so that a query which fails early has written nothing.
    let mut write = |bytes: &[u8]| {
        header
            .take()
            .map_or(Ok(()), |fields| CsvEncoder::new(dialect).header(fields, write))
            .and_then(|()| write(bytes))
    };
    let sink = CsvSink {
        pool: context.pool.clone(),
        dialect,
        reorder: Reorder::new(context, &mut write),
        rows: AtomicU64::new(0),
    };
    pipeline.run(context, &sink)?;
    let rows = sink.rows.load(Relaxed);
    drop(sink);
    write(&[]).map(|()| rows)
}

struct CsvSink<'a> {
    pool: Pool,
    dialect: Dialect,
    reorder: Reorder<'a>,
    rows: AtomicU64,
}

impl Sink for CsvSink<'_> {
    fn needs(&self) -> Needs {
        Needs::fixed(MIB)
    }

    fn writer(&self, _: usize) -> Result<Box<dyn Writer + '_>> {
        Ok(Box::new(CsvWriter {
            sink: self,
            encoder: CsvEncoder::new(self.dialect),
            output: self.reorder.writer(),
        }))
    }

    fn abandon(&self) {
        self.reorder.abandon();
    }
}

struct CsvWriter<'s, 'a> {
    sink: &'s CsvSink<'a>,
    encoder: CsvEncoder,
    output: ReorderWriter<'s, 'a>,
}

impl Writer for CsvWriter<'_, '_> {
    fn push(&mut self, morsel: u64, batch: Batch) -> Result<()> {
        self.sink.rows.fetch_add(batch.rows() as u64, Relaxed);
        self.encoder.encode(&self.sink.pool, &batch, &mut |bytes| self.output.write(morsel, bytes))
    }

    fn end_morsel(&mut self, morsel: u64) -> Result<()> {
        self.output.end_morsel(morsel)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}
