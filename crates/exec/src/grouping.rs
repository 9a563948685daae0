//! Aggregate and window nodes.

use cupful_aggregate::{Aggregate, Function, Phase, aggregate, aggregate_phase, first_keys};
use cupful_column::{DataType, Result};
use cupful_expr::{ColumnId, Expr};
use cupful_pipeline::Pipeline;
use cupful_plan::{AggregateCall, Column, Plan, WindowCall, WindowKey};
use cupful_window::{Bound, Frame, Window, contenders, window};

use crate::inputs::Inputs;
use crate::interpreter::{Advice, Interpreter, ids_of, positions};

impl Interpreter<'_> {
    pub fn aggregate(
        &mut self,
        input: &Plan,
        keys: &[(ColumnId, Expr)],
        calls: &[(ColumnId, AggregateCall)],
        phase: Option<(Phase, &[Column])>,
        wanted: &[Column],
    ) -> Result<Pipeline> {
        let mut inputs = Inputs(keys.iter().map(|(_, key)| key.clone()).collect());
        let bind = |(_, call): &(ColumnId, AggregateCall)| Aggregate {
            function: call.function.clone(),
            args: inputs.add_all(&call.args),
            distinct: call.distinct,
            order: inputs.add_order(&call.order),
        };
        let mut aggregates: Vec<_> = calls.iter().map(bind).collect();
        let mut layout: Vec<_> =
            keys.iter().map(|(id, _)| *id).chain(calls.iter().map(|(id, _)| *id)).collect();
        // As a key, a month becomes 30 days. What comes out must be spelled as some row had it.
        for key in (0..keys.len()).filter(|&key| keys[key].1.data_type == DataType::Interval) {
            aggregates.push(Aggregate::new(Function::Min, [key]));
            let id = std::mem::replace(&mut layout[key], ColumnId::MAX);
            layout.push(id);
        }
        let (context, types) = (self.context, inputs.types());
        match phase {
            Some((Phase::Partial, states)) => drop(layout.splice(keys.len().., ids_of(states))),
            Some((Phase::Merge, states)) => {
                drop(inputs.0.splice(keys.len().., states.iter().map(|state| state.expr())))
            }
            None => {}
        }
        let only_extremes = keys.is_empty()
            && !calls.is_empty()
            && !matches!(phase, Some((Phase::Merge, _)))
            && calls.iter().all(|(_, call)| call.is_in_statistics(input));
        let advice =
            std::mem::replace(&mut self.advice, only_extremes.then_some(Advice::OnlyExtremes));
        let mut rows = self.compute(input, &inputs.0)?;
        if let Some(Advice::SomeGroups(wanted)) = advice {
            rows = first_keys(context, rows, &types, wanted);
        }
        rows.expected_rows = rows.expected_rows.max(input.estimated_rows() as u64);
        let groups = match phase {
            Some((phase, _)) => {
                aggregate_phase(context, phase, rows, &types, keys.len(), &aggregates)
            }
            None => aggregate(context, rows, &types, keys.len(), &aggregates),
        };
        Ok(groups?.pick(positions(&layout, wanted)?))
    }

    pub fn window(
        &mut self,
        input: &Plan,
        key: &WindowKey,
        calls: &[(ColumnId, WindowCall)],
        limit: Option<u64>,
        wanted: &[Column],
    ) -> Result<Pipeline> {
        let mut inputs = Inputs::default();
        let (partition, order) = (inputs.add_all(&key.partition), inputs.add_order(&key.order));
        let bind = |(_, call): &(ColumnId, WindowCall)| {
            let [start, end] = [&call.frame.start, &call.frame.end].map(|bound| match bound {
                Bound::Unbounded => Bound::Unbounded,
                &Bound::Offset(units, count) => Bound::Offset(units, count),
                Bound::Value { key, limit } => {
                    Bound::Value { key: inputs.add(key), limit: inputs.add(limit) }
                }
            });
            Window {
                function: call.function.clone(),
                args: inputs.add_all(&call.args),
                frame: Frame { start, end },
            }
        };
        let windows = calls.iter().map(bind).collect();
        let sources: Vec<_> = wanted
            .iter()
            .map(|column| {
                calls
                    .iter()
                    .position(|(id, _)| *id == column.id)
                    .ok_or_else(|| inputs.add(&column.expr()))
            })
            .collect();
        let outputs = sources
            .into_iter()
            .map(|source| source.map_or_else(|passed| passed, |window| inputs.0.len() + window))
            .collect();
        let (context, types, mut rows) =
            (self.context, inputs.types(), self.compute(input, &inputs.0)?);
        rows.expected_rows = input.estimated_rows() as u64;
        if let Some(limit) = limit {
            rows = contenders(context, rows, &types, (&partition, &order), limit);
        }
        Ok(window(context, (rows, input.is_ordered()), &types, partition, order, windows)?
            .pick(outputs))
    }
}
