//! Runs a pipeline at its reader's pace.
//!
//! Work goes in rounds, in which every lane fills its queue. Between rounds no thread is busy
//! or blocked, so a reader that stalls costs only the memory that the lanes hold.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use cupful_column::{Batch, MIB, Result};

use crate::lane::{Lane, Step};
use crate::{Context, Needs, Pipeline};

const FIRST_QUEUE_BYTES: usize = MIB;
/// Lanes work side by side only as far as a queue holds a morsel. Few give more than this.
const MAX_QUEUE_BYTES: usize = 32 * MIB;
/// A source that can use more memory shares it with the queue only if it keeps this much.
const AMPLE_SOURCE_BYTES: usize = 12 * MIB;
/// What a queued step costs apart from its rows.
const STEP_BYTES: usize = 256;

struct Queue {
    /// `None` once it has ended.
    lane: Option<Lane>,
    steps: VecDeque<(u64, Option<Batch>, usize)>,
    bytes: usize,
}

pub struct Stream {
    context: Context,
    queues: Vec<Queue>,
    /// Doubles with each round, so that a reader who stops early has caused little work.
    queue_bytes: usize,
    max_queue_bytes: usize,
    next_morsel: u64,
}

impl Stream {
    pub fn new(context: Context, pipeline: Pipeline) -> Result<Self> {
        // Half is left for queries that the reader runs while this one is open.
        context.with_ticket(|ticket| {
            ticket.rebalance(pipeline.least_bytes(&context) + FIRST_QUEUE_BYTES, 2)
        });
        let grants =
            |elastic| pipeline.grants(&context, Needs { least_bytes: FIRST_QUEUE_BYTES, elastic });
        let is_ample = grants(true).source_bytes >= AMPLE_SOURCE_BYTES;
        let grants = grants(is_ample || !pipeline.lane_needs(&context).elastic);
        let queue = |_| {
            Ok(Queue {
                lane: Some(pipeline.lane(&context, grants.source_bytes)?),
                steps: VecDeque::new(),
                bytes: 0,
            })
        };
        let queues = (0..grants.threads).map(queue).collect::<Result<_>>()?;
        let max_queue_bytes = grants.sink_bytes.min(MAX_QUEUE_BYTES);
        Ok(Self {
            context,
            queues,
            queue_bytes: FIRST_QUEUE_BYTES,
            max_queue_bytes,
            next_morsel: 0,
        })
    }

    /// The next rows. They are in the pool, so a caller that keeps them copies them.
    pub fn next_batch(&mut self) -> Result<Option<Batch>> {
        loop {
            let is_next = |queue: &&mut Queue| {
                queue.steps.front().is_some_and(|step| step.0 == self.next_morsel)
            };
            if let Some(queue) = self.queues.iter_mut().find(is_next)
                && let Some((_, batch, bytes)) = queue.steps.pop_front()
            {
                queue.bytes -= bytes;
                match batch {
                    Some(batch) => return Ok(Some(batch)),
                    None => self.next_morsel += 1,
                }
            } else if self.queues.iter().all(|queue| queue.lane.is_none()) {
                return Ok(None);
            } else {
                self.context.with_ticket(|ticket| ticket.set_paused(false));
                let outcome = self.run_round();
                self.context.with_ticket(|ticket| ticket.set_paused(true));
                outcome?;
            }
        }
    }

    fn run_round(&mut self) -> Result<()> {
        let (pool, queue_bytes) = (&self.context.pool, self.queue_bytes);
        self.queue_bytes = self.max_queue_bytes.min(2 * queue_bytes);
        let mut ready: Vec<_> = self
            .queues
            .iter_mut()
            .filter(|queue| queue.lane.is_some() && queue.bytes < queue_bytes)
            .collect();
        // The lane that the reader is waiting for runs on the reader's thread.
        ready.sort_by_key(|queue| queue.lane.as_ref().and_then(Lane::morsel));
        self.context.in_parallel(ready, |queue, failed| {
            while let Some(lane) =
                queue.lane.as_mut().filter(|_| queue.bytes < queue_bytes && !failed.load(Relaxed))
            {
                let (morsel, batch) = match lane.step()? {
                    // A copy, so that a queued row pins nothing larger than itself.
                    Step::Rows(morsel, batch) => (morsel, Some(batch.copy_to(pool)?)),
                    Step::MorselEnd(morsel) => (morsel, None),
                    Step::End => {
                        queue.lane = None;
                        break;
                    }
                };
                let bytes = STEP_BYTES
                    + batch
                        .as_ref()
                        .map_or(0, |batch| batch.flat_bytes() + batch.columns().len() * STEP_BYTES);
                queue.bytes += bytes;
                queue.steps.push_back((morsel, batch, bytes));
            }
            Ok(())
        })
    }
}
