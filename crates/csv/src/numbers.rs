//! Which text counts as a number in a file, with a word-at-a-time path for short ones.
//!
//! Text that would not survive the round trip does not: `0870` is a code, and so is an integer with
//! more digits than its type holds.

use cupful_column::parse::{self, combine_digits, non_digits};

const POWERS_OF_TEN: [f64; 16] =
    [1.0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15];
const ZEROS: u64 = u64::from_le_bytes([b'0'; 8]);
const LEAST_INEXACT: i64 = 1 << 53;

/// The sign, the first eight bytes after it as digit values, and how many bytes the field has after it.
#[inline(always)]
fn first_word(padded: &[u8], len: usize) -> Option<(bool, u64, usize)> {
    let negative = *padded.first()? == b'-';
    let digits = len.wrapping_sub(negative.into());
    let word = u64::from_le_bytes(*padded[negative.into()..].first_chunk()?) ^ ZEROS;
    let has_leading_zero = (word as u8 == 0) & ((word >> 8) as u8 <= 9) & (digits > 1);
    (!has_leading_zero).then_some((negative, word, digits))
}

/// The sign, and the rest of a field of up to 8 more bytes as digit values, moved to the top of a word.
#[inline(always)]
fn one_word(padded: &[u8], len: usize) -> Option<(bool, u64, usize)> {
    let (negative, word, digits) = first_word(padded, len)?;
    (1..=8).contains(&digits).then(|| (negative, word << (64 - 8 * digits), digits))
}

/// Likewise for 9 to 16 more bytes, of which the second word has the last eight.
#[inline(always)]
fn two_words(text: &[u8]) -> Option<(bool, u64, u64)> {
    let (negative, word, digits) = first_word(text, text.len())?;
    let last = u64::from_le_bytes(*text.last_chunk()?) ^ ZEROS;
    (9..=16).contains(&digits).then(|| (negative, word << (128 - 8 * digits), last))
}

#[inline(always)]
fn plain_digits(word: u64) -> Option<i64> {
    (non_digits(word) == 0).then(|| combine_digits(word))
}

/// The first `len` bytes of `padded` as an integer, if they are a short, plain one.
#[inline(always)]
pub(crate) fn short_integer(padded: &[u8], len: usize) -> Option<i64> {
    let Some((negative, word, _)) = one_word(padded, len) else {
        return longer_integer(&padded[..len]);
    };
    plain_digits(word).map(|value| if negative { -value } else { value })
}

/// Apart, since having it in the loop would slow down short numbers.
#[inline(never)]
fn longer_integer(text: &[u8]) -> Option<i64> {
    let (negative, head, tail) = two_words(text)?;
    let value = plain_digits(head)? * 100_000_000 + plain_digits(tail)?;
    Some(if negative { -value } else { value })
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
    let Some((negative, word, len)) = one_word(padded, len) else {
        return longer_float(&padded[..len]);
    };
    let (digits, has_point, places) = around_point(word)?;
    let value = digits as f64 / POWERS_OF_TEN[places];
    (!(has_point & (len == 1))).then_some(if negative { -value } else { value })
}

#[inline(never)]
fn longer_float(text: &[u8]) -> Option<f64> {
    let (negative, head, tail) = two_words(text)?;
    let (high, is_early, early_places) = around_point(head)?;
    let (low, is_late, late_places) = around_point(tail)?;
    let digits = high * if is_late { 10_000_000 } else { 100_000_000 } + low;
    let value =
        digits as f64 / POWERS_OF_TEN[if is_early { early_places + 8 } else { late_places }];
    (!(is_early & is_late) & (digits < LEAST_INEXACT)).then_some(if negative {
        -value
    } else {
        value
    })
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
