//! Whole groups in order, which look alike whether they are in memory or on disk.

use std::sync::Arc;

use cupful_column::select::{Changes, flagged};
use cupful_column::{Array, Batch, Buffer, Bytes, DataType, Result};
use cupful_pipeline::{Context, Pipeline};
use cupful_spill::{Partition, PartitionReader, Tape, TapeWriter, Workspace};

use crate::sorter::Permuted;
use crate::{GroupSpec, Sequence, SequenceWriter};

enum Store {
    /// Rows, and the order to read them in.
    Loaded(Batch, Bytes),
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
        order: Buffer<u32>,
        starts: Buffer<u64>,
    ) -> Self {
        Self {
            space: space.clone(),
            spec: spec.clone(),
            rows: batch.rows() as u64,
            store: Store::Loaded(batch, order.freeze()),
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
            groups.starts = groups.boundaries(&spec.keys, None)?;
        }
        Ok(groups)
    }

    /// Reads these columns of all rows, in order.
    pub fn batches(&self, columns: Vec<usize>) -> Batches {
        let space = self.space.clone();
        match &self.store {
            Store::Loaded(batch, order) => {
                let mut rows =
                    Permuted { batch: batch.project(&columns), order: order.clone(), next: 0 };
                Box::new(move || rows.next_batch(&space))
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

    /// Visits these columns of all rows, in order.
    fn for_each_batch(
        &self,
        columns: &[usize],
        mut visit: impl FnMut(Batch) -> Result<()> + Send,
    ) -> Result<()> {
        if let Some(context) = self.context() {
            let mut stretches = self.stretches(columns.to_vec());
            let next = move || Ok(stretches(0)?.map(|(_, batches)| batches));
            return Pipeline::from_generators(usize::MAX, next).for_each_in_order(context, visit);
        }
        let mut next_batch = self.batches(columns.to_vec());
        while let Some(batch) = next_batch()? {
            visit(batch)?;
        }
        Ok(())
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
        if let Store::Loaded(batch, order) = &self.store {
            return Sequence::in_memory(
                &self.space,
                derive(&batch.project(columns).take(&self.space.pool, order.typed())?)?,
            );
        }
        let mut writer = SequenceWriter::new(&self.space, data_type)?;
        self.for_each_batch(columns, |batch| writer.append(&derive(&batch)?))?;
        writer.finish()
    }

    /// The key columns, with one row for each group.
    pub fn key_sequences(&self) -> Result<Vec<Sequence>> {
        let Store::Loaded(batch, order) = &self.store else {
            return self.spec.keys.iter().map(|&key| self.first_values(key)).collect();
        };
        let (pool, mut starts) = (&self.space.pool, self.starts.cursor());
        let mut firsts = Buffer::with_capacity(pool, self.starts.len() as usize)?;
        (0..self.starts.len() - 1)
            .try_for_each(|group| firsts.push(order.typed::<u32>()[starts.get(group)? as usize]))?;
        let keys = batch.project(&self.spec.keys).take(pool, &firsts)?;
        keys.columns()
            .iter()
            .map(|key| Sequence::in_memory(&self.space, key.canonical(pool)?.flatten(pool)?))
            .collect()
    }

    fn first_values(&self, column: usize) -> Result<Sequence> {
        let pool = &self.space.pool;
        let (mut writer, mut starts) =
            (SequenceWriter::new(&self.space, self.spec.types[column])?, self.starts.cursor());
        let (mut group, mut position) = (0, 0);
        self.for_each_batch(&[column], |batch| {
            let mut firsts = Buffer::new(pool);
            while let Some(start) =
                Some(starts.get(group)?).filter(|&start| start < position + batch.rows() as u64)
            {
                firsts.push((start - position) as u32)?;
                group += 1;
            }
            writer.append(&batch.column(0).take(pool, &firsts)?.canonical(pool)?.flatten(pool)?)?;
            position += batch.rows() as u64;
            Ok(())
        })?;
        writer.finish()
    }

    /// Where each run of rows that tie in the order starts, and then the end.
    pub fn peer_starts(&self) -> Result<Tape<u64>> {
        match self.spec.order.iter().map(|key| key.column).collect::<Vec<_>>() {
            columns if columns.is_empty() => Ok(self.starts.clone()),
            columns => self.boundaries(&columns, Some(&self.starts)),
        }
    }

    /// Where any of these columns changes, merged with `known` boundaries.
    fn boundaries(&self, columns: &[usize], known: Option<&Tape<u64>>) -> Result<Tape<u64>> {
        let pool = &self.space.pool;
        let resident =
            if matches!(self.store, Store::Loaded(..)) { self.rows as usize + 1 } else { 0 };
        let mut out = TapeWriter::new(&self.space, resident);
        let (mut known, mut next_known) = (known.map(Tape::cursor), 0);
        let (mut position, mut changes) = (0, Changes::default());
        self.for_each_batch(columns, |batch| {
            let (rows, mut differs) =
                (batch.rows(), changes.next(pool, batch.columns(), batch.rows())?);
            while let Some(start) = known
                .as_mut()
                .map(|known| known.get(next_known))
                .transpose()?
                .filter(|&start| start < position + rows as u64)
            {
                differs[(start - position) as usize] = 1;
                next_known += 1;
            }
            out.extend(&Buffer::collect(
                pool,
                flagged(pool, &differs)?.iter().map(|&row| position + u64::from(row)),
            )?)?;
            position += rows as u64;
            Ok(())
        })?;
        out.push(position)?;
        out.finish()
    }
}

fn projected(mut reader: PartitionReader, columns: Vec<usize>) -> Batches {
    Box::new(move || Ok(reader.next_batch()?.map(|batch| batch.project(&columns))))
}
