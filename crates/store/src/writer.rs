//! Writes a pipeline's rows as a pack. All threads encode, and the index puts their segments in order.
//!
//! A large morsel makes segments of its own. Small ones take turns to fill a shared segment.

use std::sync::Arc;

use cupful_column::{Batch, BatchBuilder, Buffer, DataType, MIB, Result, Spread, Vector};
use cupful_pipeline::{Context, InOrder, Needs, Pipeline, Sink, Writer};
use parking_lot::Mutex;

use crate::pack::{MAX_SEGMENT_ROWS, Pack, Place};
use crate::state::Stretch;
use crate::{Draft, segment};

/// As flat columns. It does not depend on the budget, so any budget can read what any other wrote.
const SEGMENT_BYTES: usize = 3 * MIB;

/// Rows that are stored, and not yet part of any table.
pub struct Written {
    pub(crate) stretch: Option<Stretch>,
    pub(crate) spreads: Vec<Option<Spread>>,
}

impl Written {
    pub fn rows(&self) -> u64 {
        self.stretch.as_ref().map_or(0, |stretch| stretch.rows)
    }
}

pub(crate) fn unite(spreads: &mut [Option<Spread>], more: &[Option<Spread>]) {
    spreads
        .iter_mut()
        .zip(more)
        .for_each(|(own, more)| *own = own.iter().chain(more).copied().reduce(Spread::unite));
}

/// The draft must be locked.
pub fn write(
    context: &Context,
    draft: &Draft,
    pipeline: Pipeline,
    types: &[DataType],
) -> Result<Written> {
    let pool = &context.pool;
    let sink = PackSink {
        context,
        types,
        pack: draft.new_pack()?,
        turns: InOrder::default(),
        shared: Mutex::new((BatchBuilder::new(pool, types), 0)),
        done: Mutex::new(Done { places: Buffer::new(pool), spreads: vec![None; types.len()] }),
    };
    pipeline.run(context, &sink)?;
    sink.take_shared().map_or(Ok(()), |(key, rows)| sink.store(key, rows))?;
    let (Done { mut places, spreads }, pack) = (sink.done.into_inner(), sink.pack);
    places.sort_unstable_by_key(|keyed| keyed.key);
    let places = Buffer::collect(pool, places.iter().map(|keyed| keyed.place))?;
    let index: &[u8] = bytemuck::cast_slice(&places);
    let index_offset = pack.append(index)?;
    let stretch = Stretch {
        pack: pack.id,
        pack_bytes: pack.len(),
        index_offset,
        index_checksum: crc32fast::hash(index),
        segments: 0..places.len(),
        rows: places.iter().map(|place| u64::from(place.rows)).sum(),
        bytes: index_offset,
        open: Some(Arc::new(pack)),
    };
    Ok(Written { stretch: (stretch.rows > 0).then_some(stretch), spreads })
}

/// A segment's first morsel, and its number among that morsel's.
type Key = [u64; 2];

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Keyed {
    key: Key,
    place: Place,
}

struct Done {
    places: Buffer<Keyed>,
    spreads: Vec<Option<Spread>>,
}

struct PackSink<'a> {
    context: &'a Context,
    types: &'a [DataType],
    pack: Pack,
    /// Each morsel says whether it made segments of its own, which ends the shared one.
    turns: InOrder<bool>,
    /// With its first morsel.
    shared: Mutex<(BatchBuilder, u64)>,
    done: Mutex<Done>,
}

impl PackSink<'_> {
    /// How much of a segment the rows fill, in eighths.
    fn eighths(&self, rows: usize, bytes: usize) -> usize {
        let most_rows = MAX_SEGMENT_ROWS.min(16 * self.context.tuning.batch_rows);
        (8 * rows / most_rows).max(8 * bytes / SEGMENT_BYTES)
    }

    fn take_shared(&self) -> Option<(Key, Batch)> {
        let (rows, first) = &mut *self.shared.lock();
        (rows.rows() > 0).then(|| ([*first, 0], rows.finish()))
    }

    fn store(&self, key: Key, batch: Batch) -> Result<()> {
        let (pool, rows) = (&self.context.pool, batch.rows() as u32);
        let segment::Encoded { bytes, checksum, spreads } =
            segment::encode(pool, Vector::flatten_all(pool, &batch.into_columns())?)?;
        let place =
            Place { offset: self.pack.append(&bytes)?, bytes: bytes.len() as u64, rows, checksum };
        let mut done = self.done.lock();
        unite(&mut done.spreads, &spreads);
        done.places.push(Keyed { key, place })
    }
}

impl Sink for PackSink<'_> {
    fn needs(&self) -> Needs {
        Needs::fixed(3 * SEGMENT_BYTES)
    }

    fn writer(&self, _: usize) -> Result<Box<dyn Writer + '_>> {
        Ok(Box::new(PackWriter {
            sink: self,
            rows: BatchBuilder::new(&self.context.pool, self.types),
            stored: 0,
        }))
    }

    fn abandon(&self) {
        self.turns.abandon();
    }
}

struct PackWriter<'a> {
    sink: &'a PackSink<'a>,
    rows: BatchBuilder,
    /// How many segments the current morsel has made.
    stored: u64,
}

impl PackWriter<'_> {
    fn store_own(&mut self, morsel: u64) -> Result<()> {
        self.stored += 1;
        self.sink.store([morsel, self.stored], self.rows.finish())
    }
}

impl Writer for PackWriter<'_> {
    fn push(&mut self, morsel: u64, batch: Batch) -> Result<()> {
        if self.rows.rows() > 0
            && self.sink.eighths(
                self.rows.rows() + batch.rows() - 1,
                self.rows.used_bytes() + batch.flat_bytes(),
            ) >= 8
        {
            self.store_own(morsel)?;
        }
        self.rows.append(&batch)
    }

    fn end_morsel(&mut self, morsel: u64) -> Result<()> {
        let (sink, mut ended) = (self.sink, None);
        let is_large =
            self.stored > 0 || sink.eighths(self.rows.rows(), self.rows.used_bytes()) >= 4;
        if !is_large && self.rows.rows() > 0 {
            if !sink.turns.wait_for_turn(morsel) {
                return Ok(());
            }
            let (shared, first) = &mut *sink.shared.lock();
            if sink.eighths(
                shared.rows() + self.rows.rows() - 1,
                shared.used_bytes() + self.rows.used_bytes(),
            ) >= 8
            {
                ended = Some(([*first, 0], shared.finish()));
            }
            if shared.rows() == 0 {
                *first = morsel;
            }
            shared.append(&self.rows.finish())?;
        }
        let mut ended = Vec::from_iter(ended);
        sink.turns.submit(morsel, is_large, |is_large| {
            ended.extend(is_large.then(|| sink.take_shared()).flatten());
            Ok(())
        })?;
        // Rows are encoded only now, so that the next morsel need not wait for that.
        if self.rows.rows() > 0 {
            self.store_own(morsel)?;
        }
        self.stored = 0;
        ended.into_iter().try_for_each(|(key, rows)| sink.store(key, rows))
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}
