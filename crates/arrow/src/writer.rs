//! Writes Arrow IPC files and streams.

use arrow_array::RecordBatch;
use arrow_ipc::writer::{FileWriter, StreamWriter};
use cupful_column::{Batch, BatchBuilder, Field, MIB, Result};
use cupful_pipeline::{Context, Pipeline};

use crate::{into_error, to_record_batch, to_schema};

const BATCH_BYTES: usize = MIB;
/// What a file's footer takes for each batch, with the copies made to write it.
const FOOTER_BYTES_PER_BATCH: usize = 128;

enum Encoder {
    File(FileWriter<Vec<u8>>),
    Stream(StreamWriter<Vec<u8>>),
}

impl Encoder {
    /// Writes a batch, or with none the end.
    fn encode(
        &mut self,
        batch: Option<&RecordBatch>,
        write: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let (outcome, bytes) = match (self, batch) {
            (Self::File(file), Some(batch)) => (file.write(batch), file.get_mut()),
            (Self::File(file), None) => (file.finish(), file.get_mut()),
            (Self::Stream(stream), Some(batch)) => (stream.write(batch), stream.get_mut()),
            (Self::Stream(stream), None) => (stream.finish(), stream.get_mut()),
        };
        outcome.map_err(into_error)?;
        write(bytes)?;
        bytes.clear();
        bytes.shrink_to(2 * BATCH_BYTES);
        Ok(())
    }
}

/// Writes the file format, or else the stream format. Returns the number of rows.
pub fn write_ipc(
    context: &Context,
    pipeline: Pipeline,
    fields: &[Field],
    is_file: bool,
    write: &mut (dyn FnMut(&[u8]) -> Result<()> + Send),
) -> Result<u64> {
    let (pool, schema, mut rows) = (&context.pool, to_schema(fields), 0);
    let mut charge = pool.charge(3 * BATCH_BYTES)?;
    let mut encoder = match is_file {
        true => FileWriter::try_new(Vec::new(), &schema).map(Encoder::File),
        false => StreamWriter::try_new(Vec::new(), &schema).map(Encoder::Stream),
    }
    .map_err(into_error)?;
    let mut flush = |batch: Batch| {
        rows += batch.rows() as u64;
        charge.resize(charge.bytes() + FOOTER_BYTES_PER_BATCH)?;
        encoder.encode(Some(&to_record_batch(pool, &schema, &batch)?), write)
    };
    let mut pending =
        BatchBuilder::new(pool, &Vec::from_iter(fields.iter().map(|field| field.data_type)));
    pipeline.for_each_in_order(context, |batch| {
        pending.append(&batch)?;
        if pending.used_bytes() >= BATCH_BYTES { flush(pending.finish()) } else { Ok(()) }
    })?;
    if pending.rows() > 0 {
        flush(pending.finish())?;
    }
    encoder.encode(None, write).map(|()| rows)
}
