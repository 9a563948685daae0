//! Works out a file's delimiter, header and column types from its start.
//!
//! A type is inferred by converting with it, so inference and reading cannot disagree. A later
//! value that does not fit is reported as a lesson, and the column is widened.

use cupful_column::{DataType, Error, Field, KIB, Pool, Result, TimeUnit};
use cupful_files::hive::Partitioning;
use cupful_files::{FileEntry, Input, Storage};

use crate::block::{Block, unescaped};
use crate::convert::{Column, Failure};
use crate::irregular::Records;
use crate::{CsvOptions, CsvTable, Dialect};

const SAMPLE_BYTES: usize = 64 * KIB;
const DIALECT_ROWS: usize = 20;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// The types to try, in order, for a column that may be of `data_type` or something wider.
fn candidates(data_type: DataType) -> &'static [DataType] {
    use DataType::*;
    const NANOS: DataType = Timestamp { unit: TimeUnit::Nanosecond, zoned: false };
    const ALL: &[DataType] =
        &[Boolean, Int64, Float64, Time, Date, DataType::TIMESTAMP, NANOS, DataType::TIMESTAMP_TZ];
    match data_type {
        Null => ALL,
        Int64 => &ALL[1..3],
        Date => &ALL[4..],
        DataType::TIMESTAMP => &ALL[5..],
        _ => &[],
    }
}

/// The narrowest type, from `data_type` on, that holds the column.
pub(crate) fn widened(column: &Column<'_>) -> Result<DataType> {
    for &data_type in candidates(column.data_type) {
        match (Column { data_type, ..*column }).convert(|| true) {
            Ok(array) if array.validity().count_valid(array.len()) == 0 => {
                return Ok(column.data_type);
            }
            Ok(_) => return Ok(data_type),
            Err(Failure::Misfit(_)) => {}
            Err(Failure::Other(error)) => return Err(error),
        }
    }
    Ok(DataType::Text)
}

/// The first rows of a file.
struct Sample {
    dialect: Dialect,
    /// As far as they have as many fields as the first.
    rows: Block,
    first_row: u64,
    second_row: u64,
    bytes: usize,
}

impl Sample {
    fn read(
        pool: &Pool,
        input: &Input,
        delimiter: Option<u8>,
        mut max_bytes: usize,
    ) -> Result<Self> {
        loop {
            let bytes = input.read(pool, 0, max_bytes)?;
            let is_last = bytes.len() as u64 == input.entry.bytes;
            if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") {
                return Err(Error::data(format!("{}: the file is UTF-16", input.entry.path))
                    .with_help("save it as UTF-8"));
            }
            let skipped =
                if bytes.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
            let text = &bytes[skipped..];
            let dialect = delimiter.map_or_else(
                || sniff(pool, text, is_last),
                |delimiter| Ok(Dialect { delimiter, ..Dialect::default() }),
            )?;
            let mut records = Records::new(pool, text, dialect, is_last);
            if let Some((start, columns)) = records.next(false)? {
                let (first_row, second_row, mut rows) =
                    ((skipped + start) as u64, (skipped + records.position) as u64, 1);
                while records.next(columns == 1)?.is_some_and(|(_, fields)| fields == columns) {
                    rows += 1;
                }
                records.ends.truncate(1 + rows * columns);
                return Ok(Self {
                    dialect,
                    bytes: records.position,
                    rows: records.finish(columns, 0)?,
                    first_row,
                    second_row,
                });
            }
            if is_last {
                let problem = if text.trim_ascii().is_empty() {
                    "the file is empty"
                } else {
                    "a quote opens in the first row and never closes"
                };
                return Err(Error::data(format!("{}: {problem}", input.entry.path)));
            }
            if max_bytes > pool.max_row_bytes() {
                return Err(Error::needs_budget(
                    format_args!("the first row of {}", input.entry.path),
                    max_bytes * 64,
                ));
            }
            max_bytes *= 2;
        }
    }

    fn first_row(&self) -> Vec<Vec<u8>> {
        (0..self.rows.columns)
            .map(|column| unescaped(self.rows.field(0, column), self.dialect.quote).collect())
            .collect()
    }

    /// The type of each column in these rows, or `Null` where they are all null.
    fn types(&self, pool: &Pool, rows: std::ops::Range<usize>) -> Result<Vec<DataType>> {
        let rows = cupful_column::Buffer::collect(pool, rows.map(|row| row as u32))?;
        let column = |index| Column {
            pool,
            block: &self.rows,
            quote: self.dialect.quote,
            index,
            rows: Some(&rows),
            data_type: DataType::Null,
            is_declared: false,
        };
        (0..self.rows.columns).map(|index| widened(&column(index))).collect()
    }
}

/// The delimiter that splits the first row, and the most rows after it into as many fields.
fn sniff(pool: &Pool, text: &[u8], is_last: bool) -> Result<Dialect> {
    let mut best = ((0, 1), Dialect::default());
    for delimiter in *b",\t;|" {
        let dialect = Dialect { delimiter, ..Dialect::default() };
        let (mut records, mut agreeing) = (Records::new(pool, text, dialect, is_last), 0);
        let columns = records.next(false)?.map_or(1, |(_, fields)| fields);
        for _ in (0..DIALECT_ROWS).take_while(|_| columns > 1) {
            agreeing +=
                usize::from(records.next(false)?.is_some_and(|(_, fields)| fields == columns));
        }
        if (agreeing, columns) > best.0 {
            best = ((agreeing, columns), dialect);
        }
    }
    Ok(best.1)
}

impl CsvTable {
    pub fn open(storage: &Storage, files: Vec<FileEntry>, options: &CsvOptions) -> Result<Self> {
        let (pool, input) = (&storage.pool, storage.open(&files[0])?);
        let mut sample = Sample::read(pool, &input, options.delimiter, SAMPLE_BYTES)?;
        let mut types = sample.types(pool, 1..sample.rows.rows())?;
        if types.contains(&DataType::Null) && input.entry.bytes > SAMPLE_BYTES as u64 {
            sample = Sample::read(pool, &input, Some(sample.dialect.delimiter), 16 * SAMPLE_BYTES)?;
            types = sample.types(pool, 1..sample.rows.rows())?;
        }
        // The first row is data only if it reads as the typed columns do, and there are some.
        let with_first = sample.types(pool, 0..sample.rows.rows().min(DIALECT_ROWS))?;
        let typed = || {
            (0..types.len())
                .filter(|&index| !matches!(types[index], DataType::Text | DataType::Null))
        };
        let looks_like_data = typed().any(|index| !sample.rows.field(0, index).is_empty())
            && typed().all(|index| with_first[index] != DataType::Text);
        let (has_header, header) = (options.header.unwrap_or(!looks_like_data), sample.first_row());
        if !has_header {
            types = sample.types(pool, 0..sample.rows.rows())?;
        }
        let (mut fields, mut declared) = (
            name_fields(&files[0], has_header.then_some(&header), &types)?,
            vec![false; types.len()],
        );
        fields
            .iter_mut()
            .filter(|field| options.all_text || field.data_type == DataType::Null)
            .for_each(|field| field.data_type = DataType::Text);
        for given in &options.types {
            let index =
                fields.iter().position(|field| field.name.eq_ignore_ascii_case(&given.name));
            let index = index.ok_or_else(|| {
                Error::query(format!("{} has no column named \"{}\"", files[0].path, given.name))
            })?;
            (fields[index].data_type, declared[index]) = (given.data_type, true);
        }
        let estimated_rows = files.iter().map(|file| file.bytes).sum::<u64>()
            * sample.rows.rows() as u64
            / sample.bytes.max(1) as u64;
        let data_start =
            |sample: &Sample| if has_header { sample.second_row } else { sample.first_row };
        let mut located = vec![(files[0].clone(), data_start(&sample))];
        for file in files[1..].iter().filter(|file| file.bytes > 0) {
            let other =
                Sample::read(pool, &storage.open(file)?, Some(sample.dialect.delimiter), KIB)?;
            if has_header && other.first_row() != header {
                return Err(Error::data(format!(
                    "{}: the header differs from that of {}",
                    file.path, files[0].path
                )));
            }
            located.push((file.clone(), data_start(&other)));
        }
        let partitioning = Partitioning::of(files.iter().map(|file| &file.path[..]), &fields);
        Ok(Self {
            files: located,
            partitioning,
            dialect: sample.dialect,
            fields,
            declared,
            estimated_rows,
        })
    }
}

/// Names are trimmed, blank ones are numbered, and repeats get a suffix.
fn name_fields(
    file: &FileEntry,
    header: Option<&Vec<Vec<u8>>>,
    types: &[DataType],
) -> Result<Vec<Field>> {
    let mut namer = cupful_column::Namer::default();
    let field = |(index, &data_type): (usize, &DataType)| {
        let written = header.map_or(Ok(""), |header| std::str::from_utf8(&header[index]));
        let written = written.map_err(|_| {
            Error::data(format!("{}, line 1: the header is not UTF-8", file.path))
                .with_help("save the file as UTF-8")
        })?;
        let base = if written.trim().is_empty() {
            format!("column{index}")
        } else {
            written.trim().into()
        };
        Ok(Field::new(namer.distinct(&base), data_type))
    };
    types.iter().enumerate().map(field).collect()
}
