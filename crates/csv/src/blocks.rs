//! Cuts a table's files into blocks, and finds the rows in them on several threads.
//!
//! A thread guesses that its block's first line break ends a row, and indexes from there at once.
//! The block before then hands over its unfinished last row. If that and the skipped bytes make
//! exactly one row, the guess was right; if not, the block is indexed again from the true start.

use std::sync::Arc;

use cupful_column::{Buffer, Error, ErrorKind, KIB, Result};
use cupful_files::{Storage, TextFile, TextStream};
use cupful_spill::Workspace;
use parking_lot::{Condvar, Mutex};

use crate::CsvTable;
use crate::block::{Block, PADDING_BYTES};
use crate::irregular::Records;
use crate::split::split;

/// Left free before a block, for the start of the row that runs into it.
const HEADROOM_BYTES: usize = 4 * KIB;
const BYTES_PER_BATCH_ROW: usize = 60;

/// Is told of each row that is skipped: its file, its line, the problem, and its text.
pub(crate) type Reject<'a> = dyn FnMut(usize, u64, String, &[u8]) -> Result<()> + 'a;

pub(crate) struct Feed {
    space: Arc<Workspace>,
    storage: Storage,
    table: Arc<CsvTable>,
    pub block_bytes: usize,
    /// The first file that is not to be read.
    end_file: usize,
    position: Mutex<Position>,
    handover: Mutex<Handover>,
    handed: Condvar,
}

struct Position {
    next_file: usize,
    next_block: u64,
    /// With the offset in its text, and a stream unless it can be read in any order.
    open: Option<(Arc<TextFile>, u64, Option<TextStream>)>,
}

/// The unfinished row that runs into `block`, or the error that stopped an earlier one.
struct Handover {
    block: u64,
    tail: Result<Tail>,
}

struct Tail {
    bytes: Buffer<u8>,
    /// Kept only if rows may be skipped. Zero at the start of a file.
    line: u64,
}

/// A block as it was read, after its headroom.
struct Raw {
    file: usize,
    text: Arc<TextFile>,
    bytes: Buffer<u8>,
    offset: u64,
    end: usize,
    is_last: bool,
}

pub(crate) struct Indexed {
    pub number: u64,
    pub file: usize,
    pub text: Arc<TextFile>,
    pub block: Block,
}

impl Feed {
    /// `row_bytes` is what a row takes once it is converted. Short fields grow, so a block of them is kept smaller.
    pub fn new(
        space: &Arc<Workspace>,
        storage: &Storage,
        table: Arc<CsvTable>,
        row_bytes: usize,
    ) -> Arc<Self> {
        let file_row_bytes =
            table.sizes().map(|(_, bytes)| bytes).sum::<u64>() / table.estimated_rows.max(1);
        // Each block is a request, and those to a remote store are slow.
        let scale = if cupful_files::is_remote(&table.files[0].entry.path) { 4 } else { 1 };
        let most_rows =
            (4 * space.tuning.batch_bytes / row_bytes.max(1)).clamp(1, 4 * space.tuning.batch_rows);
        let block_bytes = (space.tuning.batch_rows * BYTES_PER_BATCH_ROW)
            .min(most_rows.saturating_mul(file_row_bytes.max(2) as usize))
            * scale;
        Self::of_files(space, storage, &table, 0..table.files.len(), block_bytes)
    }

    /// A feed of one of the files, apart from this one.
    pub fn of_file(&self, file: usize) -> Arc<Self> {
        Self::of_files(&self.space, &self.storage, &self.table, file..file + 1, self.block_bytes)
    }

    fn of_files(
        space: &Arc<Workspace>,
        storage: &Storage,
        table: &Arc<CsvTable>,
        files: std::ops::Range<usize>,
        block_bytes: usize,
    ) -> Arc<Self> {
        let tail = Ok(Tail { bytes: Buffer::new(&space.pool), line: 0 });
        Arc::new(Self {
            space: space.clone(),
            storage: storage.clone(),
            table: table.clone(),
            block_bytes,
            end_file: files.end,
            position: Mutex::new(Position { next_file: files.start, next_block: 0, open: None }),
            handover: Mutex::new(Handover { block: 0, tail }),
            handed: Condvar::new(),
        })
    }

    /// For a look through the table on this thread.
    pub fn survey(space: &Arc<Workspace>, storage: &Storage, table: &CsvTable) -> Indexer {
        Indexer::new(Self::new(space, storage, Arc::new(table.clone()), 0))
    }

    pub fn most_blocks(&self) -> usize {
        let text_bytes =
            self.table.sizes().map(|(file, bytes)| if file.is_plain { bytes } else { bytes * 16 });
        text_bytes.map(|bytes| (bytes as usize).div_ceil(self.block_bytes)).sum()
    }

    /// The next block's number, and the block, which still has to be read if its file is plain.
    fn claim(&self) -> Result<Option<(u64, Raw)>> {
        let position = &mut *self.position.lock();
        // After a failure the other threads find the end.
        let next_file = std::mem::replace(&mut position.next_file, usize::MAX);
        let (file, (text, offset, mut stream)) = match (
            position.open.take(),
            self.table.span(next_file).filter(|_| next_file < self.end_file),
        ) {
            (Some(open), _) => (next_file - 1, open),
            (None, Some(span)) => {
                let file = &self.table.files[next_file];
                let text =
                    self.storage.open_text(&file.entry, self.table.options.encoding.as_deref())?;
                let mut stream = (!file.is_plain).then(|| text.stream()).transpose()?;
                stream.iter_mut().try_for_each(|stream| {
                    stream
                        .fill(&mut Buffer::scratch(&self.space.pool, file.start as usize)?)
                        .map(drop)
                })?;
                (next_file, (Arc::new(text), span.start, stream))
            }
            (None, None) => return Ok(None),
        };
        let end = self.table.span(file).filter(|_| stream.is_none());
        let left = end.map_or(u64::MAX, |span| span.end.saturating_sub(offset));
        let mut count = left.min(self.block_bytes as u64) as usize;
        let mut bytes = Buffer::scratch(&self.space.pool, HEADROOM_BYTES + count + PADDING_BYTES)?;
        if let Some(stream) = &mut stream {
            count = stream.fill(&mut bytes[HEADROOM_BYTES..][..count])?;
        }
        let is_last = count < self.block_bytes || count as u64 == left;
        *position = Position {
            next_file: file + 1,
            next_block: position.next_block + 1,
            open: (!is_last).then(|| (text.clone(), offset + count as u64, stream)),
        };
        Ok(Some((
            position.next_block - 1,
            Raw { file, text, bytes, offset, end: HEADROOM_BYTES + count, is_last },
        )))
    }
}

/// Passes a block's turn on even if its thread panics, since the next block's thread is waiting.
struct Turn<'a> {
    feed: &'a Feed,
    block: u64,
    tail: Option<Result<Tail>>,
}

impl Turn<'_> {
    fn wait(&self) -> parking_lot::MutexGuard<'_, Handover> {
        let mut handover = self.feed.handover.lock();
        self.feed.handed.wait_while(&mut handover, |handover| handover.block != self.block);
        handover
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let tail =
            self.tail.take().unwrap_or_else(|| Err(Error::internal("a block was abandoned")));
        *self.wait() = Handover { block: self.block + 1, tail };
        self.feed.handed.notify_all();
    }
}

/// One thread's way through a feed.
pub(crate) struct Indexer {
    feed: Arc<Feed>,
    spare_ends: Buffer<u32>,
}

impl Indexer {
    pub fn new(feed: Arc<Feed>) -> Self {
        Self { spare_ends: Buffer::new(&feed.space.pool), feed }
    }

    pub fn recycle(&mut self, block: Block) {
        self.spare_ends = block.ends;
    }

    pub fn next(&mut self, reject: &mut Reject<'_>) -> Result<Option<Indexed>> {
        let feed = self.feed.clone();
        let Some((number, raw)) = feed.claim()? else { return Ok(None) };
        let (mut turn, file, text) =
            (Turn { feed: &feed, block: number, tail: None }, raw.file, raw.text.clone());
        let (block, tail) = self
            .index(raw, &turn, reject)
            .inspect_err(|error| turn.tail = Some(Err(error.clone())))?;
        turn.tail = Some(Ok(tail));
        Ok(Some(Indexed { number, file, text, block }))
    }

    /// The next block and its file. A malformed one ends the survey, and is left for a query to meet.
    pub fn next_sound(&mut self) -> Result<Option<(usize, Block)>> {
        self.feed.space.cancel.check()?;
        match self.next(&mut |_, _, _, _| Ok(())) {
            Err(error) if error.kind() == ErrorKind::Data => Ok(None),
            next => Ok(next?.map(|indexed| (indexed.file, indexed.block))),
        }
    }

    /// The block's whole rows, and its unfinished last one.
    fn index(
        &mut self,
        mut raw: Raw,
        turn: &Turn<'_>,
        reject: &mut Reject<'_>,
    ) -> Result<(Block, Tail)> {
        let (pool, table, mut ends) =
            (&turn.feed.space.pool, &turn.feed.table, self.spare_ends.take());
        let (dialect, columns) = (table.dialect, table.files[raw.file].width);
        if table.files[raw.file].is_plain {
            raw.text.input.read_at(raw.offset, &mut raw.bytes[HEADROOM_BYTES..raw.end])?;
        }
        let guess = memchr::memchr(b'\n', &raw.bytes[HEADROOM_BYTES..raw.end])
            .map_or(raw.end, |at| HEADROOM_BYTES + at + 1);
        ends.resize_scratch(1 + columns)?;
        let rest = split(&raw.bytes, guess..raw.end, dialect, columns, &mut ends)?
            .filter(|rest| !raw.is_last || rest.end == raw.end);
        let (tail, line) = turn
            .wait()
            .tail
            .as_mut()
            .map(|tail| (tail.bytes.take(), tail.line))
            .map_err(|error| error.clone())?;
        let (first_line, is_last) = (line.max(table.files[raw.file].first_line), raw.is_last);
        let finish = |mut block: Block, used: &[u8], tail: &[u8]| {
            block.first_line = first_line;
            let line = if table.options.ignore_errors && !is_last {
                first_line + memchr::memchr_iter(b'\n', used).count() as u64
            } else {
                0
            };
            Ok((block, Tail { bytes: Buffer::copied(pool, tail)?, line }))
        };
        if let Some((rest, start)) =
            rest.zip(HEADROOM_BYTES.checked_sub(tail.len()).filter(|&start| start > 0))
        {
            raw.bytes[start..HEADROOM_BYTES].copy_from_slice(&tail);
            let mut first = Buffer::filled(pool, 1, start as u32 - 1)?;
            if let Some(row) = split(&raw.bytes, start..guess, dialect, columns, &mut first)?
                .filter(|row| row.end == guess && first.len() == 1 + columns)
            {
                ends[..=columns].copy_from_slice(&first);
                let bytes = raw.bytes.freeze();
                let block = Block::regular(
                    bytes.clone(),
                    ends,
                    columns,
                    rest.has_returns || row.has_returns,
                    raw.offset as i64 - HEADROOM_BYTES as i64,
                );
                return finish(block, &bytes[start..rest.end], &bytes[rest.end..raw.end]);
            }
        }
        let (start, fresh) = (raw.offset - tail.len() as u64, &raw.bytes[HEADROOM_BYTES..raw.end]);
        if tail.len() > pool.max_row_bytes() {
            let help = "look for a quote that is never closed; otherwise raise the budget to 16 times the longest row";
            return Err(Error::needs_budget("this row", tail.len() * 32)
                .at(raw.text.place(start))
                .with_help(help));
        }
        let mut bytes = Buffer::with_capacity(pool, 1 + tail.len() + fresh.len() + PADDING_BYTES)?;
        [&b"\n"[..], &tail, fresh, &[0; PADDING_BYTES]]
            .iter()
            .try_for_each(|part| bytes.extend_from_slice(part))?;
        drop(tail);
        let (end, bytes) = (bytes.len() - PADDING_BYTES, bytes.freeze());
        ends.clear();
        ends.push(0)?;
        if let Some(rows) = split(&bytes, 1..end, dialect, columns, &mut ends)?
            .filter(|rows| !is_last || rows.end == end)
        {
            return finish(
                Block::regular(bytes.clone(), ends, columns, rows.has_returns, start as i64 - 1),
                &bytes[1..rows.end],
                &bytes[rows.end..end],
            );
        }
        let (input, mut counted) = (bytes.slice(1..end), (0, first_line));
        let mut bad_row = |row: std::ops::Range<usize>, problem: String| {
            if !table.options.ignore_errors {
                let help = "skip = n passes over a title, delim sets the delimiter, null_padding = true fills short rows, and ignore_errors = true skips bad ones";
                return Err(Error::data(problem)
                    .at(raw.text.place(start + row.start as u64))
                    .with_help(help));
            }
            counted = (
                row.start,
                counted.1 + memchr::memchr_iter(b'\n', &input[counted.0..row.start]).count() as u64,
            );
            reject(raw.file, counted.1, problem, &input[row])
        };
        let (mut block, used) = Records::new(pool, &input, dialect, is_last).into_block(
            columns,
            start as i64,
            table.options.null_padding,
            &mut bad_row,
        )?;
        block.written = input.clone();
        finish(block, &input[..used], &input[used..])
    }
}
