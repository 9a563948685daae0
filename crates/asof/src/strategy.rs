//! Chooses how to join from the sizes and order that the inputs turn out to have.

use std::sync::Arc;

use cupful_column::{Batch, MIB, Result};
use cupful_pipeline::{Context, Needs, Pipeline, RowNumbers, Sink, Spool, Writer};
use cupful_spill::{HashRouter, Partition, Piece, Shuffle, ShuffleWriter, fan_out_for};

use crate::lookup::Lookup;
use crate::timeline::ROW_BYTES;
use crate::{AsofSpec, Direction, merge, pieces, sorted};

/// A larger table takes longer to sort on one thread than the pieces do on all.
const MAX_LOOKUP_BYTES: usize = 12 * MIB;
const PIECE_BYTES: usize = MIB / 2;

/// `input` makes the left side's pipeline when given `false` and the right's when given `true`. The
/// right's may be asked for twice. `right_rows` is an estimate.
pub fn asof_join(
    context: &Context,
    spec: AsofSpec,
    right_rows: f64,
    mut input: impl FnMut(bool) -> Result<Pipeline>,
) -> Result<Pipeline> {
    let (spec, max_bytes) =
        (Arc::new(spec), context.hold((context.working_bytes() / 3).min(MAX_LOOKUP_BYTES)));
    let row_bytes: usize =
        spec.right_types.iter().chain([&RowNumbers::TYPE]).map(|data_type| data_type.width()).sum();
    let mut left = None;
    if right_rows * (row_bytes + ROW_BYTES) as f64 > max_bytes as f64
        && spec.matching.direction == Direction::Backward
    {
        let stored = left.insert(Spool::collect(context, input(false)?, &spec.left_types)?);
        if let Some(joined) = merge::try_merge(context, &spec, stored, || input(true))? {
            return Ok(Pipeline::from_partitions(context, vec![joined]));
        }
    }
    let fan_out = if spec.key_count == 0 {
        1
    } else {
        fan_out_for(context, context.working_bytes() / context.threads())
    };
    // Only the left pieces need fit in cache, so a small left side needs few.
    let enough = |left: &Partition| {
        (left.flat_bytes(ROW_BYTES) as usize / PIECE_BYTES).max(4 * context.threads())
    };
    let fan_out = left.as_ref().map_or(fan_out, enough).min(fan_out);
    let router = Arc::new(HashRouter { keys: spec.keys(), level: 0, fan_out });
    let (types, chosen) =
        (spec.right_types.iter().copied().chain([RowNumbers::TYPE]).collect(), router.clone());
    let threshold = if right_rows * (row_bytes + ROW_BYTES) as f64 > 2.0 * max_bytes as f64 {
        0
    } else {
        max_bytes / (row_bytes + ROW_BYTES) * row_bytes
    };
    let shuffle = Shuffle::new(context, types, threshold, move |_, _| Ok(chosen.clone()));
    input(true)?.run(context, &RightSink { context, spec: &spec, shuffle: &shuffle })?;
    let mut rights = shuffle.finish()?;
    let mut left = left.map_or_else(
        || input(false),
        |stored| Ok(Pipeline::from_partitions(context, vec![stored])),
    )?;
    if let [right] = &rights[..]
        && right.flat_bytes(ROW_BYTES) <= max_bytes as u64
    {
        if left.shared_bytes() > max_bytes {
            left = Pipeline::from_partitions(
                context,
                vec![Spool::collect(context, left, &spec.left_types)?],
            );
        }
        return Ok(left.then(Lookup::new(context, &spec, right)?));
    }
    if rights.len() < fan_out {
        rights = Shuffle::split(context, &rights[0], router.clone(), max_bytes)?;
    }
    let shuffle = Shuffle::routed(context, spec.left_types[..].into(), router);
    left.run(context, &shuffle)?;
    let mut pieces = Piece::zip(vec![shuffle.finish()?, rights]);
    pieces.retain(|piece| piece.inputs[0].rows() > 0);
    pieces.reverse();
    match &pieces[..] {
        // All threads can help to sort the only piece.
        [Piece { inputs, .. }]
            if pieces::needs_sorting(&spec, [&inputs[0], &inputs[1]], max_bytes as u64) =>
        {
            let inputs: Vec<Partition> = pieces.remove(0).inputs;
            sorted::join(context, &spec, inputs)
        }
        _ => Ok(pieces::join_pieces(context, &spec, pieces)),
    }
}

/// Numbers the right rows that can match, and partitions them.
struct RightSink<'a> {
    context: &'a Context,
    spec: &'a AsofSpec,
    shuffle: &'a Arc<Shuffle>,
}

impl Sink for RightSink<'_> {
    fn needs(&self) -> Needs {
        Needs::ELASTIC
    }

    fn writer(&self, grant_bytes: usize) -> Result<Box<dyn Writer + '_>> {
        Ok(Box::new(RightWriter {
            sink: self,
            numbers: RowNumbers::default(),
            rows: Shuffle::writer(self.shuffle, grant_bytes),
        }))
    }
}

struct RightWriter<'a> {
    sink: &'a RightSink<'a>,
    numbers: RowNumbers,
    rows: ShuffleWriter,
}

impl Writer for RightWriter<'_> {
    fn push(&mut self, morsel: u64, batch: Batch) -> Result<()> {
        let pool = &self.sink.context.pool;
        self.rows.push(&self.numbers.append(
            pool,
            morsel,
            self.sink.spec.matchable(pool, batch)?,
        )?)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.rows.finish()
    }
}
