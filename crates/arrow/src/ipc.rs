//! Reads Arrow IPC files and streams. A record batch is decoded whole, so its size is checked and charged first.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_buffer::Buffer;
use arrow_ipc::{Message, reader};
use arrow_schema::SchemaRef;
use cupful_column::{Batch, Charge, Error, Field, Pool, Result};
use cupful_files::{FileEntry, Input, Storage};
use cupful_pipeline::{Context, Morsels, Needs, Pipeline, Provider};

use crate::export::share;
use crate::tables::Pieces;
use crate::to_fields;

pub(crate) const MAGIC: &[u8] = b"ARROW1";
/// The batches that are being decoded take at most this share of the budget.
const BUDGET_SHARE: usize = 4;

type Dictionaries = HashMap<i64, ArrayRef>;

pub struct IpcTable {
    storage: Storage,
    files: Vec<FileEntry>,
    schema: SchemaRef,
    rows: u64,
    /// Of a batch with its dictionaries: all that it takes, and the part that Arrow may allocate.
    most_bytes: usize,
    most_heap_bytes: usize,
}

/// The messages of one file, after its schema.
struct Messages {
    input: Arc<Input>,
    pool: Pool,
    schema: SchemaRef,
    /// Where the next message of a stream is, or those of a file, last first.
    next: Result<u64, Vec<u64>>,
    _footer: Option<Charge>,
}

struct Header {
    metadata: cupful_column::Buffer<u8>,
    body: u64,
    body_bytes: usize,
    /// With what decompressing makes.
    held_bytes: usize,
    /// `None` for a dictionary.
    rows: Option<u64>,
}

fn damaged(input: &Input, cause: impl std::fmt::Display) -> Error {
    Error::data(format!("{}: this is not Arrow IPC, or it is damaged: {cause}", input.entry.path))
}

fn read(
    input: &Input,
    pool: &Pool,
    offset: u64,
    bytes: usize,
) -> Result<cupful_column::Buffer<u8>> {
    if bytes > pool.max_row_bytes() {
        return Err(damaged(input, "its metadata is too long"));
    }
    let mut buffer = cupful_column::Buffer::scratch(pool, bytes)?;
    if input.read_some(offset, &mut buffer)? < bytes {
        Err(damaged(input, "it is cut short"))
    } else {
        Ok(buffer)
    }
}

/// The metadata of the message at `offset`, and where it ends.
fn metadata(
    input: &Input,
    pool: &Pool,
    mut offset: u64,
) -> Result<Option<(cupful_column::Buffer<u8>, u64)>> {
    let mut length = [0; 4];
    for _ in 0..2 {
        match input.read_some(offset, &mut length)? {
            0 => return Ok(None),
            4 => offset += 4,
            _ => return Err(damaged(input, "it is cut short")),
        }
        if length != [0xff; 4] {
            break;
        }
    }
    let length = u32::from_le_bytes(length) as usize;
    (length > 0)
        .then(|| Ok((read(input, pool, offset, length)?, offset + length as u64)))
        .transpose()
}

fn parse<'a>(input: &Input, metadata: &'a [u8]) -> Result<Message<'a>> {
    arrow_ipc::root_as_message(metadata).map_err(|_| damaged(input, "a message cannot be read"))
}

impl Messages {
    fn open(storage: &Storage, entry: &FileEntry) -> Result<Self> {
        let (input, pool) = (storage.open(entry)?, &storage.pool);
        let convert = |schema: Option<arrow_ipc::Schema<'_>>| {
            let schema = schema
                .filter(|schema| schema.endianness().equals_to_target_endianness())
                .ok_or_else(|| damaged(&input, "it has no schema"))?;
            arrow_ipc::convert::try_fb_to_schema(schema)
                .map(Arc::new)
                .map_err(|cause| damaged(&input, cause))
        };
        let (schema, next, _footer) = if read(&input, pool, 0, MAGIC.len())?[..] == *MAGIC
            && !entry.is_pipe()
        {
            let end = entry.bytes.saturating_sub(10);
            let length = reader::read_footer_length(
                read(&input, pool, end, 10)?[..].try_into().map_err(Error::internal)?,
            )
            .map_err(|cause| damaged(&input, cause))?;
            let bytes = read(&input, pool, end.saturating_sub(length as u64), length)?;
            let footer = arrow_ipc::root_as_footer(&bytes)
                .map_err(|_| damaged(&input, "the footer cannot be read"))?;
            let blocks = footer.dictionaries().into_iter().chain(footer.recordBatches()).flatten();
            (
                convert(footer.schema())?,
                Err(blocks.rev().map(|block| block.offset() as u64).collect()),
                Some(pool.charge(length)?),
            )
        } else {
            // After its magic, a file is a stream too.
            let start = if read(&input, pool, 0, MAGIC.len())?[..] == *MAGIC {
                read(&input, pool, 8, 64)?.iter().take_while(|&&byte| byte == 0).count() as u64 + 8
            } else {
                0
            };
            let (bytes, end) =
                metadata(&input, pool, start)?.ok_or_else(|| damaged(&input, "it is empty"))?;
            (convert(parse(&input, &bytes)?.header_as_schema())?, Ok(end), None)
        };
        Ok(Self { input: input.into(), pool: pool.clone(), schema, next, _footer })
    }

    fn next_header(&mut self) -> Result<Option<Header>> {
        let (input, pool) = (&self.input, &self.pool);
        let Some(offset) = self.next.as_mut().map_or_else(Vec::pop, |offset| Some(*offset)) else {
            return Ok(None);
        };
        let Some((metadata, body)) = metadata(input, pool, offset)? else {
            return if self.next.is_ok() {
                Ok(None)
            } else {
                Err(damaged(input, "a batch is missing"))
            };
        };
        let message = parse(input, &metadata)?;
        let batch = message
            .header_as_record_batch()
            .or_else(|| message.header_as_dictionary_batch()?.data())
            .ok_or_else(|| damaged(input, "a message is not a batch"))?;
        let body_bytes = usize::try_from(message.bodyLength())
            .ok()
            .filter(|&bytes| input.entry.is_pipe() || body + bytes as u64 <= input.entry.bytes);
        let body_bytes = body_bytes.ok_or_else(|| damaged(input, "it is cut short"))?;
        let mut held_bytes = body_bytes;
        for buffer in batch
            .buffers()
            .into_iter()
            .flatten()
            .filter(|buffer| batch.compression().is_some() && buffer.length() >= 8)
        {
            let length: i64 = bytemuck::pod_read_unaligned(&read(
                input,
                pool,
                body.saturating_add_signed(buffer.offset()),
                8,
            )?);
            held_bytes = held_bytes.saturating_add(length.max(0) as usize);
        }
        let rows = message.header_as_record_batch().map(|batch| batch.length().max(0) as u64);
        self.next.iter_mut().for_each(|next| *next = body + body_bytes as u64);
        Ok(Some(Header { metadata, body, body_bytes, held_bytes, rows }))
    }
}

impl IpcTable {
    pub fn open(storage: &Storage, files: Vec<FileEntry>) -> Result<Self> {
        let (schema, mut rows) = (Messages::open(storage, &files[0])?.schema, 0u64);
        let (mut most_bytes, mut most_heap_bytes) = (0, 0);
        for file in &files {
            let (mut messages, mut dictionary_bytes) = (Messages::open(storage, file)?, 0usize);
            if to_fields(&messages.schema) != to_fields(&schema) {
                return Err(Error::data(format!(
                    "{}: the columns differ from those of {}",
                    file.path, files[0].path
                )));
            }
            while let Some(header) = messages.next_header()? {
                let bytes = dictionary_bytes.saturating_add(header.held_bytes);
                if bytes > storage.pool.budget_bytes() / BUDGET_SHARE {
                    return Err(Error::needs_budget(
                        format_args!("a record batch of {}", file.path),
                        bytes.saturating_mul(BUDGET_SHARE),
                    ));
                }
                (most_bytes, rows) =
                    (most_bytes.max(bytes), rows.saturating_add(header.rows.unwrap_or(0)));
                most_heap_bytes = most_heap_bytes.max(bytes - header.body_bytes);
                dictionary_bytes = if header.rows.is_none() { bytes } else { dictionary_bytes };
            }
        }
        Ok(Self { storage: storage.clone(), files, schema, rows, most_bytes, most_heap_bytes })
    }
}

/// A record batch that any thread can read and decode.
struct Task {
    input: Arc<Input>,
    schema: SchemaRef,
    header: Header,
    dictionaries: Dictionaries,
}

/// Goes through the files, and decodes only their dictionaries.
struct Feed {
    table: Arc<IpcTable>,
    next_file: usize,
    open: Option<(Messages, Dictionaries)>,
}

impl Feed {
    fn next_task(&mut self) -> Result<Option<Task>> {
        loop {
            if let Some((messages, dictionaries)) = &mut self.open
                && let Some(header) = messages.next_header()?
            {
                let (input, schema) = (messages.input.clone(), messages.schema.clone());
                if header.rows.is_some() {
                    return Ok(Some(Task {
                        input,
                        schema,
                        header,
                        dictionaries: dictionaries.clone(),
                    }));
                }
                let message = parse(&input, &header.metadata)?;
                if let Some(values) = message.header_as_dictionary_batch() {
                    let body = header.read_body(&input, &messages.pool)?;
                    reader::read_dictionary(
                        &body,
                        values,
                        &schema,
                        dictionaries,
                        &message.version(),
                    )
                    .map_err(|cause| damaged(&input, cause))?;
                }
                continue;
            }
            let Some(file) = self.table.files.get(self.next_file) else { return Ok(None) };
            self.open = Some((Messages::open(&self.table.storage, file)?, HashMap::new()));
            self.next_file += 1;
        }
    }
}

impl Header {
    fn read_body(&self, input: &Input, pool: &Pool) -> Result<Buffer> {
        let mut body = cupful_column::Buffer::scratch(pool, self.body_bytes)?;
        if input.read_some(self.body, &mut body)? < self.body_bytes {
            return Err(damaged(input, "it is cut short"));
        }
        Ok(share(&body.freeze()))
    }
}

struct Decoder {
    fields: Vec<usize>,
    pieces: Pieces,
    _charge: Charge,
}

impl Morsels<Task> for Decoder {
    fn start(&mut self, Task { input, schema, header, dictionaries }: Task) -> Result<()> {
        let message = parse(&input, &header.metadata)?;
        let batch = message
            .header_as_record_batch()
            .ok_or_else(|| Error::internal("a task has no batch"))?;
        let body = header.read_body(&input, &self.pieces.pool)?;
        let decoded = reader::read_record_batch(
            &body,
            batch,
            schema,
            &dictionaries,
            Some(&self.fields),
            &message.version(),
        );
        self.pieces.start(decoded.map_err(|cause| damaged(&input, cause))?)
    }

    fn next_batch(&mut self) -> Result<Option<Batch>> {
        self.pieces.next_batch()
    }
}

impl Provider for IpcTable {
    fn name(&self) -> String {
        self.files[0].path.clone()
    }

    fn fields(&self) -> Vec<Field> {
        to_fields(&self.schema)
    }

    fn estimated_rows(&self) -> u64 {
        self.rows
    }

    fn scan(self: Arc<Self>, context: &Context, fields: Vec<usize>) -> Result<Pipeline> {
        let (pool, batch_rows) = (context.pool.clone(), context.tuning.batch_rows);
        let (needs, heap_bytes) = (Needs::fixed(self.most_bytes), self.most_heap_bytes);
        let readers = pool.budget_bytes() / BUDGET_SHARE / self.most_bytes.max(1);
        let mut feed = Feed { table: self, next_file: 0, open: None };
        let open = move |_| {
            let pieces = Pieces { pool: pool.clone(), batch_rows, open: None };
            Ok(Decoder { fields: fields.clone(), pieces, _charge: pool.charge(heap_bytes)? })
        };
        Ok(Pipeline::from_feed(readers, move || feed.next_task(), needs, open))
    }
}
