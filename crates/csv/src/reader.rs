//! Scans a table: converts the fields that are asked for, block by block.

use std::cell::LazyCell;
use std::sync::Arc;

use cupful_column::{Batch, Buffer, DataType, Error, MIB, Result, Value, Vector, parse};
use cupful_files::Storage;
use cupful_pipeline::{Context, Morsels, Needs, Picker, Pipeline, Reader, ScanRequest, Source};

use crate::block::unescaped;
use crate::blocks::{Feed, Indexed, Indexer};
use crate::convert::{Column, Failure, Rules};
use crate::{CsvTable, LateType};

pub(crate) const ENCODING_HELP: &str =
    "give read_csv the file's encoding, such as encoding = 'windows-1252'";

pub fn scan(
    context: &Context,
    storage: &Storage,
    table: Arc<CsvTable>,
    request: ScanRequest,
) -> Result<Pipeline> {
    // Text would compare with a date without complaint, and wrongly.
    let is_date = |bound: &std::ops::Bound<Value>| matches!(bound, std::ops::Bound::Included(Value::Text(text)) | std::ops::Bound::Excluded(Value::Text(text)) if parse::moment(text.as_bytes()).is_some());
    if let Some(doubt) = request
        .hints
        .iter()
        .filter(|hint| hint.image.is_none() && hint.ranges.iter().flatten().any(is_date))
        .find_map(|hint| table.doubt(hint.field))
    {
        return Err(Error::query("a column of text is compared with a date").with_help(doubt));
    }
    let row_bytes = request
        .all_fields()
        .iter()
        .filter_map(|&field| table.fields.get(field))
        .map(|field| field.data_type.width())
        .sum();
    let reports = table.options.ignore_errors
        && context.rejects.claim(
            context,
            Arc::as_ptr(&table).addr(),
            table.options.rejects_table.as_deref(),
        );
    let feed = Feed::new(context, storage, table.clone(), row_bytes);
    let shared = Arc::new(Shared {
        context: context.clone(),
        storage: storage.clone(),
        rules: Rules::new(&table.options)?,
        table,
        request,
        feed,
        reports,
    });
    let files = &shared.table.files;
    if files.iter().all(|file| !file.is_plain)
        && let Some(stream_bytes) = storage
            .unshared_stream_bytes(files.iter().map(|file| &file.entry), context.threads())?
    {
        let (files, needs) =
            (Vec::from_iter(0..files.len()), Needs::fixed(shared.least_bytes() + stream_bytes));
        return Ok(Pipeline::from_items(files, needs, move |_| {
            CsvReader::new(&shared).map(FileReader)
        }));
    }
    Ok(Pipeline::new(CsvSource(shared)))
}

struct Shared {
    context: Context,
    storage: Storage,
    table: Arc<CsvTable>,
    rules: Rules,
    request: ScanRequest,
    feed: Arc<Feed>,
    /// Whether this scan reports the rows that it skips.
    reports: bool,
}

struct CsvSource(Arc<Shared>);

impl Source for CsvSource {
    fn needs(&self) -> Needs {
        Needs::fixed(self.0.least_bytes())
    }

    fn max_readers(&self) -> usize {
        self.0.feed.most_blocks()
    }

    fn is_counted(&self) -> bool {
        self.0.request.is_whole() && !self.0.table.options.ignore_errors
    }

    fn reader(&self, _: usize) -> Result<Box<dyn Reader>> {
        Ok(Box::new(CsvReader::new(&self.0)?))
    }
}

struct CsvReader {
    shared: Arc<Shared>,
    indexer: Indexer,
    picker: Picker,
    claimed: Option<Indexed>,
}

impl CsvReader {
    fn new(shared: &Arc<Shared>) -> Result<Self> {
        Ok(Self {
            picker: shared.request.picker(&shared.context.pool)?,
            indexer: Indexer::new(shared.feed.clone()),
            shared: shared.clone(),
            claimed: None,
        })
    }
}

/// Reads a whole file as one morsel.
struct FileReader(CsvReader);

impl Morsels<usize> for FileReader {
    fn start(&mut self, file: usize) -> Result<()> {
        self.0.indexer = Indexer::new(self.0.shared.feed.of_file(file));
        Ok(())
    }

    fn next_batch(&mut self) -> Result<Option<Batch>> {
        while self.0.next_morsel()?.is_some() {
            if let Some(batch) = self.0.next_batch()? {
                return Ok(Some(batch));
            }
            self.0.shared.context.cancel.check()?;
        }
        Ok(None)
    }
}

impl Reader for CsvReader {
    fn next_morsel(&mut self) -> Result<Option<u64>> {
        let shared = &self.shared;
        self.claimed = self
            .indexer
            .next(&mut |file, line, problem, text| shared.reject(file, line, problem, text))?;
        Ok(self.claimed.as_ref().map(|claimed| claimed.number))
    }

    fn morsel_rows(&mut self) -> Result<u64> {
        Ok(self.claimed.as_ref().map_or(0, |claimed| claimed.block.rows() as u64))
    }

    fn next_batch(&mut self) -> Result<Option<Batch>> {
        let Some(indexed) = self.claimed.take().filter(|claimed| claimed.block.rows() > 0) else {
            return Ok(None);
        };
        let (shared, block) = (&*self.shared, &indexed.block);
        let (pool, table) = (&shared.context.pool, &shared.table);
        let used = block.ends[0] as usize + 1..block.ends[block.ends.len() - 1] as usize;
        let is_utf8 = LazyCell::new(|| simdutf8::basic::from_utf8(&block.bytes[used]).is_ok());
        let kept = table.options.ignore_errors.then(|| shared.sound_rows(&indexed)).transpose()?;
        let count = kept.as_ref().map_or(block.rows(), |kept| kept.len());
        let batch = self.picker.pick(count, |field, selected| {
            let among_kept = kept
                .as_ref()
                .zip(selected)
                .map(|(kept, selected)| {
                    Buffer::collect(pool, selected.iter().map(|&row| kept[row as usize]))
                })
                .transpose()?;
            let rows = among_kept.as_deref().or(selected).or(kept.as_deref());
            let count = rows.map_or(count, <[u32]>::len);
            if let Some(index) = field.checked_sub(table.fields.len()) {
                return table.partitioning.vector(indexed.text.path(), index, count);
            }
            let Some(column) = shared.column(&indexed, field, rows) else {
                return Vector::nulls(table.fields[field].data_type, count);
            };
            let is_null_word = |word| table.is_null_word(&shared.context, &shared.storage, word);
            match (Column {
                is_checked: column.reading.data_type == DataType::Text && *is_utf8,
                is_null_word: &is_null_word,
                ..column
            })
            .convert()
            {
                Ok(array) => Ok(Vector::Flat(array)),
                Err(Failure::Other(error)) => Err(error),
                Err(Failure::Misfit(row)) => Err(shared.misfit(&indexed, field, column, row)?),
            }
        })?;
        self.indexer.recycle(indexed.block);
        Ok(Some(batch))
    }
}

impl Shared {
    fn least_bytes(&self) -> usize {
        MIB.max(4 * self.feed.block_bytes)
    }

    /// `None` if the block's file lacks the field.
    fn column<'a>(
        &'a self,
        indexed: &'a Indexed,
        field: usize,
        rows: Option<&'a [u32]>,
    ) -> Option<Column<'a>> {
        let (place, readings) =
            (self.table.files[indexed.file].place(field)?, &self.table.readings[field]);
        let text = Column::new(
            &self.context.pool,
            &indexed.block,
            self.table.dialect.quote,
            place,
            &self.rules,
        );
        Some(Column {
            rows,
            reading: readings.current().unwrap_or(text.reading),
            is_declared: readings.is_declared,
            ..text
        })
    }

    fn problem(&self, field: usize, column: Column<'_>, row: usize) -> String {
        let value: Vec<u8> =
            unescaped(column.block.field(row, column.index), column.quote).take(100).collect();
        format!(
            "column \"{}\": {}",
            self.table.fields[field].name,
            match column.reading.data_type {
                DataType::Text => format!("\"{}\" is not UTF-8", value.escape_ascii()),
                expected =>
                    format!("expected {expected}, found \"{}\"", String::from_utf8_lossy(&value)),
            }
        )
    }

    fn misfit(
        &self,
        indexed: &Indexed,
        field: usize,
        column: Column<'_>,
        row: usize,
    ) -> Result<Error> {
        let error = Error::data(format!(
            "{}, {}",
            indexed.text.place(indexed.block.file_offset(row)),
            self.problem(field, column, row)
        ));
        if column.reading.data_type == DataType::Text {
            return Ok(error.with_help(ENCODING_HELP));
        }
        let (before, mut after) =
            (self.table.readings[field].clone(), self.table.readings[field].clone());
        after.narrow(column)?;
        let to = after
            .current()
            .filter(|_| !before.is_declared)
            .map_or(DataType::Text, |reading| reading.data_type);
        let (path, name) = (indexed.text.path(), &self.table.fields[field].name);
        let call = if self.table.options.quoted_is_text {
            "read_xlsx(...".into()
        } else {
            format!("read_csv('{path}'")
        };
        let error = error
            .with_help(format!("to keep it as written, use {call}, types = {{'{name}': '{to}'}})"));
        Ok(if after.left == before.left {
            error
        } else {
            error.with_lesson(LateType {
                file: self.table.files[indexed.file].entry.clone(),
                field,
                before,
                after,
            })
        })
    }

    /// The rows in which every field fits, whether or not the query reads it, so that all queries skip the same rows.
    fn sound_rows(&self, indexed: &Indexed) -> Result<Buffer<u32>> {
        let (block, pool) = (&indexed.block, &self.context.pool);
        let (mut kept, mut bad) = (Buffer::collect(pool, 0..block.rows() as u32)?, Vec::new());
        for field in 0..self.table.fields.len() {
            let (mut start, before) = (0, bad.len());
            while let Some(column) = self.column(indexed, field, Some(&kept[start..]))
                && let Err(failure) = column.convert()
            {
                let row = match failure {
                    Failure::Misfit(row) => row,
                    Failure::Other(error) => return Err(error),
                };
                let (alone, mut wider) = (
                    Column { rows: Some(&[row as u32]), ..column },
                    self.table.readings[field].clone(),
                );
                wider.narrow(alone)?;
                if wider.current().is_some_and(|reading| reading != column.reading) {
                    return Err(self.misfit(indexed, field, alone, row)?);
                }
                bad.push((row as u32, field as u32));
                start = kept.partition_point(|&earlier| earlier as usize <= row);
            }
            if bad.len() > before {
                let mut dropped = bad[before..].iter().map(|(row, _)| row).peekable();
                let mut rest = Buffer::with_capacity(pool, kept.len())?;
                kept.iter()
                    .filter(|row| dropped.next_if_eq(row).is_none())
                    .try_for_each(|&row| rest.push(row))?;
                kept = rest;
            }
        }
        for (row, field) in bad.into_iter().map(|(row, field)| (row as usize, field as usize)) {
            let problem = self
                .column(indexed, field, None)
                .map_or(String::new(), |column| self.problem(field, column, row));
            self.reject(indexed.file, block.line(row), problem, block.row_text(row))?;
        }
        Ok(kept)
    }

    fn reject(&self, file: usize, line: u64, problem: String, text: &[u8]) -> Result<()> {
        let text = || {
            std::str::from_utf8(text.trim_ascii_end())
                .map_or_else(|_| text.trim_ascii_end().escape_ascii().to_string(), String::from)
        };
        let row = || {
            vec![
                self.table.files[file].entry.path.clone().into(),
                line.into(),
                problem.into(),
                text().into(),
            ]
        };
        if self.reports {
            self.context.rejects.add(
                &self.context,
                self.table.options.rejects_table.as_deref(),
                row,
            )
        } else {
            Ok(())
        }
    }
}
