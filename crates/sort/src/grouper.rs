//! Brings the rows of each group together, in order, for windows and order-dependent aggregates.
//!
//! Rows are hash-partitioned, and each piece is sorted in memory. A piece that will not split, since
//! one group fills it, is sorted externally and stays on disk.

use std::sync::Arc;

use cupful_column::key::KeyTable;
use cupful_column::{Array, Batch, Buffer, DataType, MIB, Result, Team};
use cupful_pipeline::{Context, Needs, Pipeline, RowNumbers, Sink, Spool, Writer};
use cupful_spill::{Partition, Piece, Shuffle, ShuffleWriter, Splitter, Workspace};

use crate::memory::sorted_batch_rows;
use crate::sorter::{SORT_ROW_BYTES, piece_bytes};
use crate::{Groups, SortKey, Sorter, group_rows, sort};

/// Smaller inputs stay one piece.
const UNSPLIT_BYTES: usize = MIB;
/// What numbering takes for each row, and for each group beside its key.
const NUMBER_BYTES: usize = 4;
const TABLE_ENTRY_BYTES: usize = 16;
/// Groups that need no sorting are taken to average at least so many rows, until a piece shows otherwise.
const LIKELY_GROUP_ROWS: usize = 8;

pub struct GroupSpec {
    pub types: Vec<DataType>,
    pub keys: Vec<usize>,
    pub order: Vec<SortKey>,
    /// Whether ties must keep their input order, which costs a hidden column.
    pub stable: bool,
}

impl GroupSpec {
    /// The order within a group of these rows, which may have their numbers as a last column.
    fn order_of(&self, rows: &Partition) -> impl Iterator<Item = SortKey> {
        let is_numbered = rows.types().len() > self.types.len();
        self.order
            .iter()
            .copied()
            .chain(is_numbered.then_some(SortKey::ascending(self.types.len())))
    }

    /// The groups of a piece that does not fit in memory. With no keys, it is in order already.
    fn sort_on_disk(self: &Arc<Self>, context: &Context, mut piece: Piece) -> Result<Groups> {
        let mut rows = piece.inputs.remove(0);
        if !self.keys.is_empty() {
            let keys = self.keys.iter().map(|&key| SortKey::ascending(key));
            let keys: Vec<_> = keys.chain(self.order_of(&rows)).collect();
            let (types, input) =
                (rows.types().clone(), Pipeline::from_partitions(context, vec![rows]));
            let sorted = sort(context, input, &types, &keys, None)?;
            rows =
                Spool::collect(context, sorted.pick((0..self.types.len()).collect()), &self.types)?;
        }
        Groups::stored(context, self, rows)
    }
}

pub struct GroupSorter {
    space: Arc<Workspace>,
    spec: Arc<GroupSpec>,
    input: Input,
}

enum Input {
    Hashed(Arc<Shuffle>),
    /// There are no keys, so the one group is sorted by all threads.
    Whole(Box<Sorter>),
    /// Nor is there an order.
    Stored(Spool),
}

impl GroupSorter {
    pub fn new(space: &Arc<Workspace>, spec: GroupSpec, expected_rows: u64) -> Self {
        let input = if spec.keys.is_empty() && spec.order.is_empty() {
            Input::Stored(Spool::in_order(space, &spec.types))
        } else if spec.keys.is_empty() {
            Input::Whole(Sorter::new(space, &spec.types, &spec.order, None).into())
        } else {
            let types =
                spec.types.iter().copied().chain(spec.stable.then_some(RowNumbers::TYPE)).collect();
            Input::Hashed(Shuffle::hashed(
                space,
                types,
                space.hold(UNSPLIT_BYTES),
                spec.keys.clone(),
                expected_rows,
            ))
        };
        Self { space: space.clone(), spec: Arc::new(spec), input }
    }

    pub fn finish(self, context: &Context) -> Result<Grouped> {
        let partitions = match self.input {
            Input::Hashed(shuffle) => shuffle.finish()?,
            Input::Stored(spool) => spool.into_partitions()?,
            Input::Whole(sorter) => vec![sorter.into_partition(context)?],
        };
        let usual_rows =
            partitions.iter().map(Partition::rows).sum::<u64>() / partitions.len() as u64;
        let pieces = Piece::zip(vec![partitions]).into_iter().rev().collect();
        Ok(Grouped { pieces, usual_rows, space: self.space, spec: self.spec })
    }
}

/// Pieces of whole groups, in the order to read them.
pub struct Grouped {
    pub pieces: Vec<Piece>,
    usual_rows: u64,
    space: Arc<Workspace>,
    spec: Arc<GroupSpec>,
}

impl Grouped {
    /// Takes out the pieces that a few groups make far too large for one thread.
    pub fn take_giants(&mut self, context: &Context) -> Vec<Piece> {
        /// The pieces after so many are small enough to keep every thread busy.
        const MAX_GIANTS: usize = 32;
        let limit = piece_bytes(context, context.working_bytes() / context.threads() / 2);
        let is_giant = |piece: &mut Piece| match piece.inputs[0].flat_bytes(SORT_ROW_BYTES) {
            bytes if self.spec.keys.is_empty() => bytes > limit,
            bytes => bytes > 4 * limit && piece.rows() > 3 * self.usual_rows,
        };
        self.pieces.extract_if(.., is_giant).take(MAX_GIANTS).collect()
    }

    /// Sorts a giant with all threads.
    pub fn sort(&self, context: &Context, giant: Piece) -> Result<Groups> {
        self.spec.sort_on_disk(context, giant)
    }

    /// One thread's reader of pieces.
    pub fn reader(&self, grant_bytes: usize) -> GroupReader {
        let Self { space, spec, .. } = self;
        let key_types: Vec<_> = spec.keys.iter().map(|&key| spec.types[key]).collect();
        GroupReader {
            splitter: Splitter::new(space, vec![spec.keys.clone()], grant_bytes),
            table: space.key_table(&key_types, grant_bytes),
            space: space.clone(),
            spec: spec.clone(),
            piece_bytes: piece_bytes(space, grant_bytes),
            entry_bytes: TABLE_ENTRY_BYTES + key_types.iter().map(|key| key.width()).sum::<usize>(),
            group_rows: LIKELY_GROUP_ROWS,
            grant_bytes,
        }
    }
}

impl Sink for GroupSorter {
    fn needs(&self) -> Needs {
        Needs::ELASTIC
    }

    fn writer(&self, grant_bytes: usize) -> Result<Box<dyn Writer + '_>> {
        match &self.input {
            Input::Whole(sorter) => sorter.writer(grant_bytes),
            Input::Stored(spool) => spool.writer(grant_bytes),
            Input::Hashed(shuffle) if !self.spec.stable => Sink::writer(shuffle, grant_bytes),
            Input::Hashed(shuffle) => Ok(Box::new(NumberingWriter(
                &self.space,
                RowNumbers::default(),
                Shuffle::writer(shuffle, grant_bytes),
            ))),
        }
    }

    fn abandon(&self) {
        if let Input::Whole(sorter) = &self.input {
            sorter.abandon();
        }
    }
}

struct NumberingWriter<'a>(&'a Workspace, RowNumbers, ShuffleWriter);

impl Writer for NumberingWriter<'_> {
    fn push(&mut self, morsel: u64, batch: Batch) -> Result<()> {
        self.2.push(&self.1.append(&self.0.pool, morsel, batch)?)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.2.finish()
    }
}

pub struct GroupReader {
    space: Arc<Workspace>,
    spec: Arc<GroupSpec>,
    splitter: Splitter,
    table: KeyTable,
    grant_bytes: usize,
    piece_bytes: u64,
    entry_bytes: usize,
    /// The least that unsorted groups are expected to average.
    group_rows: usize,
}

/// Whole groups, in no order.
pub enum Unsorted {
    Loaded {
        rows: Batch,
        /// Each row's group, as a row of `keys`.
        groups: Buffer<u32>,
        keys: Batch,
    },
    /// It does not fit and will not split. It can be started again, to be sorted.
    Oversized(Piece),
}

impl GroupReader {
    pub fn start(&mut self, piece: Piece) {
        self.splitter.push(piece);
    }

    /// The next piece, and whether it fits. The caller will use `extra_row_bytes` for each row in memory.
    fn next_piece(&mut self, extra_row_bytes: usize) -> Result<Option<(Piece, bool)>> {
        let size = |piece: &Piece| piece.inputs[0].flat_bytes(extra_row_bytes);
        Ok(self.splitter.next_piece(self.piece_bytes, size)?.map(|piece| {
            let fits = size(&piece) <= self.piece_bytes;
            (piece, fits)
        }))
    }

    /// The caller will use so many bytes for each row, and so many for each group.
    pub fn next_unsorted(
        &mut self,
        row_bytes: usize,
        group_bytes: usize,
    ) -> Result<Option<Unsorted>> {
        let (row_bytes, group_bytes) = (NUMBER_BYTES + row_bytes, self.entry_bytes + group_bytes);
        while let Some((piece, fits)) =
            self.next_piece(row_bytes + group_bytes.div_ceil(self.group_rows))?
        {
            if !fits {
                return Ok(Some(Unsorted::Oversized(piece)));
            }
            let room = self.piece_bytes - piece.inputs[0].flat_bytes(row_bytes);
            let max_groups = room as usize / group_bytes;
            let (rows, groups) = self.number(&piece, max_groups)?;
            let count = self.table.len();
            if count <= max_groups {
                let keys = Batch::from_arrays(self.table.keys(0..count)?, count);
                return Ok(Some(Unsorted::Loaded { rows, groups, keys }));
            }
            self.group_rows = 1;
            self.splitter.push(piece);
        }
        Ok(None)
    }

    fn number(&mut self, piece: &Piece, max_groups: usize) -> Result<(Batch, Buffer<u32>)> {
        let batch = piece.inputs[0].load_coded(&self.space, Team::ALONE)?;
        self.table.reset(self.table.len())?;
        let ids =
            self.table.insert_until(&batch.pick(&self.spec.keys), batch.rows(), max_groups)?;
        Ok((batch, ids))
    }

    /// The next whole groups of the piece, in order.
    pub fn next_groups(&mut self, extra_row_bytes: usize) -> Result<Option<Groups>> {
        let row_bytes = SORT_ROW_BYTES + self.entry_bytes + extra_row_bytes;
        let Some((piece, fits)) = self.next_piece(row_bytes)? else { return Ok(None) };
        match fits {
            true => self.sort_in_memory(piece),
            false => self.spec.sort_on_disk(&Context::nested(&self.space, self.grant_bytes), piece),
        }
        .map(Some)
    }

    fn sort_in_memory(&mut self, piece: Piece) -> Result<Groups> {
        let order: Vec<_> = self.spec.order_of(&piece.inputs[0]).collect();
        let (batch, ids) = self.number(&piece, usize::MAX)?;
        drop(piece);
        let pool = &self.space.pool;
        let (mut rows, starts) = group_rows(pool, &ids, self.table.len())?;
        if !order.is_empty() && !self.spec.keys.is_empty() {
            let by_group = SortKey::ascending(batch.columns().len());
            let numbered = batch.clone().with_column(Array::of_numbers(ids).into());
            rows.take();
            rows = sorted_batch_rows(
                pool,
                &numbered,
                &Vec::from_iter([by_group].into_iter().chain(order)),
            )?;
        }
        let starts = Buffer::collect(pool, starts.iter().map(|&start| u64::from(start)))?;
        // A column at a time, so that each is read from the cache and only one is held twice.
        let columns = batch.into_columns().into_iter().take(self.spec.types.len());
        let columns = columns.map(|column| column.take(pool, &rows)).collect::<Result<_>>()?;
        Ok(Groups::loaded(&self.space, &self.spec, Batch::new(columns, rows.len()), starts))
    }
}
