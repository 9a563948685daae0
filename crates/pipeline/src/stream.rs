//! Runs a pipeline at its reader's pace.
//!
//! Work goes in rounds, in which every lane fills its queue. Between rounds no thread is busy
//! or blocked, so a reader that stalls costs only the memory that the lanes hold.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use cupful_column::{Batch, MIB, Result, Team};

use crate::lane::{Lane, Step};
use crate::{Context, Needs, Pipeline};

const FIRST_QUEUE_BYTES: usize = MIB;
/// Lanes work side by side only as far as a queue holds a morsel. Few give more than this.
const MAX_QUEUE_BYTES: usize = 32 * MIB;
/// A source that can use more memory shares it with the queue only if it keeps this much.
const AMPLE_SOURCE_BYTES: usize = 12 * MIB;
/// What a queued step, and each of its columns, costs apart from its rows. It is outside the pool, so it is kept small.
const STEP_BYTES: usize = 256;
const MAX_STEPS_BYTES: usize = MIB / 2;
/// Copying less would not repay waking a thread.
const LEAST_MEMBER_BYTES: usize = MIB / 2;

struct Queue {
    /// `None` once it has ended.
    lane: Option<Lane>,
    /// A morsel's number, and its rows or its end.
    steps: VecDeque<(u64, Option<Batch>)>,
    row_bytes: usize,
    steps_bytes: usize,
}

impl Queue {
    fn costs(batch: &Option<Batch>) -> (usize, usize) {
        let columns = batch.as_ref().map_or(&[][..], Batch::columns);
        let row_bytes = columns.iter().map(|column| column.base().allocated_bytes()).sum();
        (row_bytes, STEP_BYTES * (1 + columns.len()))
    }

    fn push(&mut self, morsel: u64, batch: Option<Batch>) {
        let (row_bytes, step_bytes) = Self::costs(&batch);
        self.row_bytes += row_bytes;
        self.steps_bytes += step_bytes;
        self.steps.push_back((morsel, batch));
    }

    /// The first step, if it is of this morsel.
    fn pop(&mut self, morsel: u64) -> Option<Option<Batch>> {
        let (_, batch) = self.steps.pop_front_if(|step| step.0 == morsel)?;
        let (row_bytes, step_bytes) = Self::costs(&batch);
        self.row_bytes -= row_bytes;
        self.steps_bytes -= step_bytes;
        Some(batch)
    }

    fn has_room(&self, max_bytes: usize) -> bool {
        self.row_bytes + self.steps_bytes < max_bytes && self.steps_bytes < MAX_STEPS_BYTES
    }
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
                row_bytes: 0,
                steps_bytes: 0,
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

    /// The next rows, if they can be had without more work.
    pub fn next_ready(&mut self) -> Option<Batch> {
        loop {
            match self.queues.iter_mut().find_map(|queue| queue.pop(self.next_morsel))? {
                Some(batch) => return Some(batch),
                None => self.next_morsel += 1,
            }
        }
    }

    /// The threads that can help the reader with so many bytes of rows.
    pub fn team(&self, bytes: usize) -> Team<'_> {
        let (threads, tuning) = (self.context.threads(), &self.context.tuning);
        Team::new(&self.context, threads.min(bytes / LEAST_MEMBER_BYTES), tuning.batch_rows)
    }

    /// The next rows. They are in the pool, so a caller that keeps them copies them.
    pub fn next_batch(&mut self) -> Result<Option<Batch>> {
        loop {
            if let Some(batch) = self.next_ready() {
                return Ok(Some(batch));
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
            .filter(|queue| queue.lane.is_some() && queue.has_room(queue_bytes))
            .collect();
        // The lane that the reader is waiting for runs on the reader's thread.
        ready.sort_by_key(|queue| queue.lane.as_ref().and_then(Lane::morsel));
        self.context.in_parallel(ready, |queue, failed| {
            while queue.has_room(queue_bytes)
                && !failed.load(Relaxed)
                && let Some(lane) = &mut queue.lane
            {
                match lane.step()? {
                    // A copy, so that a queued row pins nothing larger than itself.
                    Step::Rows(morsel, batch) => queue.push(morsel, Some(batch.copy_to(pool)?)),
                    Step::MorselEnd(morsel) => queue.push(morsel, None),
                    Step::End => queue.lane = None,
                }
            }
            Ok(())
        })
    }
}
