//! General sinks: those that only store rows, and one that folds them.

use std::sync::Arc;

use cupful_column::{Batch, DataType, MIB, Result};
use cupful_spill::{
    Partition, Router, Scatter, Shuffle, ShuffleWriter, Workspace, unite_dictionaries,
};
use parking_lot::Mutex;

use crate::{Context, Needs, Pipeline, Sink, Writer};

/// Stores rows so that they are read back in order.
pub struct Spool {
    space: Arc<Workspace>,
    types: Arc<[DataType]>,
    router: Option<Arc<dyn Router>>,
    keeps_order: bool,
    partitions: Mutex<Vec<Partition>>,
}

impl Spool {
    pub fn collect(context: &Context, pipeline: Pipeline, types: &[DataType]) -> Result<Partition> {
        Ok(Self::divide(context, pipeline, types, None, true)?.swap_remove(0))
    }

    /// Stores the first columns, which are of `types`, where the router says. It may read later ones.
    pub fn divide(
        context: &Context,
        pipeline: Pipeline,
        types: &[DataType],
        router: Option<Arc<dyn Router>>,
        keeps_order: bool,
    ) -> Result<Vec<Partition>> {
        let spool = Self::new(context, types, router, keeps_order);
        pipeline.run(context, &spool)?;
        spool.into_partitions()
    }

    /// A sink to one partition.
    pub fn in_order(space: &Arc<Workspace>, types: &[DataType]) -> Self {
        Self::new(space, types, None, true)
    }

    fn new(
        space: &Arc<Workspace>,
        types: &[DataType],
        router: Option<Arc<dyn Router>>,
        keeps_order: bool,
    ) -> Self {
        let (types, count) = (types.into(), router.as_ref().map_or(1, |router| router.fan_out()));
        let partitions = Mutex::new(vec![Partition::empty(&types); count]);
        Self { space: space.clone(), types, router, keeps_order, partitions }
    }

    pub fn into_partitions(self) -> Result<Vec<Partition>> {
        let partitions = self.partitions.into_inner();
        unite_dictionaries(&partitions).map(|()| partitions)
    }
}

impl Sink for Spool {
    fn needs(&self) -> Needs {
        if self.router.is_some() { Needs::ELASTIC } else { Needs::fixed(MIB) }
    }

    fn writer(&self, grant_bytes: usize) -> Result<Box<dyn Writer + '_>> {
        let scatter = match &self.router {
            Some(router) => Scatter::new(&self.space, &self.types, router.fan_out(), grant_bytes),
            None => Scatter::single(&self.space, &self.types),
        };
        Ok(Box::new(SpoolWriter { spool: self, scatter, last_ended: None }))
    }
}

struct SpoolWriter<'a> {
    spool: &'a Spool,
    scatter: Scatter,
    last_ended: Option<u64>,
}

impl SpoolWriter<'_> {
    /// Consecutive morsels can share a page, since no other writer's rows come between them.
    fn enter(&mut self, morsel: u64) -> Result<()> {
        if !self.spool.keeps_order || self.last_ended.is_some_and(|last| last + 1 == morsel) {
            Ok(())
        } else {
            self.scatter.set_sequence(morsel)
        }
    }
}

impl Writer for SpoolWriter<'_> {
    fn push(&mut self, morsel: u64, batch: Batch) -> Result<()> {
        self.enter(morsel)?;
        let Spool { space, types, router: Some(router), .. } = self.spool else {
            return self.scatter.append(&batch);
        };
        self.scatter
            .push(&batch.project(&Vec::from_iter(0..types.len())), &router.route(space, &batch)?)
    }

    fn end_morsel(&mut self, morsel: u64) -> Result<()> {
        self.enter(morsel)?;
        self.last_ended = Some(morsel);
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        let own = self.scatter.finish()?;
        self.spool.partitions.lock().iter_mut().zip(own).for_each(|(all, own)| all.absorb(own));
        Ok(())
    }
}

impl Pipeline {
    /// Gives each thread a state, of up to `state_bytes`, to add its batches to. Returns them all.
    pub fn fold<S: Send>(
        self,
        context: &Context,
        state_bytes: usize,
        start: impl Fn() -> S + Sync,
        add: impl Fn(&mut S, Batch) -> Result<()> + Sync,
    ) -> Result<Vec<S>> {
        let fold = Fold { state_bytes, start: &start, add: &add, states: Mutex::default() };
        self.run(context, &fold).map(|()| fold.states.into_inner())
    }
}

struct Fold<'a, S> {
    state_bytes: usize,
    start: &'a (dyn Fn() -> S + Sync),
    add: &'a (dyn Fn(&mut S, Batch) -> Result<()> + Sync),
    states: Mutex<Vec<S>>,
}

impl<S: Send> Sink for Fold<'_, S> {
    fn needs(&self) -> Needs {
        Needs::fixed(self.state_bytes)
    }

    fn writer(&self, _: usize) -> Result<Box<dyn Writer + '_>> {
        Ok(Box::new((self, (self.start)())))
    }
}

impl<S> Writer for (&Fold<'_, S>, S) {
    fn push(&mut self, _: u64, batch: Batch) -> Result<()> {
        (self.0.add)(&mut self.1, batch)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.0.states.lock().push(self.1);
        Ok(())
    }
}

impl Sink for Arc<Shuffle> {
    fn needs(&self) -> Needs {
        Needs::ELASTIC
    }

    fn writer(&self, grant_bytes: usize) -> Result<Box<dyn Writer + '_>> {
        Ok(Box::new(Shuffle::writer(self, grant_bytes)))
    }
}

impl Writer for ShuffleWriter {
    fn push(&mut self, _: u64, batch: Batch) -> Result<()> {
        ShuffleWriter::push(self, &batch)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        ShuffleWriter::finish(*self)
    }
}
