//! Reads some rows of a table on several threads, a segment to a morsel.

use std::sync::Arc;

use cupful_column::{Array, Batch, Buffer, DataType, Field, MIB, Result, Vector};
use cupful_pipeline::{Needs, Picker, Pipeline, Reader, ScanRequest, Source};
use cupful_spill::Workspace;
use parking_lot::Mutex;

use crate::pack::{Pack, Place};
use crate::segment::Segment;
use crate::{Draft, Rows, Table};

/// Some rows of a table, as of a snapshot that this keeps readable.
#[derive(Clone)]
pub struct Slice {
    pub name: String,
    pub table: Arc<Table>,
    pub rows: Rows,
    /// Whether there is a last field with each row's position in the table.
    pub is_numbered: bool,
    pub(crate) draft: Draft,
}

impl Slice {
    pub fn whole(draft: &Draft, name: String, table: &Table) -> Self {
        Self {
            name,
            rows: 0..table.rows(),
            table: Arc::new(table.clone()),
            is_numbered: false,
            draft: draft.unlocked(),
        }
    }

    pub fn fields(&self) -> Vec<Field> {
        self.table
            .fields
            .iter()
            .cloned()
            .chain(self.is_numbered.then(|| Field::new("", DataType::Int64)))
            .collect()
    }
}

impl PartialEq for Slice {
    fn eq(&self, other: &Self) -> bool {
        let packs = |slice: &Self| {
            slice
                .table
                .stretches
                .iter()
                .map(|stretch| (stretch.pack, stretch.segments.clone()))
                .collect::<Vec<_>>()
        };
        (self.fields(), &self.rows, packs(self)) == (other.fields(), &other.rows, packs(other))
    }
}

impl std::fmt::Debug for Slice {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{} {:?}", self.name, self.rows)
    }
}

pub fn scan(space: &Arc<Workspace>, slice: Slice, request: ScanRequest) -> Pipeline {
    let work = Mutex::new(Work { next_stretch: 0, next_row: 0, next_morsel: 0, open: None });
    Pipeline::new(TableSource(Arc::new(Shared { space: space.clone(), slice, request, work })))
}

struct Shared {
    space: Arc<Workspace>,
    slice: Slice,
    request: ScanRequest,
    work: Mutex<Work>,
}

struct Work {
    next_stretch: usize,
    next_row: u64,
    next_morsel: u64,
    /// The current stretch's segments, last first.
    open: Option<(Arc<Pack>, Buffer<Place>)>,
}

struct TableSource(Arc<Shared>);

impl Source for TableSource {
    fn needs(&self) -> Needs {
        Needs::fixed(3 * MIB)
    }

    fn max_readers(&self) -> usize {
        let Slice { table, rows, .. } = &self.0.slice;
        let segments: usize = table.stretches.iter().map(|stretch| stretch.segments.len()).sum();
        segments
            .min((rows.end - rows.start).div_ceil(self.0.space.tuning.batch_rows as u64) as usize)
    }

    fn is_counted(&self) -> bool {
        self.0.request.is_whole()
    }

    fn reader(&self, _: usize) -> Result<Box<dyn Reader>> {
        Ok(Box::new(SegmentReader {
            picker: self.0.request.picker(&self.0.space.pool)?,
            shared: self.0.clone(),
            claimed: None,
        }))
    }
}

struct SegmentReader {
    shared: Arc<Shared>,
    picker: Picker,
    claimed: Option<Claimed>,
}

struct Claimed {
    pack: Arc<Pack>,
    place: Place,
    first_row: u64,
    /// The rows of the table that are still to be read from it.
    rows: Rows,
    segment: Option<Segment>,
}

impl Reader for SegmentReader {
    fn next_morsel(&mut self) -> Result<Option<u64>> {
        self.claimed = None;
        let (Shared { space, slice, .. }, work) = (&*self.shared, &mut *self.shared.work.lock());
        while work.next_row < slice.rows.end {
            if let Some((pack, places)) = &mut work.open
                && let Some(place) = places.pop()
            {
                let first_row = work.next_row;
                work.next_row += u64::from(place.rows);
                let rows = first_row.max(slice.rows.start)..work.next_row.min(slice.rows.end);
                if !rows.is_empty() {
                    self.claimed =
                        Some(Claimed { pack: pack.clone(), place, first_row, rows, segment: None });
                    work.next_morsel += 1;
                    return Ok(Some(work.next_morsel - 1));
                }
                continue;
            }
            let Some(stretch) = slice.table.stretches.get(work.next_stretch) else { break };
            work.next_stretch += 1;
            if work.next_row + stretch.rows <= slice.rows.start {
                work.next_row += stretch.rows;
                continue;
            }
            let pack = slice.draft.open_pack(stretch)?;
            let mut places =
                pack.places(&space.pool, stretch).map_err(|error| pack.blame(error))?;
            places.reverse();
            work.open = Some((pack, places));
        }
        Ok(None)
    }

    fn morsel_rows(&mut self) -> Result<u64> {
        Ok(self.claimed.as_ref().map_or(0, |claimed| claimed.rows.end - claimed.rows.start))
    }

    fn next_batch(&mut self) -> Result<Option<Batch>> {
        let Some(Claimed { pack, place, first_row, rows, segment }) =
            self.claimed.as_mut().filter(|claimed| !claimed.rows.is_empty())
        else {
            return Ok(None);
        };
        let Shared { space, slice, request, .. } = &*self.shared;
        let (pool, fields) = (&space.pool, &slice.table.fields);
        let segment = match segment {
            Some(segment) => segment,
            none => {
                let open = || {
                    let segment = Segment::open(pool, pack, *place, fields.len())?;
                    let matches = request.hints.iter().try_fold(true, |all, hint| {
                        segment.may_match(fields, hint).map(|own| all && own)
                    })?;
                    Ok(matches.then_some(segment))
                };
                let Some(segment) = open().map_err(|error| pack.blame(error))? else {
                    return Ok(None);
                };
                none.insert(segment)
            }
        };
        let batch_rows = space.batch_rows(
            request.fields.iter().filter_map(|&field| Some(fields.get(field)?.data_type)),
        );
        let (start, count) = (rows.start, (rows.end - rows.start).min(batch_rows as u64) as usize);
        rows.start += count as u64;
        let within = (start - *first_row) as usize;
        self.picker
            .pick(count, |field, selected| {
                let Some(&Field { data_type, .. }) = fields.get(field) else {
                    let positions = Vector::Flat(Array::new(
                        DataType::Int64,
                        Buffer::collect(pool, (0..count).map(|row| start + row as u64))?,
                        None,
                    ));
                    return selected
                        .map_or(Ok(positions.clone()), |selected| positions.take(pool, selected));
                };
                let vector = segment
                    .read(pool, field, data_type, within..within + count, selected)
                    .map_err(|error| pack.blame(error))?;
                // Past the filter, only text gains by staying coded.
                if data_type.is_view() || request.is_tested(field) {
                    Ok(vector)
                } else {
                    vector.flatten(pool).map(Vector::Flat)
                }
            })
            .map(Some)
    }
}
