//! Searches for a pipeline's first rows with all threads.
//!
//! Threads look further than one would have, so an error counts only if it comes before the last wanted row.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use cupful_column::{DataType, Error, Result};
use cupful_spill::Partition;

use crate::lane::{Lane, Step};
use crate::{Context, InOrder, Needs, Pipeline, Sink, Spool, Writer};

impl Pipeline {
    /// Stored rows that start with its first `wanted`, or are all that it has.
    pub fn leading(self, context: &Context, types: &[DataType], wanted: u64) -> Result<Partition> {
        let search = Search {
            rows: Spool::in_order(context, types),
            wanted,
            counts: InOrder::default(),
            found: 0.into(),
            has_gap: false.into(),
            error: OnceLock::new(),
        };
        self.run_with(context, &search, |lane, writer, failed| search.drive(lane, writer, failed))?;
        match search.error.into_inner() {
            Some(error) if search.found.into_inner() < wanted => Err(error),
            _ => Ok(search.rows.into_partitions()?.swap_remove(0)),
        }
    }
}

struct Search {
    rows: Spool,
    wanted: u64,
    /// Each morsel's rows, and whether it was read to its end.
    counts: InOrder<(u64, bool)>,
    /// The rows from the start up to the first that are missing.
    found: AtomicU64,
    has_gap: AtomicBool,
    error: OnceLock<Error>,
}

impl Search {
    fn count(&self, morsel: u64, rows: u64, is_whole: bool) -> Result<()> {
        self.counts.submit(morsel, (rows, is_whole), |(rows, is_whole)| {
            if !self.has_gap.fetch_or(!is_whole, Relaxed) {
                self.found.fetch_add(rows, Relaxed);
            }
            Ok(())
        })
    }

    fn drive(&self, lane: &mut Lane, writer: &mut dyn Writer, failed: &AtomicBool) -> Result<()> {
        let mut rows = 0;
        while self.found.load(Relaxed) + rows < self.wanted
            && !failed.load(Relaxed)
            && (lane.morsel().is_some() || self.error.get().is_none())
        {
            let Some(step) = lane.try_step().transpose() else { continue };
            match step {
                Ok(Step::Rows(morsel, batch)) => {
                    rows += batch.rows() as u64;
                    writer.push(morsel, batch)?;
                }
                Ok(Step::MorselEnd(morsel)) => {
                    writer.end_morsel(morsel)?;
                    self.count(morsel, std::mem::take(&mut rows), true)?;
                }

                Ok(Step::End) => break,
                Err(error) => {
                    self.error.get_or_init(|| error);
                    break;
                }
            }
        }
        // This thread counts no more morsels, so none may wait for it to.
        self.abandon();
        lane.morsel().map_or(Ok(()), |morsel| self.count(morsel, rows, false))
    }
}

impl Sink for Search {
    fn needs(&self) -> Needs {
        self.rows.needs()
    }

    fn writer(&self, grant_bytes: usize) -> Result<Box<dyn Writer + '_>> {
        self.rows.writer(grant_bytes)
    }

    fn abandon(&self) {
        self.counts.abandon();
    }
}
