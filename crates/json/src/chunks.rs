//! Cuts a file into chunks of whole objects, and walks through the objects of a chunk.

use std::borrow::Borrow;
use std::sync::Arc;

use cupful_column::{Buffer, Error, KIB, Pool, Result};
use cupful_files::{FileEntry, Storage, TextFile, TextStream};
use jiter::{Jiter, JiterError};

use crate::kinds::Token;
use crate::table::Keys;

const CHUNK_BYTES: usize = 256 * KIB;

pub(crate) struct Chunks {
    storage: Storage,
    /// With their places in the table.
    entries: std::vec::IntoIter<(usize, FileEntry)>,
    open: Option<Open>,
}

struct Open {
    index: usize,
    file: Arc<TextFile>,
    stream: TextStream,
    /// Read, and not yet handed out, from `offset` in the text.
    rest: Buffer<u8>,
    offset: u64,
    is_array: bool,
}

pub(crate) struct Chunk {
    pub file_index: usize,
    file: Arc<TextFile>,
    pub bytes: Buffer<u8>,
    offset: u64,
    is_array: bool,
    is_last: bool,
    position: usize,
}

impl Chunks {
    pub fn new(storage: &Storage, entries: &[FileEntry], wanted: std::ops::Range<usize>) -> Self {
        let entries = Vec::from_iter(wanted.map(|index| (index, entries[index].clone())));
        Self { storage: storage.clone(), entries: entries.into_iter(), open: None }
    }

    pub fn next(&mut self) -> Result<Option<Chunk>> {
        let pool = &self.storage.pool;
        let mut open = match self.open.take() {
            Some(open) => open,
            None => {
                let Some((index, entry)) = self.entries.next() else { return Ok(None) };
                let file = Arc::new(self.storage.open_text(&entry, None)?);
                Open {
                    index,
                    stream: file.stream()?,
                    file,
                    rest: Buffer::new(pool),
                    offset: 0,
                    is_array: false,
                }
            }
        };
        let chunk = open.cut(pool)?;
        self.open = (!chunk.is_last).then_some(open);
        Ok(Some(chunk))
    }
}

impl Open {
    fn cut(&mut self, pool: &Pool) -> Result<Chunk> {
        let (mut bytes, mut position) = (self.rest.take(), 0);
        let (end, is_last) = loop {
            let (had, wanted) = (
                bytes.len(),
                if bytes.len() < CHUNK_BYTES / 2 { CHUNK_BYTES - bytes.len() } else { bytes.len() },
            );
            if had > pool.max_row_bytes() {
                return Err(Error::needs_budget(
                    format_args!("the object at {}", self.file.place(self.offset)),
                    32 * had,
                ));
            }
            let count = self.stream.fill(bytes.extend_scratch(wanted)?)?;
            bytes.truncate(had + count);
            if self.offset == 0 {
                position = bytes.len()
                    - bytes
                        .strip_prefix(b"\xef\xbb\xbf")
                        .unwrap_or(&bytes)
                        .trim_ascii_start()
                        .len();
                self.is_array = bytes.get(position) == Some(&b'[');
                position += usize::from(self.is_array);
            }
            if count < wanted {
                break (bytes.len(), true);
            }
            if let Some(end) = (!self.is_array)
                .then(|| end_by_lines(&bytes))
                .flatten()
                .or_else(|| Some(position + end_by_nesting(&bytes[position..])?))
            {
                break (end, false);
            }
        };
        self.rest.extend_from_slice(&bytes[end..])?;
        bytes.truncate(end);
        let offset = self.offset;
        self.offset += end as u64;
        Ok(Chunk {
            file_index: self.index,
            file: self.file.clone(),
            bytes,
            offset,
            is_array: self.is_array,
            is_last,
            position,
        })
    }
}

/// A string cannot hold a line end, and objects inside another value have commas between them.
fn end_by_lines(bytes: &[u8]) -> Option<usize> {
    memchr::memrchr_iter(b'\n', bytes).find(|&at| {
        bytes.get(at + 1) == Some(&b'{') && bytes[..at].trim_ascii_end().ends_with(b"}")
    })
}

/// One thread does this for all, so it stops only at braces and escapes, and counts the quotes between.
fn end_by_nesting(bytes: &[u8]) -> Option<usize> {
    let (mut depth, mut quotes, mut next, mut end) = (0, 0, 0, None);
    for at in memchr::memchr3_iter(b'{', b'}', b'\\', bytes) {
        // Otherwise it is escaped.
        let Some(between) = bytes.get(next..at) else { continue };
        quotes += memchr::memchr_iter(b'"', between).count();
        next = at + 1;
        match bytes[at] {
            b'\\' => next += 1,
            _ if quotes % 2 == 1 => {}
            b'{' => depth += 1,
            _ => {
                depth -= 1;
                end = if depth == 0 { Some(next) } else { end };
            }
        }
    }
    end
}

/// What stops the walk through an object.
pub(crate) enum Problem {
    Syntax(JiterError),
    Expected(&'static str),
    /// It is given the object's line.
    Here(Error),
    Other(Error),
}

impl From<JiterError> for Problem {
    fn from(error: JiterError) -> Self {
        Self::Syntax(error)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl Chunk {
    fn error(&self, at: usize, problem: impl std::fmt::Display) -> Error {
        Error::data(format!("{}: {problem}", self.file.place(self.offset + at as u64)))
    }

    pub fn check_text(&self) -> Result<()> {
        simdutf8::compat::from_utf8(&self.bytes).map(drop).map_err(|cause| {
            self.error(cause.valid_up_to(), "the text is not UTF-8, which JSON must be")
        })
    }

    fn skip(&mut self, byte: u8) -> bool {
        self.position = self.bytes.len() - self.bytes[self.position..].trim_ascii_start().len();
        let is_there = self.bytes.get(self.position) == Some(&byte);
        self.position += usize::from(is_there);
        is_there
    }

    /// Gives `read` each member of the next object, and the keys. Returns whether there was an object.
    #[inline]
    pub fn next_object<K: Borrow<Keys>>(
        &mut self,
        keys: &mut K,
        mut find: impl FnMut(&mut K, &str) -> Result<usize, Problem>,
        mut read: impl FnMut(usize, Token<'_>) -> Result<(), Problem>,
    ) -> Result<bool> {
        if self.is_array && !self.skip(b',') && self.skip(b']') {
            self.is_array = false;
        }
        self.skip(b' ');
        let start = self.position;
        match self.bytes.get(start) {
            None if self.is_array && self.is_last => {
                return Err(self.error(start, "the file ends inside its array"));
            }
            None => return Ok(false),
            Some(b'{') => {}
            Some(_) => {
                return Err(self.error(start, "expected an object").with_help(
                    "the file must hold one object for each row, on lines or in an array",
                ));
            }
        }
        let (bytes, mut at, mut likely) = (&self.bytes[..], start + 1, 0);
        let blank_end = |at: usize| {
            if bytes.get(at) > Some(&b' ') {
                at
            } else {
                bytes.len() - bytes[at..].trim_ascii_start().len()
            }
        };
        let mut walk = || {
            at = blank_end(at);
            while likely > 0 || bytes.get(at) != Some(&b'}') {
                // Objects mostly have their keys in one order, spelled in one way.
                let field = if let Some(length) = (*keys).borrow().spelled_at(likely, &bytes[at..])
                {
                    at += length;
                    likely
                } else {
                    let mut parser = Jiter::new(&bytes[at..]);
                    let field = find(keys, parser.next_str()?)?;
                    at = blank_end(at + parser.current_index());
                    if bytes.get(at) != Some(&b':') {
                        return Err(Problem::Expected("a colon"));
                    }
                    at += 1;
                    field
                };
                let mut parser = Jiter::new(&bytes[at..]).with_allow_inf_nan();
                read(field, Token::next(&mut parser)?)?;
                (at, likely) = (blank_end(at + parser.current_index()), field + 1);
                match bytes.get(at) {
                    Some(b',') => at = blank_end(at + 1),
                    Some(b'}') => break,
                    _ => return Err(Problem::Expected("a comma or the object's end")),
                }
            }
            Ok(())
        };
        match walk() {
            Ok(()) => {
                self.position = at + 1;
                Ok(true)
            }
            Err(Problem::Expected(what)) => {
                Err(self.error(at, format_args!("this is not JSON: expected {what}")))
            }
            Err(Problem::Syntax(cause)) => Err(self
                .error(at + cause.index, format_args!("this is not JSON: {}", cause.error_type))),
            Err(Problem::Here(error)) => Err(error.at(self.file.place(self.offset + start as u64))),
            Err(Problem::Other(error)) => Err(error),
        }
    }
}
