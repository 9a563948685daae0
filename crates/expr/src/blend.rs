//! CASE and COALESCE without branching: every result is computed for every row, and one is picked.

use cupful_column::select::packed_flags;
use cupful_column::simd::writing;
use cupful_column::{Array, Bitmap, Buffer, Bytes, Pool, Result, with_width};

/// `wanted` in the rows whose flag is set, and `otherwise` in the rest. The type has a fixed width.
pub(crate) fn blend(pool: &Pool, flags: &[u8], wanted: &Array, otherwise: &Array) -> Result<Array> {
    let data_type = wanted.data_type();
    let values = with_width!(data_type, T => pick::<T>(pool, flags, wanted.values(), otherwise.values())?.freeze());
    let word =
        |array: &Array, index: usize| array.bitmap().map_or(u64::MAX, |own| own.words()[index]);
    let valid = flags.chunks(64).enumerate().map(|(index, flags)| {
        let taken = packed(flags);
        taken & word(wanted, index) | !taken & word(otherwise, index)
    });
    let validity = match wanted.bitmap().or(otherwise.bitmap()) {
        Some(_) => Some(Bitmap::from_words(Buffer::collect(pool, valid)?)),
        None => None,
    };
    let validity = validity.filter(|bits| {
        cupful_column::Validity(Some(bits.words())).count_valid(flags.len()) < flags.len()
    });
    Ok(Array::from_parts(data_type, values, validity, Bytes::default(), 0))
}

fn pick<T: bytemuck::Pod>(
    pool: &Pool,
    flags: &[u8],
    wanted: &[T],
    otherwise: &[T],
) -> Result<Buffer<T>> {
    let mut picked = Buffer::scratch(pool, flags.len())?;
    writing(
        &mut picked,
        #[inline(always)]
        |picked| {
            for (((slot, &flag), &wanted), &otherwise) in
                picked.iter_mut().zip(flags).zip(wanted).zip(otherwise)
            {
                *slot = std::hint::select_unpredictable(flag != 0, wanted, otherwise);
            }
        },
    );
    Ok(picked)
}

/// Up to 64 flags as bits.
fn packed(flags: &[u8]) -> u64 {
    let (chunks, rest) = flags.as_chunks();
    let last = rest.iter().rev().fold(0, |bits, &flag| bits << 1 | u64::from(flag));
    chunks.iter().rev().fold(last, |bits, &chunk| bits << 8 | u64::from(packed_flags(chunk)))
}
