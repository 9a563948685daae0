//! Copies and tests of text that is mostly short, where a call into the C library would cost more than the work.
//!
//! Two words that overlap cover any length from one word to two.

/// Sixteen bytes that are tested at once. Left to itself, the compiler does not always manage that.
pub use wide::u8x16 as ByteLanes;

const MAX_SHORT_BYTES: usize = 32;

#[inline(always)]
fn ends<const N: usize>(text: &[u8]) -> Option<(&[u8; N], &[u8; N])> {
    text.first_chunk().zip(text.last_chunk())
}

#[inline(always)]
fn copy_ends<const N: usize>(to: &mut [u8], (first, last): (&[u8; N], &[u8; N])) {
    let len = to.len();
    to[..N].copy_from_slice(first);
    to[len - N..].copy_from_slice(last);
}

/// Like `copy_from_slice`, and quicker for text.
#[inline(always)]
pub fn copy_text(to: &mut [u8], from: &[u8]) {
    let (len, to) = (from.len(), &mut to[..from.len()]);
    if len > MAX_SHORT_BYTES {
        to.copy_from_slice(from);
    } else if let Some(ends) = ends::<16>(from) {
        copy_ends(to, ends);
    } else if let Some(ends) = ends::<8>(from) {
        copy_ends(to, ends);
    } else if let Some(ends) = ends::<4>(from) {
        copy_ends(to, ends);
    } else if len > 0 {
        (to[0], to[len / 2], to[len - 1]) = (from[0], from[len / 2], from[len - 1]);
    }
}

/// Like `extend_from_slice`, and quicker for text.
#[inline(always)]
pub fn append_text(out: &mut Vec<u8>, text: &[u8]) {
    if text.len() > MAX_SHORT_BYTES {
        return out.extend_from_slice(text);
    }
    let start = out.len();
    out.extend_from_slice(&[0; MAX_SHORT_BYTES]);
    copy_text(&mut out[start..], text);
    out.truncate(start + text.len());
}

/// Whether a byte passes `test`, which compares lanes.
#[inline(always)]
pub fn has_byte(text: &[u8], test: impl Fn(ByteLanes) -> ByteLanes) -> bool {
    let any = |bytes: [u8; 16]| test(bytes.into()).any();
    if let Some(&last) = text.last_chunk() {
        any(last) | text.as_chunks().0.iter().any(|&chunk| any(chunk))
    } else if let Some((&first, &last)) = ends::<8>(text) {
        any(bytemuck::cast([first, last]))
    } else if let Some((&first, &last)) = ends::<4>(text) {
        any(bytemuck::cast([first, last, first, last]))
    } else {
        let len = text.len();
        let word = || u32::from_ne_bytes([text[0], text[0], text[len / 2], text[len - 1]]);
        len > 0 && any(bytemuck::cast([word(); 4]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_of_every_length_is_copied_and_tested() {
        for len in 0..70 {
            let (text, mut out) = (Vec::from_iter(1..=len), vec![0]);
            append_text(&mut out, &text);
            assert_eq!(out, Vec::from_iter(0..=len));
            for wanted in 0..=len + 1 {
                assert_eq!(has_byte(&text, |bytes| bytes.simd_eq(wanted)), text.contains(&wanted));
            }
        }
    }
}
