//! Row order across threads: numbering rows, and putting encoded output back in sequence.

use std::collections::BTreeMap;
use std::sync::Arc;

use cupful_column::{Array, Batch, Buffer, DataType, Error, Pool, Result};
use cupful_spill::{Chain, Workspace};
use parking_lot::{Condvar, Mutex};

/// A morsel of an ordered input has fewer rows than 2 to the power of this.
const MORSEL_ROW_BITS: u32 = 32;
/// A thread waits rather than finish more than so many items ahead of the output.
const WINDOW: usize = 16;

/// Gives one thread's rows numbers that rise in row order, whatever the threads and budget.
#[derive(Default)]
pub struct RowNumbers {
    morsel: u64,
    next: u64,
}

impl RowNumbers {
    pub const TYPE: DataType = DataType::Int64;

    /// Adds the numbers as a last column.
    pub fn append(&mut self, pool: &Pool, morsel: u64, batch: Batch) -> Result<Batch> {
        if morsel != self.morsel {
            *self = Self { morsel, next: morsel << MORSEL_ROW_BITS };
        }
        let first = self.next;
        self.next += batch.rows() as u64;
        if self.next - (morsel << MORSEL_ROW_BITS) > 1 << MORSEL_ROW_BITS {
            return Err(Error::unsupported(
                "ordering over 4 billion rows of one row group or compressed file",
            ));
        }
        let numbers = Buffer::collect(pool, (0..batch.rows()).map(|row| first + row as u64))?;
        Ok(batch.with_column(Array::new(Self::TYPE, numbers, None).into()))
    }
}

/// Delivers numbered items in order, whichever threads finish them.
pub struct InOrder<T> {
    state: Mutex<State<T>>,
    advanced: Condvar,
}

struct State<T> {
    head: u64,
    finished: BTreeMap<u64, T>,
    is_delivering: bool,
    /// A thread failed, so the head may never advance.
    abandoned: bool,
}

impl<T> Default for InOrder<T> {
    fn default() -> Self {
        Self {
            state: Mutex::new(State {
                head: 0,
                finished: BTreeMap::new(),
                is_delivering: false,
                abandoned: false,
            }),
            advanced: Condvar::new(),
        }
    }
}

impl<T> InOrder<T> {
    /// Whether all items before this one have been delivered.
    pub fn is_head(&self, number: u64) -> bool {
        self.state.lock().head == number
    }

    /// Waits until all items before this one have been delivered. False if they never will be.
    pub fn wait_for_turn(&self, number: u64) -> bool {
        let mut state = self.state.lock();
        self.advanced.wait_while(&mut state, |state| state.head != number && !state.abandoned);
        !state.abandoned
    }

    /// Waits for as long as it is delivery that keeps items waiting, and not an unfinished one.
    fn wait_for_backlog(&self) {
        self.advanced.wait_while(&mut self.state.lock(), |state| {
            state.is_delivering && !state.finished.is_empty() && !state.abandoned
        });
    }

    /// Adds an item, and delivers every one whose turn has come. Only one thread delivers at a time.
    pub fn submit(
        &self,
        number: u64,
        item: T,
        mut deliver: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let mut state = self.state.lock();
        // The head's owner is running, never waiting here, so this wait ends.
        self.advanced.wait_while(&mut state, |state| {
            state.head != number && state.finished.len() >= WINDOW && !state.abandoned
        });
        state.finished.insert(number, item);
        loop {
            let head = state.head;
            let Some(item) = state.finished.remove(&head) else { return Ok(()) };
            state.is_delivering = true;
            parking_lot::MutexGuard::unlocked(&mut state, || deliver(item))?;
            (state.head, state.is_delivering) = (head + 1, false);
            self.advanced.notify_all();
        }
    }

    pub fn abandon(&self) {
        self.state.lock().abandoned = true;
        self.advanced.notify_all();
    }
}

type Output<'a> = dyn FnMut(&[u8]) -> Result<()> + Send + 'a;

/// Passes on bytes in morsel order. The first unfinished morsel writes straight through; later ones
/// wait in chains, which can spill. A morsel may end with a `T`, which takes its turn after the bytes.
pub struct Reorder<'a, T = ()> {
    space: Arc<Workspace>,
    output: Mutex<Box<Output<'a>>>,
    morsels: InOrder<(Option<Chain>, T)>,
}

impl<'a, T> Reorder<'a, T> {
    pub fn new(
        space: &Arc<Workspace>,
        output: impl FnMut(&[u8]) -> Result<()> + Send + 'a,
    ) -> Self {
        Self {
            space: space.clone(),
            output: Mutex::new(Box::new(output)),
            morsels: InOrder::default(),
        }
    }

    pub fn writer(&self) -> ReorderWriter<'_, 'a, T> {
        ReorderWriter { reorder: self, waiting: None }
    }

    pub fn abandon(&self) {
        self.morsels.abandon();
    }

    fn drain(&self, chain: Option<Chain>) -> Result<()> {
        chain.map_or(Ok(()), |chain| {
            chain.for_each_page(&self.space, |page| self.output.lock()(page))
        })
    }
}

pub struct ReorderWriter<'r, 'a, T = ()> {
    reorder: &'r Reorder<'a, T>,
    waiting: Option<Chain>,
}

impl<T> ReorderWriter<'_, '_, T> {
    pub fn write(&mut self, morsel: u64, bytes: &[u8]) -> Result<()> {
        let Reorder { space, output, morsels } = self.reorder;
        // If the output is what is slow, spilling would only give its thread more to do.
        if space.pool.is_fuller_than(2, 3) {
            morsels.wait_for_backlog();
        }
        if !morsels.is_head(morsel) {
            return self.waiting.get_or_insert_with(|| Chain::new(space)).push_bytes(space, bytes);
        }
        self.reorder.drain(self.waiting.take())?;
        output.lock()(bytes)
    }

    pub fn end_morsel_with(
        &mut self,
        morsel: u64,
        last: T,
        take: impl Fn(T) -> Result<()>,
    ) -> Result<()> {
        let deliver = |(chain, last)| self.reorder.drain(chain).and_then(|()| take(last));
        self.reorder.morsels.submit(morsel, (self.waiting.take(), last), deliver)
    }
}

impl ReorderWriter<'_, '_> {
    pub fn end_morsel(&mut self, morsel: u64) -> Result<()> {
        self.end_morsel_with(morsel, (), Ok)
    }
}
