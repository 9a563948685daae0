//! Shares a query's working memory among a pipeline's threads and roles, and runs it into a sink.
//!
//! Threads are dropped until every role's minimum fits. What is left goes to the elastic roles.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cupful_column::{Batch, Result};

use crate::lane::{Lane, Step};
use crate::refill::Refill;
use crate::{Context, Needs, Operator, Sink, Source, Stage, Writer};

#[derive(Clone)]
pub struct Pipeline {
    /// A guess, or zero. It only affects speed.
    pub expected_rows: u64,
    source: Arc<dyn Source>,
    stages: Vec<Arc<dyn Stage>>,
    /// If the last stage only picks columns, which they are.
    picked: Option<Vec<usize>>,
    /// In a profile, whose work the source and the first stages do. The rest work for whoever runs the pipeline.
    owners: Vec<usize>,
}

pub(crate) struct Grants {
    pub threads: usize,
    pub source_bytes: usize,
    pub sink_bytes: usize,
}

impl Pipeline {
    pub fn new(source: impl Source + 'static) -> Self {
        Self {
            expected_rows: 0,
            source: Arc::new(source),
            stages: Vec::new(),
            picked: None,
            owners: Vec::new(),
        }
    }

    pub fn then(mut self, stage: impl Stage + 'static) -> Self {
        self.stages.push(Arc::new(stage));
        Self { picked: None, ..self }
    }

    /// Keeps these columns. Picks in a row become one stage.
    pub fn pick(mut self, mut columns: Vec<usize>) -> Self {
        if let Some(earlier) = self.picked.take() {
            self.stages.pop();
            columns.iter_mut().for_each(|column| *column = earlier[*column]);
        }
        Self {
            picked: Some(columns.clone()),
            ..self.map_columns(move |batch| batch.project(&columns))
        }
    }

    /// Adds a stage that turns each batch into one other.
    pub fn map(self, change: impl Fn(Batch) -> Result<Batch> + Send + Sync + 'static) -> Self {
        self.then(Map { change: Arc::new(change), keeps_rows: false, output: None })
    }

    fn map_columns(self, change: impl Fn(Batch) -> Batch + Send + Sync + 'static) -> Self {
        self.then(Map {
            change: Arc::new(move |batch| Ok(change(batch))),
            keeps_rows: true,
            output: None,
        })
    }

    /// For a profile: the rows so far are this operator's, and so is the work that is nobody else's.
    pub fn owned_by(self, space: &Arc<cupful_spill::Workspace>, operator: usize) -> Self {
        let space = space.clone();
        let mut counted = self.map_columns(move |batch| {
            space.profile().inspect(|profile| profile.count_rows(operator, batch.rows()));
            batch
        });
        counted.owners.resize(counted.stages.len() + 1, operator);
        counted
    }

    pub fn stage_count(&self) -> usize {
        self.stages.len()
    }

    pub fn is_serial(&self) -> bool {
        self.stages.iter().any(|stage| stage.is_serial())
    }

    /// Whether the rows of each morsel can be counted before it is read.
    pub fn is_counted(&self) -> bool {
        self.source.is_counted() && self.stages.iter().all(|stage| stage.keeps_rows())
    }

    pub fn shared_bytes(&self) -> usize {
        self.source.shared_bytes()
            + self.stages.iter().map(|stage| stage.shared_bytes()).sum::<usize>()
    }

    pub(crate) fn max_threads(&self) -> usize {
        if self.is_serial() { 1 } else { self.source.max_readers().max(1) }
    }

    /// What one thread needs for the source, and for the batches in flight.
    pub(crate) fn lane_needs(&self, context: &Context) -> Needs {
        let source = self.source.needs();
        Needs {
            least_bytes: source.least_bytes
                + (4 + self.stages.len() / 2) * context.tuning.batch_bytes,
            ..source
        }
    }

    /// What running on one thread takes, sink aside.
    pub fn least_bytes(&self, context: &Context) -> usize {
        self.shared_bytes() + self.lane_needs(context).least_bytes
    }

    pub(crate) fn grants(&self, context: &Context, sink: Needs) -> Grants {
        let (source, available) =
            (self.source.needs(), context.working_bytes().saturating_sub(self.shared_bytes()));
        let least = self.lane_needs(context).least_bytes + sink.least_bytes;
        let threads = (available / least).min(context.threads()).min(self.max_threads()).max(1);
        let elastic_roles = usize::from(source.elastic) + usize::from(sink.elastic);
        let extra = (available / threads).saturating_sub(least) / elastic_roles.max(1);
        let grant = |needs: Needs| needs.least_bytes + if needs.elastic { extra } else { 0 };
        Grants { threads, source_bytes: grant(source), sink_bytes: grant(sink) }
    }

    pub(crate) fn lane(&self, context: &Context, source_bytes: usize) -> Result<Lane> {
        let operators = self.stages.iter().map(|stage| stage.operator()).collect::<Result<_>>()?;
        let reader = Box::new(Refill::new(context, self.source.reader(source_bytes)?));
        Ok(Lane::new(context, reader, operators, self.owners.clone()))
    }

    pub fn run(self, context: &Context, sink: &dyn Sink) -> Result<()> {
        self.run_with(context, sink, |lane, writer, failed| {
            while !failed.load(Relaxed) {
                match lane.step()? {
                    Step::Rows(morsel, batch) => writer.push(morsel, batch)?,
                    Step::MorselEnd(morsel) => writer.end_morsel(morsel)?,
                    Step::End => break,
                }
            }
            Ok(())
        })
    }

    /// `drive` moves one thread's rows, until it has moved enough or the flag says that another thread failed.
    pub(crate) fn run_with(
        self,
        context: &Context,
        sink: &dyn Sink,
        drive: impl Fn(&mut Lane, &mut dyn Writer, &AtomicBool) -> Result<()> + Sync,
    ) -> Result<()> {
        context.with_ticket(|ticket| {
            ticket.rebalance(self.least_bytes(context) + sink.needs().least_bytes, 1)
        });
        let grants = self.grants(context, sink.needs());
        let owner = context.profile().and_then(|profile| profile.current());
        context.in_parallel(vec![(); grants.threads], |(), failed| {
            context.work_for(owner, || {
                let guard = AbandonOnDrop(|| sink.abandon());
                let (mut lane, mut writer) =
                    (self.lane(context, grants.source_bytes)?, sink.writer(grants.sink_bytes)?);
                drive(&mut lane, &mut *writer, failed)?;
                drop(lane);
                if failed.load(Relaxed) {
                    Ok(())
                } else {
                    writer.finish().map(|()| std::mem::forget(guard))
                }
            })
        })
    }
}

/// Covers every way that a thread can stop early, a panic included, so that no other waits for it.
pub struct AbandonOnDrop<F: Fn()>(pub F);

impl<F: Fn()> Drop for AbandonOnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

#[derive(Clone)]
struct Map {
    change: Arc<dyn Fn(Batch) -> Result<Batch> + Send + Sync>,
    keeps_rows: bool,
    output: Option<Batch>,
}

impl Stage for Map {
    fn keeps_rows(&self) -> bool {
        self.keeps_rows
    }
    fn operator(&self) -> Result<Box<dyn Operator>> {
        Ok(Box::new(self.clone()))
    }
}

impl Operator for Map {
    fn push(&mut self, batch: Batch) -> Result<()> {
        self.output = Some((self.change)(batch)?);
        Ok(())
    }

    fn pull(&mut self) -> Result<Option<Batch>> {
        Ok(self.output.take())
    }
}
