//! A query, and running it: again from the start, if an attempt teaches something and nothing has
//! been seen of it yet.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cupful_column::{Batch, DataType, Error, Field, Result, Value};

use cupful_memory::Exhausted;
use cupful_pipeline::{Context, Pipeline, Stream};
use cupful_plan::{Ids, Named, Node, Plan, Relation, optimize};
use cupful_spill::{Cancel, Workspace};

use crate::Session;

/// Counts over all runs of a query.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Statistics {
    pub spilled_bytes: u64,
}

/// A checked query. It runs each time that it is read or written.
#[derive(Clone)]
pub struct Query {
    session: Session,
    /// Absent if the relation is a constant, which need never be bound again.
    sql: Option<cupful_sql::Query>,
    relation: Relation,
    cancel: Cancel,
    spilled_bytes: Arc<AtomicU64>,
}

/// One try at running a query.
pub(crate) struct Attempt<'a> {
    pub context: Context,
    pub fields: Vec<Field>,
    pub pipeline: Pipeline,
    /// Set once the user may have seen some output, after which there can be no other try.
    pub is_visible: &'a Cell<bool>,
}

impl Query {
    pub(crate) fn new(session: &Session, sql: cupful_sql::Query) -> Result<Self> {
        Ok(Self {
            relation: sql.bind(&session.0.catalog)?,
            sql: Some(sql),
            ..Self::nothing(session)
        })
    }

    /// The result of a statement that has none.
    pub(crate) fn nothing(session: &Session) -> Self {
        let relation = Relation::unit()
            .map_plan(|_| Plan::new(Node::Values { columns: Vec::new(), rows: Vec::new() }, []));
        Self {
            session: session.clone(),
            sql: None,
            relation,
            cancel: Cancel::default(),
            spilled_bytes: Arc::default(),
        }
    }

    /// A constant result that keeps this query's statistics.
    pub(crate) fn report(
        &self,
        fields: &[(&str, DataType)],
        rows: impl Iterator<Item = Vec<Value>>,
    ) -> Result<Self> {
        let (ids, rows) = (Ids::default(), rows.collect::<Vec<_>>());
        let names: Vec<_> = fields
            .iter()
            .map(|&(name, data_type)| Named::new(name, ids.column(data_type)))
            .collect();
        let plan = Plan::new(
            Node::Values { columns: names.iter().map(|named| named.column).collect(), rows },
            [],
        );
        Ok(Self { sql: None, relation: Relation { plan, names }, ..self.clone() })
    }

    pub(crate) fn explain(&self) -> Result<Self> {
        self.report(
            &[("plan", DataType::Text)],
            optimized(&self.relation)?.explain().into_iter().map(|line| vec![line.into()]),
        )
    }

    pub(crate) fn describe(&self) -> Result<Self> {
        self.report(
            &[("column_name", DataType::Text), ("column_type", DataType::Text)],
            self.fields()
                .into_iter()
                .map(|field| vec![field.name.into(), field.data_type.to_string().into()]),
        )
    }

    /// The columns, or none if the statement has no result. A value late in a CSV file can still
    /// widen a type; [`Batches::fields`] has the final ones.
    pub fn fields(&self) -> Vec<Field> {
        self.relation.fields()
    }

    /// A handle with which another thread can stop the query.
    pub fn canceller(&self) -> Cancel {
        self.cancel.clone()
    }

    pub fn statistics(&self) -> Statistics {
        Statistics { spilled_bytes: self.spilled_bytes.load(Relaxed) }
    }

    /// Starts the query. It then goes on only as fast as its batches are read, and stops if they are dropped.
    pub fn batches(&self) -> Result<Batches> {
        self.run(|Attempt { context, fields, pipeline, .. }| {
            let mut stream = Stream::new(context, pipeline)?;
            Ok(Batches {
                fields,
                first: stream.next_batch()?,
                stream: Some(stream),
                session: self.session.clone(),
            })
        })
    }

    /// All the rows, as values outside the budget. For small results.
    pub fn rows(&self) -> Result<Vec<Vec<Value>>> {
        self.run(|Attempt { context, pipeline, .. }| {
            let (mut stream, mut rows) = (Stream::new(context, pipeline)?, Vec::new());
            while let Some(batch) = stream.next_batch()? {
                rows.extend((0..batch.rows()).map(|row| batch.row(row)));
            }
            Ok(rows)
        })
    }

    pub(crate) fn storage(&self) -> &cupful_files::Storage {
        &self.session.0.catalog.storage
    }

    pub(crate) fn run<T>(&self, consume: impl FnMut(Attempt<'_>) -> Result<T>) -> Result<T> {
        self.run_arranged(Ok, consume)
    }

    /// Runs the query with whatever `arrange` adds on top of it.
    pub(crate) fn run_arranged<T>(
        &self,
        arrange: impl Fn(Relation) -> Result<Relation>,
        mut consume: impl FnMut(Attempt<'_>) -> Result<T>,
    ) -> Result<T> {
        let (shared, is_visible) = (&self.session.0, Cell::new(false));
        let (mut setbacks, mut taught) = (0, None::<Error>);
        loop {
            // Bound afresh, since the files may have changed. If a wider type breaks the query, the cause is the late value.
            let bound = self
                .sql
                .as_ref()
                .map_or_else(|| Ok(self.relation.clone()), |sql| sql.bind(&shared.catalog));
            let relation = bound.map_err(|error| {
                taught.take().map_or(error.clone(), |late| {
                    late.with_help(format!("with the column widened, {}", error.message()))
                })
            })?;
            let relation = arrange(relation)?;
            let (plan, columns) = (
                optimized(&relation)?,
                relation.names.iter().map(|named| named.column).collect::<Vec<_>>(),
            );
            let space = Workspace::new(
                shared.pool.clone(),
                shared.tuning.clone(),
                shared.spill.clone(),
                self.cancel.clone(),
                self.spilled_bytes.clone(),
            );
            let ticket = shared.admission.admit(|| self.cancel.check())?;
            let context =
                Context::new(space, shared.workers.clone(), ticket).after_setbacks(setbacks);
            let pipeline = cupful_exec::pipeline(&context, self.storage(), &plan, &columns);
            let error = match pipeline.and_then(|pipeline| {
                consume(Attempt {
                    context,
                    fields: relation.fields(),
                    pipeline,
                    is_visible: &is_visible,
                })
            }) {
                Ok(outcome) => return Ok(outcome),
                Err(error) => error,
            };
            match (shared.catalog.learn(&error), error.lesson::<Exhausted>()) {
                _ if is_visible.get() => return Err(error),
                (true, _) => taught = Some(error),
                // Very long rows take several times what a thread is planned to.
                (false, Some(Exhausted)) if setbacks < Context::MAX_SETBACKS => setbacks += 1,
                (false, _) => return Err(error),
            }
        }
    }
}

fn optimized(relation: &Relation) -> Result<Plan> {
    optimize(
        relation.plan.clone(),
        &relation.names.iter().map(|named| named.column.id).collect::<Vec<_>>(),
    )
}

/// The rows of a running query. Each batch is the caller's to keep, outside the budget.
pub struct Batches {
    fields: Vec<Field>,
    first: Option<Batch>,
    stream: Option<Stream>,
    session: Session,
}

impl Batches {
    pub fn fields(&self) -> &[Field] {
        &self.fields
    }
}

impl Iterator for Batches {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        let next =
            self.first.take().map(Ok).or_else(|| self.stream.as_mut()?.next_batch().transpose());
        if let Some(Err(error)) = &next {
            // It is too late for this run, but the next will know.
            self.session.0.catalog.learn(error);
        }
        self.stream.take_if(|_| !matches!(next, Some(Ok(_))));
        next
    }
}
