//! Sees that threads which start work together do so on different processors.
//!
//! In a virtual machine, Linux often wakes a thread on its waker's processor though another is
//! idle, and takes some 10 ms to part them. That is longer than many pipelines run.

#[cfg(target_os = "linux")]
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// The processors that the threads of one run have started on.
#[derive(Default)]
pub(crate) struct Processors {
    #[cfg(target_os = "linux")]
    taken: parking_lot::Mutex<Vec<usize>>,
}

impl Processors {
    /// Moves this thread if its processor is taken. It is not pinned: the system may move it again.
    pub fn take_one(&self) {
        #[cfg(target_os = "linux")]
        {
            let (mut taken, own) = (self.taken.lock(), sched_getcpu());
            if !taken.contains(&own) {
                return taken.push(own);
            }
            let Ok(allowed) = sched_getaffinity(None) else { return };
            // Neighbours first, since they are likely to share a cache.
            let mut others = (own..CpuSet::MAX_CPU).chain(0..own.min(CpuSet::MAX_CPU));
            if let Some(free) = others.find(|&cpu| allowed.is_set(cpu) && !taken.contains(&cpu)) {
                taken.push(free);
                drop(taken);
                let mut only = CpuSet::new();
                only.set(free);
                // A refusal only leaves the choice to the system.
                let _ = sched_setaffinity(None, &only).and(sched_setaffinity(None, &allowed));
            }
        }
    }
}
