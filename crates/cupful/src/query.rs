//! A query, and running it: again from the start, if an attempt teaches something and nothing has
//! been seen of it yet.

use std::cell::Cell;
use std::sync::Arc;

use cupful_column::{Batch, DataType, Error, Field, Result, Value};
use cupful_memory::Exhausted;
use cupful_pipeline::{Context, Pipeline, Stream};
use cupful_plan::{Ids, Plan, Relation, optimize};
use cupful_spill::Cancel;
use parking_lot::Mutex;

use crate::Session;
use crate::binding::{Binding, Reads};
use crate::cluster::{Job, StageNote};
use crate::tables::{Bind, Snapshot};

/// Counts over all runs of a query.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Statistics {
    /// Rows read from files and tables, before any filter.
    pub scanned_rows: u64,
    pub spilled_bytes: u64,
    /// What tasks on a cluster wrote for each other.
    pub shuffled_bytes: u64,
    /// Rows that a statement inserted, updated or deleted.
    pub changed_rows: u64,
    /// Bad rows that `ignore_errors` left out.
    pub skipped_rows: u64,
}

type Rows = Vec<Vec<Value>>;

/// A checked query. It runs each time that it is read or written, on the data as it is then.
#[derive(Clone)]
pub struct Query {
    /// Watched by this query's monitor.
    pub(crate) session: Session,
    pub(crate) bind: Arc<dyn Bind>,
    /// Set for a part of a statement, which sees what the statement does.
    pub(crate) fixed: Option<Snapshot>,
    /// The results of the queries that binding has had to run.
    pub(crate) found: Arc<Mutex<Vec<(Plan, Rows)>>>,
    /// What checking found, if the first run is to use it, and so not list the files again.
    pub(crate) checked: Arc<Mutex<Option<(Relation, Reads)>>>,
    pub(crate) fields: Vec<Field>,
    pub(crate) changed_rows: u64,
    pub(crate) is_profiled: bool,
    /// Set for a task, whose plan is run as it is, in this process.
    pub(crate) is_planned: bool,
}

/// A query, bound and optimised for one try.
pub(crate) struct Bound<'a> {
    pub relation: Relation,
    reads: Reads,
    setbacks: u32,
    is_visible: &'a Cell<bool>,
}

/// One try at running a query.
pub(crate) struct Attempt<'a> {
    pub context: Context,
    pub fields: Vec<Field>,
    pub plan: &'a Plan,
    /// What has already run on a cluster.
    pub stages: Vec<StageNote>,
    pub reads: Reads,
    pub pipeline: Pipeline,
    /// Set once the user may have seen some output, after which there can be no other try.
    pub is_visible: &'a Cell<bool>,
    /// Set if the run goes on after the attempt has returned.
    pub is_left_running: &'a Cell<bool>,
}

impl Query {
    fn unchecked(session: &Session, bind: impl Bind) -> Self {
        Self {
            session: session.watched_by(&session.monitor()),
            bind: Arc::new(bind),
            fixed: None,
            found: Arc::default(),
            checked: Arc::default(),
            fields: Vec::new(),
            changed_rows: 0,
            is_profiled: false,
            is_planned: false,
        }
    }

    pub(crate) fn planned(session: &Session, relation: Relation) -> Self {
        Self {
            is_planned: true,
            ..Self::unchecked(session, move |_: &Binding<'_>| Ok(relation.clone()))
        }
    }

    pub(crate) fn new(session: &Session, bind: impl Bind) -> Result<Self> {
        let query = Self::unchecked(session, bind);
        loop {
            match query.bind_with(&query.snapshot()?, &*query.bind) {
                Err(error) if query.session.learn(&error) => {}
                Err(error) => return Err(error),
                Ok(bound) => {
                    let fields = bound.0.fields();
                    return Ok(Self { fields, checked: Arc::new(Some(bound).into()), ..query });
                }
            }
        }
    }

    /// For a query that may be read much later, when the data has changed.
    pub(crate) fn deferred(self) -> Self {
        Self { checked: Arc::default(), ..self }
    }

    pub(crate) fn at(session: &Session, snapshot: &Snapshot, bind: impl Bind) -> Self {
        Self { fixed: Some(snapshot.clone()), ..Self::unchecked(session, bind) }
    }

    /// A query that binding this one needs. What it learns is for this one to act on.
    pub(crate) fn inner(&self, snapshot: &Snapshot, relation: Relation) -> Result<Rows> {
        Self::at(&self.session, snapshot, move |_: &Binding<'_>| Ok(relation.clone()))
            .attempts(false, Ok, collect)
    }

    /// The result of a statement that has none.
    pub(crate) fn nothing(session: &Session) -> Self {
        Self::unchecked(session, |_: &Binding<'_>| {
            Ok(Relation::constant(&Ids::default(), &[], Vec::new()))
        })
    }

    pub(crate) fn with_changed_rows(self, changed_rows: u64) -> Self {
        Self { changed_rows, ..self }
    }

    /// A constant result that keeps this query's statistics.
    pub(crate) fn report(&self, fields: &[(&str, DataType)], rows: Rows) -> Self {
        let relation = Relation::constant(&Ids::default(), fields, rows);
        Self {
            fields: relation.fields(),
            ..Self::unchecked(&self.session, move |_: &Binding<'_>| Ok(relation.clone()))
        }
    }

    /// The columns, or none if the statement has no result. A value late in a CSV file can still
    /// widen a type; [`Batches::fields`] has the final ones.
    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    /// A handle with which another thread can stop the query.
    pub fn canceller(&self) -> Cancel {
        self.session.monitor().cancel
    }

    pub fn statistics(&self) -> Statistics {
        let monitor = self.session.monitor();
        Statistics {
            scanned_rows: monitor.scanned_rows(),
            spilled_bytes: monitor.spilled_bytes(),
            shuffled_bytes: monitor.shuffled_bytes(),
            changed_rows: self.changed_rows,
            skipped_rows: monitor.skipped_rows(),
        }
    }

    /// Starts the query. It then goes on only as fast as its batches are read, and stops if they are dropped.
    pub fn batches(&self) -> Result<Batches> {
        self.run(|Attempt { context, fields, pipeline, is_left_running, .. }| {
            is_left_running.set(true);
            let (rejects, mut stream) = (context.rejects.clone(), Stream::new(context, pipeline)?);
            Ok(Batches {
                rejects,
                fields,
                first: stream.next_batch()?,
                stream: Some(stream),
                session: self.session.clone(),
            })
        })
    }

    /// All the rows, as values outside the budget. For small results.
    pub fn rows(&self) -> Result<Rows> {
        self.run(collect)
    }

    /// Whether it reads a table or view of this name, however indirectly.
    pub(crate) fn reads(&self, name: &str) -> Result<bool> {
        let (name, (_, reads)) =
            (cupful_store::Name::new(None, name), self.bind_with(&self.snapshot()?, &*self.bind)?);
        Ok(reads.objects.iter().any(|(_, version)| version.name == name))
    }

    pub(crate) fn storage(&self) -> &cupful_files::Storage {
        &self.session.0.files.storage
    }

    pub(crate) fn snapshot(&self) -> Result<Snapshot> {
        self.fixed.clone().map_or_else(|| self.session.0.tables.snapshot(), Ok)
    }

    pub(crate) fn bind_with(
        &self,
        snapshot: &Snapshot,
        bind: impl FnOnce(&Binding<'_>) -> Result<Relation>,
    ) -> Result<(Relation, Reads)> {
        let binding = Binding { query: self, snapshot, reads: Default::default() };
        let (bound, reads) = (bind(&binding), binding.reads.take());
        Ok((bound.map_err(|error| self.session.0.files.explain(error, &reads.files))?, reads))
    }

    fn bind_fresh(&self) -> Result<(Relation, Reads)> {
        let checked = self.checked.lock().take();
        let (relation, reads) =
            checked.map_or_else(|| self.bind_with(&self.snapshot()?, &*self.bind), Ok)?;
        if reads.stale.is_empty() || self.fixed.is_some() {
            return Ok((relation, reads));
        }
        drop(relation);
        self.session.try_to_refresh(&reads.stale);
        self.bind_with(&self.snapshot()?, &*self.bind)
    }

    pub(crate) fn optimized(&self, Relation { plan, names }: Relation) -> Result<Plan> {
        if self.is_planned || self.session.0.tuning.skips_optimizer {
            Ok(plan)
        } else {
            optimize(plan, &names.iter().map(|named| named.column.id).collect::<Vec<_>>())
        }
    }

    pub(crate) fn run<T>(&self, consume: impl FnMut(Attempt<'_>) -> Result<T>) -> Result<T> {
        self.attempts(true, Ok, consume)
    }

    /// Runs the query with whatever `arrange` adds on top of it. If it `learns`, a late type means another try.
    pub(crate) fn attempts<T>(
        &self,
        learns: bool,
        arrange: impl Fn(Relation) -> Result<Relation>,
        mut consume: impl FnMut(Attempt<'_>) -> Result<T>,
    ) -> Result<T> {
        self.retrying(learns, arrange, |bound| self.start(bound, &mut consume))
    }

    /// Makes the last pipeline, which runs all that comes before it, and hands it to `consume`.
    pub(crate) fn start<T>(
        &self,
        bound: Bound<'_>,
        consume: impl FnOnce(Attempt<'_>) -> Result<T>,
    ) -> Result<T> {
        let (Bound { relation, reads, setbacks, is_visible }, shared) = (bound, &self.session.0);
        let (fields, columns) = (relation.fields(), relation.columns());
        let (plan, stages) = match Job::new(&self.session).filter(|_| !self.is_planned) {
            Some(mut job) => (job.finish_here(relation.plan, &columns)?, job.notes),
            None => (relation.plan, Vec::new()),
        };
        let (space, is_left_running) = (self.session.workspace(), &Cell::new(false));
        if self.is_profiled {
            space.start_profile();
        }
        let ticket = shared.admission.admit(|| space.cancel.check())?;
        let context = Context::new(space, shared.workers.clone(), ticket).after_setbacks(setbacks);
        let pipeline = cupful_exec::pipeline(&context, self.storage(), &plan, &columns)?;
        let (rejects, plan) = (context.rejects.clone(), &plan);
        let outcome = consume(Attempt {
            context,
            fields,
            plan,
            stages,
            reads,
            pipeline,
            is_visible,
            is_left_running,
        })?;
        if is_left_running.get() {
            Ok(outcome)
        } else {
            self.session.report(&rejects).map(|()| outcome)
        }
    }

    pub(crate) fn retrying<T>(
        &self,
        learns: bool,
        arrange: impl Fn(Relation) -> Result<Relation>,
        mut run: impl FnMut(Bound<'_>) -> Result<T>,
    ) -> Result<T> {
        let is_visible = Cell::new(false);
        let (mut setbacks, mut taught) = (0, None::<Error>);
        loop {
            let mut attempt = || {
                // Bound afresh, since the files may have changed. If a wider type breaks the query, the cause is the late value.
                let blame = |error: Error, late: Error| {
                    late.with_help(format!("with the column widened, {}", error.message()))
                        .with_lesson(())
                };
                let (relation, reads) = self.bind_fresh().map_err(|error| {
                    taught
                        .take()
                        .filter(|_| error.kind() == crate::ErrorKind::Query)
                        .into_iter()
                        .fold(error, blame)
                })?;
                let relation = arrange(relation)?;
                let (names, files) = (relation.names.clone(), reads.files.clone());
                let relation = Relation { plan: self.optimized(relation)?, names };
                run(Bound { relation, reads, setbacks, is_visible: &is_visible })
                    .map_err(|error| self.session.0.files.explain(error, &files))
            };
            let error = match attempt() {
                Ok(outcome) => return Ok(outcome),
                Err(error) => error,
            };
            match (learns && self.session.learn(&error), error.lesson::<Exhausted>()) {
                _ if is_visible.get() => return Err(error),
                (true, _) => taught = Some(error),
                // Very long rows take several times what a thread is planned to.
                (false, Some(Exhausted)) if setbacks < Context::MAX_SETBACKS => setbacks += 1,
                (false, _) => return Err(error),
            }
        }
    }
}

fn collect(Attempt { context, pipeline, .. }: Attempt<'_>) -> Result<Rows> {
    let (mut stream, mut rows) = (Stream::new(context, pipeline)?, Vec::new());
    while let Some(batch) = stream.next_batch()? {
        rows.extend((0..batch.rows()).map(|row| batch.row(row)));
    }
    Ok(rows)
}

/// The rows of a running query. Each batch is the caller's to keep, outside the budget.
pub struct Batches {
    fields: Vec<Field>,
    first: Option<Batch>,
    stream: Option<Stream>,
    rejects: Arc<cupful_pipeline::Rejects>,
    session: Session,
}

impl Batches {
    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    /// The threads that can help to convert so many bytes of rows.
    #[cfg(feature = "arrow")]
    pub(crate) fn team(&self, bytes: usize) -> cupful_column::Team<'_> {
        self.stream.as_ref().map_or(cupful_column::Team::ALONE, |stream| stream.team(bytes))
    }

    /// Like [`Self::next_in_pool`], if that takes no more work.
    pub(crate) fn next_ready(&mut self) -> Option<Batch> {
        self.first.take().or_else(|| self.stream.as_mut()?.next_ready())
    }

    /// The next rows, which are still charged to the budget.
    pub(crate) fn next_in_pool(&mut self) -> Option<Result<Batch>> {
        let next =
            self.next_ready().map(Ok).or_else(|| self.stream.as_mut()?.next_batch().transpose());
        if let Some(Err(error)) = &next {
            // It is too late for this run, but the next will know.
            self.session.learn(error);
        }
        match self.stream.take_if(|_| !matches!(next, Some(Ok(_)))) {
            Some(_) if next.is_none() => self.session.report(&self.rejects).err().map(Err),
            _ => next,
        }
    }
}

impl Iterator for Batches {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        Some(self.next_in_pool()?.and_then(|batch| batch.copy_to(&cupful_column::Pool::heap())))
    }
}
