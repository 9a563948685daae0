//! Joins key partitions, without sorting or holding the right side.
//!
//! The left piece is sorted. Each right row is offered to the nearest left row that it could serve,
//! and a sweep then passes the best offers along. A second reading of the right piece picks up the
//! winners' columns. A left piece a few times too large is taken in blocks.

use std::sync::Arc;

use cupful_column::key::CodeCache;
use cupful_column::{
    Array, Batch, BatchBuilder, Bitmap, Buffer, MIB, NO_ROW, Native, Result, Vector,
};
use cupful_pipeline::{Context, Morsels, Needs, Pipeline, Spool};
use cupful_sort::{SortKey, sorted_rows};
use cupful_spill::{Partition, PartitionReader, Piece, Splitter, Workspace};

use crate::spec::{Candidates, with_time};
use crate::timeline::{ROW_BYTES, Timeline};
use crate::{AsofSpec, sorted};

/// Beside the timeline: the best offer in each direction.
const OFFER_BYTES: usize = 24;
const MAX_BLOCK_BYTES: usize = 32 * MIB;
/// Past this many readings of the right side, sorting it is quicker.
const MAX_BLOCKS: u64 = 12;

fn left_bytes(spec: &AsofSpec, left: &Partition) -> u64 {
    left.flat_bytes(ROW_BYTES + OFFER_BYTES * spec.ways().len())
}

/// Whether a pair is better sorted than taken in blocks of `block_bytes`.
pub(crate) fn needs_sorting(
    spec: &AsofSpec,
    [left, right]: [&Partition; 2],
    block_bytes: u64,
) -> bool {
    left_bytes(spec, left) > MAX_BLOCKS * block_bytes || right.rows() >= u64::from(NO_ROW)
}

pub(crate) fn join_pieces(
    space: &Arc<Workspace>,
    spec: &Arc<AsofSpec>,
    pieces: Vec<Piece>,
) -> Pipeline {
    let (space, spec) = (space.clone(), spec.clone());
    Pipeline::from_items(pieces, Needs::ELASTIC, move |grant_bytes| {
        let splitter = Splitter::new(&space, vec![spec.keys(); 2], grant_bytes);
        Ok(PieceJoiner {
            space: space.clone(),
            spec: spec.clone(),
            grant_bytes,
            splitter,
            blocks: None,
            pairs: None,
            stored: None,
        })
    })
}

struct PieceJoiner {
    space: Arc<Workspace>,
    spec: Arc<AsofSpec>,
    grant_bytes: usize,
    splitter: Splitter,
    /// What is left of the left piece, and the right piece.
    blocks: Option<(PartitionReader, Partition)>,
    pairs: Option<Pairs>,
    stored: Option<PartitionReader>,
}

impl PieceJoiner {
    fn next_block(&mut self, max_bytes: usize) -> Result<Option<Pairs>> {
        let Some((reader, right)) = &mut self.blocks else { return Ok(None) };
        let (mut block, row_bytes) = (
            BatchBuilder::new(&self.space.pool, &self.spec.left_types),
            ROW_BYTES + OFFER_BYTES * self.spec.ways().len(),
        );
        while block.used_bytes() + block.rows() * row_bytes <= max_bytes
            && let Some(batch) = reader.next_batch()?
        {
            block.append(&batch)?;
        }
        (block.rows() > 0)
            .then(|| Pairs::new(&self.space, &self.spec, block.finish(), right))
            .transpose()
    }
}

impl Morsels<Piece> for PieceJoiner {
    fn start(&mut self, piece: Piece) -> Result<()> {
        self.splitter.push(piece);
        Ok(())
    }

    fn next_batch(&mut self) -> Result<Option<Batch>> {
        let (space, spec) = (self.space.clone(), self.spec.clone());
        let max_bytes = space.hold(self.grant_bytes.min(MAX_BLOCK_BYTES));
        loop {
            let paired = self
                .pairs
                .as_mut()
                .map(|pairs| pairs.next_batch(&space, &spec))
                .or_else(|| self.stored.as_mut().map(PartitionReader::next_batch));
            if let Some(batch) = paired.transpose()?.flatten() {
                return Ok(Some(batch));
            }
            (self.pairs, self.stored) = (None, None);
            self.pairs = self.next_block(max_bytes)?;
            if self.pairs.is_some() {
                continue;
            }
            self.blocks = None;
            // Reading the right side for a few blocks costs less than splitting it.
            let Some(Piece { inputs, .. }) = self
                .splitter
                .next_piece(max_bytes as u64 * 4, |piece| left_bytes(&spec, &piece.inputs[0]))?
            else {
                return Ok(None);
            };
            if needs_sorting(&spec, [&inputs[0], &inputs[1]], max_bytes as u64) {
                let context = Context::nested(&space, self.grant_bytes);
                self.stored = Some(
                    Spool::collect(
                        &context,
                        sorted::join(&context, &spec, inputs)?,
                        &spec.output_types(),
                    )?
                    .reader(&space),
                );
            } else {
                self.blocks = Some((inputs[0].reader(&space), inputs[1].clone()));
            }
        }
    }
}

/// A left block in order of its matches, beside the right piece as it is read again.
struct Pairs {
    left: Batch,
    order: Buffer<u32>,
    /// For each entry of `order`, the match's place in the right piece.
    matches: Buffer<u32>,
    next: usize,
    reader: PartitionReader,
    /// The current right batch, and the place of the row after it.
    right: (Batch, u32),
}

impl Pairs {
    fn new(
        space: &Arc<Workspace>,
        spec: &AsofSpec,
        left: Batch,
        right: &Partition,
    ) -> Result<Self> {
        let (pool, timeline) =
            (&space.pool, Timeline::new(space, cupful_column::Team::ALONE, spec, &left, None)?);
        let matches = spec.choose(
            &timeline.times,
            with_time!(timeline.times, T => best_offers::<T>(space, spec, &timeline, right)?),
        )?;
        let matches = Array::of_numbers(matches);
        let mut order = sorted_rows(
            pool,
            std::slice::from_ref(&matches),
            left.rows(),
            &[SortKey::ascending(0)],
        )?;
        let matches = Buffer::collect(
            pool,
            order.iter().map(|&position| matches.values::<u32>()[position as usize]),
        )?;
        order.iter_mut().for_each(|position| *position = timeline.rows[*position as usize]);
        let empty = BatchBuilder::new(pool, right.types()).finish();
        Ok(Self { left, order, matches, next: 0, reader: right.reader(space), right: (empty, 0) })
    }

    fn next_batch(&mut self, space: &Workspace, spec: &AsofSpec) -> Result<Option<Batch>> {
        let (pool, rest) = (&space.pool, &self.matches[self.next..]);
        let Some(&first) = rest.first() else { return Ok(None) };
        while first != NO_ROW
            && first >= self.right.1
            && let Some(batch) = self.reader.next_batch()?
        {
            self.right.1 += batch.rows() as u32;
            self.right.0 = batch;
        }
        let (right, end) = (&self.right.0, self.right.1);
        let count =
            if first == NO_ROW { rest.len() } else { rest.partition_point(|&place| place < end) }
                .min(space.batch_rows(spec.output_types()));
        let rows = Buffer::collect(
            pool,
            rest[..count].iter().map(|&place| {
                if first == NO_ROW { NO_ROW } else { place + right.rows() as u32 - end }
            }),
        )?;
        let left = self.left.take(pool, &self.order[self.next..self.next + count])?;
        self.next += count;
        let gather = |column: usize, rows: &[u32]| {
            if first == NO_ROW {
                Vector::nulls(spec.right_types[column], rows.len())
            } else {
                right.column(column).take(pool, rows)
            }
        };
        spec.pair(pool, left, rows, gather).map(Some)
    }
}

/// The best right row so far for each position of the left timeline, in one direction.
struct Offers<T> {
    forward: bool,
    places: Buffer<u32>,
    times: Buffer<T>,
    numbers: Buffer<u64>,
}

impl<T: Native> Offers<T> {
    #[inline(always)]
    fn offer(&mut self, position: usize, place: u32, time: T, number: u64) {
        let (offered, held) =
            ((time.rank(), number), (self.times[position].rank(), self.numbers[position]));
        let wins = (self.places[position] == NO_ROW)
            | (offered.0 < held.0) ^ !self.forward & (offered.0 != held.0)
            | (offered.0 == held.0) & ((offered.1 < held.1) == self.forward);
        self.places[position] = std::hint::select_unpredictable(wins, place, self.places[position]);
        self.times[position] = std::hint::select_unpredictable(wins, time, self.times[position]);
        self.numbers[position] = std::hint::select_unpredictable(wins, number, held.1);
    }

    /// A left row that got no offer of its own takes its neighbour's.
    fn sweep(mut self, timeline: &Timeline) -> Result<Candidates> {
        for &[start, end] in timeline.ranges.iter() {
            for step in 1..(end - start) as usize {
                let (position, from) = if self.forward {
                    (end as usize - 1 - step, end as usize - step)
                } else {
                    (start as usize + step, start as usize + step - 1)
                };
                let from = std::hint::select_unpredictable(
                    self.places[position] == NO_ROW,
                    from,
                    position,
                );
                (self.places[position], self.times[position]) =
                    (self.places[from], self.times[from]);
            }
        }
        let validity = Bitmap::from_fn(self.places.pool(), self.places.len(), |position| {
            self.places[position] != NO_ROW
        })?;
        Ok(Candidates {
            rows: self.places,
            times: Array::new(timeline.times.data_type(), self.times, validity),
        })
    }
}

fn best_offers<T: Native>(
    space: &Arc<Workspace>,
    spec: &AsofSpec,
    timeline: &Timeline,
    right: &Partition,
) -> Result<Vec<Candidates>> {
    let (pool, rows) = (&space.pool, timeline.rows.len());
    let none = |&forward: &bool| {
        Ok(Offers::<T> {
            forward,
            places: Buffer::filled(pool, rows, NO_ROW)?,
            times: Buffer::zeroed(pool, rows)?,
            numbers: Buffer::zeroed(pool, rows)?,
        })
    };
    let (mut ways, mut cache, mut first) =
        (spec.ways().iter().map(none).collect::<Result<Vec<_>>>()?, CodeCache::default(), 0);
    right.for_each_batch(space, |batch| {
        let (times, numbers) =
            (spec.times(pool, &batch)?, batch.column(spec.right_types.len()).flatten(pool)?);
        for offers in &mut ways {
            let positions = timeline.neighbours(spec, &mut cache, &batch, !offers.forward)?;
            let rows = positions.iter().zip(times.values()).zip(numbers.values()).zip(first..);
            rows.filter(|&(((&position, _), _), _)| position != NO_ROW).for_each(
                |(((&position, &time), &number), place)| {
                    offers.offer(position as usize, place, time, number)
                },
            );
        }
        first += batch.rows() as u32;
        Ok(())
    })?;
    ways.into_iter().map(|offers| offers.sweep(timeline)).collect()
}
