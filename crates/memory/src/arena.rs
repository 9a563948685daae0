//! Hands out runs of pages from one anonymous mapping, and knows which pages are resident.
//!
//! The mapping is several times the budget, so fragmentation costs addresses, never memory. The
//! lowest fit is taken, which keeps reusing the pages that are resident already.

use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr::NonNull;

use memmap2::{MmapMut, MmapOptions};

/// The unit of accounting: a multiple of the system's page size.
pub(crate) const PAGE_BYTES: usize = if cfg!(target_arch = "x86_64") { 4 << 10 } else { 16 << 10 };
const HUGE_PAGE_BYTES: usize = 2 << 20;
const HUGE_PAGE_PAGES: usize = HUGE_PAGE_BYTES / PAGE_BYTES;

/// Longer runs are seldom asked for, and share the search mark of this length.
const MAX_MARKED_PAGES: usize = 64;

pub(crate) struct Arena {
    map: MmapMut,
    /// Distance from the start of the mapping to page 0, which is aligned to a huge page.
    origin: usize,
    /// First page to length, with neighbours always merged.
    free: BTreeMap<usize, usize>,
    resident: Vec<bool>,
    resident_pages: usize,
    /// By length: no free run that starts below this page has so many resident pages in a row.
    marks: [usize; MAX_MARKED_PAGES + 1],
    /// Below this page, the kernel may back a touched page with a whole huge page.
    huge_end: usize,
}

impl Arena {
    pub fn new(limit_bytes: usize) -> std::io::Result<Self> {
        let pages = limit_bytes.saturating_mul(4).max(64 << 20) / PAGE_BYTES;
        let map = MmapOptions::new()
            .len((pages * PAGE_BYTES).saturating_add(HUGE_PAGE_BYTES))
            .no_reserve_swap()
            .map_anon()?;
        let origin = map.as_ptr().align_offset(HUGE_PAGE_BYTES);
        let huge_end = limit_bytes / 8 * 7 / HUGE_PAGE_BYTES * HUGE_PAGE_PAGES;
        system::allow_huge_pages(&map, origin, huge_end * PAGE_BYTES);
        let free = BTreeMap::from([(0, pages)]);
        Ok(Self {
            map,
            origin,
            free,
            resident: Vec::new(),
            resident_pages: 0,
            marks: [0; _],
            huge_end,
        })
    }

    pub fn resident_bytes(&self) -> usize {
        self.resident_pages * PAGE_BYTES
    }

    pub fn first_fit(&self, pages: usize) -> Option<Range<usize>> {
        let (&first, _) = self.free.iter().find(|&(_, &length)| length >= pages)?;
        Some(first..first + pages)
    }

    /// The lowest fit that is resident already.
    pub fn resident_fit(&mut self, pages: usize) -> Option<Range<usize>> {
        let unsearched = self.free.range(self.marks[pages.min(MAX_MARKED_PAGES)]..);
        let found =
            unsearched.filter(|&(_, &length)| length >= pages).find_map(|(&first, &length)| {
                let (mut start, end) = (first, (first + length).min(self.resident.len()));
                while start + pages <= end {
                    match self.resident[start..start + pages]
                        .iter()
                        .rposition(|&resident| !resident)
                    {
                        Some(absent) => start += absent + 1,
                        None => return Some((first, start..start + pages)),
                    }
                }
                None
            });
        if let Some(mark) = self.marks.get_mut(pages) {
            *mark = found.as_ref().map_or(usize::MAX, |(first, _)| *first);
        }
        found.map(|(_, run)| run)
    }

    /// For a free run from `first` that may have gained resident pages.
    fn lower_marks(&mut self, first: usize, length: usize) {
        self.marks
            .iter_mut()
            .take(length.saturating_add(1))
            .for_each(|mark| *mark = first.min(*mark));
    }

    /// The pages that may become resident when `run` is touched.
    fn reach(&self, run: &Range<usize>) -> Range<usize> {
        let in_huge_page = run.end < self.huge_end;
        run.start..if in_huge_page { run.end.next_multiple_of(HUGE_PAGE_PAGES) } else { run.end }
    }

    pub fn growth_bytes(&self, run: &Range<usize>) -> usize {
        let is_new = |&page: &usize| !self.resident.get(page).is_some_and(|&resident| resident);
        self.reach(run).filter(is_new).count() * PAGE_BYTES
    }

    /// Claims a run of free pages.
    pub fn claim(&mut self, run: Range<usize>) -> NonNull<u8> {
        let (&first, &length) = self.free.range(..=run.start).next_back().expect("the run is free");
        self.free.remove(&first);
        let rests = [first..run.start, run.end..first + length];
        self.free.extend(
            rests.into_iter().filter(|rest| !rest.is_empty()).map(|rest| (rest.start, rest.len())),
        );
        let new_pages = self.growth_bytes(&run) / PAGE_BYTES;
        if new_pages > 0 && self.reach(&run) != run {
            self.lower_marks(run.end, usize::MAX);
        }
        self.resident_pages += new_pages;
        let reach = self.reach(&run);
        self.resident.resize(self.resident.len().max(reach.end), false);
        self.resident[reach].fill(true);
        let address = self.map.as_ptr().wrapping_add(self.origin + run.start * PAGE_BYTES);
        NonNull::new(address.cast_mut()).expect("a mapping is not at address zero")
    }

    pub fn free(&mut self, address: NonNull<u8>, bytes: usize) {
        let mut first =
            (address.addr().get() - self.map.as_ptr().addr() - self.origin) / PAGE_BYTES;
        let mut length = bytes / PAGE_BYTES;
        length += self.free.remove(&(first + length)).unwrap_or(0);
        if let Some((&before, &before_length)) = self.free.range(..first).next_back()
            && before + before_length == first
        {
            (first, length) = (before, length + before_length);
        }
        self.free.insert(first, length);
        self.lower_marks(first, length);
    }

    /// Hands free pages back to the kernel until at most `target_bytes` are resident. Small holes go
    /// first, since a large run that went would be the next one needed.
    pub fn trim(&mut self, target_bytes: usize) {
        if self.resident_bytes() <= target_bytes {
            return;
        }
        if self.huge_end > 0 {
            // Otherwise the kernel would in time fill the holes to make huge pages again.
            system::allow_huge_pages(&self.map, self.origin, 0);
            self.huge_end = 0;
        }
        let mut holes: Vec<_> = self.free.iter().map(|(&first, &length)| (length, first)).collect();
        holes.sort_unstable();
        for (length, first) in holes {
            let end = (first + length).min(self.resident.len());
            let before = self.resident_pages;
            let mut start = end;
            while start > first && self.resident_pages * PAGE_BYTES > target_bytes {
                start -= 1;
                self.resident_pages -= usize::from(std::mem::take(&mut self.resident[start]));
            }
            if self.resident_pages < before {
                let offset = self.origin + start * PAGE_BYTES;
                // SAFETY: the pages are in a free range, so nothing refers to them.
                unsafe { system::discard(&self.map, offset, (end - start) * PAGE_BYTES) };
            }
        }
    }
}

mod system {
    use memmap2::MmapMut;

    /// Allows huge pages in the given range only. They make first touches and lookups cheaper.
    #[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
    pub fn allow_huge_pages(map: &MmapMut, offset: usize, bytes: usize) {
        // A kernel without huge pages refuses both calls, and then needs neither.
        #[cfg(target_os = "linux")]
        let _ = map
            .advise(memmap2::Advice::NoHugePage)
            .and_then(|()| map.advise_range(memmap2::Advice::HugePage, offset, bytes));
    }

    /// # Safety
    /// Nothing may refer to the range, whose contents are lost.
    #[cfg_attr(not(unix), allow(unused_variables))]
    pub unsafe fn discard(map: &MmapMut, offset: usize, bytes: usize) {
        // SAFETY: the caller's promise. The call fails only for locked memory, which stays usable.
        #[cfg(unix)]
        let _ = unsafe {
            map.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, offset, bytes)
        };
    }
}
