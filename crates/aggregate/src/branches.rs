//! Splits a mix of aggregates into branches that one algorithm can serve, and puts their results
//! back together by key.
//!
//! All aggregates with a mergeable state share a branch. Each set of `DISTINCT` arguments gets one,
//! which removes duplicates and then aggregates again. So does each `mode`, which counts them, and each order that is needed.

use cupful_column::{Batch, DataType, Pool, Result, Vector};
use cupful_pipeline::{Concatenation, Context, Needs, Pipeline, RowNumbers, Sink, Spool, Writer};
use cupful_sort::SortKey;

use crate::hash::HashAggregate;
use crate::ordered::{OrderedAggregate, wanted_order};
use crate::{Aggregate, Function};

/// More branches than this take turns over a stored copy of the input, rather than share its memory.
const MAX_BRANCHES_AT_ONCE: usize = 3;

#[derive(PartialEq)]
enum Kind {
    Mergeable,
    Distinct(Vec<usize>),
    Mode(usize),
    Ordered(usize, Vec<SortKey>),
}

enum Algorithm {
    Hash(HashAggregate),
    /// A finer grouping, the aggregates of its results, and the types of those.
    TwoSteps(HashAggregate, Vec<Aggregate>, Vec<DataType>),
    Ordered(OrderedAggregate),
}

struct Branch {
    /// The input columns that it reads, keys first. One past the input's last is the row number.
    columns: Vec<usize>,
    /// Which of all the aggregates it computes.
    members: Vec<usize>,
    algorithm: Algorithm,
}

pub(crate) fn position_or_push<T: PartialEq>(items: &mut Vec<T>, item: T) -> usize {
    items.iter().position(|known| *known == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}

/// One row for each distinct value of the first `key_count` columns: those, then the aggregates.
pub fn aggregate(
    context: &Context,
    input: Pipeline,
    types: &[DataType],
    key_count: usize,
    aggregates: &[Aggregate],
) -> Result<Pipeline> {
    let expected_rows = input.expected_rows;
    let mut branches = plan_branches(context, types, key_count, aggregates, expected_rows)?;
    let at_once =
        (context.working_bytes() / 4 / Needs::ELASTIC.least_bytes).clamp(1, MAX_BRANCHES_AT_ONCE);
    let tee = |branches| Tee { pool: &context.pool, branches, row_number: types.len() };
    if branches.len() <= at_once {
        input.run(context, &tee(&branches))?;
    } else {
        let stored = Spool::collect(context, input, types)?;
        for some in branches.chunks(at_once) {
            Pipeline::from_partitions(context, vec![stored.clone()]).run(context, &tee(some))?;
        }
    }
    if branches.len() == 1 {
        return branches.remove(0).finish(context, key_count);
    }
    // Each branch leaves the others' results null, so any aggregate that skips nulls collects them.
    let merged_types: Vec<_> = types[..key_count]
        .iter()
        .copied()
        .chain(aggregates.iter().map(|one| one.result_type(types)))
        .collect();
    let mut parts = Vec::new();
    for branch in branches {
        let (members, types) = (branch.members.clone(), merged_types.clone());
        parts.push(branch.finish(context, key_count)?.map(move |batch| {
            let column = |(index, &data_type): (usize, &DataType)| match members
                .iter()
                .position(|member| member + key_count == index)
            {
                Some(own) => Ok(batch.column(key_count + own).clone()),
                None if index < key_count => Ok(batch.column(index).clone()),
                None => Vector::nulls(data_type, batch.rows()),
            };
            Ok(Batch::new(
                types.iter().enumerate().map(column).collect::<Result<_>>()?,
                batch.rows(),
            ))
        }));
    }
    let collect: Vec<_> = (key_count..merged_types.len())
        .map(|column| Aggregate::new(Function::Max, [column]))
        .collect();
    let mut results = Pipeline::new(Concatenation::new(context, parts));
    results.expected_rows = expected_rows;
    aggregate(context, results, &merged_types, key_count, &collect)
}

fn plan_branches(
    context: &Context,
    types: &[DataType],
    key_count: usize,
    aggregates: &[Aggregate],
    expected_rows: u64,
) -> Result<Vec<Branch>> {
    let mut kinds = Vec::new();
    let kind_of = |aggregate: &Aggregate| match aggregate {
        Aggregate { distinct: true, function, args, .. } if function.counts_repeats() => {
            Kind::Distinct(args.clone())
        }
        Aggregate { function: Function::Mode, args, .. } => Kind::Mode(args[0]),
        Aggregate { function, args, .. } if function.is_holistic() => {
            Kind::Ordered(args[0], wanted_order(aggregate))
        }
        _ => Kind::Mergeable,
    };
    let homes: Vec<_> = aggregates
        .iter()
        .map(|aggregate| position_or_push(&mut kinds, kind_of(aggregate)))
        .collect();
    kinds.extend(kinds.is_empty().then_some(Kind::Mergeable));
    let plan = |(index, kind): (usize, Kind)| {
        let members: Vec<_> =
            (0..aggregates.len()).filter(|&member| homes[member] == index).collect();
        let (mut columns, mut own) = (Vec::from_iter(0..key_count), Vec::new());
        for &member in &members {
            let mut aggregate = Aggregate { distinct: false, ..aggregates[member].clone() };
            match kind {
                Kind::Mergeable if aggregate.function.depends_on_order() => {
                    aggregate.order.push(SortKey::ascending(types.len()))
                }
                // Distinct values have no input order, so their own decides.
                Kind::Distinct(_) if aggregate.function.depends_on_order() => {
                    aggregate.order.push(SortKey::ascending(aggregate.args[0]))
                }
                _ => {}
            }
            debug_assert!(aggregate.columns().all(|column| column <= types.len()));
            aggregate
                .columns_mut()
                .for_each(|column| *column = position_or_push(&mut columns, *column));
            own.push(aggregate);
        }
        let types: Vec<_> = columns
            .iter()
            .map(|&column| types.get(column).copied().unwrap_or(RowNumbers::TYPE))
            .collect();
        let algorithm = match kind {
            Kind::Mergeable => {
                Algorithm::Hash(HashAggregate::new(context, &types, key_count, own, expected_rows)?)
            }
            Kind::Mode(_) => modes(context, types, &own, expected_rows)?,
            Kind::Distinct(_) => Algorithm::TwoSteps(
                HashAggregate::new(context, &types, types.len(), Vec::new(), expected_rows)?,
                own,
                types,
            ),
            Kind::Ordered(..) => Algorithm::Ordered(OrderedAggregate::new(
                context,
                &types,
                key_count,
                own,
                expected_rows,
            )),
        };
        Ok(Branch { columns, members, algorithm })
    };
    kinds.into_iter().enumerate().map(plan).collect()
}

/// Counts each value in each group, and then picks the commonest. All of `wanted` are of one column.
fn modes(
    context: &Context,
    mut types: Vec<DataType>,
    wanted: &[Aggregate],
    expected_rows: u64,
) -> Result<Algorithm> {
    let (mut value, count) = (wanted[0].args[0], types.len());
    let mut first = vec![Aggregate::new(Function::Count, [])];
    // As a key, a month becomes 30 days. What comes out must be spelled as some row had it.
    if types[value] == DataType::Interval {
        first.push(Aggregate::new(Function::Min, [std::mem::replace(&mut value, count + 1)]));
    }
    let results: Vec<_> = first.iter().map(|one| one.result_type(&types)).collect();
    let counts = HashAggregate::new(context, &types, count, first, expected_rows)?;
    types.extend(results);
    let order = vec![SortKey::ascending(count).reversed(), SortKey::ascending(value)];
    let commonest = Aggregate { order, ..Aggregate::new(Function::First, [value, value]) };
    Ok(Algorithm::TwoSteps(counts, vec![commonest; wanted.len()], types))
}

impl Branch {
    fn sink(&self) -> &dyn Sink {
        match &self.algorithm {
            Algorithm::Hash(hash) | Algorithm::TwoSteps(hash, ..) => hash,
            Algorithm::Ordered(ordered) => &ordered.sorter,
        }
    }

    fn finish(self, context: &Context, key_count: usize) -> Result<Pipeline> {
        match self.algorithm {
            Algorithm::Hash(hash) => hash.finish(),
            Algorithm::TwoSteps(hash, aggregates, types) => {
                aggregate(context, hash.finish()?, &types, key_count, &aggregates)
            }
            Algorithm::Ordered(ordered) => ordered.finish(context),
        }
    }
}

/// Gives each branch its columns of every row.
struct Tee<'a> {
    pool: &'a Pool,
    branches: &'a [Branch],
    row_number: usize,
}

impl Sink for Tee<'_> {
    fn needs(&self) -> Needs {
        let each = || self.branches.iter().map(|branch| branch.sink().needs());
        Needs {
            least_bytes: each().map(|needs| needs.least_bytes).sum(),
            elastic: each().any(|needs| needs.elastic),
        }
    }

    fn writer(&self, grant_bytes: usize) -> Result<Box<dyn Writer + '_>> {
        let share = grant_bytes
            / self.branches.iter().filter(|branch| branch.sink().needs().elastic).count().max(1);
        let writers = self
            .branches
            .iter()
            .map(|branch| branch.sink().writer(share))
            .collect::<Result<_>>()?;
        let numbers = self
            .branches
            .iter()
            .any(|branch| branch.columns.contains(&self.row_number))
            .then(RowNumbers::default);
        Ok(Box::new(TeeWriter { tee: self, writers, numbers }))
    }

    fn abandon(&self) {
        self.branches.iter().for_each(|branch| branch.sink().abandon());
    }
}

struct TeeWriter<'a> {
    tee: &'a Tee<'a>,
    writers: Vec<Box<dyn Writer + 'a>>,
    numbers: Option<RowNumbers>,
}

impl Writer for TeeWriter<'_> {
    fn push(&mut self, morsel: u64, mut batch: Batch) -> Result<()> {
        if let Some(numbers) = &mut self.numbers {
            batch = numbers.append(self.tee.pool, morsel, batch)?;
        }
        self.writers
            .iter_mut()
            .zip(self.tee.branches)
            .try_for_each(|(writer, branch)| writer.push(morsel, batch.project(&branch.columns)))
    }

    fn end_morsel(&mut self, morsel: u64) -> Result<()> {
        self.writers.iter_mut().try_for_each(|writer| writer.end_morsel(morsel))
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.writers.into_iter().try_for_each(Writer::finish)
    }
}
