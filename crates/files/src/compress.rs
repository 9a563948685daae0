//! Compresses text in pieces, on any number of threads, and joins those in order into one file.
//!
//! A gzip file is a single member, since some readers stop after the first. A piece of zstd is a frame.

use cupful_column::{Buffer, Charge, Error, KIB, MIB, Pool, Result};
use flate2::{Compress, FlushCompress};

/// A piece knows nothing of the text before it, which costs little at this size.
const PIECE_BYTES: usize = 256 * KIB;
/// More than either codec adds to a piece that will not shrink.
const GROWTH_BYTES: usize = 4 * KIB;
/// Before each piece, until it is joined: its length, and the length and checksum of its text.
const LABEL_BYTES: usize = size_of::<[u32; 3]>();
/// The method is deflate, and nothing else is known.
const GZIP_HEADER: &[u8] = b"\x1f\x8b\x08\0\0\0\0\0\0\xff";
const EMPTY_LAST_BLOCK: &[u8] = b"\x03\0";

type Emit<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

#[derive(Clone, Copy, PartialEq)]
pub enum Codec {
    Gzip,
    Zstd,
}

impl Codec {
    pub fn of_path(path: &str) -> Option<Self> {
        match &path.rsplit('.').next()?.to_lowercase()[..] {
            "gz" => Some(Self::Gzip),
            "zst" => Some(Self::Zstd),
            _ => None,
        }
    }
}

/// One thread's maker of pieces.
pub struct Compressor {
    encoder: Encoder,
    text: Buffer<u8>,
    _charge: Charge,
}

enum Encoder {
    Gzip(Compress),
    Zstd(zstd::bulk::Compressor<'static>),
}

impl Compressor {
    /// All that one takes.
    pub const BYTES: usize = MIB + 2 * PIECE_BYTES + GROWTH_BYTES;

    pub fn new(pool: &Pool, codec: Codec) -> Result<Self> {
        let _charge = pool.charge(MIB)?;
        let encoder = match codec {
            Codec::Gzip => Encoder::Gzip(Compress::new(flate2::Compression::new(3), false)),
            Codec::Zstd => Encoder::Zstd(zstd::bulk::Compressor::new(1).map_err(Error::internal)?),
        };
        Ok(Self { encoder, text: Buffer::new(pool), _charge })
    }

    /// Takes more text, and gives any pieces that it completes.
    pub fn write(&mut self, mut text: &[u8], emit: Emit<'_>) -> Result<()> {
        while let Some(part) = text.split_off(..PIECE_BYTES - self.text.len()) {
            self.text.extend_from_slice(part)?;
            self.end_piece(emit)?;
        }
        self.text.extend_from_slice(text)
    }

    /// Gives the rest of the text as a piece, if there is any.
    pub fn end_piece(&mut self, emit: Emit<'_>) -> Result<()> {
        if self.text.is_empty() {
            return Ok(());
        }
        let mut piece = Buffer::scratch(self.text.pool(), self.text.len() + GROWTH_BYTES)?;
        let (label, room) = piece.split_at_mut(LABEL_BYTES);
        let (length, checksum) = match &mut self.encoder {
            Encoder::Gzip(encoder) => {
                encoder.reset();
                // This flush ends on a byte, where another piece can go on.
                encoder.compress(&self.text, room, FlushCompress::Sync).map_err(Error::internal)?;
                assert!((encoder.total_out() as usize) < room.len());
                (encoder.total_out() as usize, crc32fast::hash(&self.text))
            }
            Encoder::Zstd(encoder) => {
                (encoder.compress_to_buffer(&self.text, room).map_err(Error::internal)?, 0)
            }
        };
        label.copy_from_slice(bytemuck::bytes_of(&[
            length as u32,
            self.text.len() as u32,
            checksum,
        ]));
        self.text.clear();
        emit(&piece[..LABEL_BYTES + length])
    }
}

/// Makes a file of pieces.
pub struct Joiner {
    codec: Codec,
    checksum: crc32fast::Hasher,
    text_bytes: u64,
}

impl Joiner {
    pub fn start(codec: Codec, emit: Emit<'_>) -> Result<Self> {
        emit(if codec == Codec::Gzip { GZIP_HEADER } else { b"" })?;
        Ok(Self { codec, checksum: crc32fast::Hasher::new(), text_bytes: 0 })
    }

    /// Takes the next whole pieces.
    pub fn write(&mut self, mut pieces: &[u8], emit: Emit<'_>) -> Result<()> {
        while let Some(label) = pieces.split_off(..LABEL_BYTES) {
            let [length, text_bytes, checksum]: [u32; 3] = bytemuck::pod_read_unaligned(label);
            self.checksum
                .combine(&crc32fast::Hasher::new_with_initial_len(checksum, text_bytes.into()));
            self.text_bytes += u64::from(text_bytes);
            let piece;
            (piece, pieces) = pieces.split_at(length as usize);
            emit(piece)?;
        }
        Ok(())
    }

    pub fn finish(self, emit: Emit<'_>) -> Result<()> {
        match self.codec {
            Codec::Gzip => {
                let [checksum, length] =
                    [self.checksum.finalize(), self.text_bytes as u32].map(u32::to_le_bytes);
                emit(&[EMPTY_LAST_BLOCK, &checksum, &length].concat())
            }
            Codec::Zstd if self.text_bytes == 0 => {
                emit(&zstd::bulk::compress(b"", 1).map_err(Error::internal)?)
            }
            Codec::Zstd => Ok(()),
        }
    }
}
