//! Partitions as one file that another process of the same version can read, a partition at a time.
//!
//! Pages go as they are. The file is a block of its writers' layouts and dictionaries, and then each
//! partition's blocks of pages. A block starts with its length and checksum.

use std::ops::Range;
use std::sync::Arc;

use cupful_column::key::Layout;
use cupful_column::{Array, Buffer, Builder, Bytes, DataType, Error, Result};
use serde::{Deserialize, Serialize};

use crate::codec::{Codec, Codings, Layouts};
use crate::{Page, Partition, Workspace};

const BLOCK_HEADER_BYTES: usize = 8;
const PAGES_PER_BLOCK: usize = 16;
const NULL_LENGTH: u32 = u32::MAX;

/// Where one partition is in its file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shipped {
    codecs_bytes: u64,
    pub range: Range<u64>,
    pub rows: u64,
    pub flat_bytes: u64,
}

impl Shipped {
    /// What a task that has not run is expected to write.
    pub fn expected(rows: u64, flat_bytes: u64) -> Self {
        Self { codecs_bytes: 0, range: 0..0, rows, flat_bytes }
    }
}

struct BlockWriter<'a> {
    block: Buffer<u8>,
    position: u64,
    write: &'a mut dyn FnMut(&[u8]) -> Result<()>,
}

impl BlockWriter<'_> {
    fn number(&mut self, number: u32) -> Result<()> {
        self.block.resize(self.block.len().max(BLOCK_HEADER_BYTES), 0)?;
        self.block.extend_from_slice(&number.to_le_bytes())
    }

    fn bytes(&mut self, bytes: &[u8]) -> Result<()> {
        self.number(bytes.len() as u32)?;
        self.block.extend_from_slice(bytes)
    }

    fn codec(&mut self, codec: &Codec) -> Result<()> {
        self.bytes(&postcard::to_stdvec(&codec.layouts).map_err(Error::internal)?)?;
        for coding in codec.codings()?.iter() {
            let entries = coding.as_ref().map(|own| own.entries(self.block.pool())).transpose()?;
            self.number(entries.as_ref().map_or(0, Array::len) as u32)?;
            for cells in entries.iter().map(Array::cells) {
                (0..cells.len).try_for_each(|row| match cells.validity.get(row) {
                    true => self.bytes(cells.bytes_at(row)),
                    false => self.number(NULL_LENGTH),
                })?;
            }
        }
        Ok(())
    }

    /// Returns where the next block will start.
    fn end_block(&mut self) -> Result<u64> {
        if let Some((header, body)) = self.block.split_at_mut_checked(BLOCK_HEADER_BYTES) {
            header.copy_from_slice(bytemuck::bytes_of(&[body.len() as u32, crc32fast::hash(body)]));
            (self.write)(&self.block)?;
            self.position += self.block.len() as u64;
        }
        self.block.clear();
        Ok(self.position)
    }
}

/// Writes the partitions, keeping the order of each one's rows.
pub fn ship(
    space: &Arc<Workspace>,
    partitions: Vec<Partition>,
    write: &mut dyn FnMut(&[u8]) -> Result<()>,
) -> Result<Vec<Shipped>> {
    let (mut codecs, mut out) =
        (Vec::new(), BlockWriter { block: Buffer::new(&space.pool), position: 0, write });
    for segment in partitions.iter().flat_map(|partition| &partition.segments) {
        if !codecs.iter().any(|known| Arc::ptr_eq(known, &segment.codec)) {
            out.codec(&segment.codec)?;
            codecs.push(segment.codec.clone());
        }
    }
    let (codecs_bytes, block_bytes) = (out.end_block()?, PAGES_PER_BLOCK * space.tuning.page_bytes);
    let ship_one = |partition: Partition| {
        let (start, mut scan) = (out.position, partition.scan(space));
        while let Some(claimed) = scan.claim()? {
            let codec =
                codecs.iter().take_while(|known| !Arc::ptr_eq(known, &claimed.codec)).count();
            let pages = claimed.claim.load(space)?;
            for page in claimed.claim.page_ranges() {
                if out.block.len() + 8 + page.len() > block_bytes {
                    out.end_block()?;
                }
                out.number(codec as u32)?;
                out.bytes(&pages[page])?;
            }
        }
        let (rows, flat_bytes) = (partition.rows(), partition.flat_bytes(0));
        Ok(Shipped { codecs_bytes, range: start..out.end_block()?, rows, flat_bytes })
    };
    partitions.into_iter().map(ship_one).collect()
}

/// A checked block, and how far it has been read.
struct Block(Bytes, usize);

impl Block {
    fn is_read(&self) -> bool {
        self.1 == self.0.len()
    }

    fn skip(&mut self, bytes: u32) -> Range<usize> {
        self.1 += bytes as usize;
        self.1 - bytes as usize..self.1
    }

    fn number(&mut self) -> u32 {
        let range = self.skip(4);
        bytemuck::pod_read_unaligned(&self.0[range])
    }

    fn bytes(&mut self) -> Range<usize> {
        let length = self.number();
        self.skip(length)
    }

    fn codec(&mut self, space: &Workspace, types: &[DataType]) -> Result<(Layouts, Codings)> {
        let range = self.bytes();
        let layouts: Vec<Arc<Layout>> =
            postcard::from_bytes(&self.0[range]).map_err(Error::internal)?;
        let dictionary = |&data_type: &DataType| {
            let mut entries = Builder::new(&space.pool, data_type);
            for _ in 0..self.number() {
                match self.number() {
                    NULL_LENGTH => entries.push_null()?,
                    length => {
                        let range = self.skip(length);
                        entries.push_bytes(&self.0[range])?
                    }
                }
            }
            Ok((!entries.is_empty()).then(|| entries.finish().into()))
        };
        Ok((layouts.into(), types.iter().map(dictionary).collect::<Result<_>>()?))
    }
}

type Read = Box<dyn FnMut(u64, &mut [u8]) -> Result<()> + Send>;

/// Reads one shipped partition.
pub struct Arrival {
    space: Arc<Workspace>,
    read: Read,
    left: Range<u64>,
    codecs: Vec<(Layouts, Codings)>,
    batch_rows: usize,
}

impl Arrival {
    pub fn open(
        space: &Arc<Workspace>,
        types: &[DataType],
        shipped: &Shipped,
        read: Read,
    ) -> Result<Self> {
        let (left, batch_rows) = (0..shipped.codecs_bytes, space.batch_rows(types.iter().copied()));
        let mut arrival = Self { space: space.clone(), read, left, codecs: Vec::new(), batch_rows };
        if let Some(mut block) = arrival.next_block()? {
            while !block.is_read() {
                arrival.codecs.push(block.codec(space, types)?);
            }
        }
        Ok(Self { left: shipped.range.clone(), ..arrival })
    }

    /// Reads as much as a block usually is, since a second request may be slow.
    fn next_block(&mut self) -> Result<Option<Block>> {
        let left = (self.left.end - self.left.start) as usize;
        if left == 0 {
            return Ok(None);
        }
        let usual = left.min(PAGES_PER_BLOCK * self.space.tuning.page_bytes);
        let mut bytes = Buffer::scratch(&self.space.pool, usual)?;
        (self.read)(self.left.start, &mut bytes)?;
        let damaged = || Error::data("a shuffle file is damaged");
        let [length, checksum]: [u32; 2] =
            bytemuck::pod_read_unaligned(bytes.get(..BLOCK_HEADER_BYTES).ok_or_else(damaged)?);
        let end = Some(BLOCK_HEADER_BYTES + length as usize)
            .filter(|&end| end <= left)
            .ok_or_else(damaged)?;
        if end > usual {
            (self.read)(self.left.start + usual as u64, bytes.extend_scratch(end - usual)?)?;
        }
        self.left.start += end as u64;
        let body = bytes.freeze().slice(BLOCK_HEADER_BYTES..end);
        if crc32fast::hash(&body) == checksum { Ok(Some(Block(body, 0))) } else { Err(damaged()) }
    }

    /// The pages of the next block, in order.
    pub fn next_pages(&mut self) -> Result<Option<Vec<Page>>> {
        let (Some(mut block), mut pages) = (self.next_block()?, Vec::new()) else {
            return Ok(None);
        };
        while !block.is_read() {
            pages.push((block.number() as usize, block.bytes()));
        }
        let joined = pages.chunk_by(|(left, _), (right, _)| left == right).map(|alike| {
            let ranges = alike.iter().map(|(_, range)| range.clone());
            Page::new(block.0.clone(), ranges, self.codecs[alike[0].0].clone(), self.batch_rows)
        });
        Ok(Some(joined.collect()))
    }
}
