//! A cap on memory that is kept only to save time, so that it cannot crowd out what is needed.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Clones draw on the same bytes. The default has none.
#[derive(Clone, Default)]
pub struct Allowance(Option<Arc<AtomicUsize>>);

/// Bytes of an allowance, given back on drop.
pub struct Allotment(Arc<AtomicUsize>, usize);

impl Allowance {
    pub fn new(bytes: usize) -> Self {
        Self(Some(Arc::new(bytes.into())))
    }

    pub fn take(&self, bytes: usize) -> Option<Allotment> {
        let left = self.0.as_ref()?;
        left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes)).ok()?;
        Some(Allotment(left.clone(), bytes))
    }
}

impl Drop for Allotment {
    fn drop(&mut self) {
        self.0.fetch_add(self.1, Relaxed);
    }
}
