//! What an IPC file or stream has around its batches: the schema before, and a file's footer after.
//!
//! The footer lists every batch, so the list waits in pages that can spill.

use std::sync::Arc;

use arrow_ipc::writer::{FileWriter, StreamWriter};
use arrow_ipc::{Block, Footer, root_as_footer, root_as_message};
use arrow_schema::{ArrowError, Schema};
use cupful_column::{Error, Result};
use cupful_spill::{Chain, Workspace};

use crate::into_error;
use crate::ipc::MAGIC;

pub(crate) type Emit<'a> = &'a mut (dyn FnMut(&[u8]) -> Result<()> + Send);

/// Before each message: a marker, and the length of its metadata. One of length zero ends a stream.
const PREFIX_BYTES: usize = 8;
const BLOCKS_PER_PAGE: usize = 128;

pub(crate) struct Framing<'a> {
    space: Arc<Workspace>,
    emit: Emit<'a>,
    /// Held until there is more to write, so that a query which fails early has written nothing.
    header: Vec<u8>,
    /// How it would end if it had no batches.
    trailer: Vec<u8>,
    offset: usize,
    blocks: Option<Blocks>,
}

/// Where each batch of a file is.
struct Blocks {
    count: usize,
    older: Chain,
    newer: Vec<u8>,
}

impl<'a> Framing<'a> {
    pub fn new(
        space: &Arc<Workspace>,
        schema: &Schema,
        is_file: bool,
        emit: Emit<'a>,
    ) -> Result<Self> {
        let (offset, mut header) = without_batches(schema, is_file).map_err(into_error)?;
        let trailer = header.split_off(offset);
        let blocks =
            is_file.then(|| Blocks { count: 0, older: Chain::new(space), newer: Vec::new() });
        Ok(Self { space: space.clone(), emit, header, trailer, offset, blocks })
    }

    /// Takes whole messages.
    pub fn write(&mut self, messages: &[u8]) -> Result<()> {
        let mut rest = messages;
        while let Some(blocks) = &mut self.blocks
            && let Some((&[.., a, b, c, d], after)) = rest.split_first_chunk::<PREFIX_BYTES>()
        {
            let metadata = &after[..u32::from_le_bytes([a, b, c, d]) as usize];
            let body_bytes = root_as_message(metadata).map_err(Error::internal)?.bodyLength();
            let head_bytes = PREFIX_BYTES + metadata.len();
            let block = Block::new(self.offset as i64, head_bytes as i32, body_bytes);
            blocks.push(&self.space, block)?;
            self.offset += head_bytes + body_bytes as usize;
            rest = &rest[head_bytes + body_bytes as usize..];
        }
        if !self.header.is_empty() {
            (self.emit)(&std::mem::take(&mut self.header))?;
        }
        (self.emit)(messages)
    }

    pub fn finish(mut self) -> Result<()> {
        self.write(b"")?;
        let Some(blocks) = self.blocks else { return (self.emit)(&self.trailer) };
        let (end_of_stream, rest) = self.trailer.split_at(PREFIX_BYTES);
        let footer =
            lead_to_list(&rest[..rest.len() - size_of::<i32>() - MAGIC.len()], blocks.count)?;
        let length = i32::try_from(footer.len() + blocks.count * size_of::<Block>())
            .map_err(|_| Error::unsupported("an Arrow file of so many batches"))?;
        (self.emit)(&[end_of_stream, &footer].concat())?;
        blocks.older.for_each_page(&self.space, &mut *self.emit)?;
        (self.emit)(&[&blocks.newer[..], &length.to_le_bytes(), MAGIC].concat())
    }
}

impl Blocks {
    fn push(&mut self, space: &Workspace, block: Block) -> Result<()> {
        self.count += 1;
        self.newer.extend(block.0);
        match self.count % BLOCKS_PER_PAGE {
            0 => self.older.push_bytes(space, &std::mem::take(&mut self.newer)),
            _ => Ok(()),
        }
    }
}

/// Where the batches would go, and all the other bytes.
fn without_batches(schema: &Schema, is_file: bool) -> Result<(usize, Vec<u8>), ArrowError> {
    Ok(if is_file {
        let file = FileWriter::try_new(Vec::new(), schema)?;
        (file.get_ref().len(), file.into_inner()?)
    } else {
        let stream = StreamWriter::try_new(Vec::new(), schema)?;
        (stream.get_ref().len(), stream.into_inner()?)
    })
}

/// Makes a footer's list of batches the `count` blocks that will follow it.
fn lead_to_list(footer: &[u8], count: usize) -> Result<Vec<u8>> {
    let table = root_as_footer(footer).map_err(Error::internal)?._tab;
    let field = table.loc() + usize::from(table.vtable().get(Footer::VT_RECORDBATCHES));
    // A field holds the distance to its list's length, after which the blocks are aligned to words.
    let list = (footer.len() + size_of::<u32>()).next_multiple_of(8) - size_of::<u32>();
    let mut footer = footer.to_vec();
    footer[field..][..size_of::<u32>()].copy_from_slice(&((list - field) as u32).to_le_bytes());
    footer.resize(list, 0);
    footer.extend((count as u32).to_le_bytes());
    Ok(footer)
}
