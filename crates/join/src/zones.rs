//! Cuts a large join that has only inequalities into pairs that can match.
//!
//! Both sides are split into ranges of their column of the first inequality. Each zone of one side
//! then meets only the zones of the other whose least and greatest values allow it.

use std::cmp::Ordering;

use cupful_column::compare::comparator;
use cupful_column::{Array, Result};
use cupful_pipeline::{Context, Pipeline};
use cupful_sort::{SortKey, Sorter};
use cupful_spill::{Partition, Piece};

use crate::spec::{Alone, Emit};
use crate::{JoinSpec, Side};

struct Zone {
    rows: Partition,
    /// For each inequality, the value most likely to satisfy it, unless all are null.
    extremes: Vec<Option<Array>>,
}

/// The pieces have the row numbers of the split as an extra last column, which nothing reads.
pub(crate) fn tasks(
    context: &Context,
    spec: &JoinSpec,
    inputs: [Vec<Partition>; 2],
) -> Result<Vec<(Piece, Emit)>> {
    let [left, right] = inputs;
    let zones =
        [zones(context, spec, Side::Left, left)?, zones(context, spec, Side::Right, right)?];
    let may_match = |left: &Zone, right: &Zone| {
        spec.inequalities.iter().zip(left.extremes.iter().zip(&right.extremes)).all(
            |(inequality, pair)| match pair {
                (Some(left), Some(right)) => inequality.accepts(Side::Left, order(left, right)),
                _ => false,
            },
        )
    };
    let (Emit { pairs, alone }, mut tasks) = (spec.emit(), Vec::new());
    // A side's rows can come out on their own only from tasks that hold all their possible matches.
    for side in [Side::Left, Side::Right]
        .into_iter()
        .filter(|&side| side == Side::Left || alone[1] != Alone::None)
    {
        let mut emit = Emit { pairs: pairs && side == Side::Left, alone: [Alone::None; 2] };
        emit.alone[side as usize] = *side.of(&alone);
        for zone in side.of(&zones) {
            let mut others = Partition::empty(side.other().of(&zones)[0].rows.types());
            let meets = |other: &&Zone| {
                if side == Side::Left { may_match(zone, other) } else { may_match(other, zone) }
            };
            side.other()
                .of(&zones)
                .iter()
                .filter(meets)
                .for_each(|other| others.absorb(other.rows.clone()));
            let mut inputs = vec![vec![zone.rows.clone()], vec![others]];
            inputs.swap(0, side as usize);
            tasks.extend(Piece::zip(inputs).into_iter().map(|piece| (piece, emit)));
        }
    }
    Ok(tasks)
}

fn order(left: &Array, right: &Array) -> Ordering {
    comparator(left.data_type())(&left.cells(), 0, &right.cells(), 0)
}

fn zones(
    context: &Context,
    spec: &JoinSpec,
    side: Side,
    input: Vec<Partition>,
) -> Result<Vec<Zone>> {
    let (pool, types) = (&context.pool, side.of(&spec.types));
    let sorter = Sorter::new(
        context,
        types,
        &[SortKey::ascending(*side.of(&spec.inequalities[0].columns))],
        None,
    );
    Pipeline::from_partitions(context, input).run(context, &sorter)?;
    let wanted_bytes = context.hold(context.working_bytes() / context.threads() / 8) as u64;
    let describe = |rows: Partition| {
        let mut extremes = vec![None::<Array>; spec.inequalities.len()];
        rows.for_each_batch(context, |batch| {
            for (inequality, extreme) in spec.inequalities.iter().zip(&mut extremes) {
                let (array, wanted) = (
                    batch.column(*side.of(&inequality.columns)).flatten(pool)?,
                    inequality.order_of(side),
                );
                let (cells, compare) = (array.cells(), comparator(array.data_type()));
                let valid = (0..array.len()).filter(|&row| cells.validity.get(row));
                let Some(best) = valid.reduce(|best, row| {
                    if compare(&cells, row, &cells, best) == wanted { row } else { best }
                }) else {
                    continue;
                };
                let best = cupful_column::Vector::Flat(array.slice(pool, best..best + 1)?)
                    .copy_to(pool)?;
                if extreme.as_ref().is_none_or(|extreme| order(&best, extreme) == wanted) {
                    *extreme = Some(best);
                }
            }
            Ok(())
        })?;
        Ok(Zone { rows, extremes })
    };
    sorter.into_ranges(context, wanted_bytes)?.into_iter().map(describe).collect()
}
