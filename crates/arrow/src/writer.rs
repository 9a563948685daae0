//! Writes Arrow IPC files and streams. Each thread encodes its own batches, which are joined in order.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow_array::RecordBatch;
use arrow_ipc::writer::StreamEncoder;
use cupful_column::{Batch, BatchBuilder, Buffer, Field, KIB, MIB, Pool, Result};
use cupful_pipeline::{Context, Needs, Pipeline, Reorder, ReorderWriter, Sink, Writer};
use parking_lot::Mutex;

use crate::framing::{Emit, Framing};
use crate::{RecordBuilder, into_error, to_schema};

const BATCH_BYTES: usize = MIB;
/// The last rows of a morsel join those of its neighbours if they are less than this, so that a selective query makes few batches.
const LEAST_BATCH_BYTES: usize = 64 * KIB;

/// Writes the file format, or else the stream format. Returns the number of rows.
pub fn write_ipc(
    context: &Context,
    pipeline: Pipeline,
    fields: &[Field],
    is_file: bool,
    write: Emit<'_>,
) -> Result<u64> {
    let pool = &context.pool;
    let joiner = Mutex::new(Joiner {
        framing: Framing::new(context, &to_schema(fields), is_file, write)?,
        scraps: Encoder::new(pool, fields)?,
    });
    let sink = IpcSink {
        pool,
        fields,
        reorder: Reorder::new(context, |messages| joiner.lock().messages(messages)),
        take_scrap: &|scrap| joiner.lock().scrap(&scrap),
        rows: AtomicU64::new(0),
    };
    pipeline.run(context, &sink)?;
    let rows = sink.rows.load(Relaxed);
    drop(sink);
    let mut joiner = joiner.into_inner();
    joiner.flush()?;
    joiner.framing.finish().map(|()| rows)
}

/// Gathers rows, and turns them into a message.
struct Encoder {
    pool: Pool,
    pending: RecordBuilder,
    stream: StreamEncoder,
}

impl Encoder {
    fn new(pool: &Pool, fields: &[Field]) -> Result<Self> {
        let pending = RecordBuilder::new(pool, fields);
        let mut stream = StreamEncoder::try_new(pending.schema()).map_err(into_error)?;
        // The schema comes out with the first batch, and is not wanted.
        stream.encode(&RecordBatch::new_empty(pending.schema().clone())).map_err(into_error)?;
        Ok(Self { pool: pool.clone(), pending, stream })
    }

    fn message(&mut self) -> Result<Buffer<u8>> {
        let parts = self.stream.encode(&self.pending.finish()?).map_err(into_error)?;
        let bytes = parts.iter().map(|part| part.len()).sum();
        let mut message = Buffer::with_capacity(&self.pool, bytes)?;
        parts.iter().try_for_each(|part| message.extend_from_slice(part))?;
        Ok(message)
    }
}

/// What is done in order.
struct Joiner<'a> {
    framing: Framing<'a>,
    scraps: Encoder,
}

impl Joiner<'_> {
    fn messages(&mut self, messages: &[u8]) -> Result<()> {
        self.flush()?;
        self.framing.write(messages)
    }

    fn scrap(&mut self, rows: &Batch) -> Result<()> {
        self.scraps.pending.append(rows)?;
        if self.scraps.pending.used_bytes() >= BATCH_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        match self.scraps.pending.rows() {
            0 => Ok(()),
            _ => self.framing.write(&self.scraps.message()?),
        }
    }
}

struct IpcSink<'a> {
    pool: &'a Pool,
    fields: &'a [Field],
    reorder: Reorder<'a, Batch>,
    take_scrap: &'a (dyn Fn(Batch) -> Result<()> + Sync),
    rows: AtomicU64,
}

impl Sink for IpcSink<'_> {
    fn needs(&self) -> Needs {
        Needs::fixed(3 * BATCH_BYTES)
    }

    fn writer(&self, _: usize) -> Result<Box<dyn Writer + '_>> {
        let types = Vec::from_iter(self.fields.iter().map(|field| field.data_type));
        Ok(Box::new(IpcWriter {
            sink: self,
            scrap: BatchBuilder::new(self.pool, &types),
            encoder: Encoder::new(self.pool, self.fields)?,
            output: self.reorder.writer(),
        }))
    }

    fn abandon(&self) {
        self.reorder.abandon();
    }
}

struct IpcWriter<'s, 'a> {
    sink: &'s IpcSink<'a>,
    /// The rows that are not yet encoded, while they are too few for a batch.
    scrap: BatchBuilder,
    encoder: Encoder,
    output: ReorderWriter<'s, 'a, Batch>,
}

impl Writer for IpcWriter<'_, '_> {
    fn push(&mut self, morsel: u64, batch: Batch) -> Result<()> {
        self.sink.rows.fetch_add(batch.rows() as u64, Relaxed);
        let pending = &mut self.encoder.pending;
        if pending.rows() == 0 {
            if self.scrap.used_bytes() + batch.flat_bytes() < LEAST_BATCH_BYTES {
                return self.scrap.append(&batch);
            }
            pending.append(&self.scrap.finish())?;
        }
        pending.append(&batch)?;
        match pending.used_bytes() >= BATCH_BYTES {
            true => self.output.write(morsel, &self.encoder.message()?),
            false => Ok(()),
        }
    }

    fn end_morsel(&mut self, morsel: u64) -> Result<()> {
        if self.encoder.pending.rows() > 0 {
            self.output.write(morsel, &self.encoder.message()?)?;
        }
        self.output.end_morsel_with(morsel, self.scrap.finish(), self.sink.take_scrap)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}
