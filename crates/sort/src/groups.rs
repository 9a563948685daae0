//! Whole groups in order, which look alike whether they are in memory or on disk.

use std::collections::BTreeMap;
use std::sync::Arc;

use cupful_column::select::{Changes, flagged};
use cupful_column::{Array, Batch, Buffer, DataType, Result, Team, Vector};
use cupful_pipeline::{Context, Pipeline};
use cupful_spill::{Cursor, Partition, PartitionReader, Tape, TapeWriter, Workspace};
use parking_lot::Mutex;

use crate::sequence::SequenceWriter;
use crate::{GroupSpec, Sequence, SortKey, Sorter};

enum Store {
    Loaded(Batch),
    /// Rows in order, and the threads that may read them.
    Stored(Partition, Context),
}

/// Whole groups, one after another.
pub struct Groups {
    space: Arc<Workspace>,
    spec: Arc<GroupSpec>,
    store: Store,
    pub rows: u64,
    /// Where each group starts, and then the end.
    pub starts: Tape<u64>,
}

pub type Batches = Box<dyn FnMut() -> Result<Option<Batch>> + Send>;

/// Is told the least number of rows that the next should have.
type Stretches = Box<dyn FnMut(u64) -> Result<Option<(u64, Batches)>> + Send>;

impl Groups {
    pub(crate) fn loaded(
        space: &Arc<Workspace>,
        spec: &Arc<GroupSpec>,
        batch: Batch,
        starts: Buffer<u64>,
    ) -> Self {
        Self {
            space: space.clone(),
            spec: spec.clone(),
            rows: batch.rows() as u64,
            store: Store::Loaded(batch),
            starts: Tape::in_memory(starts.freeze()),
        }
    }

    pub(crate) fn stored(
        context: &Context,
        spec: &Arc<GroupSpec>,
        rows: Partition,
    ) -> Result<Self> {
        let mut groups = Self {
            space: Arc::clone(context),
            spec: spec.clone(),
            rows: rows.rows(),
            starts: Tape::in_memory(Buffer::copied(&context.pool, &[0, rows.rows()])?.freeze()),
            store: Store::Stored(rows, context.clone()),
        };
        if !spec.keys.is_empty() {
            groups.starts = groups.boundaries(&spec.keys)?;
        }
        Ok(groups)
    }

    /// All of `input` as one group, which all threads sort and store.
    pub fn sorted(
        context: &Context,
        input: Pipeline,
        types: &[DataType],
        order: &[SortKey],
    ) -> Result<Self> {
        let sorter = Sorter::new(context, types, order, None);
        input.run(context, &sorter)?;
        let spec = GroupSpec {
            types: types.to_vec(),
            keys: Vec::new(),
            order: order.to_vec(),
            stable: true,
        };
        Self::stored(context, &Arc::new(spec), sorter.into_partition(context)?)
    }

    /// Reads these columns of all rows, in order.
    pub fn batches(&self, columns: Vec<usize>) -> Batches {
        let space = self.space.clone();
        match &self.store {
            Store::Loaded(batch) => {
                let batch = batch.project(&columns);
                let step = space.batch_rows(batch.columns().iter().map(Vector::data_type));
                let mut starts = (0..batch.rows()).step_by(step);
                Box::new(move || {
                    let rows = starts.next().map(|start| start..batch.rows().min(start + step));
                    rows.map(|rows| batch.slice(&space.pool, rows)).transpose()
                })
            }
            Store::Stored(rows, _) => projected(rows.reader(&space), columns),
        }
    }

    /// Like [`Self::batches`], in consecutive stretches that can be read side by side, each with its first position.
    pub fn stretches(&self, columns: Vec<usize>) -> Stretches {
        let Store::Stored(rows, _) = &self.store else {
            let mut whole = Some((0, self.batches(columns)));
            return Box::new(move |_| Ok(whole.take()));
        };
        let (mut scan, mut end) = (rows.scan(&self.space), 0);
        Box::new(move |least_rows| {
            Ok(scan.claim_stretch(least_rows)?.map(|(rows, reader)| {
                end += rows;
                (end - rows, projected(reader, columns.clone()))
            }))
        })
    }

    /// The threads that sorted the rows, if those are stored. They are free to work on them.
    pub fn context(&self) -> Option<&Context> {
        if let Store::Stored(_, context) = &self.store { Some(context) } else { None }
    }

    /// What `work` makes of each of a few consecutive stretches of these columns, given its first position.
    fn in_stretches<T: Send>(
        &self,
        columns: &[usize],
        work: impl Fn(u64, Batches) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let team = self.context().map_or(Team::ALONE, |context| context.team(self.rows));
        let (mut next, least_rows) =
            (self.stretches(columns.to_vec()), self.rows.div_ceil(team.shares() as u64));
        let made = Mutex::new(BTreeMap::new());
        team.share(std::iter::from_fn(move || next(least_rows).transpose()), |stretch| {
            let (first, batches) = stretch?;
            work(first, batches).map(|own| drop(made.lock().insert(first, own)))
        })?;
        Ok(made.into_inner().into_values().collect())
    }

    pub fn sequence(&self, column: usize) -> Result<Sequence> {
        self.derived_sequence(&[column], self.spec.types[column], |batch| {
            batch.column(0).flatten(&self.space.pool)
        })
    }

    /// The column that `derive` makes of these columns.
    pub fn derived_sequence(
        &self,
        columns: &[usize],
        data_type: DataType,
        derive: impl Fn(&Batch) -> Result<Array> + Sync,
    ) -> Result<Sequence> {
        if let Store::Loaded(batch) = &self.store {
            return Sequence::in_memory(&self.space, derive(&batch.project(columns))?);
        }
        let writers = self.in_stretches(columns, |_, mut next_batch| {
            let mut writer = SequenceWriter::new(&self.space, data_type);
            while let Some(batch) = next_batch()? {
                writer.append(&derive(&batch)?)?;
            }
            Ok(writer)
        })?;
        SequenceWriter::join(&self.space, data_type, writers)
    }

    /// The key columns, with one row for each group.
    pub fn key_sequences(&self) -> Result<Vec<Sequence>> {
        let Store::Loaded(batch) = &self.store else {
            return self.spec.keys.iter().map(|&key| self.first_values(key)).collect();
        };
        let (pool, mut starts) = (&self.space.pool, self.starts.cursor());
        let mut firsts = Buffer::with_capacity(pool, self.starts.len() as usize)?;
        (0..self.starts.len() - 1).try_for_each(|group| firsts.push(starts.get(group)? as u32))?;
        let keys = batch.project(&self.spec.keys).take(pool, &firsts)?;
        keys.columns()
            .iter()
            .map(|key| Sequence::in_memory(&self.space, key.canonical(pool)?.flatten(pool)?))
            .collect()
    }

    fn first_values(&self, column: usize) -> Result<Sequence> {
        let (pool, data_type) = (&self.space.pool, self.spec.types[column]);
        let writers = self.in_stretches(&[column], |first, mut next_batch| {
            let mut writer = SequenceWriter::new(&self.space, data_type);
            let mut starts = Marks::new(&self.starts, first)?;
            while let Some(batch) = next_batch()? {
                let mut firsts = Buffer::new(pool);
                starts.pass(batch.rows(), |row| firsts.push(row as u32))?;
                writer.append(
                    &batch.column(0).take(pool, &firsts)?.canonical(pool)?.flatten(pool)?,
                )?;
            }
            Ok(writer)
        })?;
        SequenceWriter::join(&self.space, data_type, writers)
    }

    /// Where each run of rows that tie in the order starts, and then the end.
    pub fn peer_starts(&self) -> Result<Tape<u64>> {
        match self.spec.order.iter().map(|key| key.column).collect::<Vec<_>>() {
            columns if columns.is_empty() => Ok(self.starts.clone()),
            columns => self.boundaries(&columns),
        }
    }

    /// Where a group starts or any of these columns changes, and then the end.
    fn boundaries(&self, columns: &[usize]) -> Result<Tape<u64>> {
        let pool = &self.space.pool;
        let resident =
            if matches!(self.store, Store::Loaded(..)) { self.rows as usize + 1 } else { 0 };
        let row_of = |batch: &Batch, row: usize| batch.slice(pool, row..row + 1)?.copy_to(pool);
        let stretches = self.in_stretches(columns, |first, mut next_batch| {
            let mut found = TapeWriter::new(&self.space, resident);
            let (mut starts, mut changes) = (Marks::new(&self.starts, first)?, Changes::default());
            let (mut head, mut last) = (None, None);
            while let Some(batch) = next_batch()? {
                let position = starts.position;
                let mut differs = changes.next(pool, batch.columns(), batch.rows())?;
                differs[0] &= u8::from(position > first);
                starts.pass(batch.rows(), |row| {
                    differs[row] = 1;
                    Ok(())
                })?;
                if position == first && differs[0] == 0 {
                    head = Some(row_of(&batch, 0)?);
                }
                let rows = flagged(pool, &differs)?;
                let positions = rows.iter().map(|&row| position + u64::from(row));
                found.extend(&Buffer::collect(pool, positions)?)?;
                last = Some(batch);
            }
            let tail = last.map(|batch| row_of(&batch, batch.rows() - 1)).transpose()?;
            Ok(Stretch { first, head, tail, found })
        })?;
        let (mut all, mut changes) = (TapeWriter::new(&self.space, 0), Changes::default());
        let mut differs = |row: Option<Batch>| {
            row.map_or(Ok(false), |row| {
                changes.next(pool, row.columns(), 1).map(|flags| flags[0] == 1)
            })
        };
        for Stretch { first, head, tail, found } in stretches {
            if differs(head)? {
                all.push(first)?;
            }
            differs(tail)?;
            all.absorb(found)?;
        }
        all.push(self.rows)?;
        all.finish()
    }
}

/// The boundaries that one thread has found.
struct Stretch {
    first: u64,
    /// Its first row, if only the stretch before can tell whether that is a boundary.
    head: Option<Batch>,
    tail: Option<Batch>,
    found: TapeWriter<u64>,
}

/// Walks along the rows, and beside them a list of positions whose last is past them all.
struct Marks {
    list: Cursor<u64>,
    next: u64,
    position: u64,
}

impl Marks {
    fn new(list: &Tape<u64>, position: u64) -> Result<Self> {
        let mut list = list.cursor();
        Ok(Self { next: list.count_below(position)?, list, position })
    }

    /// Visits those of the next `rows` rows that are listed, counting from the first of them.
    fn pass(&mut self, rows: usize, mut visit: impl FnMut(usize) -> Result<()>) -> Result<()> {
        while let Some(row) =
            Some(self.list.get(self.next)? - self.position).filter(|&row| row < rows as u64)
        {
            visit(row as usize)?;
            self.next += 1;
        }
        self.position += rows as u64;
        Ok(())
    }
}

fn projected(mut reader: PartitionReader, columns: Vec<usize>) -> Batches {
    Box::new(move || Ok(reader.next_batch()?.map(|batch| batch.project(&columns))))
}
