//! Reads one column of a row group, never across the end of a page.
//!
//! So a vector can point into its page, and text keeps its dictionary. A page is loaded only when a
//! row of it is wanted: one that is skipped whole costs just its header.

use std::sync::Arc;

use cupful_column::{
    Array, Bitmap, Buffer, Builder, Bytes, Dictionary, Error, Pool, Result, Vector,
};

use crate::chunk::{Page, Pages};
use crate::header::Kind;
use crate::hybrid::Decoder;
use crate::plain::Plain;
use crate::schema::Leaf;
use crate::transcode::{PLAIN_DICTIONARY, RLE, RLE_DICTIONARY, to_plain};
use crate::{corrupt, cut_short};

const SKIP_ROWS: usize = 4096;

pub(crate) struct ColumnReader {
    pool: Pool,
    leaf: Leaf,
    pages: Pages,
    dictionary_page: Option<Page>,
    dictionary: Option<Entries>,
    page: Option<Page>,
    rows_left: usize,
    /// Rows that were skipped, and that the decoders have not yet been moved past.
    skipped: usize,
    decoders: Option<(Option<Decoder>, Values)>,
}

struct Entries {
    values: Arc<Dictionary>,
    /// The same with a null at the end, made when the first null is met.
    with_null: Option<Arc<Dictionary>>,
}

enum Values {
    Plain(Plain),
    Codes(Decoder),
}

impl ColumnReader {
    pub fn new(pool: &Pool, leaf: Leaf, pages: Pages) -> Self {
        Self {
            pool: pool.clone(),
            leaf,
            pages,
            dictionary_page: None,
            dictionary: None,
            page: None,
            rows_left: 0,
            skipped: 0,
            decoders: None,
        }
    }

    pub fn data_type(&self) -> cupful_column::DataType {
        self.leaf.data_type
    }

    /// How many rows can be read or skipped at once: at least one.
    pub fn available(&mut self) -> Result<usize> {
        while self.rows_left == 0 {
            (self.decoders, self.skipped) = (None, 0);
            let page = self.pages.next()?;
            match page.header.kind {
                Kind::Dictionary => (self.dictionary_page, self.dictionary) = (Some(page), None),
                Kind::Other => {}
                Kind::Data { .. } | Kind::DataV2 { .. } => {
                    (self.page, self.rows_left) = (Some(page), page.header.values)
                }
            }
        }
        Ok(self.rows_left)
    }

    pub fn skip(&mut self, rows: usize) {
        self.rows_left -= rows;
        self.skipped += rows;
    }

    /// Like [`Self::skip`], across pages.
    pub fn skip_far(&mut self, mut rows: u64) -> Result<()> {
        while rows > 0 {
            let count = rows.min(self.available()? as u64);
            self.skip(count as usize);
            rows -= count;
        }
        Ok(())
    }

    /// The next `rows` rows, or those of them that are `selected`.
    pub fn read(&mut self, rows: usize, selected: Option<&[u32]>) -> Result<Vector> {
        if selected.is_some_and(<[u32]>::is_empty) {
            self.skip(rows);
            return Ok(Array::nulls(&self.pool, self.leaf.data_type, 0)?.into());
        }
        while self.skipped > 0 {
            let count = self.skipped.min(SKIP_ROWS);
            self.decode(count)?;
            self.skipped -= count;
        }
        self.rows_left -= rows;
        let vector = self.decode(rows)?;
        let vector =
            selected.map_or(Ok(vector.clone()), |selected| vector.take(&self.pool, selected))?;
        // Codes are no narrower than numbers, so only text gains by keeping them.
        if self.leaf.data_type.is_view() {
            Ok(vector)
        } else {
            vector.flatten(&self.pool).map(Vector::Flat)
        }
    }

    fn load_dictionary(&mut self) -> Result<()> {
        if let Some(page) = self.dictionary_page.filter(|_| self.dictionary.is_none()) {
            let values = Plain::new(self.pages.load(&page)?).read(
                &self.pool,
                &self.leaf,
                page.header.values,
            )?;
            self.dictionary = Some(Entries { values: Dictionary::new(values), with_null: None });
        }
        Ok(())
    }

    fn open_page(&mut self) -> Result<(Option<Decoder>, Values)> {
        let page = self.page.ok_or_else(cut_short)?;
        let (header, is_coded) =
            (page.header, matches!(page.header.encoding, PLAIN_DICTIONARY | RLE_DICTIONARY));
        if is_coded {
            self.load_dictionary()?;
        } else {
            // A writer that has given up on its dictionary does not go back to it.
            self.dictionary = None;
        }
        let bytes = self.pages.load(&page)?;
        let levels = match header.kind {
            Kind::DataV2 { repetition_bytes, level_bytes, .. } => repetition_bytes..level_bytes,
            _ if !self.leaf.is_optional => 0..0,
            Kind::Data { level_encoding: RLE } => {
                4..4 + u32::from_le_bytes(*bytes.first_chunk().ok_or_else(cut_short)?) as usize
            }
            _ => return Err(Error::unsupported("the obsolete bit-packed encoding of nulls")),
        };
        let body = bytes
            .get(levels.end..)
            .map(|_| bytes.slice(levels.end..bytes.len()))
            .ok_or_else(cut_short)?;
        let open_levels = || {
            self.leaf.is_optional.then(|| Decoder::new(bytes.slice(levels.clone()), 1)).transpose()
        };
        let count_values = || {
            let mut levels = open_levels()?;
            let counts = (0..header.values).step_by(SKIP_ROWS).map(|first| {
                Ok(self.read_levels(&mut levels, SKIP_ROWS.min(header.values - first))?.0)
            });
            counts.sum()
        };
        let values = match body.first() {
            Some(&width) if is_coded => {
                Values::Codes(Decoder::new(body.slice(1..body.len()), width.into())?)
            }
            None if is_coded => Values::Codes(Decoder::new(Bytes::default(), 0)?),
            _ => Values::Plain(Plain::new(to_plain(
                &self.pool,
                &self.leaf,
                header.encoding,
                body,
                count_values,
            )?)),
        };
        Ok((open_levels()?, values))
    }

    /// How many of the next rows have values and, unless all do, a flag for each.
    fn read_levels(
        &self,
        levels: &mut Option<Decoder>,
        rows: usize,
    ) -> Result<(usize, Option<Buffer<u32>>)> {
        let Some(levels) = levels else { return Ok((rows, None)) };
        if levels.skip_run_of(1, rows)? {
            return Ok((rows, None));
        }
        let mut flags = Buffer::scratch(&self.pool, rows)?;
        levels.read(&mut flags)?;
        flags.iter_mut().for_each(|flag| *flag &= 1);
        let count = flags.iter().sum::<u32>() as usize;
        Ok((count, (count < rows).then_some(flags)))
    }

    fn decode(&mut self, rows: usize) -> Result<Vector> {
        let (mut levels, mut values) = self.decoders.take().map_or_else(|| self.open_page(), Ok)?;
        let (count, flags) = self.read_levels(&mut levels, rows)?;
        let vector = match (&mut values, flags) {
            _ if count == 0 => Vector::nulls(self.leaf.data_type, rows)?,
            (Values::Plain(plain), None) => plain.read(&self.pool, &self.leaf, rows)?.into(),
            (Values::Plain(plain), Some(mut flags)) => {
                let validity = Bitmap::from_values(&self.pool, &flags, |flag| flag == 1)?;
                flags.iter_mut().fold(0, |before, flag| {
                    before + std::mem::replace(flag, before.min(count as u32 - 1))
                });
                plain
                    .read(&self.pool, &self.leaf, count)?
                    .take(&self.pool, &flags)?
                    .with_validity(validity)
                    .into()
            }
            (Values::Codes(decoder), flags) => self.decode_codes(decoder, count, flags)?,
        };
        self.decoders = Some((levels, values));
        Ok(vector)
    }

    fn decode_codes(
        &mut self,
        decoder: &mut Decoder,
        count: usize,
        flags: Option<Buffer<u32>>,
    ) -> Result<Vector> {
        let entries = self.dictionary.as_mut().ok_or_else(|| corrupt("a dictionary is missing"))?;
        let (mut codes, null_code) =
            (Buffer::scratch(&self.pool, count + 1)?, entries.values.values().len() as u32);
        codes[count] = 0;
        decoder.read(&mut codes[..count])?;
        if cupful_column::simd::vectorized(|| codes.iter().fold(0, |most, &code| most.max(code)))
            >= null_code
        {
            return Err(corrupt("a code is not in its dictionary"));
        }
        let Some(mut flags) = flags else {
            codes.truncate(count);
            return Ok(Vector::Dictionary(entries.values.clone(), codes.freeze()));
        };
        flags.iter_mut().fold(0, |next, flag| {
            next + std::mem::replace(
                flag,
                std::hint::select_unpredictable(*flag == 1, codes[next as usize], null_code),
            )
        });
        let with_null = match &mut entries.with_null {
            Some(with_null) => with_null,
            none => {
                let mut values = Builder::new(&self.pool, self.leaf.data_type);
                values.reserve(null_code as usize + 1, entries.values.values().heap().len())?;
                values.append(&entries.values.values().clone().into())?;
                values.push_null()?;
                let values = values.finish();
                // The two share their memory.
                let without = values.slice(&self.pool, 0..null_code as usize)?.with_validity(None);
                entries.values = Dictionary::new(without);
                none.insert(Dictionary::new(values))
            }
        };
        Ok(Vector::Dictionary(with_null.clone(), flags.freeze()))
    }
}
