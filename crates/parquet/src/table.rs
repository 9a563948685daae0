//! A Parquet table as plain data: its files, and their columns united by name.

use std::collections::HashMap;

use cupful_column::{DataType, Error, Field, Result, Spread, TimeUnit};
use cupful_files::hive::Partitioning;
use cupful_files::{FileEntry, Storage};
use serde::{Deserialize, Serialize};

use crate::{footer, pruning, schema};

/// The statistics of more files than this would take longer to read than they are worth.
const MAX_FILES_FOR_ESTIMATES: usize = 64;

type Unite = fn(DataType, DataType) -> Option<DataType>;

/// The lesson of an INT96 timestamp that microseconds cannot hold.
pub struct NanosecondsFound;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ParquetTable {
    pub files: Vec<FileEntry>,
    /// The stored columns. One that cannot be read has the null type.
    pub fields: Vec<Field>,
    pub partitioning: Partitioning,
    pub int96_unit: TimeUnit,
    /// For each field, the size of its largest chunk when decompressed.
    pub chunk_bytes: Vec<u64>,
    pub spreads: Vec<Spread>,
    /// For each field, how many of the rows are not null, where statistics say so.
    pub counts: Vec<Option<u64>>,
    pub rows: u64,
    /// If set, only so many rows of each row group belong to the table.
    pub end: Option<End>,
    /// For each file, the row groups that belong to the table.
    pub groups: Vec<std::ops::Range<usize>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum End {
    First(u64),
    Last(u64),
}

impl ParquetTable {
    /// `unite` gives the type for a column that differs between files, if there is one.
    pub fn open(
        storage: &Storage,
        files: Vec<FileEntry>,
        int96_unit: TimeUnit,
        unite: Unite,
    ) -> Result<Self> {
        let is_many = files.len() > MAX_FILES_FOR_ESTIMATES;
        let survey = |files: &[FileEntry]| {
            files.iter().try_fold(Survey::default(), |all, file| {
                let own = Survey::of(storage, file, int96_unit, !is_many);
                own.and_then(|own| all.then(own, unite)).map_err(|error| error.at(&file.path))
            })
        };
        let in_parts = || {
            storage
                .workers
                .in_parts(&files, survey)?
                .into_iter()
                .try_fold(Survey::default(), |all, own| all.then(own, unite))
        };
        // After a failure one thread tries again: it needs less memory, and names the first bad file.
        let Survey { columns, rows, groups, .. } =
            is_many.then(in_parts).and_then(Result::ok).map_or_else(|| survey(&files), Ok)?;
        let fields: Vec<_> = columns.iter().map(|column| column.field.clone()).collect();
        Ok(Self {
            partitioning: Partitioning::of(files.iter().map(|file| &file.path[..]), &fields),
            chunk_bytes: columns.iter().map(|column| column.chunk_bytes).collect(),
            spreads: columns.iter().map(|column| column.spread.unwrap_or_default()).collect(),
            counts: columns.iter().map(|column| column.count).collect(),
            end: None,
            files,
            fields,
            int96_unit,
            rows,
            groups,
        })
    }
}

/// What the footers of some consecutive files say.
#[derive(Default)]
struct Survey {
    columns: Vec<Surveyed>,
    /// By name in lower case, for the columns that `then` has taken in.
    places: HashMap<String, usize>,
    rows: u64,
    groups: Vec<std::ops::Range<usize>>,
}

struct Surveyed {
    field: Field,
    chunk_bytes: u64,
    spread: Option<Spread>,
    count: Option<u64>,
}

impl Survey {
    fn of(
        storage: &Storage,
        file: &FileEntry,
        int96_unit: TimeUnit,
        with_statistics: bool,
    ) -> Result<Self> {
        let (metadata, _charge) =
            footer::read(&storage.pool, &storage.open(file)?, with_statistics)?;
        let column = |(name, leaf): (String, Option<schema::Leaf>)| {
            let chunks =
                || metadata.row_groups().iter().filter_map(|group| Some(group.column(leaf?.index)));
            Surveyed {
                field: Field::new(name, leaf.map_or(DataType::Null, |leaf| leaf.data_type)),
                chunk_bytes: chunks()
                    .map(|chunk| chunk.uncompressed_size().max(0) as u64)
                    .max()
                    .unwrap_or(0),
                spread: chunks().map(pruning::spread).reduce(Spread::unite),
                count: leaf.and_then(|_| {
                    chunks().try_fold(0u64, |all, chunk| all.checked_add(pruning::count(chunk)?))
                }),
            }
        };
        let columns =
            distinct_names(schema::columns(metadata.file_metadata().schema_descr(), int96_unit));
        Ok(Self {
            columns: columns.into_iter().map(column).collect(),
            places: HashMap::new(),
            rows: metadata
                .row_groups()
                .iter()
                .map(|group| group.num_rows().max(0) as u64)
                .fold(0, u64::saturating_add),
            groups: std::iter::once(0..metadata.num_row_groups()).collect(),
        })
    }

    fn then(mut self, later: Self, unite: Unite) -> Result<Self> {
        for column in later.columns {
            let place =
                *self.places.entry(column.field.name.to_lowercase()).or_insert(self.columns.len());
            let Some(known) = self.columns.get_mut(place) else {
                self.columns.push(column);
                continue;
            };
            let (Field { name, data_type }, before) = (column.field, known.field.data_type);
            known.field.data_type = unite(before, data_type).ok_or_else(|| {
                Error::data(format!(
                    "the column \"{name}\" is {data_type}, but in an earlier file it is {before}"
                ))
            })?;
            known.count =
                known.count.zip(column.count).and_then(|(own, more)| own.checked_add(more));
            known.chunk_bytes = known.chunk_bytes.max(column.chunk_bytes);
            known.spread = known.spread.into_iter().chain(column.spread).reduce(Spread::unite);
        }
        self.rows = self.rows.saturating_add(later.rows);
        self.groups.extend(later.groups);
        Ok(self)
    }
}

/// Names ignore case, so a repeat within one file gets a suffix.
pub(crate) fn distinct_names<T>(mut columns: Vec<(String, T)>) -> Vec<(String, T)> {
    let mut namer = cupful_column::Namer::default();
    columns.iter_mut().for_each(|(name, _)| *name = namer.distinct(name));
    columns
}
