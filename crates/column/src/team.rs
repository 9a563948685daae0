//! Threads that build one structure together.
//!
//! Whatever takes a team has one algorithm, which a team of one runs on the caller's thread.

use std::sync::atomic::{AtomicU32, AtomicU64};

use bytemuck::Pod;
use parking_lot::Mutex;

use crate::{Buffer, Pool, Result};

/// Where a team's threads come from.
pub trait Threads: Sync {
    /// Runs `work` on `count` threads at once, and returns the first error.
    fn run_on(&self, count: usize, work: &(dyn Fn() -> Result<()> + Sync)) -> Result<()>;
}

#[derive(Clone, Copy)]
pub struct Team<'a> {
    threads: Option<&'a dyn Threads>,
    size: usize,
    /// How many rows a member takes on at once: whole words of a bitmap.
    pub(crate) batch_rows: usize,
}

impl<'a> Team<'a> {
    pub const ALONE: Self = Self { threads: None, size: 1, batch_rows: 4096 };

    pub fn new(threads: &'a dyn Threads, size: usize, batch_rows: usize) -> Self {
        let threads = Some(threads).filter(|_| size > 1);
        Self { threads, size: size.max(1), batch_rows: batch_rows.next_multiple_of(64) }
    }

    /// How many pieces to cut work into, so that a member that starts late does not hold up the rest.
    pub fn shares(self) -> usize {
        if self.size == 1 { 1 } else { 4 * self.size }
    }

    /// Has each job done by whichever member is free.
    pub fn share<J>(
        self,
        jobs: impl Iterator<Item = J> + Send,
        work: impl Fn(J) -> Result<()> + Sync,
    ) -> Result<()> {
        let jobs = Mutex::new(jobs);
        let member = || std::iter::from_fn(|| jobs.lock().next()).try_for_each(&work);
        self.threads.map_or_else(member, |threads| threads.run_on(self.size, &member))
    }

    /// `len` values, of which `fill` is given a run at a time, with the position of its first.
    pub fn fill<T: Pod + Send>(
        self,
        pool: &Pool,
        len: usize,
        fill: impl Fn(usize, &mut [T]) -> Result<()> + Sync,
    ) -> Result<Buffer<T>> {
        let (mut values, run) = (Buffer::scratch(pool, len)?, self.share_rows(len));
        let runs = values.chunks_mut(run).enumerate();
        self.share(runs, |(index, values)| fill(index * run, values))?;
        Ok(values)
    }

    /// The length of one share of `rows` rows: a power of two, and whole words of a bitmap.
    pub(crate) fn share_rows(self, rows: usize) -> usize {
        rows.div_ceil(self.shares()).max(64).next_power_of_two()
    }
}

/// An integer that several threads can change in place.
pub(crate) trait Shareable: Sized {
    type Atomic;

    fn shared(values: &mut [Self]) -> &[Self::Atomic];
}

macro_rules! shareable {
    ($plain:ty, $atomic:ty) => {
        impl Shareable for $plain {
            type Atomic = $atomic;

            fn shared(values: &mut [Self]) -> &[$atomic] {
                assert!(values.as_ptr().cast::<$atomic>().is_aligned());
                // SAFETY: an atomic has the size and bits of its integer, and the borrow is exclusive.
                unsafe { std::slice::from_raw_parts(values.as_mut_ptr().cast(), values.len()) }
            }
        }
    };
}

shareable!(u32, AtomicU32);
shareable!(u64, AtomicU64);
