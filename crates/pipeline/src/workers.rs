//! The threads that a session's queries work on.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use cupful_column::{Error, MIB, Result};
use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::processors::Processors;

const STACK_BYTES: usize = 8 * MIB;
/// Fewer files than this, or the like, are not worth waking a thread for.
const LEAST_SHARED_ITEMS: usize = 64;

/// A session's helper threads. The caller's thread works too, so a small query starts none.
pub struct Workers {
    pub threads: usize,
    pool: OnceLock<Result<ThreadPool>>,
    /// Held by whoever has the pool. Work queued behind another query's could not even be cancelled.
    in_use: Mutex<()>,
}

impl Workers {
    pub fn new(threads: usize) -> Arc<Self> {
        Arc::new(Self { threads: threads.max(1), pool: OnceLock::new(), in_use: Mutex::default() })
    }

    fn pool(&self) -> Result<&ThreadPool> {
        let start = || {
            let builder =
                ThreadPoolBuilder::new().num_threads(self.threads - 1).stack_size(STACK_BYTES);
            let pool = builder.thread_name(|index| format!("cupful-{index}")).build();
            pool.map_err(|cause| Error::io("starting threads", std::io::Error::other(cause)))
        };
        self.pool.get_or_init(start).as_ref().map_err(Error::clone)
    }

    /// What `work` makes of each of some consecutive parts of `items`, or the first part's error.
    pub fn in_parts<T: Sync, R: Send>(
        &self,
        items: &[T],
        work: impl Fn(&[T]) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let parts = items.chunks(items.len().div_ceil(8 * self.threads).max(LEAST_SHARED_ITEMS));
        let mut outcomes = Vec::from_iter(parts.clone().map(|_| None));
        let (threads, queue) =
            (self.threads.min(parts.len()), Mutex::new(parts.zip(&mut outcomes)));
        self.in_parallel(vec![(); threads], |(), _| {
            for (part, outcome) in std::iter::from_fn(|| queue.lock().next()) {
                *outcome = Some(work(part));
            }
            Ok(())
        })?;
        outcomes.into_iter().flatten().collect()
    }

    /// Runs `work` on each item at once, a thread for each, and returns the first error. After one, `work` should
    /// notice the flag and return. A panic becomes an error, so it never reaches the host.
    pub fn in_parallel<T: Send>(
        &self,
        items: Vec<T>,
        work: impl Fn(T, &AtomicBool) -> Result<()> + Sync,
    ) -> Result<()> {
        let (failed, first_error) = (AtomicBool::new(false), Mutex::new(None::<Error>));
        let run = |item: T| {
            let outcome =
                catch_unwind(AssertUnwindSafe(|| work(item, &failed))).unwrap_or_else(|panic| {
                    let text = panic
                        .downcast_ref::<String>()
                        .map(String::as_str)
                        .or(panic.downcast_ref::<&str>().copied());
                    Err(Error::internal(text.unwrap_or("a thread panicked")))
                });
            if let Err(error) = outcome {
                first_error.lock().get_or_insert(error);
                failed.store(true, Relaxed);
            }
        };
        let mut items = items.into_iter();
        let own = items.next();
        if items.len() == 0 || self.threads == 1 {
            own.into_iter().chain(items).for_each(run);
            return first_error.into_inner().map_or(Ok(()), Err);
        }
        let processors = Processors::default();
        processors.take_one();
        let help = |item| {
            processors.take_one();
            run(item)
        };
        let do_own = || {
            // A helper that was woken here has to run before it can move.
            std::thread::yield_now();
            own.into_iter().for_each(&run)
        };
        if let Some(_in_use) = self.in_use.try_lock() {
            self.pool()?.in_place_scope(|scope| {
                items.for_each(|item| scope.spawn(|_| help(item)));
                do_own();
            });
        } else {
            std::thread::scope(|scope| {
                for item in items {
                    let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
                    if let Err(cause) = thread.spawn_scoped(scope, || run(item)) {
                        first_error.lock().get_or_insert(Error::io("starting a thread", cause));
                        failed.store(true, Relaxed);
                    }
                }
                do_own();
            });
        }
        first_error.into_inner().map_or(Ok(()), Err)
    }
}
