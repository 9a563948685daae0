//! Shares a pool's working memory, the part that cannot be evicted, between queries.
//!
//! Tickets never add up to more than the total. A query waits here, on its caller's thread, and
//! only while it holds nothing, so queries cannot deadlock on each other.

use std::sync::Arc;
use std::time::Duration;

use cupful_error::{Error, ErrorKind, Result};
use parking_lot::{Condvar, Mutex};

const CANCEL_POLL: Duration = Duration::from_millis(20);

pub struct Admission {
    total_bytes: usize,
    least_bytes: usize,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    granted_bytes: usize,
    running: usize,
    waiting: usize,
}

impl Admission {
    /// Shares `total_bytes` out in parts of at least `least_bytes`.
    pub fn new(total_bytes: usize, least_bytes: usize) -> Arc<Self> {
        let least_bytes = least_bytes.min(total_bytes);
        Arc::new(Self {
            total_bytes,
            least_bytes,
            state: Mutex::default(),
            changed: Condvar::new(),
        })
    }

    /// Waits for a share. `check` is polled meanwhile, and its error ends the wait.
    pub fn admit(self: &Arc<Self>, check: impl Fn() -> Result<()>) -> Result<Ticket> {
        let mut state = self.state.lock();
        while self.total_bytes - state.granted_bytes < self.least_bytes {
            if state.running == 0 {
                let message = "results that are still open hold the whole memory budget";
                return Err(Error::new(ErrorKind::Budget, message)
                    .with_help("finish or drop one of them, or raise the budget"));
            }
            check()?;
            state.waiting += 1;
            self.changed.wait_for(&mut state, CANCEL_POLL);
            state.waiting -= 1;
        }
        state.running += 1;
        let bytes = self.fair_bytes(&state, 0);
        state.granted_bytes += bytes;
        Ok(Ticket { admission: self.clone(), bytes, paused: false })
    }

    fn fair_bytes(&self, state: &State, held_bytes: usize) -> usize {
        let share = self.total_bytes / (state.running + state.waiting).max(1);
        share.max(self.least_bytes).min(self.total_bytes - state.granted_bytes + held_bytes)
    }
}

/// One query's share of working memory.
pub struct Ticket {
    admission: Arc<Admission>,
    bytes: usize,
    paused: bool,
}

impl Ticket {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Moves to what is now a fair share, divided by `divisor`, but keeps `needed_bytes` if it has them.
    pub fn rebalance(&mut self, needed_bytes: usize, divisor: usize) {
        let mut state = self.admission.state.lock();
        let fair = self.admission.fair_bytes(&state, self.bytes);
        let bytes = (fair / divisor)
            .max(needed_bytes.max(self.admission.least_bytes).min(fair.max(self.bytes)));
        state.granted_bytes = state.granted_bytes - self.bytes + bytes;
        self.bytes = bytes;
        self.admission.changed.notify_all();
    }

    /// A paused query waits for its reader, so others must not wait for it.
    pub fn set_paused(&mut self, paused: bool) {
        if std::mem::replace(&mut self.paused, paused) != paused {
            let mut state = self.admission.state.lock();
            state.running = if paused { state.running - 1 } else { state.running + 1 };
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut state = self.admission.state.lock();
        state.granted_bytes -= self.bytes;
        state.running -= usize::from(!self.paused);
        self.admission.changed.notify_all();
    }
}
