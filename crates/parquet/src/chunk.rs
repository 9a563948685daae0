//! The pages of one column in one row group.

use std::ops::Range;
use std::sync::Arc;

use cupful_column::{Buffer, Bytes, DataType, Error, KIB, Pool, Result};
use cupful_files::Input;
use parquet::basic::CompressionCodec;

use crate::codecs::decompress;
use crate::corrupt;
use crate::header::{Header, Kind};

/// Enough for nearly any header. One with long statistics is read again.
const HEADER_BYTES: usize = KIB;
const MAX_HEADER_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub(crate) struct Chunk {
    pub range: Range<u64>,
    pub codec: CompressionCodec,
    pub uncompressed_bytes: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct Page {
    pub header: Header,
    offset: u64,
}

pub(crate) struct Pages {
    pool: Pool,
    input: Arc<Input>,
    chunk: Chunk,
    /// What was last read, and from where.
    window: (u64, Bytes),
    read_ahead_bytes: usize,
}

impl Pages {
    /// Each read fetches at least `read_ahead_bytes`, which is worth it where a request is slow.
    pub fn new(pool: &Pool, input: &Arc<Input>, chunk: &Chunk, read_ahead_bytes: usize) -> Self {
        Self {
            pool: pool.clone(),
            input: input.clone(),
            chunk: chunk.clone(),
            window: Default::default(),
            read_ahead_bytes,
        }
    }

    /// Up to `bytes` from `offset`: fewer only at the end of the file.
    fn fetch(&mut self, offset: u64, bytes: usize) -> Result<Bytes> {
        let bytes = bytes.min(self.input.entry.bytes.saturating_sub(offset) as usize);
        if offset < self.window.0
            || offset + bytes as u64 > self.window.0 + self.window.1.len() as u64
        {
            let ahead =
                self.read_ahead_bytes.min(self.chunk.range.end.saturating_sub(offset) as usize);
            self.window.1 = Bytes::default();
            self.window = (offset, self.input.read(&self.pool, offset, bytes.max(ahead))?.freeze());
        }
        let start = (offset - self.window.0) as usize;
        Ok(self.window.1.slice(start..start + bytes))
    }

    /// Reads the next header, and moves past its page.
    pub fn next(&mut self) -> Result<Page> {
        let (start, mut wanted) = (self.chunk.range.start, HEADER_BYTES);
        if start >= self.chunk.range.end {
            return Err(corrupt("a column has fewer rows than its row group"));
        }
        loop {
            let fetched = self.fetch(start, wanted)?;
            let mut rest = &fetched[..];
            match Header::read(&mut rest) {
                Ok(header) => {
                    let offset = start + (fetched.len() - rest.len()) as u64;
                    self.chunk.range.start = offset + header.compressed_bytes as u64;
                    let is_inside = self.chunk.range.start <= self.input.entry.bytes;
                    return if is_inside {
                        Ok(Page { header, offset })
                    } else {
                        Err(corrupt("a page runs past the end of the file"))
                    };
                }
                Err(error)
                    if fetched.len() < wanted
                        || wanted >= MAX_HEADER_BYTES.min(self.pool.max_row_bytes()) =>
                {
                    return Err(error);
                }
                Err(_) => wanted *= 8,
            }
        }
    }

    /// The page's contents, decompressed.
    pub fn load(&mut self, &Page { header, offset }: &Page) -> Result<Bytes> {
        let needed = header.bytes + header.compressed_bytes;
        if needed > self.pool.limit_bytes() / 4 * 3 {
            return Err(Error::needs_budget(
                format_args!("a page of {} bytes", header.bytes),
                self.pool.budget_bytes() + needed * 2,
            ));
        }
        let stored = self.fetch(offset, header.compressed_bytes)?;
        if self.window.1.len() > self.read_ahead_bytes.max(HEADER_BYTES) {
            self.window = Default::default();
        }
        if header.checksum.is_some_and(|checksum| checksum != crc32fast::hash(&stored)) {
            return Err(corrupt("a page fails its checksum"));
        }
        let level_bytes = match header.kind {
            _ if self.chunk.codec == CompressionCodec::UNCOMPRESSED => return Ok(stored),
            Kind::DataV2 { is_compressed: false, .. } => return Ok(stored),
            Kind::DataV2 { level_bytes, .. } => level_bytes,
            _ => 0,
        };
        let mut page = Buffer::scratch(&self.pool, header.bytes)?;
        let ((levels, values), (stored_levels, compressed)) = page
            .split_at_mut_checked(level_bytes)
            .zip(stored.split_at_checked(level_bytes))
            .ok_or_else(crate::cut_short)?;
        levels.copy_from_slice(stored_levels);
        decompress(&self.pool, self.chunk.codec, compressed, values)?;
        Ok(page.freeze())
    }

    /// What reading the chunk will hold at once, going by its dictionary and first page. Plain
    /// pages may follow, in the dictionary's place, and are taken to be no larger than it.
    pub fn held_bytes(mut self, data_type: DataType) -> Result<usize> {
        let first = self.next()?.header;
        Ok(if first.kind == Kind::Dictionary {
            let heap_bytes = if data_type.is_view() { first.bytes } else { 0 };
            let entries = (heap_bytes + first.values * data_type.width()).max(first.bytes);
            entries + self.next()?.header.bytes
        } else {
            first.bytes
        })
    }
}
