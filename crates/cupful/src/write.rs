//! Writes a query's result. Rows are encoded by all threads, and reach the output in order.

use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cupful_column::{Batch, Error, MIB, Pool, Result};
use cupful_csv::{CsvEncoder, Dialect};
use cupful_files::Output;
use cupful_pipeline::{Needs, Reorder, ReorderWriter, Sink, Writer};
use cupful_sql::Options;

use crate::query::Attempt;
use crate::{Format, Query};

impl Query {
    /// Writes a file, which appears only when it is complete. Returns the number of rows.
    pub fn write(&self, path: &str, format: Format) -> Result<u64> {
        self.run(|attempt| {
            let mut output = Output::create(path)?;
            let rows = write_csv(attempt, format, &mut |bytes| output.write(bytes))?;
            output.commit().map(|()| rows)
        })
    }

    /// Writes to a stream, as the rows come. Returns the number of rows.
    pub fn write_to(&self, mut stream: impl Write + Send, format: Format) -> Result<u64> {
        let failed = |cause| Error::io("writing the output", cause);
        self.run(|attempt| {
            let (is_visible, mut wrote) = (attempt.is_visible, false);
            let outcome = write_csv(attempt, format, &mut |bytes| {
                wrote = true;
                stream.write_all(bytes).map_err(failed)
            });
            is_visible.set(wrote);
            outcome.and_then(|rows| stream.flush().map(|()| rows).map_err(failed))
        })
    }

    pub(crate) fn copy(&self, path: &str, mut options: Options) -> Result<Self> {
        let format = options
            .text(&["format"])?
            .map_or_else(|| Format::of_path(path), |name| name.parse())?;
        options.finish("COPY")?;
        self.report(
            &["file", "rows"],
            [vec![path.into(), self.write(path, format)?.into()]].into_iter(),
        )
    }
}

fn write_csv(
    attempt: Attempt<'_>,
    format: Format,
    write: &mut (dyn FnMut(&[u8]) -> Result<()> + Send),
) -> Result<u64> {
    let Attempt { context, fields, pipeline, .. } = attempt;
    let dialect = Dialect {
        delimiter: if format == Format::Tsv { b'\t' } else { b',' },
        ..Dialect::default()
    };
    // The header waits for the first rows, so that a query which fails early has written nothing.
    let mut header = Some(fields);
    let mut write = |bytes: &[u8]| {
        header
            .take()
            .map_or(Ok(()), |fields| CsvEncoder::new(dialect).header(&fields, write))
            .and_then(|()| write(bytes))
    };
    let sink = CsvSink {
        pool: context.pool.clone(),
        dialect,
        reorder: Reorder::new(&context, &mut write),
        rows: AtomicU64::new(0),
    };
    pipeline.run(&context, &sink)?;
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
        self.output.finish();
        Ok(())
    }
}
