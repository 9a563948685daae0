//! The rows of several pipelines, one pipeline after another.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cupful_column::{Batch, Result};
use parking_lot::RwLock;

use crate::lane::{Lane, Step};
use crate::{Context, Needs, Pipeline, Reader, Source};

#[derive(Clone)]
pub struct Concatenation {
    context: Context,
    parts: Arc<[Pipeline]>,
    /// Threads claim side by side, since a claim may do much work. None is claiming when the part changes.
    progress: Arc<RwLock<Progress>>,
}

#[derive(Default)]
struct Progress {
    part: usize,
    first_morsel: u64,
    claimed: AtomicU64,
}

impl Concatenation {
    /// No part may be serial.
    pub fn new(context: &Context, parts: Vec<Pipeline>) -> Self {
        Self { context: context.clone(), parts: parts.into(), progress: Arc::default() }
    }
}

impl Source for Concatenation {
    fn needs(&self) -> Needs {
        let each = || self.parts.iter().map(|part| part.lane_needs(&self.context));
        let least_bytes = each().map(|needs| needs.least_bytes).max().unwrap_or(0);
        let shared_bytes: usize = self.parts.iter().map(Pipeline::shared_bytes).sum();
        Needs {
            least_bytes: least_bytes + shared_bytes,
            elastic: each().any(|needs| needs.elastic),
        }
    }

    fn max_readers(&self) -> usize {
        self.parts.iter().map(Pipeline::max_threads).max().unwrap_or(1)
    }

    fn is_counted(&self) -> bool {
        self.parts.iter().all(Pipeline::is_counted)
    }

    fn reader(&self, grant_bytes: usize) -> Result<Box<dyn Reader>> {
        Ok(Box::new(PartsReader { source: self.clone(), grant_bytes, lane: None }))
    }
}

struct PartsReader {
    source: Concatenation,
    grant_bytes: usize,
    lane: Option<(usize, Lane)>,
}

impl Reader for PartsReader {
    fn next_morsel(&mut self) -> Result<Option<u64>> {
        loop {
            let progress = self.source.progress.read();
            let current = progress.part;
            let Some(part) = self.source.parts.get(current) else { return Ok(None) };
            self.lane.take_if(|(index, _)| *index != current);
            let (_, lane) = match &mut self.lane {
                Some(lane) => lane,
                none => none.insert((current, part.lane(&self.source.context, self.grant_bytes)?)),
            };
            lane.leave_morsel();
            if let Some(morsel) = lane.claim_morsel()? {
                progress.claimed.fetch_max(morsel + 1, Relaxed);
                return Ok(Some(progress.first_morsel + morsel));
            }
            drop(progress);
            let mut progress = self.source.progress.write();
            if progress.part == current {
                let first_morsel = progress.first_morsel + progress.claimed.load(Relaxed);
                *progress = Progress { part: current + 1, first_morsel, claimed: 0.into() };
            }
        }
    }

    fn morsel_rows(&mut self) -> Result<u64> {
        self.lane.as_mut().map_or(Ok(0), |(_, lane)| lane.morsel_rows())
    }

    fn next_batch(&mut self) -> Result<Option<Batch>> {
        match self.lane.as_mut().map(|(_, lane)| lane.step()).transpose()? {
            Some(Step::Rows(_, batch)) => Ok(Some(batch)),
            _ => Ok(None),
        }
    }
}
