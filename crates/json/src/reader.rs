//! Reads the wanted keys of each chunk into columns. Threads take chunks in turn, or whole files if those are compressed or small.

use std::sync::Arc;

use cupful_column::{Batch, Builder, Error, Field, MIB, Result};
use cupful_pipeline::{Context, Morsels, Needs, Pipeline, Provider};

use crate::chunks::{Chunk, Chunks, Problem};
use crate::kinds::Token;
use crate::table::Keys;
use crate::{JsonTable, Unsurveyed};

impl Provider for JsonTable {
    fn name(&self) -> String {
        self.files[0].path.clone()
    }

    fn fields(&self) -> Vec<Field> {
        [&self.fields[..], &self.partitioning.fields].concat()
    }

    fn estimated_rows(&self) -> u64 {
        self.estimated_rows
    }

    fn scan(self: Arc<Self>, context: &Context, fields: Vec<usize>) -> Result<Pipeline> {
        let (pool, table, files) = (context.pool.clone(), self.clone(), 0..self.files.len());
        let max_rows = context.tuning.batch_rows.min(MIB / 16 / fields.len().max(1)).max(1);
        let reader = move |_| {
            let builder = |(index, field): (usize, &Field)| {
                fields.binary_search(&index).is_ok().then(|| Builder::new(&pool, field.data_type))
            };
            Ok(ChunkReader {
                table: table.clone(),
                builders: table.fields.iter().enumerate().map(builder).collect(),
                fields: fields.clone(),
                max_rows,
                chunk: None,
            })
        };
        if let Some(bytes) =
            self.storage.unshared_stream_bytes(self.files.iter(), context.threads())?
        {
            return Ok(Pipeline::from_items(
                files.collect(),
                Needs::fixed(MIB + bytes),
                move |grant_bytes| Ok(FileReader { reader: reader(grant_bytes)?, chunks: None }),
            ));
        }
        let mut chunks = Chunks::new(&self.storage, &self.files, files);
        Ok(Pipeline::from_feed(usize::MAX, move || chunks.next(), Needs::fixed(MIB), reader))
    }
}

struct FileReader {
    reader: ChunkReader,
    chunks: Option<Chunks>,
}

impl Morsels<usize> for FileReader {
    fn start(&mut self, file: usize) -> Result<()> {
        let JsonTable { storage, files, .. } = &*self.reader.table;
        self.chunks = Some(Chunks::new(storage, files, file..file + 1));
        Ok(())
    }

    fn next_batch(&mut self) -> Result<Option<Batch>> {
        loop {
            if let Some(batch) = self.reader.next_batch()? {
                return Ok(Some(batch));
            }
            self.reader.chunk = None;
            match self.chunks.as_mut().map_or(Ok(None), Chunks::next)? {
                Some(chunk) => self.reader.start(chunk)?,
                None => return Ok(None),
            }
        }
    }
}

struct ChunkReader {
    table: Arc<JsonTable>,
    fields: Vec<usize>,
    builders: Vec<Option<Builder>>,
    max_rows: usize,
    chunk: Option<Chunk>,
}

impl Morsels<Chunk> for ChunkReader {
    fn start(&mut self, chunk: Chunk) -> Result<()> {
        self.chunk.insert(chunk).check_text()
    }

    fn next_batch(&mut self) -> Result<Option<Batch>> {
        let (Self { table, builders, chunk: Some(chunk), fields, max_rows }, mut rows) = (self, 0)
        else {
            return Ok(None);
        };
        let late = |problem: String| {
            let help = "read_json(..., sample_size = -1) lets all rows decide the columns";
            Problem::Here(
                Error::data(problem).with_help(help).with_lesson(Unsurveyed(table.files.clone())),
            )
        };
        let find = |keys: &mut &Keys, key: &str| {
            keys.find(key).ok_or_else(|| late(format!("the key {key:?} is in no earlier row")))
        };
        while rows < *max_rows
            && chunk.next_object(&mut &table.keys, find, |field, token| {
                let (Some(builder), Field { name, data_type }) =
                    (&mut builders[field], &table.fields[field])
                else {
                    return Ok(());
                };
                match rows.checked_sub(builder.len()) {
                    Some(0) => {}
                    Some(missing) => builder.push_nulls(missing)?,
                    None => {
                        return Err(Problem::Here(Error::data(format!(
                            "the object has the key \"{name}\" twice"
                        ))));
                    }
                }
                if let (false, Token::String(text) | Token::Other(text)) =
                    (token.push(builder)?, token)
                {
                    return Err(late(format!(
                        "column \"{name}\": expected {data_type}, found {:?}",
                        String::from_utf8_lossy(&text[..text.len().min(80)])
                    )));
                }
                Ok(())
            })?
        {
            rows += 1;
        }
        let column = |&field: &usize| match builders.get_mut(field) {
            Some(Some(builder)) if builder.len() == rows => Ok(builder.finish().into()),
            Some(Some(builder)) => {
                builder.push_nulls(rows - builder.len()).map(|()| builder.finish().into())
            }
            _ => table.partitioning.vector(
                &table.files[chunk.file_index].path,
                field - table.fields.len(),
                rows,
            ),
        };
        (rows > 0)
            .then(|| Ok(Batch::new(fields.iter().map(column).collect::<Result<_>>()?, rows)))
            .transpose()
    }
}
