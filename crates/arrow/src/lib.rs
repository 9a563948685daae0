//! Arrow record batches in and out, and Arrow IPC files. No Arrow kernel computes anything.

mod export;
mod framing;
mod import;
mod ipc;
mod tables;
mod writer;

pub use arrow_array::{RecordBatch, RecordBatchIterator, RecordBatchReader, ffi_stream};
pub use arrow_schema::{ArrowError, SchemaRef};
pub use export::{RecordBuilder, to_schema};
pub use import::{from_record_batch, to_fields};
pub use ipc::IpcTable;
pub use tables::ArrowTable;
pub use writer::write_ipc;

use cupful_column::Error;

/// Takes our own error out of one that Arrow passed on.
pub fn into_error(cause: ArrowError) -> Error {
    match cause {
        ArrowError::IoError(_, cause) => {
            cause.downcast().unwrap_or_else(|cause| Error::data(cause.to_string()))
        }
        ArrowError::ExternalError(cause) => {
            cause.downcast().map_or_else(|cause| Error::data(cause.to_string()), |own| *own)
        }
        cause => Error::data(cause.to_string()),
    }
}
