//! Typed, growable buffers from a pool, and the shared read-only bytes that they become.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;

use bytemuck::Pod;
use cupful_error::Result;

use crate::pool::{Block, Pool};

/// Like a `Vec`, except that growing can fail and that the memory is charged to a pool.
pub struct Buffer<T> {
    block: Block,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Pod> Buffer<T> {
    pub fn new(pool: &Pool) -> Self {
        const { assert!(align_of::<T>() <= 16 && size_of::<T>() > 0) };
        Self { block: Block::empty(pool), len: 0, element: PhantomData }
    }

    pub fn with_capacity(pool: &Pool, capacity: usize) -> Result<Self> {
        const { assert!(align_of::<T>() <= 16 && size_of::<T>() > 0) };
        let block = pool.allocate(capacity.saturating_mul(size_of::<T>()))?;
        Ok(Self { block, len: 0, element: PhantomData })
    }

    /// `len` elements of arbitrary value, for a caller that will overwrite them.
    pub fn scratch(pool: &Pool, len: usize) -> Result<Self> {
        let mut buffer = Self::with_capacity(pool, len)?;
        buffer.len = len;
        Ok(buffer)
    }

    pub fn filled(pool: &Pool, len: usize, value: T) -> Result<Self> {
        let mut buffer = Self::scratch(pool, len)?;
        buffer.fill(value);
        Ok(buffer)
    }

    pub fn zeroed(pool: &Pool, len: usize) -> Result<Self> {
        Self::filled(pool, len, T::zeroed())
    }

    #[inline(always)]
    pub fn collect(pool: &Pool, values: impl ExactSizeIterator<Item = T>) -> Result<Self> {
        let mut buffer = Self::scratch(pool, values.len())?;
        for (slot, value) in buffer.iter_mut().zip(values) {
            *slot = value;
        }
        Ok(buffer)
    }

    pub fn copied(pool: &Pool, values: &[T]) -> Result<Self> {
        let mut buffer = Self::scratch(pool, values.len())?;
        buffer.copy_from_slice(values);
        Ok(buffer)
    }

    pub fn pool(&self) -> &Pool {
        &self.block.pool
    }

    #[inline]
    pub fn capacity(&self) -> usize {
        self.block.bytes / size_of::<T>()
    }

    pub fn allocated_bytes(&self) -> usize {
        self.block.bytes
    }

    #[inline]
    pub fn reserve(&mut self, additional: usize) -> Result<()> {
        if additional > self.capacity() - self.len { self.grow(additional) } else { Ok(()) }
    }

    #[cold]
    fn grow(&mut self, additional: usize) -> Result<()> {
        let capacity = self.len.saturating_add(additional).max(self.capacity() * 3 / 2).max(8);
        let mut grown = Self::with_capacity(self.pool(), capacity)?;
        grown.len = self.len;
        grown.copy_from_slice(self);
        *self = grown;
        Ok(())
    }

    /// Sets the length. Elements that this adds have arbitrary values.
    #[inline]
    pub fn resize_scratch(&mut self, len: usize) -> Result<()> {
        self.reserve(len.saturating_sub(self.len))?;
        self.len = len;
        Ok(())
    }

    pub fn resize(&mut self, len: usize, value: T) -> Result<()> {
        let kept = self.len.min(len);
        self.resize_scratch(len)?;
        self[kept..].fill(value);
        Ok(())
    }

    /// Appends `count` elements of arbitrary value, and returns them to be overwritten.
    #[inline]
    pub fn extend_scratch(&mut self, count: usize) -> Result<&mut [T]> {
        let start = self.len;
        self.reserve(count)?;
        self.len += count;
        Ok(&mut self[start..])
    }

    #[inline]
    pub fn push(&mut self, value: T) -> Result<()> {
        self.extend_scratch(1)?[0] = value;
        Ok(())
    }

    #[inline]
    pub fn pop(&mut self) -> Option<T> {
        let last = *self.last()?;
        self.len -= 1;
        Some(last)
    }

    #[inline]
    pub fn extend_from_slice(&mut self, values: &[T]) -> Result<()> {
        copy(self.extend_scratch(values.len())?, values);
        Ok(())
    }

    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    pub fn clear(&mut self) {
        self.len = 0;
    }

    /// Moves the contents out, leaving an empty buffer on the same pool.
    pub fn take(&mut self) -> Self {
        let empty = Self::new(self.pool());
        std::mem::replace(self, empty)
    }

    pub fn freeze(self) -> Bytes {
        let range = 0..self.len * size_of::<T>();
        Bytes { block: (self.len > 0).then(|| Arc::new(self.block)), range }
    }
}

/// glibc copies over 2 KiB with `rep movsb`, which on some AMD CPUs is ten times slower if the target starts
/// a few bytes further into its page than the source. Whatever follows a short header does.
#[inline]
fn copy<T: Pod>(to: &mut [T], from: &[T]) {
    let piece = (2048 / size_of::<T>()).max(1);
    to.chunks_mut(piece).zip(from.chunks(piece)).for_each(|(to, from)| to.copy_from_slice(from));
}

/// Writes only into the capacity that is there, and so never allocates.
impl std::io::Write for Buffer<u8> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        let count = bytes.len().min(self.capacity() - self.len);
        self.extend_from_slice(&bytes[..count]).map_err(std::io::Error::other)?;
        Ok(count)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl<T: Pod> Deref for Buffer<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: the block is aligned, initialised and holds `len` elements; any bits are a `T`.
        unsafe { std::slice::from_raw_parts(self.block.address.as_ptr().cast(), self.len) }
    }
}

impl<T: Pod> DerefMut for Buffer<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`, and the buffer is the block's only owner.
        unsafe { std::slice::from_raw_parts_mut(self.block.address.as_ptr().cast(), self.len) }
    }
}

/// A read-only part of a frozen buffer. The buffer is freed with the last of its parts.
#[derive(Clone, Default)]
pub struct Bytes {
    block: Option<Arc<Block>>,
    range: Range<usize>,
}

impl Bytes {
    pub fn slice(&self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.range.len());
        let start = self.range.start;
        Self { block: self.block.clone(), range: start + range.start..start + range.end }
    }

    #[inline]
    pub fn typed<T: Pod>(&self) -> &[T] {
        bytemuck::cast_slice(self)
    }

    /// The size of the whole buffer that these bytes keep alive.
    pub fn allocated_bytes(&self) -> usize {
        self.block.as_ref().map_or(0, |block| block.bytes)
    }
}

impl Deref for Bytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        let Some(block) = &self.block else { return bytemuck::cast_slice::<u128, u8>(&[]) };
        // SAFETY: `freeze` and `slice` keep the range inside the block, which no longer changes.
        unsafe {
            std::slice::from_raw_parts(
                block.address.as_ptr().add(self.range.start),
                self.range.len(),
            )
        }
    }
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        self
    }
}
