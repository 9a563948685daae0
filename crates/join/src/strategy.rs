//! Chooses how to join from the sizes that the inputs turn out to have.

use std::sync::Arc;

use cupful_column::{MIB, Result};
use cupful_pipeline::{Context, Pipeline, Spool};
use cupful_spill::{Partition, Piece, Shuffle};

use crate::pieces::join_pieces;
use crate::probe::ProbeStage;
use crate::router::SideRouter;
use crate::spec::Alone;
use crate::table::Table;
use crate::{JoinSpec, Side, zones};

/// A larger shared table misses the cache so often that partitioning both sides is quicker.
const MAX_SHARED_BYTES: usize = 64 * MIB;
/// A shared table larger than this is built out of cache, which must be repaid by the rows that probe it.
const QUICKLY_BUILT_BYTES: usize = 24 * MIB;
/// How many rows must probe such a table, for each of its own.
const LEAST_PROBES_PER_ROW: f64 = 8.0;
/// A pipeline is cut before more operators than this have batches in flight.
const MAX_STAGES: usize = 16;

/// Joins `first`, which is of `first_side` and is expected to be the smaller, with the pipeline that
/// `second` makes. That is not called if the first side settles the answer. It is given the first side's
/// rows if its own that match none of them may be left out. `second_rows` is an estimate.
pub fn join(
    context: &Context,
    spec: JoinSpec,
    first_side: Side,
    first: Pipeline,
    second_rows: f64,
    second: impl FnOnce(Option<&[Partition]>) -> Result<Pipeline>,
) -> Result<Pipeline> {
    let (spec, second_side) = (Arc::new(spec), first_side.other());
    let max_bytes = max_shared_bytes(context, &spec, first_side, second_rows);
    let firsts = store(context, &spec, first_side, first, max_bytes, None)?;
    let drops_unmatched =
        matches!(second_side.of(&spec.emit().alone), Alone::None | Alone::Matched);
    if drops_unmatched && firsts.iter().all(|partition| partition.rows() == 0) {
        return Ok(Pipeline::from_batches(Vec::new()));
    }
    let mut second = second(drops_unmatched.then_some(&firsts))?;
    if table_bytes(&spec, first_side, &firsts) <= max_bytes {
        second.expected_rows = second.expected_rows.max(second_rows as u64);
        return stream(context, &spec, first_side, firsts, second);
    }
    let first_rows = firsts.iter().map(Partition::rows).sum::<u64>() as f64;
    let max_bytes = max_shared_bytes(context, &spec, second_side, first_rows);
    let seconds = store(context, &spec, second_side, second, max_bytes, Some(firsts.len()))?;
    if table_bytes(&spec, second_side, &seconds) <= max_bytes {
        return stream(
            context,
            &spec,
            second_side,
            seconds,
            Pipeline::from_partitions(context, firsts),
        );
    }
    let mut inputs = [firsts, seconds];
    inputs.swap(0, first_side as usize);
    if spec.keys.is_empty() && !spec.inequalities.is_empty() {
        return Ok(join_pieces(context, &spec, zones::tasks(context, &spec, inputs)?));
    }
    let fan_out = inputs[0].len().max(inputs[1].len());
    for (partitions, side) in inputs
        .iter_mut()
        .zip([Side::Left, Side::Right])
        .filter(|(partitions, _)| partitions.len() < fan_out)
    {
        let router = Arc::new(SideRouter::new(&spec, side, fan_out));
        let shuffle = Shuffle::routed(context, side.of(&spec.types)[..].into(), router);
        Pipeline::from_partitions(context, std::mem::take(partitions)).run(context, &shuffle)?;
        *partitions = shuffle.finish()?;
    }
    Ok(join_pieces(
        context,
        &spec,
        Piece::zip(inputs.into()).into_iter().rev().map(|piece| (piece, spec.emit())).collect(),
    ))
}

fn row_bytes(spec: &JoinSpec, side: Side) -> usize {
    side.of(&spec.types).iter().map(|data_type| data_type.width()).sum()
}

fn max_shared_bytes(context: &Context, spec: &JoinSpec, side: Side, probe_rows: f64) -> usize {
    let repaid_rows = probe_rows / LEAST_PROBES_PER_ROW;
    let repaid_bytes = repaid_rows * (row_bytes(spec, side) + spec.table_row_bytes(side)) as f64;
    let worthwhile = match spec.keys.is_empty() {
        true => MAX_SHARED_BYTES,
        false => (repaid_bytes as usize).clamp(QUICKLY_BUILT_BYTES, MAX_SHARED_BYTES),
    };
    context.hold((context.working_bytes() / 2).min(worthwhile))
}

fn table_bytes(spec: &JoinSpec, side: Side, partitions: &[Partition]) -> usize {
    united(partitions.to_vec()).coded_bytes(spec.table_row_bytes(side)) as usize
}

fn united(partitions: Vec<Partition>) -> Partition {
    let mut all = Partition::empty(partitions[0].types());
    partitions.into_iter().for_each(|partition| all.absorb(partition));
    all
}

/// Stores a side: whole while it may fit in a table of `max_bytes`, otherwise in hash partitions.
fn store(
    context: &Context,
    spec: &Arc<JoinSpec>,
    side: Side,
    input: Pipeline,
    max_bytes: usize,
    fan_out: Option<usize>,
) -> Result<Vec<Partition>> {
    let (types, shared) = (side.of(&spec.types), spec.clone());
    if spec.keys.is_empty() {
        return Ok(vec![Spool::collect(context, input, types)?]);
    }
    let row_bytes = row_bytes(spec, side);
    let threshold = max_bytes / (row_bytes + spec.table_row_bytes(side)) * row_bytes;
    let shuffle = Shuffle::new(context, types[..].into(), threshold, move |_, possible| {
        Ok(Arc::new(SideRouter::new(
            &shared,
            side,
            fan_out.filter(|&given| given > 1).unwrap_or(possible),
        )))
    });
    input.run(context, &shuffle)?;
    shuffle.finish()
}

/// Streams `probe` past one table that all threads share.
fn stream(
    context: &Context,
    spec: &Arc<JoinSpec>,
    side: Side,
    build: Vec<Partition>,
    mut probe: Pipeline,
) -> Result<Pipeline> {
    let table_bytes = table_bytes(spec, side, &build);
    let all = united(build);
    let is_crowded = probe.shared_bytes() > 0
        && probe.shared_bytes() + table_bytes > context.working_bytes() / 2;
    if is_crowded
        || probe.stage_count() >= MAX_STAGES
        || probe.least_bytes(context) + table_bytes > context.working_bytes() / 4 * 3
    {
        probe = Pipeline::from_partitions(
            context,
            vec![Spool::collect(context, probe, &spec.types[side.other() as usize])?],
        );
    }
    let team = context.team(all.rows());
    let batch = all.load_coded(context, team)?;
    drop(all);
    let table = Arc::new(Table::new(context, team, spec, side, spec.emit(), batch)?);
    let (probe_rows, mut probed) =
        (probe.expected_rows as f64, probe.then(ProbeStage(table.clone())));
    // A planner cannot know how often keys repeat. It is the better judge of how many find no match.
    probed.expected_rows = table.rows_per_key().map_or(0, |each| (probe_rows * each) as u64);
    if !table.tracks_matches() {
        return Ok(probed);
    }
    // The build rows that come out on their own are known only when all probing is done.
    let types = spec.output_types();
    let parts = [
        Spool::collect(context, probed, &types)?,
        Spool::collect(context, Pipeline::from_fn(table.leftovers()), &types)?,
    ];
    Ok(Pipeline::from_partitions(context, parts.into()))
}
