//! The threads and working memory that a query runs with.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use cupful_column::{Pool, Result};
use cupful_memory::Ticket;
use cupful_spill::{Monitor, SpillSettings, Tuning, Workspace};
use parking_lot::Mutex;

use crate::Workers;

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

    pub fn in_parallel<T: Send>(
        &self,
        items: Vec<T>,
        work: impl Fn(T, &AtomicBool) -> Result<()> + Sync,
    ) -> Result<()> {
        self.workers.in_parallel(items, work)
    }
}
