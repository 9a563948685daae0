//! The threads and working memory that a query runs with.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use cupful_column::{Pool, Result, Team, Threads};
use cupful_memory::Ticket;
use cupful_spill::{Monitor, SpillSettings, Tuning, Workspace};
use parking_lot::Mutex;

use crate::Workers;

/// A thread is woken for each step of a team's work, which fewer rows would not repay.
const LEAST_BATCHES_PER_MEMBER: usize = 8;
/// What a member of a team holds at once, as a page and as the columns made from it.
const BATCHES_IN_FLIGHT: usize = 3;

#[derive(Clone)]
enum Share {
    Ticket(Arc<Mutex<Ticket>>),
    Fixed(usize),
}

#[derive(Clone)]
pub struct Context {
    pub rejects: Arc<crate::Rejects>,
    space: Arc<Workspace>,
    workers: Arc<Workers>,
    threads: usize,
    share: Share,
    /// How many times the query has already run out of memory.
    setbacks: u32,
}

impl Deref for Context {
    type Target = Arc<Workspace>;

    fn deref(&self) -> &Arc<Workspace> {
        &self.space
    }
}

impl Threads for Context {
    fn run_on(&self, count: usize, work: &(dyn Fn() -> Result<()> + Sync)) -> Result<()> {
        let owner = self.profile().and_then(|profile| profile.current());
        self.in_parallel(vec![(); count], |(), _| self.work_for(owner, work))
    }
}

impl Context {
    pub const MAX_SETBACKS: u32 = 3;
    pub fn new(space: Arc<Workspace>, workers: Arc<Workers>, ticket: Ticket) -> Self {
        Self {
            rejects: Arc::default(),
            space,
            threads: workers.threads,
            setbacks: 0,
            workers,
            share: Share::Ticket(Arc::new(Mutex::new(ticket))),
        }
    }

    /// A context with a pool and threads of its own, for using an operator without a session.
    pub fn standalone(budget_bytes: usize, threads: usize, tuning: Tuning) -> Result<Self> {
        let space = Workspace::new(
            Pool::new(budget_bytes, 0)?,
            tuning,
            SpillSettings::default(),
            Monitor::default(),
        );
        Ok(Self {
            rejects: Arc::default(),
            space,
            workers: Workers::new(threads),
            threads: threads.max(1),
            setbacks: 0,
            share: Share::Fixed(budget_bytes / 4 * 3),
        })
    }

    /// For work nested inside one thread's grant.
    pub fn nested(space: &Arc<Workspace>, grant_bytes: usize) -> Self {
        Self {
            rejects: Arc::default(),
            space: space.clone(),
            workers: Workers::new(1),
            threads: 1,
            setbacks: 0,
            share: Share::Fixed(grant_bytes),
        }
    }

    /// Each setback halves the threads and plans with less memory, leaving more for the unplanned.
    pub fn after_setbacks(self, setbacks: u32) -> Self {
        Self {
            threads: if setbacks >= Self::MAX_SETBACKS {
                1
            } else {
                (self.threads >> setbacks).max(1)
            },
            setbacks,
            ..self
        }
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    /// The memory that cannot be evicted, which all threads of the query share.
    pub fn working_bytes(&self) -> usize {
        match &self.share {
            Share::Ticket(ticket) => {
                ticket.lock().bytes().saturating_sub(self.pool.excess_bytes()) * 2
                    / (2 + self.setbacks as usize)
            }
            Share::Fixed(bytes) => *bytes,
        }
    }

    pub(crate) fn with_ticket(&self, change: impl FnOnce(&mut Ticket)) {
        if let Share::Ticket(ticket) = &self.share {
            change(&mut ticket.lock());
        }
    }

    /// As many threads as can be put to use in building something of `rows` rows.
    pub fn team(&self, rows: u64) -> Team<'_> {
        let (batch_rows, batch_bytes) = (self.tuning.batch_rows, self.tuning.batch_bytes);
        let busy = rows as usize / (LEAST_BATCHES_PER_MEMBER * batch_rows);
        let fitting = self.working_bytes() / 4 / (BATCHES_IN_FLIGHT * batch_bytes);
        Team::new(self, self.threads.min(busy).min(fitting), batch_rows)
    }

    pub fn in_parallel<T: Send>(
        &self,
        items: Vec<T>,
        work: impl Fn(T, &AtomicBool) -> Result<()> + Sync,
    ) -> Result<()> {
        self.workers.in_parallel(items, work)
    }
}
