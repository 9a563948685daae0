//! A file as UTF-8 text, whatever its compression and encoding.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

use cupful_column::{Charge, Error, KIB, Pool, Result};
use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};

use crate::{FileEntry, Input, Storage};

const GZIP: &[u8] = b"\x1f\x8b";
const ZSTD: &[u8] = b"\x28\xb5\x2f\xfd";
const BUFFER_BYTES: usize = 128 * KIB;
/// The buffers of a stream and its codec, apart from zstd's window.
const STREAM_BYTES: usize = 5 * BUFFER_BYTES;

/// A larger file could have more rows than a morsel may.
const MAX_UNSHARED_BYTES: u64 = 2 << 30;
/// Opening a file is much of the time to read one smaller than this.
const SMALL_FILE_BYTES: u64 = 1 << 20;
/// So many streams at once outrun one that feeds any number of threads.
const AMPLE_STREAMS: u64 = 6;

pub struct TextFile {
    pub input: Arc<Input>,
    pool: Pool,
    first_bytes: Vec<u8>,
    encoding: &'static Encoding,
}

impl Storage {
    /// A byte order mark overrules `encoding`, which is a label such as `latin1`.
    pub fn open_text(&self, entry: &FileEntry, encoding: Option<&str>) -> Result<TextFile> {
        let find = |label: &str| {
            Encoding::for_label_no_replacement(label.replace("latin-1", "latin1").as_bytes())
        };
        let encoding = encoding.map_or(Ok(UTF_8), |label| {
            find(&label.to_lowercase())
                .ok_or_else(|| Error::unsupported(format_args!("the encoding '{label}'")))
        })?;
        let (input, mut first_bytes) = (Arc::new(self.open(entry)?), vec![0; 16]);
        let count = input.read_some(0, &mut first_bytes)?;
        first_bytes.truncate(count);
        Ok(TextFile { input, pool: self.pool.clone(), first_bytes, encoding })
    }

    /// A stream is opened and decoded by one thread at a time. So if there are enough compressed or small
    /// files, each thread should read its own, and this is the memory that its stream will take.
    pub fn unshared_stream_bytes<'a>(
        &self,
        entries: impl Iterator<Item = &'a FileEntry> + Clone,
        threads: usize,
    ) -> Result<Option<usize>> {
        let total: u64 = entries.clone().map(|entry| entry.bytes).sum();
        let streams = AMPLE_STREAMS.min(threads as u64 * 3 / 2);
        let is_small = |entry: &&FileEntry| entry.bytes < (total / streams).min(MAX_UNSHARED_BYTES);
        let largest =
            entries.max_by_key(|entry| entry.bytes).filter(|_| threads > 1).filter(is_small);
        let file = largest.map(|entry| self.open_text(entry, None)).transpose()?;
        let is_slow =
            |file: &TextFile| file.is_compressed() || file.input.entry.bytes < SMALL_FILE_BYTES;
        Ok(file.filter(is_slow).map(|file| STREAM_BYTES + file.window_bytes()))
    }
}

impl TextFile {
    pub fn path(&self) -> &str {
        &self.input.entry.path
    }

    /// Whether the text is the file's own bytes, which can be read in any order.
    pub fn is_plain(&self) -> bool {
        let encoding =
            Encoding::for_bom(&self.first_bytes).map_or(self.encoding, |(marked, _)| marked);
        encoding == UTF_8 && !self.is_compressed() && !self.input.entry.is_pipe()
    }

    pub fn is_compressed(&self) -> bool {
        [GZIP, ZSTD].iter().any(|magic| self.first_bytes.starts_with(magic))
    }

    fn window_bytes(&self) -> usize {
        match self.first_bytes.starts_with(ZSTD) {
            true => zstd_window(&self.first_bytes).next_power_of_two().max(1 << 20),
            false => 0,
        }
    }

    /// The text from its start. A UTF-8 byte order mark is left in.
    pub fn stream(&self) -> Result<TextStream> {
        let failed = |cause| into_error(self.path(), cause);
        let (raw, window_bytes) =
            (BufReader::with_capacity(BUFFER_BYTES, self.input.reader()), self.window_bytes());
        let mut bytes: Box<dyn BufRead + Send> = if self.first_bytes.starts_with(GZIP) {
            Box::new(BufReader::with_capacity(
                BUFFER_BYTES,
                flate2::bufread::MultiGzDecoder::new(raw),
            ))
        } else if self.first_bytes.starts_with(ZSTD) {
            if window_bytes > self.pool.budget_bytes() / 4 {
                return Err(Error::needs_budget(
                    format_args!("the zstd window of {}", self.path()),
                    window_bytes.saturating_mul(4),
                ));
            }
            let mut decoder = zstd::stream::read::Decoder::with_buffer(raw).map_err(failed)?;
            decoder.window_log_max(window_bytes.ilog2()).map_err(failed)?;
            Box::new(BufReader::with_capacity(BUFFER_BYTES, decoder))
        } else {
            Box::new(raw)
        };
        let _charge = self.pool.charge(STREAM_BYTES + window_bytes)?;
        let encoding = Encoding::for_bom(bytes.fill_buf().map_err(failed)?)
            .map_or(self.encoding, |(marked, _)| marked);
        let decoder = (encoding != UTF_8).then(|| encoding.new_decoder());
        Ok(TextStream {
            path: self.path().into(),
            bytes,
            decoder,
            decoded: Default::default(),
            lines: 1,
            _charge,
        })
    }

    /// The file and line of a byte of the text. Lines are counted only now, so reading need not keep track of them.
    pub fn place(&self, offset: u64) -> String {
        let count = || {
            let (mut stream, mut chunk, mut counts) = (self.stream()?, vec![0; 64 * KIB], [0, 0]);
            for start in (0..offset).step_by(chunk.len()) {
                let chunk = &mut chunk[..(offset - start).min(64 * KIB as u64) as usize];
                stream.fill(chunk)?;
                counts.iter_mut().zip(b"\n\r").for_each(|(count, &line_end)| {
                    *count += memchr::memchr_iter(line_end, chunk).count()
                });
            }
            Ok::<_, Error>(1 + counts[0].max(counts[1]))
        };
        count().map_or_else(
            |_| format!("{}, byte {offset}", self.path()),
            |line| format!("{}, line {line}", self.path()),
        )
    }
}

/// How much earlier output the first frame can refer to, by its header: see RFC 8878, section 3.1.1.1.
fn zstd_window(frame: &[u8]) -> usize {
    match *frame {
        [_, _, _, _, flags, window, ..] if flags & 0x20 == 0 => {
            (8 + usize::from(window & 7)) << (7 + (window >> 3))
        }
        _ => zstd::zstd_safe::get_frame_content_size(frame)
            .ok()
            .flatten()
            .map_or(0, |bytes| bytes.min(1 << 40) as usize),
    }
}

/// Takes our own error out of one that a library passed on. Any other is about the contents.
pub fn into_error(path: &str, cause: io::Error) -> Error {
    cause.downcast::<Error>().unwrap_or_else(|cause| {
        Error::data(format!("{path}: the file is damaged or cut short: {cause}"))
    })
}

pub struct TextStream {
    path: String,
    bytes: Box<dyn BufRead + Send>,
    decoder: Option<Decoder>,
    decoded: io::Cursor<Vec<u8>>,
    lines: usize,
    _charge: Charge,
}

impl TextStream {
    /// Fills `out`, unless the text ends first. Returns how many bytes there were.
    pub fn fill(&mut self, out: &mut [u8]) -> Result<usize> {
        let mut filled = 0;
        while filled < out.len() {
            match self.read(&mut out[filled..])? {
                0 => break,
                count => filled += count,
            }
        }
        Ok(filled)
    }

    fn read(&mut self, out: &mut [u8]) -> Result<usize> {
        let is_spent = |text: &io::Cursor<Vec<u8>>| text.position() == text.get_ref().len() as u64;
        while is_spent(&self.decoded)
            && let Some(decoder) = &mut self.decoder
        {
            let input = self.bytes.fill_buf().map_err(|cause| into_error(&self.path, cause))?;
            let is_last = input.is_empty();
            self.decoded.set_position(0);
            let text = self.decoded.get_mut();
            text.resize(BUFFER_BYTES, 0);
            let (result, read, written) =
                decoder.decode_to_utf8_without_replacement(input, text, is_last);
            text.truncate(written);
            self.lines += memchr::memchr_iter(b'\n', text).count();
            if let DecoderResult::Malformed(..) = result {
                return Err(Error::data(format!(
                    "{}, line {}: the text is not {}",
                    self.path,
                    self.lines,
                    decoder.encoding().name()
                ))
                .with_help("give the right encoding option"));
            }

            self.bytes.consume(read);
            self.decoder.take_if(|_| is_last);
        }
        let count =
            if is_spent(&self.decoded) { self.bytes.read(out) } else { self.decoded.read(out) };
        count.map_err(|cause| into_error(&self.path, cause))
    }
}
