//! For a key of any size: sorts both sides together by key and time, and lets each left row take the
//! nearest right row on either side of it. That is a window, so the window operator does the work.

use std::sync::Arc;

use cupful_column::{Batch, Buffer, Builder, DataType, Result, Value, Vector};
use cupful_pipeline::{Concatenation, Context, Pipeline};
use cupful_sort::{SortKey, sort};
use cupful_spill::Partition;
use cupful_window::{Bound, Frame, Units, Window, WindowFunction, window};

use crate::AsofSpec;
use crate::spec::Candidates;

/// `inputs` are the left rows, and the right rows with their numbers.
pub(crate) fn join(
    context: &Context,
    spec: &Arc<AsofSpec>,
    mut inputs: Vec<Partition>,
) -> Result<Pipeline> {
    // The columns are the left's, whose keys and time serve both sides, the right's wanted ones, and a mark on right rows.
    let (shared, left_count, pool) =
        (spec.key_count + 1, spec.left_types.len(), context.pool.clone());
    let types: Vec<_> = spec.output_types().into_iter().chain([DataType::Boolean]).collect();
    let (right, mark) = (inputs.remove(1), types.len() - 1);
    let widened = |pipeline: Pipeline, sources: Vec<Option<usize>>, is_right: Value| {
        let types = types.clone();
        pipeline.map(move |batch| {
            let column = |(source, &data_type): (&Option<usize>, _)| {
                source.map_or_else(
                    || Vector::nulls(data_type, batch.rows()),
                    |source| Ok(batch.column(source).clone()),
                )
            };
            let columns = Batch::new(
                sources.iter().zip(&types).map(column).collect::<Result<_>>()?,
                batch.rows(),
            );
            Ok(columns
                .with_column(Vector::Constant(is_right.to_array(DataType::Boolean)?, batch.rows())))
        })
    };
    let (right_types, by_number) =
        (right.types().clone(), [SortKey::ascending(spec.right_types.len())]);
    let right_sources = (0..left_count)
        .map(|column| (column < shared).then_some(column))
        .chain(spec.right_output.iter().copied().map(Some));
    let both = vec![
        widened(
            sort(
                context,
                Pipeline::from_partitions(context, vec![right]),
                &right_types,
                &by_number,
                None,
            )?,
            right_sources.collect(),
            true.into(),
        ),
        widened(
            Pipeline::from_partitions(context, inputs),
            (0..mark).map(|column| (column < left_count).then_some(column)).collect(),
            Value::Null,
        ),
    ];
    let skipped = i64::from(!spec.matching.allows_exact);
    let fetch = |forward: bool, column: usize| Window {
        function: WindowFunction::Nth { index: 0, from_end: !forward },
        args: vec![column, mark],
        frame: match forward {
            true => Frame { start: Bound::Offset(Units::Peers, skipped), end: Bound::Unbounded },
            false => Frame { start: Bound::Unbounded, end: Bound::Offset(Units::Peers, -skipped) },
        },
    };
    let fetched = || [spec.key_count].into_iter().chain(left_count..mark);
    let windows = spec
        .ways()
        .iter()
        .flat_map(|&forward| fetched().map(move |column| fetch(forward, column)))
        .collect();
    let (input, spec, per_way) =
        ((Pipeline::new(Concatenation::new(context, both)), true), spec.clone(), fetched().count());
    Ok(window(
        context,
        input,
        &types,
        spec.keys(),
        vec![SortKey::ascending(spec.key_count)],
        windows,
    )?
    .map(move |batch| {
        let marks = batch.column(mark).flatten(&pool)?;
        let (mut rows, mut count) = (Buffer::scratch(&pool, batch.rows())?, 0);
        marks
            .validity()
            .for_each_null(batch.rows(), |row| (rows[count], count) = (row as u32, count + 1));
        let batch = batch.select(&pool, &rows[..count])?;
        let (times, of_way) = (spec.times(&pool, &batch)?, |way: usize, column: usize| {
            batch.column(mark + 1 + way * per_way + column)
        });
        let candidates = |way: usize| {
            let found = of_way(way, 0).flatten(&pool)?;
            let validity = cupful_column::Bitmap::both(&pool, found.bitmap(), times.bitmap())?;
            Ok(Candidates {
                rows: Buffer::collect(&pool, (way * count) as u32..((way + 1) * count) as u32)?,
                times: found.with_validity(validity),
            })
        };
        let matches =
            spec.choose(&times, (0..spec.ways().len()).map(candidates).collect::<Result<_>>()?)?;
        spec.pair(&pool, batch.project(&Vec::from_iter(0..left_count)), matches, |column, rows| {
            let (mut all, place) = (
                Builder::new(&pool, spec.right_types[column]),
                spec.right_output.iter().position(|&kept| kept == column).unwrap_or(0),
            );
            (0..spec.ways().len()).try_for_each(|way| all.append(of_way(way, 1 + place)))?;
            Ok(all.finish().take_or_null(&pool, rows)?.into())
        })
    }))
}
