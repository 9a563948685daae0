//! The walk over the plan, and the nodes that need little work.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use cupful_column::{Batch, DataType, Error, Result};
use cupful_expr::{ColumnId, Expr, Filter, Projection};
use cupful_files::Storage;
use cupful_pipeline::{Concatenation, Context, Interleave, Pipeline, Repeat, Spool};
use cupful_plan::{Column, Node, Plan};
use cupful_spill::Partition;

use crate::inputs::Inputs;

/// A pipeline is cut before more operators than this have batches in flight.
const MAX_STAGES: usize = 24;

/// The `wanted` columns of `plan`. Everything but the last pipeline has run when this returns.
pub fn pipeline(
    context: &Context,
    storage: &Storage,
    plan: &Plan,
    wanted: &[Column],
) -> Result<Pipeline> {
    Interpreter {
        context,
        storage,
        shared: HashMap::new(),
        sieves: Vec::new(),
        bounds: Vec::new(),
        advice: None,
    }
    .compute(plan, &wanted.iter().map(|column| column.expr()).collect::<Vec<_>>())
}

/// The number by which a profile knows a node of the plan that was run.
pub fn operator_of(plan: &Plan) -> usize {
    std::ptr::from_ref(plan).addr()
}

pub(crate) struct Interpreter<'a> {
    pub context: &'a Context,
    pub storage: &'a Storage,
    /// The stored rows of each shared plan, and their columns.
    pub shared: HashMap<usize, (Vec<Partition>, Vec<ColumnId>)>,
    /// From the joins above.
    pub sieves: Vec<crate::sieves::Target>,
    /// Likewise: conditions on one scanned column, which rows that will find a match all meet.
    pub bounds: Vec<Expr>,
    pub advice: Option<Advice>,
}

/// What a node tells the scan or aggregate that only projections part it from.
pub(crate) enum Advice {
    /// Only rows that pass can be among a top-N.
    Cutoff(Expr),
    /// Only each column's least and greatest values matter.
    OnlyExtremes,
    /// Any so many groups will do.
    SomeGroups(u64),
}

/// The distinct columns that the expressions read.
pub(crate) fn columns_of<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> Vec<Column> {
    let mut columns = BTreeMap::new();
    for expr in exprs {
        expr.any(&mut |part| {
            columns
                .extend(part.as_column().map(|id| (id, Column { id, data_type: part.data_type })));
            false
        });
    }
    columns.into_values().collect()
}

pub(crate) fn ids_of(columns: &[Column]) -> Vec<ColumnId> {
    columns.iter().map(|column| column.id).collect()
}

pub(crate) fn types_of(columns: &[Column]) -> Vec<DataType> {
    columns.iter().map(|column| column.data_type).collect()
}

/// What a node that lists its columns has for `wanted`.
pub(crate) fn entry<'a, T>(
    entries: impl IntoIterator<Item = (ColumnId, &'a T)>,
    wanted: &Column,
) -> Result<&'a T> {
    let found = entries.into_iter().find(|(id, _)| *id == wanted.id);
    found
        .map(|(_, entry)| entry)
        .ok_or_else(|| Error::internal(format_args!("column #{} is not in its node", wanted.id)))
}

pub(crate) fn positions(layout: &[ColumnId], wanted: &[Column]) -> Result<Vec<usize>> {
    let indexes: Vec<_> = (0..layout.len()).collect();
    wanted
        .iter()
        .map(|column| entry(layout.iter().copied().zip(&indexes), column).copied())
        .collect()
}

impl Interpreter<'_> {
    /// A pipeline whose columns are these expressions over `plan`.
    pub fn compute(&mut self, plan: &Plan, exprs: &[Expr]) -> Result<Pipeline> {
        let columns = columns_of(exprs);
        let (mut input, layout) = (self.columns(plan, &columns)?, ids_of(&columns));
        if input.stage_count() >= MAX_STAGES {
            input = self.stored(input, &types_of(&columns))?;
        }
        let exprs =
            exprs.iter().map(|expr| expr.positioned(&layout)).collect::<Result<Vec<_>>>()?;
        Ok(match exprs.iter().map(Expr::as_column).collect() {
            Some(positions) => input.pick(positions),
            None => input.then(Projection { space: Arc::clone(self.context), exprs }),
        })
    }

    fn stored(&self, pipeline: Pipeline, types: &[DataType]) -> Result<Pipeline> {
        Ok(Pipeline::from_partitions(
            self.context,
            vec![Spool::collect(self.context, pipeline, types)?],
        ))
    }

    /// A pipeline of these distinct columns of `plan`.
    pub fn columns(&mut self, plan: &Plan, wanted: &[Column]) -> Result<Pipeline> {
        let (context, operator) = (self.context, operator_of(plan));
        let pipeline = context.work_for(Some(operator), || self.node(plan, wanted))?;
        Ok(if context.profile().is_some() {
            pipeline.owned_by(context, operator)
        } else {
            pipeline
        })
    }

    fn node(&mut self, plan: &Plan, wanted: &[Column]) -> Result<Pipeline> {
        let (context, exprs): (_, Vec<_>) =
            (self.context, wanted.iter().map(|column| column.expr()).collect());
        match &plan.node {
            Node::Scan { source, columns, filters } => match self.advice.take() {
                Some(Advice::Cutoff(first)) => {
                    self.scan(source, columns, &[&[first], &filters[..]].concat(), wanted, false)
                }
                other => self.scan(
                    source,
                    columns,
                    filters,
                    wanted,
                    matches!(other, Some(Advice::OnlyExtremes)),
                ),
            },
            Node::Values { columns, rows } => {
                let batch = Batch::from_rows(&context.pool, &types_of(columns), rows)?;
                Ok(Pipeline::from_batches(vec![
                    batch.project(&positions(&ids_of(columns), wanted)?),
                ]))
            }
            Node::Filter(conditions) => {
                let columns = columns_of(conditions.iter().chain(&exprs));
                let (input, layout) = (self.columns(&plan.inputs[0], &columns)?, ids_of(&columns));
                let (condition, keep) = (
                    Expr::and(conditions.clone())?.positioned(&layout)?,
                    positions(&layout, wanted)?,
                );
                Ok(input.then(Filter { space: Arc::clone(context), condition, keep }))
            }
            Node::Project(items) => {
                let exprs = wanted.iter().map(|column| {
                    entry(items.iter().map(|(id, expr)| (*id, expr)), column).cloned()
                });
                self.compute(&plan.inputs[0], &exprs.collect::<Result<Vec<_>>>()?)
            }
            Node::Aggregate { keys, aggregates } => {
                self.aggregate(&plan.inputs[0], keys, aggregates, None, wanted)
            }
            Node::AggregatePhase { phase, keys, aggregates, states } => {
                self.aggregate(&plan.inputs[0], keys, aggregates, Some((*phase, states)), wanted)
            }
            Node::Window { key, windows, limit } => {
                self.window(&plan.inputs[0], key, windows, *limit, wanted)
            }
            Node::Join { kind, conditions, mark } => {
                self.join(&plan.inputs, *kind, conditions, *mark, wanted)
            }
            Node::Asof { pairs, matching } => self.asof(&plan.inputs, pairs, matching, wanted),
            Node::Sort { order, limit } => {
                let mut inputs = Inputs::default();
                let (outputs, keys) = (inputs.add_all(&exprs), inputs.add_order(order));
                if let Some((first, limit)) = order.first().zip(*limit) {
                    self.advice = self.cutoff(&plan.inputs[0], first, limit)?.map(Advice::Cutoff);
                }
                Ok(cupful_sort::sort(
                    context,
                    self.compute(&plan.inputs[0], &inputs.0)?,
                    &inputs.types(),
                    &keys,
                    *limit,
                )?
                .pick(outputs))
            }
            Node::Limit { limit, offset } => self.limit(&plan.inputs[0], *limit, *offset, wanted),
            Node::Union(columns) => self.union(&plan.inputs, columns, wanted),
            Node::Recursive { last, all, columns, limit } => {
                self.recursive(&plan.inputs, [*last, *all], columns, *limit, wanted)
            }
            Node::Repeat { times, index } => {
                let mut passed: Vec<_> =
                    exprs.into_iter().filter(|expr| expr.as_column() != Some(*index)).collect();
                let layout: Vec<_> =
                    passed.iter().filter_map(Expr::as_column).chain([*index]).collect();
                passed.push(times.clone());
                Ok(self
                    .compute(&plan.inputs[0], &passed)?
                    .then(Repeat::new(context))
                    .pick(positions(&layout, wanted)?))
            }
            Node::Interleave(columns) => {
                let mut inputs = Inputs::default();
                let sources = |column: &Column| {
                    let ids =
                        entry(columns.iter().map(|(own, sources)| (own.id, sources)), column)?;
                    Ok(ids
                        .iter()
                        .map(|&id| inputs.add(&Expr::column(id, column.data_type)))
                        .collect())
                };
                let stage = Interleave::new(
                    context,
                    columns[0].1.len(),
                    wanted.iter().map(sources).collect::<Result<_>>()?,
                );
                Ok(self.compute(&plan.inputs[0], &inputs.0)?.then(stage))
            }
            Node::With { id } => {
                let mut used = Vec::new();
                collect_shared(&plan.inputs[1], *id, &mut used);
                let columns = columns_of(&used);
                let rows = Spool::collect(
                    context,
                    self.columns(&plan.inputs[0], &columns)?,
                    &types_of(&columns),
                )?;
                self.shared.insert(*id, (vec![rows], ids_of(&columns)));
                self.columns(&plan.inputs[1], wanted).inspect(|_| drop(self.shared.remove(id)))
            }
            Node::Shared { id, columns, .. } => {
                let (rows, layout) = self
                    .shared
                    .get(id)
                    .ok_or_else(|| Error::internal("a shared plan is missing"))?;
                let source = |column: &Column| {
                    entry(columns.iter().map(|(own, source)| (own.id, source)), column)
                        .map(|&id| Column { id, ..*column })
                };
                let sources = wanted.iter().map(source).collect::<Result<Vec<_>>>()?;
                Ok(Pipeline::from_partitions(context, rows.clone())
                    .pick(positions(layout, &sources)?))
            }
        }
    }

    fn union(
        &mut self,
        inputs: &[Plan],
        columns: &[(Column, Vec<ColumnId>)],
        wanted: &[Column],
    ) -> Result<Pipeline> {
        let mut parts = Vec::new();
        for (index, input) in inputs.iter().enumerate() {
            let source = |column: &Column| {
                entry(columns.iter().map(|(own, sources)| (own.id, sources)), column)
                    .map(|ids| Expr::column(ids[index], column.data_type))
            };
            let part =
                self.compute(input, &wanted.iter().map(source).collect::<Result<Vec<_>>>()?)?;
            // A part that waits its turn must not hold memory that the later ones need meanwhile.
            let cannot_wait =
                part.is_serial() || (part.shared_bytes() > 0 && index + 1 < inputs.len());
            parts.push(if cannot_wait { self.stored(part, &types_of(wanted))? } else { part });
        }
        Ok(Pipeline::new(Concatenation::new(self.context, parts)))
    }
}

fn collect_shared(plan: &Plan, wanted_id: usize, used: &mut Vec<Expr>) {
    match &plan.node {
        Node::Shared { id, columns, .. } if *id == wanted_id => used
            .extend(columns.iter().map(|(column, source)| Expr::column(*source, column.data_type))),
        _ => plan.inputs.iter().for_each(|input| collect_shared(input, wanted_id, used)),
    }
}
