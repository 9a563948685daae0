//! Writes a query's result. Rows are encoded by all threads, and reach the output in order.

mod files;
mod groups;
mod markdown;
mod shares;
mod text;

use std::io::Write;
use std::time::{Duration, Instant};

use cupful_column::{DataType, Error, Result, Value};
use cupful_csv::Dialect;
use cupful_parquet::Compression;
use cupful_pipeline::{Pipeline, Spool};
use cupful_plan::{Named, Node, Order};
use cupful_sql::{Options, Setting};

use self::files::{Destination, Files};
use self::groups::GroupSink;
pub(crate) use self::shares::Share;
use self::text::Text;
use crate::cluster::Job;
use crate::files::delimiter_option;
use crate::query::Attempt;
use crate::{Format, Query};

const HELD_BYTES: usize = 128 << 10;
const HELD_TIME: Duration = Duration::from_secs(1);

/// How rows become bytes.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
enum Encoding {
    Text(Text),
    Parquet(Compression),
}

#[derive(Clone, Copy)]
enum Layout {
    /// What can be cut into groups of rows, and so into files.
    Groups(Encoding),
    #[cfg(feature = "arrow")]
    Arrow { is_file: bool },
}

/// How a result is split into files.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
struct Split {
    chunks: Option<u64>,
    rows_per_file: Option<u64>,
    file_bytes: Option<u64>,
    partition_by: Vec<String>,
    row_group_rows: Option<u64>,
}

impl Layout {
    fn new(format: Format, options: &mut Options) -> Result<Self> {
        Ok(Self::Groups(Encoding::Text(match format {
            Format::Parquet => {
                let compression = options.take(
                    &["compression", "codec"],
                    "snappy, zstd or uncompressed",
                    |setting| match &setting.as_text()?.to_lowercase()[..] {
                        "snappy" => Some(Compression::Snappy),
                        "zstd" => Some(Compression::Zstd),
                        "uncompressed" | "none" => Some(Compression::None),
                        _ => None,
                    },
                );
                return Ok(Self::Groups(Encoding::Parquet(compression?.unwrap_or_default())));
            }
            Format::Csv | Format::Tsv => {
                let delimiter = delimiter_option(options)?.unwrap_or(if format == Format::Tsv {
                    b'\t'
                } else {
                    b','
                });
                Text::Csv {
                    dialect: Dialect { delimiter, ..Dialect::default() },
                    header: options.flag(&["header"])?.unwrap_or(true),
                }
            }
            Format::Json | Format::JsonLines => {
                if options.flag(&["array"])?.unwrap_or(format == Format::Json) {
                    Text::JsonArray
                } else {
                    Text::JsonLines
                }
            }
            Format::Markdown => Text::Markdown,
            Format::Excel => {
                return Err(Error::unsupported("writing a workbook").with_help("Excel opens CSV"));
            }
            #[cfg(feature = "arrow")]
            Format::Arrow | Format::ArrowStream => {
                return Ok(Self::Arrow { is_file: format == Format::Arrow });
            }
            #[cfg(not(feature = "arrow"))]
            _ => return Err(format.left_out()),
        })))
    }
}

impl Split {
    fn new(options: &mut Options) -> Result<Self> {
        let size = |setting: &Setting| {
            if let Setting::Value(value) = setting {
                crate::parse_size(&value.to_string()).ok().filter(|&bytes| bytes > 0)
            } else {
                None
            }
        };
        let split = Self {
            chunks: options.count(&["chunks"])?,
            rows_per_file: options.count(&["rows_per_file"])?,
            file_bytes: options.take(&["file_size_bytes"], "a size, such as '100MB'", size)?,
            partition_by: options
                .take(&["partition_by"], "a list of columns", Setting::as_texts)?
                .unwrap_or_default(),
            row_group_rows: options.count(&["row_group_size"])?,
        };
        if split.chunks.is_some()
            && (split.rows_per_file.or(split.file_bytes).is_some()
                || !split.partition_by.is_empty())
        {
            return Err(Error::query("CHUNKS cannot be combined with another way of splitting"));
        }
        if split.chunks.is_some_and(|chunks| chunks > files::MAX_FILES) {
            return Err(Error::query(format!("CHUNKS can be at most {}", files::MAX_FILES)));
        }
        Ok(split)
    }

    fn makes_folder(&self) -> bool {
        self.chunks.or(self.rows_per_file).or(self.file_bytes).is_some()
            || !self.partition_by.is_empty()
    }
}

impl Query {
    /// Writes a file, on disk or S3, which appears only when it is complete. Returns the number of rows.
    pub fn write(&self, path: &str, format: Format) -> Result<u64> {
        let written = self.write_files(
            path,
            Layout::new(format, &mut Options::default())?,
            &Split::default(),
            false,
        )?;
        Ok(written.iter().map(|(_, rows)| rows).sum())
    }

    /// Writes to a stream, as the rows come. Returns the number of rows.
    pub fn write_to(&self, stream: impl Write + Send, format: Format) -> Result<u64> {
        let encoding = Layout::new(format, &mut Options::default())?;
        self.write_stream("writing the output", stream, encoding, &Split::default())
    }

    fn write_stream(
        &self,
        name: &str,
        mut stream: impl Write + Send,
        encoding: Layout,
        split: &Split,
    ) -> Result<u64> {
        let failed = |cause| Error::io(name, cause);
        self.run(|attempt| {
            // The start is held back for a moment, during which a late type can still restart the query unseen.
            let (is_visible, started, mut held) =
                (attempt.is_visible, Instant::now(), Some(Vec::new()));
            let mut emit = |bytes: &[u8]| {
                match held.as_mut().filter(|held| {
                    held.len() + bytes.len() < HELD_BYTES && started.elapsed() < HELD_TIME
                }) {
                    Some(held) => held.write_all(bytes),
                    None => stream
                        .write_all(&held.take().unwrap_or_default())
                        .and_then(|()| stream.write_all(bytes)),
                }
                .map_err(failed)
            };
            let outcome =
                write(attempt, encoding, split, Destination::Stream(name.into(), &mut emit));
            is_visible.set(held.is_none());
            let rows = outcome?[0].1;
            stream
                .write_all(&held.unwrap_or_default())
                .and_then(|()| stream.flush())
                .map(|()| rows)
                .map_err(failed)
        })
    }

    /// Writes as `COPY ... TO` does, with its options. The result lists the files, unless
    /// the rows went to standard output, where the list would be taken for more of them.
    pub fn copy(&self, path: &str, mut options: Options) -> Result<Self> {
        let format = options
            .text(&["format"])?
            .map_or_else(|| Format::of_path(path), |name| name.parse())?;
        let split = Split::new(&mut options)?;
        // An array cannot be cut, and DuckDB writes lines unless it is asked for one.
        let encoding = Layout::new(
            if format == Format::Json { Format::JsonLines } else { format },
            &mut options,
        )?;
        if split.makes_folder()
            && !matches!(encoding, Layout::Groups(encoding) if !matches!(encoding, Encoding::Text(Text::JsonArray)))
        {
            return Err(Error::unsupported("splitting Arrow or a JSON array into several files"));
        }
        let overwrite = options.flag(&["overwrite"])?.unwrap_or(false);
        options.finish("COPY")?;
        let written = self.write_files(path, encoding, &split, overwrite)?;
        if cupful_files::is_standard_output(path) {
            let rows = written.iter().map(|(_, rows)| rows).sum();
            return Ok(Self::nothing(&self.session).with_changed_rows(rows));
        }
        Ok(self.report(
            &[("file", DataType::Text), ("rows", DataType::Int64)],
            written.into_iter().map(|(path, rows)| vec![Value::from(path), rows.into()]).collect(),
        ))
    }

    fn write_files(
        &self,
        path: &str,
        encoding: Layout,
        split: &Split,
        overwrite: bool,
    ) -> Result<Vec<(String, u64)>> {
        // A stable sort brings each partition's rows together, so one file is open at a time.
        let arrange = |mut relation: cupful_plan::Relation| {
            let mut order = Vec::new();
            for name in &split.partition_by {
                let column = Named::resolve(
                    &relation.names[..relation.names.len() - order.len()],
                    None,
                    name,
                )?
                .column;
                let moved: Vec<_> =
                    relation.names.extract_if(.., |named| named.column == column).collect();
                relation.names.extend(moved);
                order.push(Order::ascending(column.expr()));
            }
            if order.len() == relation.names.len() {
                return Err(Error::query("PARTITION_BY must leave at least one column to write"));
            }
            Ok(if order.is_empty() {
                relation
            } else {
                relation.map_plan(|plan| plan.then(Node::Sort { order, limit: None }))
            })
        };
        let (storage, given) = (self.storage(), path);
        let path = &self.snapshot()?.resolve_path(given)?;
        if path != given
            && !cupful_files::is_remote(path)
            && let Some(folder) = std::path::Path::new(path).parent()
        {
            std::fs::create_dir_all(folder).map_err(|cause| Error::io(folder.display(), cause))?;
        }
        // Nobody reads the null device, so a query that writes to it can still restart.
        if !split.makes_folder()
            && path != "/dev/null"
            && let Some(stream) = cupful_files::open_stream(path)?
        {
            return Ok(vec![(path.into(), self.write_stream(path, stream, encoding, split)?)]);
        }
        let open = || match split.makes_folder() {
            true => storage.create_folder(path, overwrite).map(Destination::Folder),
            false => Ok(Destination::File(path.into(), storage.create(path)?)),
        };
        // Opened before the query runs, so that a bad path is refused at once.
        let mut destination = Some(open()?);
        let mut destination = || destination.take().map_or_else(open, Ok);
        self.retrying(true, arrange, |bound| match (encoding, Job::new(&self.session)) {
            (Layout::Groups(encoding), Some(job))
                if shares::is_shared(encoding, split, &bound.relation.plan, storage) =>
            {
                shares::write(&self.session, job, bound.relation, (encoding, split), destination()?)
            }
            _ => self.start(bound, |attempt| write(attempt, encoding, split, destination()?)),
        })
    }
}

/// Returns each file and its number of rows.
fn write(
    attempt: Attempt<'_>,
    layout: Layout,
    split: &Split,
    mut destination: Destination<'_>,
) -> Result<Vec<(String, u64)>> {
    let Attempt { context, fields, mut pipeline, .. } = attempt;
    let encoding = match layout {
        Layout::Groups(Encoding::Text(text)) if !split.makes_folder() => {
            let codec = destination.codec();
            let rows = text.write(&context, pipeline, &fields, codec, &mut |bytes| {
                destination.write(None, bytes)
            })?;
            return Ok(vec![(destination.commit()?, rows)]);
        }
        Layout::Groups(encoding) => encoding,
        #[cfg(feature = "arrow")]
        Layout::Arrow { is_file } => {
            let rows =
                cupful_arrow::write_ipc(&context, pipeline, &fields, is_file, &mut |bytes| {
                    destination.write(None, bytes)
                })?;
            return Ok(vec![(destination.commit()?, rows)]);
        }
    };
    let mut total_rows = 0;
    if split.chunks.is_some() {
        let rows = Spool::collect(
            &context,
            pipeline,
            &fields.iter().map(|field| field.data_type).collect::<Vec<_>>(),
        )?;
        total_rows = rows.rows();
        pipeline = Pipeline::from_partitions(&context, vec![rows]);
    }
    let (stored, partition) = fields.split_at(fields.len() - split.partition_by.len());
    let files = Files::new(&context, stored, encoding, split.file_bytes, destination);
    let sink = GroupSink::new(&context, stored, partition, encoding, (split, total_rows), files);
    pipeline.run(&context, &sink)?;
    sink.finish()?.finish(split.chunks.unwrap_or(partition.is_empty().into()))
}
