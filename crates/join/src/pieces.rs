//! Joins stored partitions, a pair at a time.
//!
//! A pair whose smaller half does not fit is split again. If it will not split, since one key fills
//! it, the build side is taken in blocks and the probe side is read once for each. Which probe rows
//! have matched so far is then kept on a tape, so that they come out on their own only at the end.

use std::sync::Arc;

use cupful_column::select::rows_where;
use cupful_column::{Batch, BatchBuilder, Buffer, MIB, Result, Team};
use cupful_pipeline::{Morsels, Needs, Operator, Pipeline};
use cupful_spill::{
    Cursor, Partition, PartitionReader, Piece, Scatter, Splitter, TapeWriter, Workspace,
};

use crate::probe::Prober;
use crate::spec::{Alone, Emit};
use crate::table::Table;
use crate::{JoinSpec, Side};

/// A larger table is slower to probe than it is to split.
const MAX_TABLE_BYTES: usize = 32 * MIB;

pub(crate) fn join_pieces(
    space: &Arc<Workspace>,
    spec: &Arc<JoinSpec>,
    tasks: Vec<(Piece, Emit)>,
) -> Pipeline {
    let (space, spec) = (space.clone(), spec.clone());
    Pipeline::from_items(tasks, Needs::ELASTIC, move |grant_bytes| {
        Ok(PieceJoiner {
            splitter: Splitter::new(
                &space,
                [Side::Left, Side::Right].map(|side| spec.key_columns(side)).into(),
                grant_bytes,
            ),
            max_bytes: space.hold((grant_bytes / 4 * 3).min(MAX_TABLE_BYTES)) as u64,
            emit: spec.emit(),
            space: space.clone(),
            spec: spec.clone(),
            blocks: None,
            pass: None,
            leftovers: None,
        })
    })
}

type Batches = Box<dyn FnMut() -> Result<Option<Batch>> + Send>;

struct PieceJoiner {
    space: Arc<Workspace>,
    spec: Arc<JoinSpec>,
    emit: Emit,
    splitter: Splitter,
    max_bytes: u64,
    blocks: Option<Blocks>,
    pass: Option<Pass>,
    leftovers: Option<Batches>,
}

/// What is left of a pair's build side.
struct Blocks {
    side: Side,
    build: Partition,
    reader: PartitionReader,
    rows_left: u64,
    probe: Partition,
    /// Which probe rows matched in earlier blocks.
    matched: Option<Cursor<u8>>,
}

/// One reading of the probe side, against one block.
struct Pass {
    table: Arc<Table>,
    prober: Prober,
    reader: PartitionReader,
    position: u64,
    earlier: Option<Cursor<u8>>,
    /// Present if a later pass needs to know what this one matched.
    later: Option<Later>,
}

enum Later {
    Flags(TapeWriter<u8>),
    /// One match settles a row, so only the unmatched need be read again.
    Unmatched(Box<Scatter>),
}

impl PieceJoiner {
    fn next_pair(&mut self) -> Result<Option<Blocks>> {
        let bytes = |piece: &Piece, side: Side| {
            side.of(&piece.inputs).flat_bytes(self.spec.table_row_bytes(side))
        };
        let Some(piece) = self.splitter.next_piece(self.max_bytes, |piece| {
            bytes(piece, Side::Left).min(bytes(piece, Side::Right))
        })?
        else {
            return Ok(None);
        };
        let smaller = if bytes(&piece, Side::Left) < bytes(&piece, Side::Right) {
            Side::Left
        } else {
            Side::Right
        };
        // A row that only needs one match can stop at it if it probes, but not if it is built.
        let tests_pairs = self.spec.residual.is_some() || self.spec.inequalities.len() > 1;
        let asked = if self.emit.alone[0] == Alone::None { Side::Left } else { Side::Right };
        let side = if !self.emit.pairs
            && (tests_pairs && bytes(&piece, asked) / 16 < self.max_bytes
                || bytes(&piece, smaller) > self.max_bytes)
        {
            asked
        } else {
            smaller
        };
        let (build, probe) =
            (side.of(&piece.inputs).clone(), side.other().of(&piece.inputs).clone());
        Ok(Some(Blocks {
            side,
            reader: build.reader(&self.space),
            rows_left: build.rows(),
            build,
            probe,
            matched: None,
        }))
    }

    fn start_pass(&mut self, mut blocks: Blocks) -> Result<()> {
        let (space, row_bytes) = (&self.space, self.spec.table_row_bytes(blocks.side));
        let block = if blocks.build.flat_bytes(row_bytes) <= self.max_bytes {
            blocks.build.load_coded(space, Team::ALONE)?
        } else {
            let mut block = BatchBuilder::new(&space.pool, blocks.build.types());
            while block.used_bytes() * 3 / 2 + block.rows() * row_bytes < self.max_bytes as usize
                && let Some(batch) = blocks.reader.next_batch()?
            {
                block.append(&batch)?;
            }
            block.finish()
        };
        blocks.rows_left -= block.rows() as u64;
        let table =
            Arc::new(Table::new(space, Team::ALONE, &self.spec, blocks.side, self.emit, block)?);
        let keeps_flags =
            blocks.rows_left > 0 && *blocks.side.other().of(&self.emit.alone) != Alone::None;
        self.pass = Some(Pass {
            prober: Prober::new(table.clone())?,
            table,
            reader: blocks.probe.reader(space),
            position: 0,
            earlier: blocks.matched.take(),
            later: keeps_flags.then(|| match self.emit.pairs {
                true => Later::Flags(TapeWriter::new(space, 0)),
                false => Later::Unmatched(Scatter::single(space, blocks.probe.types()).into()),
            }),
        });
        self.blocks = (blocks.rows_left > 0).then_some(blocks);
        Ok(())
    }
}

impl Pass {
    fn next_batch(&mut self) -> Result<Option<Batch>> {
        loop {
            match &mut self.later {
                None => {
                    if let Some(batch) = self.prober.pull()? {
                        return Ok(Some(batch));
                    }
                }
                Some(later) => {
                    if let Some(pairs) = self.prober.next_pairs()? {
                        return Ok(Some(pairs));
                    }
                    match (later, self.prober.finish_batch()) {
                        (_, None) => {}
                        (Later::Flags(flags), Some((_, matched))) => flags.extend(&matched)?,
                        (Later::Unmatched(rest), Some((batch, matched))) => {
                            let pool = &self.table.space.pool;
                            let flagged = |wanted: u8| {
                                batch.select(
                                    pool,
                                    &rows_where(pool, &matched, |flag| flag == wanted)?,
                                )
                            };
                            rest.append(&flagged(0)?)?;
                            let settled = flagged(1)?;
                            return self
                                .table
                                .alone(
                                    self.table.side.other(),
                                    &settled,
                                    Buffer::filled(pool, settled.rows(), 1)?,
                                )
                                .map(Some);
                        }
                    }
                }
            }
            let Some(batch) = self.reader.next_batch()? else { return Ok(None) };
            if self.earlier.is_none() && self.later.is_none() {
                self.prober.push(batch)?;
                continue;
            }
            let mut matched = Buffer::zeroed(&self.table.space.pool, batch.rows())?;
            self.earlier
                .as_mut()
                .map_or(Ok(()), |earlier| earlier.read(self.position, &mut matched))?;
            self.position += batch.rows() as u64;
            self.prober.start(batch, matched)?;
        }
    }
}

impl Morsels<(Piece, Emit)> for PieceJoiner {
    fn start(&mut self, (piece, emit): (Piece, Emit)) -> Result<()> {
        self.emit = emit;
        self.splitter.push(piece);
        Ok(())
    }

    fn next_batch(&mut self) -> Result<Option<Batch>> {
        loop {
            if let Some(batch) = self.pass.as_mut().map(Pass::next_batch).transpose()?.flatten() {
                return Ok(Some(batch));
            }
            if let Some(Pass { table, later, .. }) = self.pass.take() {
                match self.blocks.as_mut().zip(later) {
                    Some((blocks, Later::Flags(flags))) => {
                        blocks.matched = Some(flags.finish()?.cursor())
                    }
                    Some((blocks, Later::Unmatched(rest))) => {
                        blocks.probe = rest.finish_single()?
                    }
                    None => {}
                }
                self.blocks.take_if(|blocks| blocks.probe.rows() == 0 && !table.tracks_matches());
                self.leftovers = Some(Box::new(table.leftovers()));
            }
            if let Some(batch) =
                self.leftovers.as_mut().map(|next_batch| next_batch()).transpose()?.flatten()
            {
                return Ok(Some(batch));
            }
            self.leftovers = None;
            match self.blocks.take() {
                Some(blocks) => self.start_pass(blocks)?,
                None => match self.next_pair()? {
                    Some(blocks) => self.start_pass(blocks)?,
                    None => return Ok(None),
                },
            }
        }
    }
}
