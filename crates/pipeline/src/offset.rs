//! Drops the first rows of a pipeline whose morsels cannot be counted beforehand.
//!
//! Morsels take turns only until those rows have gone. Nothing comes out before then, so no
//! thread can be paused while another waits for it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cupful_column::{Batch, Result};

use crate::lane::{Lane, Step};
use crate::run::AbandonOnDrop;
use crate::{Context, InOrder, Needs, Pipeline, Reader, Source};

impl Pipeline {
    /// All but its first `rows`. It must not be serial.
    pub fn after(self, context: &Context, rows: u64) -> Self {
        assert!(!self.is_serial());
        let (context, turns) = (context.clone(), InOrder::default());
        Self::new(Arc::new(Offset { context, input: self, to_skip: rows.into(), turns }))
    }
}

struct Offset {
    context: Context,
    input: Pipeline,
    to_skip: AtomicU64,
    turns: InOrder<()>,
}

impl Source for Arc<Offset> {
    fn needs(&self) -> Needs {
        self.input.lane_needs(&self.context)
    }

    fn shared_bytes(&self) -> usize {
        self.input.shared_bytes()
    }

    fn max_readers(&self) -> usize {
        self.input.max_threads()
    }

    fn reader(&self, grant_bytes: usize) -> Result<Box<dyn Reader>> {
        let lane = self.input.lane(&self.context, grant_bytes)?;
        Ok(Box::new(OffsetReader { offset: self.clone(), lane, first: None }))
    }
}

struct OffsetReader {
    offset: Arc<Offset>,
    lane: Lane,
    /// What is left of the batch in which skipping ended.
    first: Option<Batch>,
}

impl Reader for OffsetReader {
    fn next_morsel(&mut self) -> Result<Option<u64>> {
        let Offset { context, to_skip, turns, .. } = &*self.offset;
        // Turns end when skipping does, or when a thread fails.
        let ends_turns = AbandonOnDrop(|| turns.abandon());
        let Some(morsel) = self.lane.claim_morsel()? else {
            std::mem::forget(ends_turns);
            return Ok(None);
        };
        if !turns.wait_for_turn(morsel) {
            return Ok((to_skip.load(Relaxed) == 0).then_some(morsel));
        }
        while let Step::Rows(_, batch) = self.lane.step()? {
            let (rows, left) = (batch.rows() as u64, to_skip.load(Relaxed));
            to_skip.store(left.saturating_sub(rows), Relaxed);
            if rows >= left {
                self.first = Some(batch.slice(&context.pool, left as usize..batch.rows())?);
                return Ok(Some(morsel));
            }
        }
        std::mem::forget(ends_turns);
        turns.submit(morsel, (), Ok).map(|()| Some(morsel))
    }

    fn morsel_rows(&mut self) -> Result<u64> {
        Ok(0)
    }

    fn next_batch(&mut self) -> Result<Option<Batch>> {
        if self.first.is_some() || self.lane.morsel().is_none() {
            return Ok(self.first.take());
        }
        Ok(if let Step::Rows(_, batch) = self.lane.step()? { Some(batch) } else { None })
    }
}
