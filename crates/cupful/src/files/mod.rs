//! Opens files as tables, and remembers what has been learned about them.

mod csv_options;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub(crate) use csv_options::delimiter_option;
use cupful_column::{Error, ErrorKind, Result, TimeUnit};
use cupful_csv::{CsvOptions, CsvTable, LateType, UnsettledWord};
use cupful_files::{FileEntry, Storage};
use cupful_json::{JsonTable, Unsurveyed};
use cupful_parquet::{NanosecondsFound, ParquetTable};
use cupful_pipeline::{Provided, Workers};
use cupful_plan::{Source, UnknownColumn};
use cupful_spill::Workspace;
use cupful_sql::{Options, Setting};
use parking_lot::Mutex;

use crate::Format;

/// The types of so many tables of a format are remembered, so that they are not inferred, or widened, again.
const REMEMBERED_TABLES: usize = 64;
/// Lists of files are outside the pool, so of tables with long ones only a query's worth are kept.
const REMEMBERED_FILES: usize = 4096;
const LEAST_REMEMBERED_TABLES: usize = 8;

pub(crate) struct Files {
    pub storage: Storage,
    /// Set once an INT96 timestamp has been seen to need them.
    reads_nanoseconds: AtomicBool,
    csv_tables: Mutex<VecDeque<(Vec<FileEntry>, Arc<CsvTable>)>>,
    json_tables: Mutex<VecDeque<Arc<JsonTable>>>,
    parquet_tables: Mutex<VecDeque<Arc<ParquetTable>>>,
}

/// Finds or opens a table, and makes it the most recent. The list is not locked while a file is read.
fn remember<T: Clone>(
    files: fn(&T) -> usize,
    known: &Mutex<VecDeque<T>>,
    is_same: impl Fn(&T) -> bool,
    open: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let found = known.lock().iter().find(|table| is_same(table)).cloned();
    let (table, mut known) = (found.map_or_else(open, Ok)?, known.lock());
    known.retain(|table| !is_same(table));
    known.push_front(table.clone());
    let mut total = 0;
    let fitting = known
        .iter()
        .take_while(|table| {
            total += files(table);
            total <= REMEMBERED_FILES
        })
        .count();
    known.truncate(fitting.clamp(LEAST_REMEMBERED_TABLES, REMEMBERED_TABLES));
    Ok(table)
}

impl Files {
    pub fn new(space: &Arc<Workspace>, workers: Arc<Workers>, base: std::path::PathBuf) -> Self {
        Self {
            storage: Storage::new(space, workers, base),
            reads_nanoseconds: AtomicBool::new(false),
            csv_tables: Mutex::default(),
            json_tables: Mutex::default(),
            parquet_tables: Mutex::default(),
        }
    }

    /// Takes in the lesson of an error, if it has one. Returns whether binding again will differ.
    pub fn learn(&self, space: &Arc<Workspace>, error: &Error) -> bool {
        let mut has_learned = error.lesson::<NanosecondsFound>().is_some()
            && !self.reads_nanoseconds.swap(true, Relaxed);
        if let Some(lesson) = error.lesson::<LateType>() {
            self.csv_tables.lock().iter_mut().for_each(|(_, table)| {
                has_learned |= Arc::make_mut(table).learn(space, &self.storage, lesson)
            });
        }
        if let Some(lesson) = error.lesson::<UnsettledWord>() {
            for (_, table) in self.csv_tables.lock().iter() {
                has_learned |= table.learn_word(space, &self.storage, lesson);
            }
        }
        if let Some(Unsurveyed(files)) = error.lesson() {
            for table in self
                .json_tables
                .lock()
                .iter_mut()
                .filter(|table| table.files == *files && !table.is_surveyed)
            {
                let surveyed = JsonTable::open(
                    &self.storage,
                    files.clone(),
                    table.partitioning.has_filename,
                    Some(&space.monitor.cancel),
                );
                has_learned |= surveyed.map(|surveyed| *table = Arc::new(surveyed)).is_ok();
            }
        }
        has_learned
    }

    /// Adds what the files that a query reads have to say about its error.
    pub fn explain(&self, error: Error, sources: &[Source]) -> Error {
        if error.lesson::<UnknownColumn>().is_some() {
            let is_read = |table: &&Arc<JsonTable>| {
                sources.contains(&Source::Provided(Provided(Arc::<JsonTable>::clone(table))))
            };
            let unsurveyed = self
                .json_tables
                .lock()
                .iter()
                .filter(is_read)
                .find(|table| !table.is_surveyed)
                .map(|table| Unsurveyed(table.files.clone()));
            return unsurveyed.into_iter().fold(error, Error::with_lesson);
        }
        let is_about_text = matches!(error.kind(), ErrorKind::Query | ErrorKind::Data)
            && ["VARCHAR", "convert"].iter().any(|word| error.message().contains(word));
        let tables = sources
            .iter()
            .filter_map(|source| if let Source::Csv(table) = source { Some(table) } else { None });
        let doubts: Vec<_> = tables
            .flat_map(|table| (0..table.fields.len()).filter_map(|field| table.doubt(field)))
            .take(3)
            .collect();
        if is_about_text && !doubts.is_empty() {
            error.with_help(doubts.join("\n      "))
        } else {
            error
        }
    }

    fn open_csv(
        &self,
        space: &Arc<Workspace>,
        files: Vec<FileEntry>,
        options: CsvOptions,
    ) -> Result<Source> {
        let open = || {
            Ok((
                files.clone(),
                Arc::new(CsvTable::open(space, &self.storage, files.clone(), &options)?),
            ))
        };
        remember(
            |(files, _)| files.len(),
            &self.csv_tables,
            |(same, table)| *same == files && table.options == options,
            open,
        )
        .map(|(_, table)| Source::Csv(table))
    }

    /// `format` is `None` if the paths' extension should decide it.
    pub fn open(
        &self,
        space: &Arc<Workspace>,
        paths: &[String],
        format: Option<&str>,
        mut options: Options,
    ) -> Result<Source> {
        let files =
            paths.iter().map(|path| self.storage.list(path)).collect::<Result<Vec<_>>>()?.concat();
        let format = format.map_or_else(|| Format::of_path(&files[0].path), str::parse)?;
        let always_on = ["hive_partitioning", "auto_detect"].into_iter().chain(
            matches!(format, Format::Parquet | Format::Json | Format::JsonLines)
                .then_some("union_by_name"),
        );
        options.take(&Vec::from_iter(always_on), "true", |setting| {
            (*setting == Setting::Value(true.into())).then_some(())
        })?;
        match format {
            Format::Parquet => {
                let unit = if self.reads_nanoseconds.load(Relaxed) {
                    TimeUnit::Nanosecond
                } else {
                    TimeUnit::Microsecond
                };
                let has_filename = options.flag(&["filename"])?.unwrap_or(false);
                options.finish("read_parquet")?;
                let is_same = |table: &Arc<ParquetTable>| {
                    table.partitioning.has_filename == has_filename
                        && table.int96_unit == unit
                        && table.files == files
                };
                let open = || {
                    let table = ParquetTable::open(
                        &self.storage,
                        files.clone(),
                        unit,
                        cupful_expr::coerce::common_type,
                    )?;
                    let partitioning = table.partitioning.with_filename(has_filename);
                    Ok(Arc::new(ParquetTable { partitioning, ..table }))
                };
                remember(|table| table.files.len(), &self.parquet_tables, is_same, open)
                    .map(Source::Parquet)
            }
            Format::Csv | Format::Tsv => {
                let given = csv_options::read(&mut options)?;
                options.finish("read_csv")?;
                self.open_csv(
                    space,
                    files,
                    CsvOptions {
                        delimiter: given.delimiter.or((format == Format::Tsv).then_some(b'\t')),
                        ..given
                    },
                )
            }
            Format::Json | Format::JsonLines => {
                let has_filename = options.flag(&["filename"])?.unwrap_or(false);
                let surveys = options
                    .take(&["sample_size"], "-1, for all rows", |setting| {
                        (*setting == Setting::Value((-1i64).into())).then_some(())
                    })?
                    .is_some();
                options.finish("read_json")?;
                let is_same = |table: &Arc<JsonTable>| {
                    table.files == files
                        && table.partitioning.has_filename == has_filename
                        && (table.is_surveyed || !surveys)
                };
                let open = || {
                    JsonTable::open(
                        &self.storage,
                        files.clone(),
                        has_filename,
                        surveys.then_some(&space.monitor.cancel),
                    )
                    .map(Arc::new)
                };
                Ok(Source::Provided(Provided(remember(
                    |table| table.files.len(),
                    &self.json_tables,
                    is_same,
                    open,
                )?)))
            }
            #[cfg(feature = "arrow")]
            Format::Arrow | Format::ArrowStream => {
                options.finish("read_arrow")?;
                Ok(Source::Provided(Provided(Arc::new(cupful_arrow::IpcTable::open(
                    &self.storage,
                    files,
                )?))))
            }
            #[cfg(feature = "xlsx")]
            Format::Excel => {
                let (wanted, given) = (
                    options.take(
                        &["sheet"],
                        "a name, a list of names or '*'",
                        Setting::as_texts,
                    )?,
                    csv_options::read(&mut options)?,
                );
                options.finish("read_xlsx")?;
                let sheets = files
                    .iter()
                    .map(|file| {
                        cupful_xlsx::sheets(&self.storage, file, wanted.as_deref(), &|| {
                            space.monitor.cancel.check()
                        })
                    })
                    .collect::<Result<Vec<_>>>()?;
                let (delimiter, quote, decimal_separator) = (Some(b','), Some(b'"'), Some(b'.'));
                self.open_csv(
                    space,
                    sheets.concat(),
                    CsvOptions {
                        delimiter,
                        quote,
                        decimal_separator,
                        escape: None,
                        encoding: None,
                        thousands: None,
                        quoted_is_text: true,
                        ..given
                    },
                )
            }
            Format::Markdown => Err(Error::unsupported("reading Markdown")),
            #[cfg(not(all(feature = "arrow", feature = "xlsx")))]
            _ => Err(format.left_out()),
        }
    }
}
