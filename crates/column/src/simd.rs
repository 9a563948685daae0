//! Chooses vector instructions at run time, so that one binary suits every CPU.

use bytemuck::Pod;

use crate::{Buffer, Pool, Result};

/// Runs `kernel` compiled for the widest instructions that this CPU has.
///
/// Mark the closure `#[inline(always)]`, or it is compiled only once, for the baseline.
#[inline(always)]
pub fn vectorized<R>(kernel: impl FnOnce() -> R) -> R {
    writing::<u8, R>(
        &mut [],
        #[inline(always)]
        |_| kernel(),
    )
}

/// Like [`vectorized`], for a kernel that writes to `out`. Only of a parameter does the compiler know that
/// nothing else points into it. Otherwise it reloads whatever the kernel borrows for each row, and does not vectorise.
#[inline(always)]
pub fn writing<T, R>(out: &mut [T], kernel: impl FnOnce(&mut [T]) -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if has_avx2() {
        #[target_feature(enable = "avx2,bmi1,bmi2,fma,popcnt,lzcnt")]
        fn with_avx2<T, R>(out: &mut [T], kernel: impl FnOnce(&mut [T]) -> R) -> R {
            kernel(out)
        }
        // SAFETY: the CPU has these features.
        return unsafe { with_avx2(out, kernel) };
    }
    #[inline(never)]
    fn baseline<T, R>(out: &mut [T], kernel: impl FnOnce(&mut [T]) -> R) -> R {
        kernel(out)
    }
    baseline(out, kernel)
}

/// [`Buffer::collect`], vectorised.
#[inline(always)]
pub fn collect<T: Pod>(pool: &Pool, values: impl ExactSizeIterator<Item = T>) -> Result<Buffer<T>> {
    let mut buffer = Buffer::scratch(pool, values.len())?;
    writing(
        &mut buffer,
        #[inline(always)]
        |out| out.iter_mut().zip(values).for_each(|(slot, value)| *slot = value),
    );
    Ok(buffer)
}

/// Whether the CPU has AVX2 and the instructions that came with it.
#[cfg(target_arch = "x86_64")]
#[inline]
pub fn has_avx2() -> bool {
    is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("bmi1")
        && is_x86_feature_detected!("bmi2")
        && is_x86_feature_detected!("fma")
        && is_x86_feature_detected!("popcnt")
        && is_x86_feature_detected!("lzcnt")
}

/// Hints that `values[index]` will be read soon. The index may be out of range.
#[inline(always)]
pub fn prefetch<T>(values: &[T], index: usize) {
    prefetch_at(values.as_ptr().wrapping_add(index).cast());
}

#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
#[allow(clippy::not_unsafe_ptr_arg_deref, reason = "the address is not read")]
pub fn prefetch_at(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, whatever the address.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch(address.cast(), _MM_HINT_T0);
    }
}
