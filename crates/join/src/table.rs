//! The build side in memory: made once at its known size, with the rows of each key contiguous.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use cupful_column::key::{CodeCache, KeyTable};
use cupful_column::select::rows_where;
use cupful_column::{Array, Batch, Buffer, DataType, Dictionary, NO_ROW, Result, Vector};
use cupful_sort::{SortKey, group_rows, sorted_rows};
use cupful_spill::Workspace;

use crate::order::{self, Extremes};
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
    keys: KeyTable,
    /// Each key's range of rows that can match. Absent if a key's number is its only row.
    ranges: Option<Buffer<[u32; 2]>>,
    /// If probe rows can come out unmatched, there is a last row of nulls for them.
    pub columns: Vec<Arc<Dictionary>>,
    pub searched: Vec<Inequality>,
    /// Checked pair by pair.
    pub unsearched: Vec<Inequality>,
    pub extremes: Option<Extremes>,
    /// One flag a row, kept only if this side's rows come out on their own.
    matched: Flags,
}

impl Table {
    pub fn new(
        space: &Arc<Workspace>,
        spec: &Arc<JoinSpec>,
        side: Side,
        emit: Emit,
        batch: Batch,
    ) -> Result<Self> {
        let (pool, rows, key_columns) = (&space.pool, batch.rows(), spec.key_columns(side));
        let mut keys = space.key_table(
            &key_columns.iter().map(|&column| side.of(&spec.types)[column]).collect::<Vec<_>>(),
            batch.flat_bytes().max(cupful_column::MIB),
        );
        keys.reset(rows)?;
        let ids = keys.insert(&batch.pick(&key_columns), rows)?;
        let mut arrays = Vector::flatten_all(pool, &batch.into_columns())?;
        let is_searched = rows > MAX_UNSEARCHED_ROWS || !spec.keys.is_empty();
        let (searched, unsearched) = match is_searched {
            true => order::split(&spec.inequalities, side),
            false => (Vec::new(), spec.inequalities.clone()),
        };
        let (mut permutation, mut ranges) = (None, None);
        if !searched.is_empty() || !ids.iter().zip(0..).all(|(&id, row)| id == row) {
            let (mut order, starts) = group_rows(pool, &ids, keys.len())?;
            let ranges = ranges
                .insert(Buffer::collect(pool, starts.windows(2).map(|pair| [pair[0], pair[1]]))?);
            if let Some(sorted) =
                searched.first().map(|inequality| &arrays[*side.of(&inequality.columns)])
            {
                sorted.validity().for_each_null(rows, |row| ranges[ids[row] as usize][1] -= 1);
                order.take();
                order = sorted_rows(
                    pool,
                    &[Array::new(DataType::UInt32, ids, None), sorted.clone()],
                    rows,
                    &[0, 1].map(SortKey::ascending),
                )?;
            }
            permutation = Some(order);
        }
        if emit.pairs && *side.other().of(&emit.alone) != Alone::None {
            match &mut permutation {
                Some(order) => order,
                none => none.insert(Buffer::collect(pool, 0..rows as u32)?),
            }
            .push(NO_ROW)?;
        }
        for array in arrays.iter_mut().filter(|_| permutation.is_some()) {
            *array = array.take_or_null(pool, permutation.as_deref().unwrap_or_default())?;
        }
        let extremes = unsearched
            .first()
            .filter(|_| is_searched)
            .map(|&first| {
                Extremes::new(
                    pool,
                    first,
                    side,
                    &arrays[*side.of(&first.columns)],
                    ranges.as_deref().unwrap_or_default(),
                )
            })
            .transpose()?;
        let matched =
            Flags::new(space, if *side.of(&emit.alone) == Alone::None { 0 } else { rows })?;
        let (space, spec, columns) =
            (space.clone(), spec.clone(), arrays.into_iter().map(Dictionary::new).collect());
        Ok(Self {
            space,
            spec,
            side,
            emit,
            rows,
            keys,
            ranges,
            columns,
            searched,
            unsearched,
            extremes,
            matched,
        })
    }

    pub fn used_bytes(&self) -> usize {
        let columns: usize =
            self.columns.iter().map(|column| column.values().allocated_bytes()).sum();
        columns
            + self.keys.used_bytes() * 5 / 4
            + self.ranges.as_ref().map_or(0, Buffer::allocated_bytes)
            + self.rows
    }

    pub fn is_unique(&self) -> bool {
        self.ranges.is_none()
    }

    pub fn tracks_matches(&self) -> bool {
        !self.matched.get().is_empty()
    }

    /// The number of each probe row's key, or `NO_ROW`.
    pub fn find(&self, cache: &mut CodeCache, probe: &Batch) -> Result<Buffer<u32>> {
        let keys = probe.pick(&self.spec.key_columns(self.side.other()));
        let mut ids = self.keys.find(cache, &keys, probe.rows())?;
        for (index, (key, _)) in
            keys.iter().zip(&self.spec.keys).enumerate().filter(|(_, (_, key))| !key.nulls_match)
        {
            if let Some(valid) = (!self.keys.cells(index).validity.all_valid())
                .then(|| key.bitmap(&self.space.pool))
                .transpose()?
                .flatten()
            {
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
        let sorted = self.searched.iter().map(|&inequality| {
            (inequality, self.columns[*self.side.of(&inequality.columns)].values())
        });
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
            self.alone(self.side, &Batch::from_arrays(columns, rows.len()), flags).map(Some)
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
