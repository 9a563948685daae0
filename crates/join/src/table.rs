//! The build side in memory: made once at its known size, with the rows of each key contiguous.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use cupful_column::key::{CodeCache, KeyIndex};
use cupful_column::select::rows_where;
use cupful_column::{Array, Batch, Buffer, DataType, NO_ROW, Result, Team, Vector};
use cupful_sort::arrange;
use cupful_spill::Workspace;

use crate::column::Column;
use crate::extremes::Extremes;
use crate::order;
use crate::spec::{Alone, Emit};
use crate::{Inequality, JoinSpec, Output, Side};

/// Comparing whole batches with each of so few rows is quicker than searching them.
const MAX_UNSEARCHED_ROWS: usize = 6;

pub(crate) struct Table {
    pub space: Arc<Workspace>,
    pub spec: Arc<JoinSpec>,
    pub side: Side,
    pub emit: Emit,
    pub rows: usize,
    keys: KeyIndex,
    /// The key columns in which a null would find one here, and should not.
    null_keys: Vec<usize>,
    heap_bytes: usize,
    /// Each key's range of rows that can match. Absent if a key's number is its only row.
    ranges: Option<Buffer<[u32; 2]>>,
    /// If probe rows can come out unmatched, there is a last row of nulls for them.
    pub columns: Vec<Column>,
    searched: Vec<Inequality>,
    /// The flat values of the column that those are on, which order each key's rows.
    sorted: Option<Array>,
    /// Checked pair by pair.
    pub unsearched: Vec<Inequality>,
    pub extremes: Option<Extremes>,
    /// One flag a row, kept only if this side's rows come out on their own.
    matched: Flags,
}

impl Table {
    pub fn new(
        space: &Arc<Workspace>,
        team: Team<'_>,
        spec: &Arc<JoinSpec>,
        side: Side,
        emit: Emit,
        batch: Batch,
    ) -> Result<Self> {
        let (pool, rows, keys) = (&space.pool, batch.rows(), batch.pick(&spec.key_columns(side)));
        let has_nulls = |&key: &usize| !keys[key].base().validity().all_valid();
        let null_keys =
            (0..keys.len()).filter(|&key| !spec.keys[key].nulls_match).filter(has_nulls).collect();
        let heap_bytes = heap_bytes(&batch);
        let (keys, ids) = KeyIndex::new(pool, team, (keys, rows), space.tuning.hash_mask)?;
        let is_searched = rows > MAX_UNSEARCHED_ROWS || !spec.keys.is_empty();
        let (searched, unsearched) = match is_searched {
            true => order::split(&spec.inequalities, side),
            false => (Vec::new(), spec.inequalities.clone()),
        };
        let pruning = unsearched.first().copied().filter(|_| is_searched);
        let column_of = |inequality: &Inequality| *side.of(&inequality.columns);
        let (mut vectors, is_read) = (batch.into_columns(), spec.reads(side));
        // Rows that were cut into zones have their numbers too.
        vectors.truncate(is_read.len());
        for (column, vector) in vectors.iter_mut().enumerate() {
            if !is_read[column] {
                *vector = Vector::nulls(vector.data_type(), rows + 1)?;
            } else if pruning.as_ref().map(column_of) == Some(column) {
                *vector = vector.flatten_with(pool, team)?.into();
            }
        }
        let sorted_by = searched.first().map(|inequality| &vectors[column_of(inequality)]);
        let sorted_by = sorted_by.map(|values| values.flatten_with(pool, team)).transpose()?;
        let (mut order, mut ranges) = (None, None);
        if sorted_by.is_some() || keys.len() < rows || !ids.is_sorted() {
            let arranged = arrange(pool, team, (ids, keys.len()), Vec::from_iter(sorted_by))?;
            (order, ranges) = (arranged.order, Some(arranged.ranges));
        }
        if emit.pairs && *side.other().of(&emit.alone) != Alone::None {
            match &mut order {
                Some(order) => order,
                none => none.insert(Buffer::collect(pool, 0..rows as u32)?),
            }
            .push(NO_ROW)?;
        }
        let arranged = |(vector, is_read)| {
            Column::new(pool, team, vector, order.as_deref().filter(|_| is_read))
        };
        let columns = vectors.into_iter().zip(is_read).map(arranged).collect::<Result<Vec<_>>>()?;
        drop(order);
        let flat = |inequality: &Inequality| {
            columns[column_of(inequality)].values().flatten_with(pool, team)
        };
        let extremes = |inequality: Inequality| {
            let keys = ranges.as_deref().unwrap_or_default();
            Extremes::new(pool, team, inequality, side, &flat(&inequality)?, keys)
        };
        Ok(Self {
            sorted: searched.first().map(flat).transpose()?,
            extremes: pruning.map(extremes).transpose()?,
            matched: Flags::new(
                space,
                if *side.of(&emit.alone) == Alone::None { 0 } else { rows },
            )?,
            space: space.clone(),
            spec: spec.clone(),
            side,
            emit,
            rows,
            keys,
            null_keys,
            heap_bytes,
            ranges,
            columns,
            searched,
            unsearched,
        })
    }

    pub fn used_bytes(&self) -> usize {
        let is_copy = |inequality: &&Inequality| {
            !matches!(self.columns[*self.side.of(&inequality.columns)].values(), Vector::Flat(_))
        };
        let copy = self.searched.first().filter(is_copy).and(self.sorted.as_ref());
        self.columns.iter().map(Column::fixed_bytes).sum::<usize>()
            + self.heap_bytes
            + copy.map_or(0, |values| values.value_bytes().len())
            + self.keys.used_bytes()
            + self.ranges.as_ref().map_or(0, Buffer::allocated_bytes)
            + self.rows
    }

    pub fn is_unique(&self) -> bool {
        self.ranges.is_none()
    }

    /// How many pairs a probe row with a known key is likely to make, if that is several.
    pub fn rows_per_key(&self) -> Option<f64> {
        let each = self.rows as f64 / self.keys.len() as f64;
        (self.emit.pairs && !self.spec.keys.is_empty() && each >= 2.0).then_some(each)
    }

    pub fn tracks_matches(&self) -> bool {
        !self.matched.get().is_empty()
    }

    /// The number of each probe row's key, or `NO_ROW`.
    pub fn find(&self, cache: &mut CodeCache, probe: &Batch) -> Result<Buffer<u32>> {
        let keys = probe.pick(&self.spec.key_columns(self.side.other()));
        let mut ids = self.keys.find(cache, &keys, probe.rows())?;
        for &key in &self.null_keys {
            if let Some(valid) = keys[key].bitmap(&self.space.pool)? {
                cupful_column::Validity(Some(valid.words()))
                    .for_each_null(probe.rows(), |row| ids[row] = NO_ROW);
            }
        }
        Ok(ids)
    }

    /// Each probe row's range of build rows that have its key and satisfy the searched inequalities.
    pub fn candidates(&self, ids: &[u32], probe: &Batch) -> Result<Buffer<[u32; 2]>> {
        let pool = &self.space.pool;
        let mut candidates = match &self.ranges {
            Some(ranges) => Buffer::collect(
                pool,
                ids.iter().map(|&id| ranges.get(id as usize).copied().unwrap_or_default()),
            )?,
            None => Buffer::collect(
                pool,
                ids.iter().map(|&id| if id == NO_ROW { [0, 0] } else { [id, id + 1] }),
            )?,
        };
        let sorted = self.searched.iter().copied().zip(self.sorted.iter().cycle());
        for (inequality, build) in sorted
            .chain(self.extremes.iter().map(|extremes| (extremes.inequality, &extremes.running)))
        {
            let probe = probe.column(*self.side.other().of(&inequality.columns)).flatten(pool)?;
            order::narrow(inequality, self.side, build, &probe, &mut candidates);
        }
        Ok(candidates)
    }

    pub fn mark(&self, rows: impl Iterator<Item = u32>) {
        let flags = self.matched.get();
        rows.filter_map(|row| flags.get(row as usize))
            .filter(|flag| flag.load(Relaxed) == 0)
            .for_each(|flag| flag.store(1, Relaxed));
    }

    pub fn mark_range(&self, [start, end]: [u32; 2]) {
        if self.searched.len() > 1 {
            return self.mark(start..end);
        }
        // Ranges here share an end with their key's, so past a marked row all are marked, or about to be.
        let is_new = |&row: &u32| self.matched.get()[row as usize].load(Relaxed) == 0;
        self.mark((start..end).take_while(is_new));
        self.mark((start..end).rev().take_while(is_new));
    }

    /// Whether every probe row has all rows as its candidates.
    pub fn is_crossed(&self) -> bool {
        self.spec.keys.is_empty() && self.searched.is_empty()
    }

    /// The build rows that come out on their own, a batch at a time, once all probing is done.
    pub fn leftovers(self: Arc<Self>) -> impl FnMut() -> Result<Option<Batch>> + Send + use<> {
        let mut next = 0;
        move || {
            let (pool, flags) = (&self.space.pool, &self.matched.get()[next..]);
            let flags = &flags[..flags.len().min(self.space.batch_rows(self.spec.output_types()))];
            if flags.is_empty() {
                return Ok(None);
            }
            let rows = next..next + flags.len();
            next = rows.end;
            let columns = self
                .columns
                .iter()
                .map(|column| column.values().slice(pool, rows.clone()))
                .collect::<Result<Vec<_>>>()?;
            let flags = Buffer::collect(pool, flags.iter().map(|flag| flag.load(Relaxed)))?;
            self.alone(self.side, &Batch::new(columns, rows.len()), flags).map(Some)
        }
    }

    /// The output for rows of `side` on their own, given which of them matched.
    pub fn alone(&self, side: Side, batch: &Batch, matched: Buffer<u8>) -> Result<Batch> {
        let (pool, wanted) = (&self.space.pool, *side.of(&self.emit.alone));
        let rows = rows_where(pool, &matched, |flag| {
            wanted == Alone::All || (flag == 1) == (wanted == Alone::Matched)
        })?;
        let count = rows.len();
        let marks = Array::new(DataType::Boolean, matched, None);
        let column = |output: &Output| match *output {
            Output::Mark => Ok(marks.clone().into()),
            Output::Column(of, column) if of != side => {
                Vector::nulls(of.of(&self.spec.types)[column], count)
            }
            Output::Column(_, column) if count == batch.rows() => Ok(batch.column(column).clone()),
            Output::Column(_, column) => batch.column(column).take(pool, &rows),
        };
        Ok(Batch::new(self.spec.output.iter().map(column).collect::<Result<_>>()?, count))
    }
}

/// What the long text of a batch takes. Its columns may share a heap.
fn heap_bytes(batch: &Batch) -> usize {
    let mut heaps = Vec::from_iter(batch.columns().iter().map(|column| column.base().heap()));
    heaps.sort_by_key(|heap| heap.as_ptr());
    heaps.dedup_by_key(|heap| heap.as_ptr());
    heaps.iter().map(|heap| heap.allocated_bytes()).sum()
}

/// Flags that several threads set.
struct Flags {
    flags: Vec<AtomicU8>,
    _charge: cupful_column::Charge,
}

impl Flags {
    fn new(space: &Workspace, len: usize) -> Result<Self> {
        Ok(Self {
            _charge: space.pool.charge(len)?,
            flags: (0..len).map(|_| AtomicU8::new(0)).collect(),
        })
    }

    fn get(&self) -> &[AtomicU8] {
        &self.flags
    }
}
