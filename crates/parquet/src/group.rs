//! Reads one row group, or a stretch of one.
//!
//! Every column being read holds a page. If that is more than a thread's grant, the filter is applied first,
//! the other columns are read a few at a time into spillable storage, and all are then read back side by side.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use cupful_column::{Array, Batch, Buffer, DataType, MIB, Pool, Result, Vector};
use cupful_pipeline::{Picker, ScanRequest};

use crate::chunk::Pages;
use crate::column::ColumnReader;
use crate::pruning;
use crate::reader::{File, Group, Shared};
use crate::stored::StoredColumns;

const REMOTE_READ_BYTES: usize = 4 * MIB;
/// Asked for as a field, each row's position in the group.
const POSITION: usize = usize::MAX;

pub(crate) struct OpenGroup {
    file: Arc<File>,
    rows: Range<u64>,
    batch_rows: usize,
    /// Last first.
    unwanted: Vec<Range<u64>>,
    columns: Columns,
    /// Takes the place of the scan's own, if the rows have been filtered already.
    picker: Option<Picker>,
}

enum Columns {
    Direct(BTreeMap<usize, ColumnReader>),
    Stored(Vec<StoredColumns>),
}

impl Group {
    /// Readers of these fields, which are in order, in as few sets as each fit the grant.
    fn readers(
        &self,
        shared: &Shared,
        fields: &[usize],
        grant_bytes: usize,
    ) -> Result<Vec<BTreeMap<usize, ColumnReader>>> {
        let (pool, input, limit) =
            (&shared.space.pool, &self.file.input, shared.space.hold(grant_bytes));
        let wanted = || {
            self.file
                .leaves
                .iter()
                .zip(&self.chunks)
                .filter(|((field, _), _)| fields.binary_search(field).is_ok())
        };
        let read_ahead = if input.is_remote() {
            (grant_bytes / 2 / fields.len().max(1)).min(REMOTE_READ_BYTES)
        } else {
            0
        };
        let all_fit =
            wanted().map(|(_, chunk)| chunk.uncompressed_bytes).sum::<u64>() <= limit as u64;
        let (mut sets, mut last, mut held) = (Vec::new(), BTreeMap::new(), 0);
        for ((&field, &leaf), chunk) in wanted() {
            let bytes = if all_fit {
                0
            } else {
                Pages::new(pool, input, chunk, 0).held_bytes(leaf.data_type)?
            };
            held += bytes;
            if held > limit && held > bytes {
                sets.push(std::mem::take(&mut last));
                held = bytes;
            }
            let mut reader =
                ColumnReader::new(pool, leaf, Pages::new(pool, input, chunk, read_ahead));
            reader.skip_far(self.first_row)?;
            last.insert(field, reader);
        }
        sets.push(last);
        Ok(sets)
    }

    /// The ranges that page indexes rule out, last first.
    fn unwanted(&self, shared: &Shared) -> Result<Vec<Range<u64>>> {
        let (File { input, leaves, .. }, mut unwanted) = (&*self.file, Vec::new());
        for (index, ranges) in &self.indexes {
            let hint = &shared.request.hints[*index];
            unwanted.extend(pruning::unwanted_rows(
                &shared.space.pool,
                input,
                hint,
                &leaves[&hint.field],
                ranges,
            )?);
        }
        let within = |row: u64| row.saturating_sub(self.first_row);
        unwanted.iter_mut().for_each(|rows| *rows = within(rows.start)..within(rows.end));
        unwanted.sort_by_key(|rows| std::cmp::Reverse(rows.start));
        Ok(unwanted)
    }

    /// A flag for each row that passes the filter.
    fn passing(&self, shared: &Shared, grant_bytes: usize) -> Result<Buffer<u8>> {
        let (pool, request) =
            (&shared.space.pool, ScanRequest { fields: vec![POSITION], ..shared.request.clone() });
        let sets = self.readers(shared, &request.all_fields(), grant_bytes)?;
        let (mut open, mut picker) =
            (self.open_sets(shared, sets, grant_bytes, None)?, request.picker(pool)?);
        let mut flags = Buffer::zeroed(pool, self.rows as usize)?;
        while !open.is_read() {
            shared.space.cancel.check()?;
            for positions in open.read(shared, &mut picker)?.columns() {
                positions.base().values::<u64>().iter().for_each(|&row| flags[row as usize] = 1);
            }
        }
        Ok(flags)
    }

    pub fn open(&self, shared: &Shared, grant_bytes: usize) -> Result<OpenGroup> {
        let sets = self.readers(shared, &shared.fields, grant_bytes)?;
        if sets.len() == 1
            || shared.request.filters.is_empty()
            || self.rows > grant_bytes as u64 / 8
        {
            return self.open_sets(shared, sets, grant_bytes, None);
        }
        let request =
            ScanRequest { fields: shared.request.fields.clone(), ..ScanRequest::default() };
        let (flags, sets) = (
            self.passing(shared, grant_bytes)?,
            self.readers(shared, &request.all_fields(), grant_bytes)?,
        );
        let open = self.open_sets(shared, sets, grant_bytes, Some(&flags))?;
        Ok(OpenGroup { picker: Some(request.picker(&shared.space.pool)?), ..open })
    }

    /// With `flags`, of only the rows that have one.
    fn open_sets(
        &self,
        shared: &Shared,
        mut sets: Vec<BTreeMap<usize, ColumnReader>>,
        grant_bytes: usize,
        flags: Option<&[u8]>,
    ) -> Result<OpenGroup> {
        let space = &shared.space;
        let row_bytes = sets
            .iter()
            .flat_map(BTreeMap::values)
            .map(|column| column.data_type().width())
            .sum::<usize>()
            .max(1);
        let batch_rows =
            (space.wide_batch_bytes(row_bytes) / row_bytes).clamp(1, space.tuning.batch_rows);
        let share = space.hold(grant_bytes) / 2 / sets.len();
        let columns = match sets.len() {
            1 if flags.is_none() => Columns::Direct(sets.remove(0)),
            _ => Columns::Stored(
                sets.into_iter()
                    .map(|set| StoredColumns::new(space, set, self.rows, flags, share))
                    .collect::<Result<_>>()?,
            ),
        };
        let (rows, unwanted) = match flags {
            Some(flags) => (flags.iter().map(|&flag| u64::from(flag)).sum(), Vec::new()),
            None => (self.rows, self.unwanted(shared)?),
        };
        Ok(OpenGroup {
            file: self.file.clone(),
            rows: 0..rows,
            batch_rows,
            unwanted,
            columns,
            picker: None,
        })
    }
}

impl OpenGroup {
    pub fn is_read(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn read(&mut self, shared: &Shared, picker: &mut Picker) -> Result<Batch> {
        let picker = self.picker.as_mut().unwrap_or(picker);
        let Shared { space, table, cast, .. } = shared;
        let (pool, position) = (&space.pool, self.rows.start);
        while self.unwanted.pop_if(|rows| rows.end <= position).is_some() {}
        let (is_wanted, end) = match self.unwanted.last() {
            Some(rows) if rows.start <= position => (false, rows.end),
            next => (
                true,
                next.map_or(u64::MAX, |rows| rows.start).min(position + self.batch_rows as u64),
            ),
        };
        let rows = self.columns.available((end.min(self.rows.end) - position) as usize)?;
        self.rows.start += rows as u64;
        let mut stored = self.columns.advance(pool, rows, is_wanted)?;
        if !is_wanted {
            return Ok(Batch::new(Vec::new(), 0));
        }
        picker.pick(rows, |field, selected| {
            let count = selected.map_or(rows, <[u32]>::len);
            if field == POSITION {
                let positions = (0..count).map(|index| {
                    position + selected.map_or(index as u64, |rows| rows[index].into())
                });
                return Ok(
                    Array::new(DataType::UInt64, Buffer::collect(pool, positions)?, None).into()
                );
            }
            let Some(data_type) = table.fields.get(field).map(|field| field.data_type) else {
                return table.partitioning.vector(
                    &self.file.input.entry.path,
                    field - table.fields.len(),
                    count,
                );
            };
            let vector = match (&mut self.columns, stored.remove(&field)) {
                (_, Some(vector)) => {
                    selected.map_or(Ok(vector.clone()), |selected| vector.take(pool, selected))?
                }
                (Columns::Direct(columns), _) => columns.get_mut(&field).map_or_else(
                    || Vector::nulls(data_type, count),
                    |column| column.read(rows, selected),
                )?,
                _ => Vector::nulls(data_type, count)?,
            };
            if vector.data_type() == data_type {
                Ok(vector)
            } else {
                cast(pool, &vector.flatten(pool)?, data_type).map(Vector::Flat)
            }
        })
    }
}

impl Columns {
    /// How many rows, up to `rows`, every column can give at once.
    fn available(&mut self, rows: usize) -> Result<usize> {
        match self {
            Self::Direct(columns) => columns
                .values_mut()
                .try_fold(rows, |rows, column| Ok(rows.min(column.available()?))),
            Self::Stored(groups) => {
                groups.iter_mut().try_fold(rows, |rows, group| group.available(rows))
            }
        }
    }

    /// Takes the next rows of stored columns. Direct ones are left to be read, if they are wanted.
    fn advance(
        &mut self,
        pool: &Pool,
        rows: usize,
        is_wanted: bool,
    ) -> Result<HashMap<usize, Vector>> {
        let mut vectors = HashMap::new();
        match self {
            Self::Direct(columns) => {
                columns.values_mut().filter(|_| !is_wanted).for_each(|column| column.skip(rows))
            }
            Self::Stored(groups) => {
                for group in groups {
                    vectors.extend(group.take(pool, rows)?);
                }
            }
        }
        Ok(vectors)
    }
}
