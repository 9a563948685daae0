//! Which text counts as a number in a file, with a word-at-a-time path for short ones.
//!
//! Text that would not survive the round trip does not: `0870` is a code, and so is an integer with
//! more digits than its type holds.

use cupful_column::parse::{self, combine_digits, non_digits};

const POWERS_OF_TEN: [f64; 16] =
    [1.0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15];
const ZEROS: u64 = u64::from_le_bytes([b'0'; 8]);
const LEAST_INEXACT: i64 = 1 << 53;

/// A field of up to 16 bytes after its sign. They are digit values, moved to the top of their words.
struct Short {
    is_negative: bool,
    /// The first bytes, and then the last eight if there are more than eight.
    head: u64,
    tail: Option<u64>,
    len: usize,
}

impl Short {
    #[inline(always)]
    fn new(padded: &[u8], len: usize) -> Option<Self> {
        let is_negative = *padded.first()? == b'-';
        let (rest, len) = (&padded[is_negative.into()..], len.wrapping_sub(is_negative.into()));
        let word =
            |start: usize| Some(u64::from_le_bytes(*rest.get(start..)?.first_chunk()?) ^ ZEROS);
        let first = word(0)?;
        let has_leading_zero = (first as u8 == 0) & ((first >> 8) as u8 <= 9) & (len > 1);
        let (head, tail) = match len {
            _ if has_leading_zero => return None,
            1..=8 => (first << (64 - 8 * len), None),
            9..=16 => (first << (128 - 8 * len), Some(word(len - 8)?)),
            _ => return None,
        };
        Some(Self { is_negative, head, tail, len })
    }
}

/// The first `len` bytes of `padded` as an integer, if they are a short, plain one.
#[inline(always)]
pub(crate) fn short_integer(padded: &[u8], len: usize) -> Option<i64> {
    let Short { is_negative, head, tail, .. } = Short::new(padded, len)?;
    let digits = |word| (non_digits(word) == 0).then(|| combine_digits(word));
    let value = match tail {
        None => digits(head)?,
        Some(tail) => digits(head)? * 100_000_000 + digits(tail)?,
    };
    Some(if is_negative { -value } else { value })
}

/// A word's digits as a number, whether it has a point, and how many digits follow that.
#[inline(always)]
fn around_point(word: u64) -> Option<(i64, bool, usize)> {
    let flag = non_digits(word);
    let point = flag >> 7;
    if (flag & flag.wrapping_sub(1) != 0)
        | (word & point.wrapping_mul(0xff) != point.wrapping_mul(u64::from(b'.' ^ b'0')))
    {
        return None;
    }
    // The digits before the point move up one place, over it.
    let before = point.saturating_sub(1);
    let joined = (word & before) << 8 | word & !(before | point.wrapping_mul(0xff));
    Some((combine_digits(joined), flag != 0, (flag.leading_zeros() / 8 % 8) as usize))
}

/// Like [`short_integer`], for a number that may have a point. One division of exact values rounds correctly.
#[inline(always)]
pub(crate) fn short_float(padded: &[u8], len: usize) -> Option<f64> {
    let Short { is_negative, head, tail, len } = Short::new(padded, len)?;
    let (mut digits, has_point, mut places) = around_point(head)?;
    if let Some(tail) = tail {
        let (more, has_later_point, later_places) = around_point(tail)?;
        digits = digits * if has_later_point { 10_000_000 } else { 100_000_000 } + more;
        places = if has_point { places + 8 } else { later_places };
        if (has_point & has_later_point) | (digits >= LEAST_INEXACT) {
            return None;
        }
    } else if has_point & (len == 1) {
        return None;
    }
    let value = digits as f64 / POWERS_OF_TEN[places];
    Some(if is_negative { -value } else { value })
}

fn magnitude(text: &[u8]) -> Option<&[u8]> {
    match text.strip_prefix(b"-").unwrap_or(text) {
        [b'0', b'0'..=b'9', ..] => None,
        magnitude => Some(magnitude),
    }
}

/// The number as it is plainly spelled, in `plain`, if any marks between its thousands are where they belong.
pub(crate) fn without_marks<'a>(
    text: &[u8],
    decimal: u8,
    thousands: Option<u8>,
    plain: &'a mut [u8; 64],
) -> Option<&'a [u8]> {
    let (whole, fraction) =
        text.split_at(text.iter().position(|&byte| byte == decimal).unwrap_or(text.len()));
    let mut groups =
        whole.strip_prefix(b"-").unwrap_or(whole).split(|&byte| Some(byte) == thousands);
    let (first, mut later) = (groups.next()?, groups.peekable());
    let is_grouped = later.peek().is_none()
        || (matches!(first, [b'1'..=b'9', rest @ ..] if rest.len() < 3)
            && later.all(|group| group.len() == 3));
    if !is_grouped
        || text.len() > plain.len()
        || (decimal != b'.' && thousands != Some(b'.') && whole.contains(&b'.'))
    {
        return None;
    }
    let bytes = whole
        .iter()
        .filter(|&&byte| Some(byte) != thousands)
        .chain(fraction.first().map(|_| &b'.'))
        .chain(fraction.iter().skip(1));
    let length = plain.iter_mut().zip(bytes).map(|(slot, &byte)| *slot = byte).count();
    Some(&plain[..length])
}

/// `+44...` is more often a telephone number than a quantity, so a plus sign makes it text.
#[inline]
pub(crate) fn integer(text: &[u8]) -> Option<i64> {
    magnitude(text).filter(|digits| !digits.starts_with(b"+"))?;
    parse::integer(text)
}

#[inline]
pub(crate) fn float(text: &[u8]) -> Option<f64> {
    let (magnitude, value) = (magnitude(text)?, parse::float::<f64>(text)?);
    let is_code = |digits: &[u8]| digits.iter().all(u8::is_ascii_digit);
    let loses = (value.abs() >= LEAST_INEXACT as f64 && is_code(magnitude))
        || magnitude.strip_prefix(b"+").is_some_and(is_code);
    (!loses).then_some(value)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(20_000))]
        #[test]
        fn short_paths_agree_with_the_general_ones(text in "-?[0-9]{0,9}\\.?[0-9]{0,9}|-?[0-9]{0,4}\\.?[0-9]{0,14}|9[0-9]{15}|[0-9]{0,9}[-0-9./:e\u{80}-\u{ff}]{0,9}|[0-9.]{9,16}", rest in "[0-9,.]{9}") {
            let padded = format!("{text}{rest}");
            if let Some(short) = short_integer(padded.as_bytes(), text.len()) {
                prop_assert_eq!(Some(short), integer(text.as_bytes()));
            }
            match short_float(padded.as_bytes(), text.len()) {
                Some(short) => prop_assert_eq!(Some(short.to_bits()), float(text.as_bytes()).map(f64::to_bits)),
                None => prop_assert!(text.len() > 16 || text.contains('e') || float(text.as_bytes()).is_none()),
            }
        }
    }
}
