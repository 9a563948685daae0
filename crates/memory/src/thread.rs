//! Small numbers for threads, under which a pool keeps what each has freed.
//!
//! A thread that ends passes its number on. Otherwise a host that starts one for each call would
//! leave blocks waiting under every number. Threads may share a number, which costs only time.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub(crate) const THREAD_INDEXES: usize = 64;

static USERS: [AtomicUsize; THREAD_INDEXES] = [const { AtomicUsize::new(0) }; _];

thread_local! {
    static INDEX: Cell<Option<usize>> = const { Cell::new(None) };
    static LEASE: Lease = Lease::new();
}

struct Lease(usize);

impl Lease {
    fn new() -> Self {
        loop {
            let counts = USERS.iter().map(|users| users.load(Relaxed));
            let (count, index) = counts.zip(0..).min().unwrap_or_default();
            if USERS[index].compare_exchange(count, count + 1, Relaxed, Relaxed).is_ok() {
                return Self(index);
            }
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        USERS[self.0].fetch_sub(1, Relaxed);
    }
}

#[inline]
pub(crate) fn thread_index() -> usize {
    INDEX.get().unwrap_or_else(take_index)
}

#[cold]
fn take_index() -> usize {
    let index = LEASE.try_with(|lease| lease.0).unwrap_or(0);
    INDEX.set(Some(index));
    index
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_lived_threads_reuse_numbers() {
        let index = |_| std::thread::spawn(thread_index).join().unwrap();
        let used = std::collections::BTreeSet::from_iter((0..200).map(index));
        // Other tests have threads too.
        assert!(used.len() < 20);
    }
}
