//! Finds one part in many texts.
//!
//! Text as it was read lies in row order, and a search that runs on past one value is both quicker
//! for each byte and settles the next values too.

use memchr::memmem::Finder;

const LEAST_AHEAD_BYTES: usize = 32;
const MAX_AHEAD_BYTES: usize = 8192;

pub struct PartSearch<'a> {
    finder: Finder<'a>,
    heap: &'a [u8],
    /// No match starts in this part of the heap.
    clear: std::ops::Range<usize>,
    /// Whether one starts at its end, which is otherwise just where the search stopped.
    is_found: bool,
    /// How far to look past a value. It grows while they come in order.
    ahead_bytes: usize,
}

impl<'a> PartSearch<'a> {
    pub fn new(finder: Finder<'a>, heap: &'a [u8]) -> Self {
        Self { finder, heap, clear: 0..0, is_found: false, ahead_bytes: LEAST_AHEAD_BYTES }
    }

    /// Where the part first is in `text`, which need not be in the heap.
    #[inline(always)]
    pub fn find(&mut self, text: &[u8]) -> Option<usize> {
        let last = text.len().checked_sub(self.finder.needle().len())?;
        let start = text.as_ptr().addr().wrapping_sub(self.heap.as_ptr().addr());
        if start >= self.heap.len() {
            return self.finder.find(text);
        }
        let is_settled =
            if self.is_found { start <= self.clear.end } else { start + last < self.clear.end };
        if start < self.clear.start || !is_settled {
            match self.find_nearby(start) {
                Some(at) => (self.clear, self.is_found) = (start..at, true),
                None => self.search(start, start + text.len()),
            }
        }
        Some(self.clear.end - start).filter(|&at| at <= last)
    }

    /// Where matches are frequent, the next is found in less time than the finder takes to start.
    #[inline(always)]
    fn find_nearby(&self, start: usize) -> Option<usize> {
        let part = self.finder.needle();
        let (&first, &last) = part.first().zip(part.last())?;
        for start in [start, start + 16] {
            let firsts: &[u8; 16] = self.heap.get(start..)?.first_chunk()?;
            let lasts: &[u8; 16] = self.heap.get(start + part.len() - 1..)?.first_chunk()?;
            // In this form, the compiler tests all sixteen at once.
            let fits =
                |at: usize| u8::from((firsts[at] == first) & (lasts[at] == last)).wrapping_neg();
            let candidates = u128::from_le_bytes(std::array::from_fn(fits));
            if candidates != 0 {
                let at = start + candidates.trailing_zeros() as usize / 8;
                return crate::view::same_bytes(&self.heap[at..][..part.len()], part).then_some(at);
            }
        }
        None
    }

    fn search(&mut self, start: usize, end: usize) {
        let is_in_order = (self.clear.start..self.clear.end + self.ahead_bytes).contains(&start);
        self.ahead_bytes =
            if is_in_order { MAX_AHEAD_BYTES.min(2 * self.ahead_bytes) } else { LEAST_AHEAD_BYTES };
        let window = &self.heap[start..self.heap.len().min(end + self.ahead_bytes)];
        let found = self.finder.find(window);
        self.clear = start..start + found.unwrap_or(window.len() + 1 - self.finder.needle().len());
        self.is_found = found.is_some();
    }
}

#[cfg(test)]
mod tests {
    use memchr::memmem::find;
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn agrees_with_a_search_of_each_text_alone(
            heap in vec(0..3u8, 0..400),
            part in vec(0..3u8, 0..6),
            mut spans in vec((0..400usize, 0..40usize), 0..60),
            is_in_order: bool,
        ) {
            if is_in_order {
                spans.sort();
            }
            let mut search = PartSearch::new(Finder::new(&part), &heap);
            for text in spans.into_iter().filter_map(|(start, len)| heap.get(start..start + len)) {
                prop_assert_eq!(search.find(text), find(text, &part));
                prop_assert_eq!(search.find(&Vec::from(text)), find(text, &part));
            }
        }
    }
}
