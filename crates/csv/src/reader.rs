//! Reads the blocks of a table on several threads.
//!
//! A thread guesses that its block's first line break ends a row, and indexes from there at once.
//! The block before then hands over its unfinished last row. If that and the skipped bytes make
//! exactly one row, the guess was right; if not, the block is indexed again from the true start.

use std::cell::LazyCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cupful_column::{Batch, Buffer, DataType, Error, KIB, MIB, Result, Vector};
use cupful_files::{Input, Storage};
use cupful_pipeline::{Needs, Picker, Pipeline, Reader, ScanRequest, Source};
use cupful_spill::Workspace;
use parking_lot::{Condvar, Mutex};

use crate::block::{Block, PADDING_BYTES, unescaped};
use crate::convert::{Column, Failure};
use crate::irregular::Records;
use crate::split::split;
use crate::{CsvTable, LateType, infer};

/// Left free before a block, for the start of the row that runs into it.
const HEADROOM_BYTES: usize = 4 * KIB;
const BYTES_PER_BATCH_ROW: usize = 60;

pub fn scan(
    space: &Arc<Workspace>,
    storage: &Storage,
    table: Arc<CsvTable>,
    request: ScanRequest,
) -> Pipeline {
    // Short fields grow when they are converted, so a block of them is kept smaller.
    let file_row_bytes =
        table.files.iter().map(|(file, _)| file.bytes).sum::<u64>() / table.estimated_rows.max(1);
    let row_bytes: usize = request
        .all_fields()
        .iter()
        .filter_map(|&field| table.fields.get(field))
        .map(|field| field.data_type.width())
        .sum();
    // Each block is a request, and those to a remote store are slow.
    let scale = if cupful_files::is_remote(&table.files[0].0.path) { 4 } else { 1 };
    let most_rows =
        (4 * space.tuning.batch_bytes / row_bytes.max(1)).clamp(1, 4 * space.tuning.batch_rows);
    let block_bytes = (space.tuning.batch_rows * BYTES_PER_BATCH_ROW)
        .min(most_rows * file_row_bytes.max(2) as usize) as u64
        * scale;
    let count_blocks = |end: &mut u64, (file, start): &(cupful_files::FileEntry, u64)| {
        *end += (file.bytes - start).div_ceil(block_bytes);
        Some(*end)
    };
    let block_ends = table.files.iter().scan(0, count_blocks).collect();
    let handover = Mutex::new(Handover { block: 0, tail: Ok(Buffer::new(&space.pool)) });
    Pipeline::new(CsvSource(Arc::new(Shared {
        space: space.clone(),
        storage: storage.clone(),
        table,
        request,
        block_bytes,
        block_ends,
        next_block: AtomicU64::new(0),
        handover,
        handed: Condvar::new(),
    })))
}

struct Shared {
    space: Arc<Workspace>,
    storage: Storage,
    table: Arc<CsvTable>,
    request: ScanRequest,
    block_bytes: u64,
    /// For each file, the number of the block after its last.
    block_ends: Vec<u64>,
    next_block: AtomicU64,
    handover: Mutex<Handover>,
    handed: Condvar,
}

/// The unfinished row that runs into `block`, or the error that stopped an earlier one.
struct Handover {
    block: u64,
    tail: Result<Buffer<u8>>,
}

struct CsvSource(Arc<Shared>);

impl Source for CsvSource {
    fn needs(&self) -> Needs {
        Needs::fixed(MIB.max(4 * self.0.block_bytes as usize))
    }

    fn max_readers(&self) -> usize {
        self.0.block_ends.last().map_or(0, |&blocks| blocks as usize)
    }

    fn reader(&self, _: usize) -> Result<Box<dyn Reader>> {
        let pool = &self.0.space.pool;
        Ok(Box::new(CsvReader {
            picker: self.0.request.picker(pool)?,
            spare_ends: Buffer::new(pool),
            shared: self.0.clone(),
            input: None,
            block: None,
        }))
    }
}

struct CsvReader {
    shared: Arc<Shared>,
    picker: Picker,
    input: Option<(usize, Arc<Input>)>,
    block: Option<(Arc<Input>, Block)>,
    spare_ends: Buffer<u32>,
}

/// A block as it was read, after its headroom.
struct Raw {
    input: Arc<Input>,
    bytes: Buffer<u8>,
    offset: u64,
    end: usize,
    is_last: bool,
}

/// Passes a block's turn on even if its thread panics, since the next block's thread is waiting.
struct Turn<'a> {
    shared: &'a Shared,
    block: u64,
    tail: Option<Result<Buffer<u8>>>,
}

impl Turn<'_> {
    fn wait(&self) -> parking_lot::MutexGuard<'_, Handover> {
        let mut handover = self.shared.handover.lock();
        self.shared.handed.wait_while(&mut handover, |handover| handover.block != self.block);
        handover
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let tail =
            self.tail.take().unwrap_or_else(|| Err(Error::internal("a block was abandoned")));
        *self.wait() = Handover { block: self.block + 1, tail };
        self.shared.handed.notify_all();
    }
}

impl CsvReader {
    fn read(&mut self, block: u64) -> Result<Raw> {
        let Shared { space, table, block_bytes, block_ends, .. } = &*self.shared;
        let file = block_ends.partition_point(|&end| end <= block);
        let ((entry, start), first_block) =
            (&table.files[file], file.checked_sub(1).map_or(0, |before| block_ends[before]));
        let input = match &self.input {
            Some((open, input)) if *open == file => input.clone(),
            _ => self.input.insert((file, Arc::new(self.shared.storage.open(entry)?))).1.clone(),
        };
        let offset = start + (block - first_block) * block_bytes;
        let end = HEADROOM_BYTES + (entry.bytes - offset).min(*block_bytes) as usize;
        let mut bytes = Buffer::scratch(&space.pool, end + PADDING_BYTES)?;
        input.read_at(offset, &mut bytes[HEADROOM_BYTES..end])?;
        Ok(Raw { input, bytes, offset, end, is_last: block + 1 == block_ends[file] })
    }

    /// The block's whole rows, and its unfinished last one.
    fn index(&mut self, turn: &Turn<'_>) -> Result<(Block, Buffer<u8>)> {
        let (mut raw, mut ends) = (self.read(turn.block)?, self.spare_ends.take());
        let (pool, dialect, columns) =
            (&turn.shared.space.pool, turn.shared.table.dialect, turn.shared.table.fields.len());
        let guess = memchr::memchr(b'\n', &raw.bytes[HEADROOM_BYTES..raw.end])
            .map_or(raw.end, |at| HEADROOM_BYTES + at + 1);
        ends.resize_scratch(1 + columns)?;
        let rest = split(&raw.bytes, guess..raw.end, dialect, columns, &mut ends)?
            .filter(|rest| !raw.is_last || rest.end == raw.end);
        let tail = turn.wait().tail.as_mut().map(Buffer::take).map_err(|error| error.clone())?;
        if let Some((rest, start)) =
            rest.zip(HEADROOM_BYTES.checked_sub(tail.len()).filter(|&start| start > 0))
        {
            raw.bytes[start..HEADROOM_BYTES].copy_from_slice(&tail);
            let mut first = Buffer::filled(pool, 1, start as u32 - 1)?;
            if let Some(row) = split(&raw.bytes, start..guess, dialect, columns, &mut first)?
                .filter(|row| row.end == guess && first.len() == 1 + columns)
            {
                ends[..=columns].copy_from_slice(&first);
                let (tail, origin) = (
                    Buffer::copied(pool, &raw.bytes[rest.end..raw.end])?,
                    raw.offset as i64 - HEADROOM_BYTES as i64,
                );
                return Ok((
                    Block {
                        bytes: raw.bytes.freeze(),
                        ends,
                        columns,
                        has_returns: rest.has_returns || row.has_returns,
                        origin,
                        row_offsets: None,
                    },
                    tail,
                ));
            }
        }
        self.index_from_tail(raw, tail, ends)
    }

    fn index_from_tail(
        &self,
        raw: Raw,
        tail: Buffer<u8>,
        mut ends: Buffer<u32>,
    ) -> Result<(Block, Buffer<u8>)> {
        let (pool, dialect, columns) =
            (&self.shared.space.pool, self.shared.table.dialect, self.shared.table.fields.len());
        let (start, fresh) = (raw.offset - tail.len() as u64, &raw.bytes[HEADROOM_BYTES..raw.end]);
        if tail.len() > pool.max_row_bytes() {
            let help = "look for a quote that is never closed; otherwise raise the budget to 16 times the longest row";
            return Err(Error::needs_budget("this row", tail.len() * 32)
                .at(place(&raw.input, start))
                .with_help(help));
        }
        let mut bytes = Buffer::with_capacity(pool, 1 + tail.len() + fresh.len() + PADDING_BYTES)?;
        [&b"\n"[..], &tail, fresh, &[0; PADDING_BYTES]]
            .iter()
            .try_for_each(|part| bytes.extend_from_slice(part))?;
        drop(tail);
        let end = bytes.len() - PADDING_BYTES;
        ends.clear();
        ends.push(0)?;
        if let Some(rows) = split(&bytes, 1..end, dialect, columns, &mut ends)?
            .filter(|rows| !raw.is_last || rows.end == end)
        {
            let tail = Buffer::copied(pool, &bytes[rows.end..end])?;
            return Ok((
                Block {
                    bytes: bytes.freeze(),
                    ends,
                    columns,
                    has_returns: rows.has_returns,
                    origin: start as i64 - 1,
                    row_offsets: None,
                },
                tail,
            ));
        }
        let error = |at: usize, problem: String| {
            Error::data(problem).at(place(&raw.input, start + at as u64))
        };
        let (block, used) = Records::new(pool, &bytes[1..end], dialect, raw.is_last).into_block(
            columns,
            start as i64,
            error,
        )?;
        Ok((block, Buffer::copied(pool, &bytes[1 + used..end])?))
    }
}

impl Reader for CsvReader {
    fn next_morsel(&mut self) -> Result<Option<u64>> {
        let (shared, block) = (self.shared.clone(), self.shared.next_block.fetch_add(1, Relaxed));
        if shared.block_ends.last().is_none_or(|&end| block >= end) {
            return Ok(None);
        }
        let mut turn = Turn { shared: &shared, block, tail: None };
        let (rows, tail) =
            self.index(&turn).inspect_err(|error| turn.tail = Some(Err(error.clone())))?;
        turn.tail = Some(Ok(tail));
        self.block = self.input.as_ref().map(|(_, input)| (input.clone(), rows));
        Ok(Some(block))
    }

    fn next_batch(&mut self) -> Result<Option<Batch>> {
        let Some((input, block)) = self.block.take().filter(|(_, block)| block.rows() > 0) else {
            return Ok(None);
        };
        let Shared { space, table, .. } = &*self.shared;
        let used = block.ends[0] as usize + 1..block.ends[block.ends.len() - 1] as usize;
        let is_utf8 = LazyCell::new(|| simdutf8::basic::from_utf8(&block.bytes[used]).is_ok());
        let batch = self.picker.pick(block.rows(), |index, rows| {
            if let Some(index) = index.checked_sub(table.fields.len()) {
                return table.partitioning.vector(
                    &input.entry.path,
                    index,
                    rows.map_or(block.rows(), <[u32]>::len),
                );
            }
            let (data_type, is_declared) = (table.fields[index].data_type, table.declared[index]);
            let column = Column {
                pool: &space.pool,
                block: &block,
                quote: table.dialect.quote,
                index,
                rows,
                data_type,
                is_declared,
            };
            match column.convert(|| *is_utf8) {
                Ok(array) => Ok(Vector::Flat(array)),
                Err(Failure::Other(error)) => Err(error),
                Err(Failure::Misfit(row)) => {
                    Err(misfit(&input, &table.fields[index].name, &column, row)?)
                }
            }
        })?;

        self.spare_ends = block.ends;
        Ok(Some(batch))
    }
}

fn misfit(input: &Input, name: &str, column: &Column<'_>, row: usize) -> Result<Error> {
    let (path, from) = (&input.entry.path, column.data_type);
    let value: Vec<u8> =
        unescaped(column.block.field(row, column.index), column.quote).take(100).collect();
    let place = format!("{}, column \"{name}\"", place(input, column.block.file_offset(row)));
    if from == DataType::Text {
        return Ok(Error::data(format!("{place}: \"{}\" is not UTF-8", value.escape_ascii()))
            .with_help("save the file as UTF-8"));
    }
    let to = if column.is_declared { DataType::Text } else { infer::widened(column)? };
    let error = Error::data(format!(
        "{place}: expected {from}, found \"{}\"",
        String::from_utf8_lossy(&value)
    ))
    .with_help(format!(
        "to keep it as written, use read_csv('{path}', types = {{'{name}': '{to}'}})"
    ));
    Ok(if column.is_declared {
        error
    } else {
        error.with_lesson(LateType { file: input.entry.clone(), field: column.index, from, to })
    })
}

/// The file and line of a byte. Lines are counted only now, so reading need not keep track of them.
fn place(input: &Input, offset: u64) -> String {
    let (mut chunk, mut counts) = (vec![0; 64 * KIB], [0, 0]);
    for start in (0..offset).step_by(chunk.len()) {
        let chunk = &mut chunk[..(offset - start).min(64 * KIB as u64) as usize];
        if input.read_at(start, chunk).is_err() {
            return format!("{}, byte {offset}", input.entry.path);
        }
        counts
            .iter_mut()
            .zip(b"\n\r")
            .for_each(|(count, &line_end)| *count += memchr::memchr_iter(line_end, chunk).count());
    }
    format!("{}, line {}", input.entry.path, 1 + counts[0].max(counts[1]))
}
