//! `replace` with short constants, as nearly all calls have.
//!
//! Text is searched and copied a whole step at a time, reading on past each value and writing
//! past each piece, so that nothing branches on a length within a step.

use cupful_column::simd::writing;
use cupful_column::{Array, Buffer, ByteLanes, Result, View};

use super::text::places;
use crate::kernel::Call;

const STEP_BYTES: usize = 32;

pub(super) struct ShortReplacement {
    /// Each byte of `from`, in every lane.
    from_lanes: [ByteLanes; STEP_BYTES],
    from_len: usize,
    to: [u8; STEP_BYTES],
    to_len: usize,
}

impl ShortReplacement {
    pub fn new(from: &[u8], to: &[u8]) -> Option<Self> {
        let padded = |text: &[u8], at: usize| text.get(at).copied().unwrap_or(0);
        ((1..=STEP_BYTES).contains(&from.len()) && to.len() <= STEP_BYTES).then(|| Self {
            from_lanes: std::array::from_fn(|at| ByteLanes::splat(padded(from, at))),
            from_len: from.len(),
            to: std::array::from_fn(|at| padded(to, at)),
            to_len: to.len(),
        })
    }

    /// Gives `None` if the result is more text than a batch may hold.
    pub fn apply(&self, call: &Call<'_>) -> Result<Option<Array>> {
        let input = call.flat(0)?;
        let total: usize = input.values::<View>().iter().map(View::len).sum();
        let most = total + total / self.from_len * self.to_len.saturating_sub(self.from_len);
        let room = most.min(call.max_bytes).min(call.pool.max_row_bytes());
        let mut text = Buffer::scratch(call.pool, room + STEP_BYTES)?;
        let mut ends = Buffer::scratch(call.pool, call.rows)?;
        let written = writing(
            &mut text,
            #[inline(always)]
            |out| {
                let mut written = 0;
                for ((source, start, len), end) in places(&input).zip(ends.iter_mut()) {
                    written = self.write(&source[start..], len, out, written)?;
                    *end = written;
                }
                Some(written).filter(|&written| written <= room)
            },
        );
        let Some(written) = written else { return Ok(None) };
        text.truncate(written);
        Ok(Some(call.cut_text(text, &ends)?.with_validity(input.bitmap().cloned())))
    }

    /// Writes the first `len` bytes of `text`, replaced, and returns where they end in `out`.
    #[inline(always)]
    fn write(&self, text: &[u8], len: usize, out: &mut [u8], mut written: usize) -> Option<usize> {
        let (mut step, mut copied) = (0, 0);
        while step + self.from_len <= len {
            let starts = (len - self.from_len - step + 1).min(STEP_BYTES);
            let mut found = self.matches(&text[step..], u32::MAX >> (STEP_BYTES - starts));
            while found != 0 {
                let at = step + found.trailing_zeros() as usize;
                found &= found - 1;
                if at >= copied {
                    written = copy(&text[copied..], at - copied, out, written)?;
                    written = copy(&self.to, self.to_len, out, written)?;
                    copied = at + self.from_len;
                }
            }
            step += STEP_BYTES;
        }
        copy(&text[copied..], len - copied, out, written)
    }

    /// Those bits of `starts` at which `text` has a match.
    #[inline(always)]
    fn matches(&self, text: &[u8], mut starts: u32) -> u32 {
        let Some(window) = text.first_chunk::<{ 2 * STEP_BYTES }>() else {
            return self.matches_near_end(text, starts);
        };
        let agreeing = |at: usize| {
            let half = |skip: usize| {
                let bytes: [u8; 16] = *window[at + skip..].first_chunk().unwrap();
                ByteLanes::from(bytes).simd_eq(self.from_lanes[at]).to_bitmask()
            };
            half(0) | half(16) << 16
        };
        // The remainder changes nothing, but spares the bounds checks.
        let last = (self.from_len - 1) % STEP_BYTES;
        starts &= agreeing(0) & agreeing(last);
        if starts == 0 { 0 } else { (1..last).fold(starts, |starts, at| starts & agreeing(at)) }
    }

    #[cold]
    #[inline(never)]
    fn matches_near_end(&self, text: &[u8], starts: u32) -> u32 {
        let mut window = [0; 2 * STEP_BYTES];
        window[..text.len()].copy_from_slice(text);
        self.matches(&window, starts)
    }
}

#[inline(always)]
fn copy(text: &[u8], len: usize, out: &mut [u8], at: usize) -> Option<usize> {
    let out = out.get_mut(at..)?;
    match (text.first_chunk::<STEP_BYTES>(), out.first_chunk_mut()) {
        (Some(step), Some(room)) if len <= STEP_BYTES => *room = *step,
        _ => copy_exactly(&text[..len], out)?,
    }
    Some(at + len)
}

/// Inlined, it would be merged with the copy of a whole step into one call to the C library.
#[inline(never)]
fn copy_exactly(text: &[u8], out: &mut [u8]) -> Option<()> {
    out.get_mut(..text.len()).map(|room| room.copy_from_slice(text))
}
