//! One thread's reader and operators. Between any two of them, batches are cut to a bounded size.

use std::sync::Arc;

use cupful_column::{Batch, Result};
use cupful_spill::Workspace;

use crate::{Operator, Reader, Slices};

pub(crate) enum Step {
    Rows(u64, Batch),
    MorselEnd(u64),
    End,
}

pub(crate) struct Lane {
    space: Arc<Workspace>,
    reader: Box<dyn Reader>,
    operators: Vec<Box<dyn Operator>>,
    /// What the reader and each operator have produced and not yet handed on.
    outputs: Vec<Option<Slices>>,
    /// In a profile, whose work the reader and each operator do.
    owners: Vec<usize>,
    morsel: Option<u64>,
}

impl Lane {
    pub fn new(
        space: &Arc<Workspace>,
        reader: Box<dyn Reader>,
        operators: Vec<Box<dyn Operator>>,
        owners: Vec<usize>,
    ) -> Self {
        let outputs = (0..=operators.len()).map(|_| None).collect();
        Self { space: space.clone(), reader, operators, outputs, owners, morsel: None }
    }

    /// The morsel that the lane is in the middle of.
    pub fn morsel(&self) -> Option<u64> {
        self.morsel
    }

    /// Claims a morsel, unless the lane has one. `None` at the end of its work.
    pub fn claim_morsel(&mut self) -> Result<Option<u64>> {
        if self.morsel.is_none() && !self.operators.iter().any(|operator| operator.is_satisfied()) {
            self.morsel =
                self.space.work_for(self.owners.first().copied(), || self.reader.next_morsel())?;
        }
        Ok(self.morsel)
    }

    pub fn morsel_rows(&mut self) -> Result<u64> {
        self.reader.morsel_rows()
    }

    /// Gives up the morsel, of which no row or every row must have been taken, unless no other will be claimed.
    pub fn leave_morsel(&mut self) {
        self.morsel = None;
    }

    pub fn step(&mut self) -> Result<Step> {
        loop {
            if let Some(step) = self.try_step()? {
                return Ok(step);
            }
        }
    }

    /// Asks the last operator for rows, and goes upstream only as far as it must. `None` if a batch of the source led to none.
    pub fn try_step(&mut self) -> Result<Option<Step>> {
        let Some(morsel) = self.claim_morsel()? else { return Ok(Some(Step::End)) };
        let (mut level, mut has_read) = (self.operators.len(), false);
        loop {
            self.space.cancel.check()?;
            if let Some(slices) = &mut self.outputs[level]
                && let Some(batch) = slices.next_batch(&self.space)?
            {
                let Some(next) = self.operators.get_mut(level) else {
                    return Ok(Some(Step::Rows(morsel, batch)));
                };
                level += 1;
                self.space.work_for(self.owners.get(level).copied(), || next.push(batch))?;
                continue;
            }
            self.outputs[level] = None;
            if level == 0 && std::mem::replace(&mut has_read, true) {
                return Ok(None);
            }
            let produced = self.space.work_for(self.owners.get(level).copied(), || match level
                .checked_sub(1)
            {
                Some(index) => self.operators[index].pull(),
                None => self.reader.next_batch(),
            })?;
            match produced {
                Some(batch) => self.outputs[level] = Some(Slices::new(batch)),
                None if level == 0 || self.operators[level - 1].is_satisfied() => {
                    self.morsel = None;
                    return Ok(Some(Step::MorselEnd(morsel)));
                }
                None => level -= 1,
            }
        }
    }
}
