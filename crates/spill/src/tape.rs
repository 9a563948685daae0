//! Arrays that may be larger than memory, for algorithms whose cursors mostly move in order.
//!
//! In memory, a cursor's window is the whole array, so reading costs one bounds check.

use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;
use cupful_column::{Buffer, Bytes, Error, Result};

use crate::{Region, Workspace};

fn block_len<T>(space: &Workspace) -> usize {
    1 << (space.tuning.page_bytes / 2 / size_of::<T>()).max(1).ilog2()
}

/// A finished, read-only array.
#[derive(Clone)]
pub struct Tape<T> {
    memory: Bytes,
    disk: Option<Arc<(Arc<Workspace>, Region)>>,
    element: PhantomData<T>,
}

impl<T: Pod> Tape<T> {
    pub fn in_memory(memory: Bytes) -> Self {
        Self { memory, disk: None, element: PhantomData }
    }

    pub fn len(&self) -> u64 {
        self.disk.as_ref().map_or(self.memory.len() as u64, |disk| disk.1.len())
            / size_of::<T>() as u64
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The same bytes as another type.
    pub fn cast<U: Pod>(&self) -> Tape<U> {
        Tape { memory: self.memory.clone(), disk: self.disk.clone(), element: PhantomData }
    }

    pub fn cursor(&self) -> Cursor<T> {
        let mut cursor = Cursor { tape: self.clone(), first: 0, window: std::ptr::null(), len: 0 };
        cursor.point_at_memory();
        cursor
    }
}

pub struct Cursor<T> {
    /// Its `memory` is the current window.
    tape: Tape<T>,
    first: u64,
    window: *const T,
    len: u64,
}

// SAFETY: `window` points into read-only bytes that the cursor keeps alive.
unsafe impl<T: Send> Send for Cursor<T> {}

impl<T: Pod> Cursor<T> {
    fn point_at_memory(&mut self) {
        let window = self.tape.memory.typed::<T>();
        (self.window, self.len) = (window.as_ptr(), window.len() as u64);
    }

    #[inline(always)]
    pub fn get(&mut self, index: u64) -> Result<T> {
        if index.wrapping_sub(self.first) >= self.len {
            self.move_to(index)?;
        }
        // SAFETY: the index is within the window, as `move_to` leaves it on success.
        Ok(unsafe { self.window.add((index - self.first) as usize).read() })
    }

    /// Fills `out` from `index` on.
    pub fn read(&mut self, mut index: u64, mut out: &mut [T]) -> Result<()> {
        while !out.is_empty() {
            self.get(index)?;
            let window = &self.tape.memory.typed::<T>()[(index - self.first) as usize..];
            let part;
            (part, out) = out.split_at_mut(out.len().min(window.len()));
            part.copy_from_slice(&window[..part.len()]);
            index += part.len() as u64;
        }
        Ok(())
    }

    #[cold]
    fn move_to(&mut self, index: u64) -> Result<()> {
        let Some((space, region)) = self.tape.disk.as_deref().filter(|_| index < self.tape.len())
        else {
            return Err(Error::internal("a cursor went past the end of its tape"));
        };
        space.cancel.check()?;
        // A little of the previous block comes along, for cursors that step back and forth.
        let block = block_len::<T>(space) as u64;
        let first = (index / block * block).saturating_sub(block / 8);
        let end = (index / block * block + block).min(self.tape.len());
        let mut window = Buffer::<T>::scratch(&space.pool, (end - first) as usize)?;
        region.read_at(first * size_of::<T>() as u64, bytemuck::cast_slice_mut(&mut window))?;
        (self.tape.memory, self.first) = (window.freeze(), first);
        self.point_at_memory();
        Ok(())
    }
}

impl Cursor<u64> {
    /// How many elements are less than `bound`, in a tape that ascends.
    pub fn count_below(&mut self, bound: u64) -> Result<u64> {
        let (mut low, mut high) = (0, self.tape.len());
        while low < high {
            let middle = low.midpoint(high);
            if self.get(middle)? < bound { low = middle + 1 } else { high = middle }
        }
        Ok(low)
    }
}

pub struct TapeWriter<T> {
    space: Arc<Workspace>,
    buffer: Buffer<T>,
    region: Region,
    max_buffered: usize,
}

impl<T: Pod> TapeWriter<T> {
    /// A writer whose tape stays in memory if it has at most `resident_len` elements.
    pub fn new(space: &Arc<Workspace>, resident_len: usize) -> Self {
        let max_buffered = resident_len.max(block_len::<T>(space));
        Self {
            space: space.clone(),
            buffer: Buffer::new(&space.pool),
            region: Region::new(space),
            max_buffered,
        }
    }

    pub fn len(&self) -> u64 {
        self.region.len() / size_of::<T>() as u64 + self.buffer.len() as u64
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn push(&mut self, value: T) -> Result<()> {
        self.extend(&[value])
    }

    #[inline]
    pub fn extend(&mut self, values: &[T]) -> Result<()> {
        if self.buffer.len() + values.len() <= self.max_buffered {
            return self.buffer.extend_from_slice(values);
        }
        self.flush()?;
        match values.len() < self.max_buffered / 2 {
            true => self.buffer.extend_from_slice(values),
            false => self.region.append(bytemuck::cast_slice(values)),
        }
    }

    /// Appends what another writer has, without copying what is on disk.
    pub fn absorb(&mut self, mut other: Self) -> Result<()> {
        if self.is_empty() {
            *self = other;
            return Ok(());
        }
        if !other.region.is_empty() {
            self.flush()?;
            self.region.absorb(std::mem::replace(&mut other.region, Region::new(&self.space)));
        }
        self.extend(&other.buffer)
    }

    fn flush(&mut self) -> Result<()> {
        self.region.append(bytemuck::cast_slice(&self.buffer))?;
        self.buffer.clear();
        Ok(())
    }

    pub fn finish(mut self) -> Result<Tape<T>> {
        if self.region.is_empty() {
            return Ok(Tape::in_memory(self.buffer.freeze()));
        }
        self.flush()?;
        Ok(Tape {
            memory: Bytes::default(),
            disk: Some(Arc::new((self.space, self.region))),
            element: PhantomData,
        })
    }
}

/// A writable array of any length, all zero at first, of which only some blocks are in memory.
pub struct PagedArray<T> {
    space: Arc<Workspace>,
    region: Region,
    /// Block `b` can only be in frame `b % max_frames`.
    frames: Vec<Option<(u64, Buffer<T>)>>,
    frame_mask: u64,
    block_bits: u32,
}

impl<T: Pod> PagedArray<T> {
    pub fn new(space: &Arc<Workspace>, resident_bytes: usize) -> Self {
        let block = (block_len::<T>(space) / 8).max(1);
        let frame_mask = (1 << (resident_bytes / (block * size_of::<T>())).max(2).ilog2()) - 1;
        Self {
            space: space.clone(),
            region: Region::new(space),
            frames: Vec::new(),
            frame_mask,
            block_bits: block.ilog2(),
        }
    }

    #[inline(always)]
    pub fn at(&mut self, index: u64) -> Result<&mut T> {
        let block = index >> self.block_bits;
        let frame = (block & self.frame_mask) as usize;
        if !matches!(self.frames.get(frame), Some(Some((held, _))) if *held == block) {
            self.swap_in(frame, block)?;
        }
        let (_, values) = self.frames[frame].as_mut().expect("the frame was just filled");
        Ok(&mut values[(index - (block << self.block_bits)) as usize])
    }

    #[cold]
    fn swap_in(&mut self, frame: usize, block: u64) -> Result<()> {
        self.space.cancel.check()?;
        let block_bytes = (size_of::<T>() as u64) << self.block_bits;
        self.frames.resize_with(self.frames.len().max(frame + 1), || None);
        let mut values = Buffer::<T>::zeroed(&self.space.pool, 1 << self.block_bits)?;
        if let Some((old_block, old)) = self.frames[frame].take() {
            while self.region.len() < old_block * block_bytes {
                self.region.append(bytemuck::cast_slice(&values))?;
            }
            self.region.write_at(old_block * block_bytes, bytemuck::cast_slice(&old))?;
        }
        if block * block_bytes < self.region.len() {
            self.region.read_at(block * block_bytes, bytemuck::cast_slice_mut(&mut values))?;
        }
        self.frames[frame] = Some((block, values));
        Ok(())
    }
}
