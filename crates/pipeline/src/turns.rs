//! Hands a pipeline's batches to one function in row order, while other threads make the next ones.

use cupful_column::{Batch, MIB, Result};
use parking_lot::Mutex;

use crate::{Context, InOrder, Needs, Pipeline, Sink, Writer};

/// A thread waits for its turn once it holds this much.
const MAX_HELD_BYTES: usize = MIB;

impl Pipeline {
    pub fn for_each_in_order(
        self,
        context: &Context,
        mut visit: impl FnMut(Batch) -> Result<()> + Send,
    ) -> Result<()> {
        self.run(context, &Turns { morsels: InOrder::default(), visit: Mutex::new(&mut visit) })
    }
}

type Visit<'a> = dyn FnMut(Batch) -> Result<()> + Send + 'a;

struct Turns<'a> {
    morsels: InOrder<()>,
    visit: Mutex<&'a mut Visit<'a>>,
}

impl Sink for Turns<'_> {
    fn needs(&self) -> Needs {
        Needs::fixed(3 * MAX_HELD_BYTES)
    }

    fn writer(&self, _: usize) -> Result<Box<dyn Writer + '_>> {
        Ok(Box::new(TurnWriter { turns: self, held: Vec::new(), held_bytes: 0 }))
    }

    fn abandon(&self) {
        self.morsels.abandon();
    }
}

struct TurnWriter<'t, 'a> {
    turns: &'t Turns<'a>,
    held: Vec<Batch>,
    held_bytes: usize,
}

impl TurnWriter<'_, '_> {
    fn take_turn(&mut self, morsel: u64) -> Result<()> {
        let mut held = self.held.drain(..);
        self.held_bytes = 0;
        // If the turn never comes, another thread has the error.
        match self.turns.morsels.wait_for_turn(morsel) {
            true => held.try_for_each(&mut **self.turns.visit.lock()),
            false => Ok(()),
        }
    }
}

impl Writer for TurnWriter<'_, '_> {
    fn push(&mut self, morsel: u64, batch: Batch) -> Result<()> {
        self.held_bytes += batch.flat_bytes();
        self.held.push(batch);
        if self.held_bytes > MAX_HELD_BYTES { self.take_turn(morsel) } else { Ok(()) }
    }

    fn end_morsel(&mut self, morsel: u64) -> Result<()> {
        self.take_turn(morsel)?;
        self.turns.morsels.submit(morsel, (), Ok)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}
