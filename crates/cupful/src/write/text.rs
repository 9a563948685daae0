//! The text formats, and one stream of any of them, written as the rows come.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cupful_column::{Batch, Field, MIB, Pool, Result};
use cupful_csv::{CsvEncoder, Dialect};
use cupful_files::{Codec, Compressor, Joiner};
use cupful_json::JsonEncoder;
use cupful_pipeline::{Context, Needs, Pipeline, Reorder, ReorderWriter, Sink, Writer};

use super::markdown;

pub(super) type Emit<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;
type Encoder = Box<dyn FnMut(&Pool, &Batch, Emit<'_>) -> Result<()>>;

#[derive(Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
pub(super) enum Text {
    Csv { dialect: Dialect, header: bool },
    JsonArray,
    JsonLines,
    Markdown,
}

impl Text {
    pub fn extension(self) -> &'static str {
        match self {
            Self::Csv { dialect: Dialect { delimiter: b'\t', .. }, .. } => "tsv",
            Self::Csv { .. } => "csv",
            Self::JsonArray => "json",
            Self::JsonLines => "jsonl",
            Self::Markdown => "md",
        }
    }

    pub fn header(self, fields: &[Field], write: Emit<'_>) -> Result<()> {
        match self {
            Self::Csv { dialect, header: true } => CsvEncoder::new(dialect).header(fields, write),
            Self::JsonArray => write(b"["),
            Self::Markdown => markdown::header(fields, write),
            Self::Csv { .. } | Self::JsonLines => Ok(()),
        }
    }

    pub fn encoder(self, fields: &[Field]) -> Encoder {
        match self {
            Self::Csv { dialect, .. } => {
                let mut encoder = CsvEncoder::new(dialect);
                Box::new(move |pool, batch, write| encoder.encode(pool, batch, write))
            }
            Self::JsonArray | Self::JsonLines => {
                let mut encoder = JsonEncoder::new(fields, self == Self::JsonArray);
                Box::new(move |pool, batch, write| encoder.encode(pool, batch, write))
            }
            Self::Markdown => Box::new(|_, batch, write| markdown::rows(batch, write)),
        }
    }

    /// Returns the number of rows.
    pub fn write(
        self,
        context: &Context,
        pipeline: Pipeline,
        fields: &[Field],
        codec: Option<Codec>,
        write: &mut (dyn FnMut(&[u8]) -> Result<()> + Send),
    ) -> Result<u64> {
        let pool = &context.pool;
        let mut joiner = codec.map(|codec| Joiner::start(codec, write)).transpose()?;
        let mut join = |pieces: &[u8]| match &mut joiner {
            Some(joiner) => joiner.write(pieces, write),
            None => write(pieces),
        };
        let mut separator = Vec::new();
        Pieces::new(pool, codec)?.write_alone(self.separator(), &mut |piece| {
            separator.extend_from_slice(piece);
            Ok(())
        })?;
        // The header waits for the first rows, so that a query which fails early has written nothing.
        let mut is_first = true;
        let mut append = |mut pieces: &[u8]| {
            if std::mem::take(&mut is_first) {
                let mut header = Pieces::new(pool, codec)?;
                self.header(fields, &mut |text| header.write(text, &mut join))?;
                header.end(&mut join)?;
                pieces = pieces.strip_prefix(&separator[..]).unwrap_or(pieces);
            }
            join(pieces)
        };
        let sink = TextSink {
            pool: pool.clone(),
            text: self,
            fields,
            codec,
            reorder: Reorder::new(context, &mut append),
            rows: AtomicU64::new(0),
        };
        pipeline.run(context, &sink)?;
        let rows = sink.rows.load(Relaxed);
        drop(sink);
        append(b"")?;
        let footer: &[u8] = if self == Self::JsonArray { b"\n]\n" } else { b"" };
        Pieces::new(pool, codec)?.write_alone(footer, &mut append)?;
        joiner.map_or(Ok(()), |joiner| joiner.finish(write)).map(|()| rows)
    }

    /// What the encoder puts before every row, and the first must lose.
    fn separator(self) -> &'static [u8] {
        if self == Self::JsonArray { b"," } else { b"" }
    }
}

/// Passes text on as it is, or in compressed pieces.
struct Pieces(Option<Compressor>);

impl Pieces {
    fn new(pool: &Pool, codec: Option<Codec>) -> Result<Self> {
        codec.map(|codec| Compressor::new(pool, codec)).transpose().map(Self)
    }

    fn write(&mut self, text: &[u8], emit: Emit<'_>) -> Result<()> {
        match &mut self.0 {
            Some(compressor) => compressor.write(text, emit),
            None if text.is_empty() => Ok(()),
            None => emit(text),
        }
    }

    fn end(&mut self, emit: Emit<'_>) -> Result<()> {
        self.0.as_mut().map_or(Ok(()), |compressor| compressor.end_piece(emit))
    }

    fn write_alone(&mut self, text: &[u8], emit: Emit<'_>) -> Result<()> {
        self.write(text, emit).and_then(|()| self.end(emit))
    }
}

struct TextSink<'a> {
    pool: Pool,
    text: Text,
    fields: &'a [Field],
    codec: Option<Codec>,
    reorder: Reorder<'a>,
    rows: AtomicU64,
}

impl Sink for TextSink<'_> {
    fn needs(&self) -> Needs {
        Needs::fixed(MIB + self.codec.map_or(0, |_| Compressor::BYTES))
    }

    fn writer(&self, _: usize) -> Result<Box<dyn Writer + '_>> {
        Ok(Box::new(TextWriter {
            sink: self,
            encoder: self.text.encoder(self.fields),
            pieces: Pieces::new(&self.pool, self.codec)?,
            has_written: false,
            output: self.reorder.writer(),
        }))
    }

    fn abandon(&self) {
        self.reorder.abandon();
    }
}

struct TextWriter<'s, 'a> {
    sink: &'s TextSink<'a>,
    encoder: Encoder,
    pieces: Pieces,
    has_written: bool,
    output: ReorderWriter<'s, 'a>,
}

impl Writer for TextWriter<'_, '_> {
    fn push(&mut self, morsel: u64, batch: Batch) -> Result<()> {
        self.sink.rows.fetch_add(batch.rows() as u64, Relaxed);
        let emit: Emit<'_> = &mut |pieces| self.output.write(morsel, pieces);
        (self.encoder)(&self.sink.pool, &batch, &mut |mut text| {
            // Any thread's first row may be the first of all, so its separator is a piece that can be dropped.
            if !std::mem::replace(&mut self.has_written, true) {
                let separator = self.sink.text.separator();
                self.pieces.write_alone(separator, emit)?;
                text = &text[separator.len()..];
            }
            self.pieces.write(text, emit)
        })
    }

    fn end_morsel(&mut self, morsel: u64) -> Result<()> {
        self.pieces.end(&mut |pieces| self.output.write(morsel, pieces))?;
        self.output.end_morsel(morsel)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}
