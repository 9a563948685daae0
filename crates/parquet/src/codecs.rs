//! Compression, straight between buffers of the pool, with each codec's own memory charged.

use std::io::Read;

use cupful_column::{Buffer, Bytes, Error, KIB, MIB, Pool, Result};
use parquet::basic::CompressionCodec;

use crate::{corrupt, take};

const ZSTD_LEVEL: i32 = 3;
const ZSTD_COMPRESSOR_BYTES: usize = 1300 * KIB;
const DECOMPRESSOR_BYTES: usize = 192 * KIB;

/// Fills `out` exactly.
pub(crate) fn decompress(
    pool: &Pool,
    codec: CompressionCodec,
    input: &[u8],
    out: &mut [u8],
) -> Result<()> {
    let streamed = |reader: &mut dyn Read, out: &mut [u8]| {
        reader
            .read_exact(out)
            .and_then(|()| reader.read(&mut [0]))
            .map(|extra| out.len() + extra)
            .map_err(corrupt)
    };
    // Brotli's window is as large as the page, up to 16 MiB.
    let window_bytes = if codec == CompressionCodec::BROTLI {
        out.len().next_power_of_two().clamp(4 * MIB, 16 * MIB)
    } else {
        0
    };
    let _context = (codec != CompressionCodec::SNAPPY)
        .then(|| pool.charge(DECOMPRESSOR_BYTES + window_bytes))
        .transpose()?;
    let written = match codec {
        _ if out.is_empty() => 0,
        CompressionCodec::SNAPPY => crate::snappy::decompress(input, out)
            .ok_or_else(|| corrupt("a Snappy page is damaged"))?,
        CompressionCodec::ZSTD => zstd::bulk::decompress_to_buffer(input, out).map_err(corrupt)?,
        CompressionCodec::GZIP => streamed(&mut flate2::bufread::MultiGzDecoder::new(input), out)?,
        CompressionCodec::BROTLI => {
            streamed(&mut brotli_decompressor::Decompressor::new(input, 4 * KIB), out)?
        }
        CompressionCodec::LZ4_RAW => lz4_flex::decompress_into(input, out).map_err(corrupt)?,
        // Writers have used this one name both for Hadoop's framing and for none.
        CompressionCodec::LZ4 => hadoop_lz4(input, out)
            .or_else(|_| lz4_flex::decompress_into(input, out).map_err(corrupt))?,
        _ => return Err(Error::unsupported(format_args!("the compression {codec:?}"))),
    };
    if written == out.len() { Ok(()) } else { Err(corrupt("a page is not of its stated size")) }
}

fn hadoop_lz4(mut input: &[u8], out: &mut [u8]) -> Result<usize> {
    let mut written = 0;
    while !input.is_empty() {
        let [_, compressed] =
            bytemuck::pod_read_unaligned::<[u32; 2]>(take(&mut input, 8)?).map(u32::from_be);
        written +=
            lz4_flex::decompress_into(take(&mut input, compressed as usize)?, &mut out[written..])
                .map_err(corrupt)?;
    }
    Ok(written)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Compression {
    None,
    #[default]
    Snappy,
    Zstd,
}

impl Compression {
    pub(crate) fn codec(self) -> CompressionCodec {
        match self {
            Self::None => CompressionCodec::UNCOMPRESSED,
            Self::Snappy => CompressionCodec::SNAPPY,
            Self::Zstd => CompressionCodec::ZSTD,
        }
    }
}

pub(crate) enum Compressor {
    None,
    Snappy(Box<snap::raw::Encoder>),
    Zstd(
        zstd::bulk::Compressor<'static>,
        #[expect(dead_code, reason = "held for its drop")] cupful_column::Charge,
    ),
}

impl Compressor {
    pub fn new(pool: &Pool, compression: Compression) -> Result<Self> {
        Ok(match compression {
            Compression::None => Self::None,
            Compression::Snappy => Self::Snappy(snap::raw::Encoder::new().into()),
            Compression::Zstd => Self::Zstd(
                zstd::bulk::Compressor::new(ZSTD_LEVEL).map_err(Error::internal)?,
                pool.charge(ZSTD_COMPRESSOR_BYTES)?,
            ),
        })
    }

    pub fn compress(&mut self, pool: &Pool, input: &[u8]) -> Result<Bytes> {
        /// What will not compress is copied to a few bytes further on, which is slow between buffers that are aligned alike.
        const SKEW_BYTES: usize = 64;
        let most_bytes = snap::raw::max_compress_len(input.len())
            .max(zstd::zstd_safe::compress_bound(input.len()));
        let mut all = Buffer::scratch(pool, SKEW_BYTES + most_bytes)?;
        let out = &mut all[SKEW_BYTES..];
        let written = match self {
            Self::None => {
                out[..input.len()].copy_from_slice(input);
                input.len()
            }
            Self::Snappy(encoder) => encoder.compress(input, out).map_err(Error::internal)?,
            Self::Zstd(encoder, _) => {
                encoder.compress_to_buffer(input, out).map_err(Error::internal)?
            }
        };
        Ok(all.freeze().slice(SKEW_BYTES..SKEW_BYTES + written))
    }
}
