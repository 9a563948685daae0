//! Row order across threads: numbering rows, and putting encoded output back in sequence.

use std::collections::BTreeMap;
use std::sync::Arc;

use cupful_column::{Array, Batch, Buffer, DataType, Pool, Result};
use cupful_spill::{Chain, Workspace};
use parking_lot::{Condvar, Mutex};

/// A morsel of an ordered input has fewer rows than 2 to the power of this.
const MORSEL_ROW_BITS: u32 = 32;
/// A thread waits rather than finish more than so many morsels ahead of the output.
const WINDOW_MORSELS: usize = 16;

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
        let numbers = Buffer::collect(pool, (0..batch.rows()).map(|row| first + row as u64))?;
        Ok(batch.with_column(Array::new(Self::TYPE, numbers, None).into()))
    }
}

type Output<'a> = dyn FnMut(&[u8]) -> Result<()> + Send + 'a;

/// Passes on pieces of bytes in morsel order. The first unfinished morsel writes straight through;
/// later ones wait in chains, which can spill.
pub struct Reorder<'a> {
    space: Arc<Workspace>,
    output: Mutex<Box<Output<'a>>>,
    state: Mutex<State>,
    advanced: Condvar,
}

#[derive(Default)]
struct State {
    head: u64,
    finished: BTreeMap<u64, Option<Chain>>,
    /// A writer failed, so the head may never advance.
    abandoned: bool,
}

impl State {
    fn take_head(&mut self) -> Option<Option<Chain>> {
        self.finished.remove(&self.head)
    }
}

impl<'a> Reorder<'a> {
    pub fn new(
        space: &Arc<Workspace>,
        output: impl FnMut(&[u8]) -> Result<()> + Send + 'a,
    ) -> Self {
        Self {
            space: space.clone(),
            output: Mutex::new(Box::new(output)),
            state: Mutex::default(),
            advanced: Condvar::new(),
        }
    }

    pub fn writer(&self) -> ReorderWriter<'_, 'a> {
        ReorderWriter { reorder: self, waiting: None, finished: false }
    }

    fn drain(&self, chain: Option<Chain>) -> Result<()> {
        let Some(mut cursor) = chain.as_ref().map(Chain::cursor) else { return Ok(()) };
        while let Some(page) = cursor.next_page(&self.space)? {
            self.output.lock()(&page)?;
        }
        Ok(())
    }
}

pub struct ReorderWriter<'r, 'a> {
    reorder: &'r Reorder<'a>,
    waiting: Option<Chain>,
    finished: bool,
}

impl ReorderWriter<'_, '_> {
    pub fn write(&mut self, morsel: u64, bytes: &[u8]) -> Result<()> {
        let Reorder { space, output, state, .. } = self.reorder;
        if state.lock().head != morsel {
            return self.waiting.get_or_insert_with(|| Chain::new(space)).push_bytes(space, bytes);
        }
        self.reorder.drain(self.waiting.take())?;
        output.lock()(bytes)
    }

    pub fn end_morsel(&mut self, morsel: u64) -> Result<()> {
        let reorder = self.reorder;
        let mut state = reorder.state.lock();
        // The head's owner is running, never waiting here, so this wait ends.
        reorder.advanced.wait_while(&mut state, |state| {
            state.head != morsel && state.finished.len() >= WINDOW_MORSELS && !state.abandoned
        });
        state.finished.insert(morsel, self.waiting.take());
        while let Some(chain) = state.take_head() {
            parking_lot::MutexGuard::unlocked(&mut state, || reorder.drain(chain))?;
            state.head += 1;
            reorder.advanced.notify_all();
        }
        Ok(())
    }

    pub fn finish(mut self) {
        self.finished = true;
    }
}

impl Drop for ReorderWriter<'_, '_> {
    fn drop(&mut self) {
        if !self.finished {
            self.reorder.state.lock().abandoned = true;
            self.reorder.advanced.notify_all();
        }
    }
}
