//! Reads a table's row groups on several threads.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use cupful_column::{
    Array, Batch, BatchBuilder, Charge, DataType, Error, MIB, Pool, Result, Vector,
};
use cupful_files::{Input, Storage};
use cupful_pipeline::{Context, Needs, Picker, Pipeline, Reader, ScanRequest, Source};
use cupful_spill::Workspace;
use parking_lot::Mutex;
use parquet::file::metadata::RowGroupMetaData;

use crate::chunk::Chunk;
use crate::group::OpenGroup;
use crate::schema::{self, Leaf};
use crate::table::{End, distinct_names};
use crate::{ParquetTable, corrupt, footer, pruning};

/// A column's pages are taken to be no larger than this, until its headers are read.
const LIKELY_PAGE_BYTES: u64 = 4 << 20;
const MAX_LEAST_BYTES: usize = 9 * MIB;
/// Each stretch of a row group decodes its dictionaries and first pages again, which fewer batches would not repay.
const LEAST_STRETCH_BATCHES: usize = 32;
/// A file of several row groups is one morsel if it is no larger than this, and each thread has so many.
const MAX_UNSHARED_FILE_BYTES: u64 = 8 << 20;
const UNSHARED_FILES_PER_THREAD: u64 = 8;

type Cast = fn(&Pool, &Array, DataType) -> Result<Array>;

/// `cast` converts a column that some files store as a narrower type than the table's.
pub fn scan(
    context: &Context,
    storage: &Storage,
    table: Arc<ParquetTable>,
    request: ScanRequest,
    cast: Cast,
) -> Pipeline {
    let (space, storage, fields) = (Arc::clone(context), storage.clone(), request.all_fields());
    let least_rows = (LEAST_STRETCH_BATCHES * space.tuning.batch_rows) as u64;
    // Finding a stretch reads every page header before it, which is too many requests for a remote file.
    let cuts_groups = context.threads() > 1
        && table.rows >= 2 * least_rows * table.row_groups() as u64
        && !cupful_files::is_remote(&table.files[0].path);
    let total_bytes: u64 = table.files.iter().map(|file| file.bytes).sum();
    let share_bytes = total_bytes / (UNSHARED_FILES_PER_THREAD * context.threads() as u64);
    Pipeline::new(ParquetSource(Arc::new(Shared {
        unshared_file_bytes: share_bytes.min(MAX_UNSHARED_FILE_BYTES),
        threads: context.threads(),
        stretch_rows: cuts_groups.then_some(least_rows),
        space,
        storage,
        table,
        request,
        fields,
        cast,
        work: Mutex::default(),
    })))
}

pub(crate) struct Shared {
    pub space: Arc<Workspace>,
    storage: Storage,
    pub table: Arc<ParquetTable>,
    pub request: ScanRequest,
    pub fields: Vec<usize>,
    pub cast: Cast,
    threads: usize,
    /// The fewest rows of a stretch, if row groups are so large that threads share them.
    stretch_rows: Option<u64>,
    unshared_file_bytes: u64,
    work: Mutex<Work>,
}

#[derive(Default)]
struct Work {
    next_file: usize,
    next_morsel: u64,
    groups: VecDeque<Part>,
}

enum Part {
    Group(Group),
    /// Stands in for all the groups of a file whose statistics have what is wanted.
    Extremes(Batch),
}

pub(crate) struct File {
    pub input: Arc<Input>,
    /// The requested fields that the file has.
    pub leaves: BTreeMap<usize, Leaf>,
    _charge: Charge,
}

/// The little of a footer that is needed to read one row group, or a stretch of it.
#[derive(Clone)]
pub(crate) struct Group {
    pub file: Arc<File>,
    pub first_row: u64,
    pub rows: u64,
    /// One for each of the file's leaves.
    pub chunks: Vec<Chunk>,
    /// Each hint that has page indexes to be checked against.
    pub indexes: Vec<(usize, [Range<u64>; 2])>,
}

impl Shared {
    /// Two rows with the extremes of the requested fields, if those are all that is wanted and are known.
    fn extremes(&self, file: &File, group: &RowGroupMetaData) -> Option<[Batch; 2]> {
        let of_field = |field: &usize| {
            let leaf = file
                .leaves
                .get(field)
                .filter(|leaf| leaf.data_type == self.table.fields[*field].data_type)?;
            pruning::extremes(leaf, group.column(leaf.index))
        };
        let fields = self.request.only_extremes.then_some(&self.request.fields)?;
        let columns = fields.iter().map(of_field).collect::<Option<Vec<_>>>()?;
        Some([0, 1].map(|end| Batch::from_arrays(columns.iter().map(|ends| ends[end].clone()), 1)))
    }

    /// Takes the next group, or only its start if the other threads would run out of work first.
    fn claim(&self, work: &mut Work) -> Option<Part> {
        let mut part = work.groups.pop_front()?;
        if let (Part::Group(group), Some(least)) = (&mut part, self.stretch_rows) {
            let (files, groups) = (self.table.files.len() as u64, self.table.row_groups() as u64);
            let later = (self.table.rows / files * (files - work.next_file as u64))
                .saturating_add(self.table.rows / groups * work.groups.len() as u64);
            let share = (later.saturating_add(group.rows) / self.threads as u64).max(least);
            if let Some(rows) = group.rows.checked_sub(share).filter(|&rest| rest >= least / 2) {
                let rest = Group { first_row: group.first_row + share, rows, ..group.clone() };
                work.groups.push_front(Part::Group(rest));
                group.rows = share;
            }
        }
        Some(part)
    }

    fn plan_file(&self, file: usize) -> Result<VecDeque<Part>> {
        let (entry, own) = (&self.table.files[file], &self.table.groups[file]);
        let (table, hints, pool) = (&self.table, &self.request.hints, &self.space.pool);
        if !self.request.may_match_partition(table.fields.len(), |index| {
            table.partitioning.vector(&entry.path, index, 1)
        })? {
            return Ok(VecDeque::new());
        }
        let input = Arc::new(self.storage.open(entry)?);
        let (metadata, _footer_charge) =
            footer::read(pool, &input, !hints.is_empty() || self.request.only_extremes)?;
        let columns = distinct_names(schema::columns(
            metadata.file_metadata().schema_descr(),
            table.int96_unit,
        ));
        let columns: HashMap<_, _> =
            columns.into_iter().map(|(name, leaf)| (name.to_lowercase(), leaf)).collect();
        let mut leaves = BTreeMap::new();
        for (field, name) in
            self.fields.iter().filter_map(|&field| Some((field, &table.fields.get(field)?.name)))
        {
            let refusal = || {
                Error::unsupported(format_args!(
                    "the column \"{name}\", which is nested or of an unusual type,"
                ))
                .with_help(format!("leave it out, as with SELECT * EXCLUDE (\"{name}\")"))
            };
            leaves.extend(
                columns
                    .get(&name.to_lowercase())
                    .map(|leaf| leaf.ok_or_else(refusal))
                    .transpose()?
                    .map(|leaf| (field, leaf)),
            );
        }
        let charge = pool.charge(
            metadata.num_row_groups()
                * (size_of::<Part>() + leaves.len() * size_of::<Chunk>() + hints.len() * 40),
        )?;
        let (file, mut groups) =
            (Arc::new(File { input, leaves, _charge: charge }), VecDeque::new());
        let usable = || {
            hints
                .iter()
                .enumerate()
                .filter_map(|(index, hint)| Some((index, hint, file.leaves.get(&hint.field)?)))
                .filter(|(_, hint, leaf)| leaf.data_type == table.fields[hint.field].data_type)
        };
        let mut extremes = None;
        for group in metadata
            .row_groups()
            .iter()
            .take(own.end)
            .skip(own.start)
            .filter(|group| group.num_rows() > 0)
        {
            if let Some(rows) = self.extremes(&file, group) {
                let types = || Vec::from_iter(rows[0].columns().iter().map(Vector::data_type));
                let all = extremes.get_or_insert_with(|| BatchBuilder::new(pool, &types()));
                rows.iter().try_for_each(|row| all.append(row))?;
            } else if usable().all(|(_, hint, leaf)| {
                pruning::chunk_may_match(hint, leaf, group.column(leaf.index))
            }) {
                let all = group.num_rows() as u64;
                let (first_row, rows) = match table.end {
                    None => (0, all),
                    Some(End::First(rows)) => (0, rows.min(all)),
                    Some(End::Last(rows)) => (all.saturating_sub(rows), rows.min(all)),
                };
                groups.push_back(Part::Group(Group {
                    file: file.clone(),
                    first_row,
                    rows,
                    chunks: file
                        .leaves
                        .values()
                        .map(|leaf| locate(group.column(leaf.index)))
                        .collect::<Result<_>>()?,
                    indexes: usable()
                        .filter_map(|(index, _, leaf)| {
                            Some((index, pruning::index_ranges(group.column(leaf.index))?))
                        })
                        .collect(),
                }));
            }
        }
        groups.extend(extremes.map(|mut rows| Part::Extremes(rows.finish())));
        Ok(groups)
    }
}

fn locate(chunk: &parquet::file::metadata::ColumnChunkMetaData) -> Result<Chunk> {
    // Some writers give an offset of zero where there is no dictionary.
    let start = chunk
        .dictionary_page_offset()
        .filter(|&offset| offset > 0)
        .unwrap_or(chunk.data_page_offset());
    let (start, bytes) = u64::try_from(start)
        .ok()
        .zip(u64::try_from(chunk.compressed_size()).ok())
        .ok_or_else(|| corrupt("an offset is negative"))?;
    Ok(Chunk {
        range: start..start + bytes,
        codec: chunk.compression_codec(),
        uncompressed_bytes: chunk.uncompressed_size().clamp(0, 1 << 48) as u64,
    })
}

struct ParquetSource(Arc<Shared>);

impl Source for ParquetSource {
    fn needs(&self) -> Needs {
        let Shared { fields, table, .. } = &*self.0;
        let pages = || {
            fields
                .iter()
                .filter_map(|&field| table.chunk_bytes.get(field))
                .map(|&bytes| bytes.min(LIKELY_PAGE_BYTES) as usize)
        };
        // The largest counts twice, since it is held compressed while it is decompressed.
        let bytes = pages().sum::<usize>() + pages().max().unwrap_or(0);
        let bytes = bytes * if cupful_files::is_remote(&table.files[0].path) { 2 } else { 1 };
        let most = MAX_LEAST_BYTES.min(self.0.space.pool.limit_bytes() / 4);
        Needs { least_bytes: bytes.min(most), elastic: bytes > most }
    }

    fn max_readers(&self) -> usize {
        let Shared { table, stretch_rows, .. } = &*self.0;
        stretch_rows.map_or(table.row_groups(), |rows| (table.rows / rows) as usize)
    }

    fn is_counted(&self) -> bool {
        self.0.request.is_whole()
    }

    fn reader(&self, grant_bytes: usize) -> Result<Box<dyn Reader>> {
        Ok(Box::new(GroupReader {
            picker: self.0.request.picker(&self.0.space.pool)?,
            shared: self.0.clone(),
            grant_bytes,
            file: 0,
            is_unplanned: false,
            claimed: VecDeque::new(),
            open: None,
        }))
    }
}

struct GroupReader {
    shared: Arc<Shared>,
    picker: Picker,
    grant_bytes: usize,
    /// The file that the morsel is in.
    file: usize,
    /// Whether the morsel is that whole file, and its footer is still to be read.
    is_unplanned: bool,
    claimed: VecDeque<Part>,
    open: Option<OpenGroup>,
}

impl GroupReader {
    fn plan(&mut self) -> Result<()> {
        if std::mem::take(&mut self.is_unplanned) {
            self.claimed = self.shared.plan_file(self.file)?;
        }
        Ok(())
    }

    fn read(&mut self) -> Result<Option<Batch>> {
        self.plan()?;
        loop {
            if let Some(open) = self.open.as_mut().filter(|open| !open.is_read()) {
                return open.read(&self.shared, &mut self.picker).map(Some);
            }
            self.open = None;
            match self.claimed.pop_front() {
                Some(Part::Group(group)) => {
                    self.open = Some(group.open(&self.shared, self.grant_bytes)?)
                }
                Some(Part::Extremes(rows)) => return Ok(Some(rows)),
                None => return Ok(None),
            }
        }
    }
}

impl Reader for GroupReader {
    fn next_morsel(&mut self) -> Result<Option<u64>> {
        let (mut work, table) = (self.shared.work.lock(), &self.shared.table);
        self.open = None;

        while work.groups.is_empty() {
            let Some(entry) = table.files.get(work.next_file) else { return Ok(None) };
            work.next_file += 1;
            // Such a file is one morsel whatever its footer says, so threads can read those side by side.
            if table.groups[work.next_file - 1].len() == 1 && self.shared.stretch_rows.is_none()
                || entry.bytes <= self.shared.unshared_file_bytes
            {
                self.is_unplanned = true;
                break;
            }
            work.groups =
                self.shared.plan_file(work.next_file - 1).map_err(|error| error.at(&entry.path))?;
        }
        (self.file, self.claimed) =
            (work.next_file - 1, self.shared.claim(&mut work).into_iter().collect());
        work.next_morsel += 1;
        Ok(Some(work.next_morsel - 1))
    }

    fn morsel_rows(&mut self) -> Result<u64> {
        self.plan().map_err(|error| error.at(&self.shared.table.files[self.file].path))?;
        let rows = |part: &Part| match part {
            Part::Group(group) => group.rows,
            Part::Extremes(rows) => rows.rows() as u64,
        };
        Ok(self.claimed.iter().map(rows).sum())
    }

    fn next_batch(&mut self) -> Result<Option<Batch>> {
        self.read().map_err(|error| error.at(&self.shared.table.files[self.file].path))
    }
}
