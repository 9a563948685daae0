//! Reads one column of a row group, never across the end of a page.
//!
//! So a vector can point into its page, and text keeps its dictionary. A page is loaded only when a
//! row of it is wanted: one that is skipped whole costs just its header.

use std::sync::Arc;

use cupful_column::{
    Array, Bitmap, Buffer, Builder, Bytes, Dictionary, Error, Pool, Result, Validity, Vector,
    expand,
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
        self.rows_left -= rows;
        let vector = self.decode(rows, selected)?;
        match vector {
            Vector::Constant(..) if !self.leaf.data_type.is_view() => {
                vector.flatten(&self.pool).map(Vector::Flat)
            }
            _ => Ok(vector),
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

    /// How many of the next rows have values and, unless all do, which.
    fn read_levels(
        &self,
        levels: &mut Option<Decoder>,
        rows: usize,
    ) -> Result<(usize, Option<Bitmap>)> {
        let Some(levels) = levels else { return Ok((rows, None)) };
        let valid = levels.read_bitmap(&self.pool, rows)?;
        let count = Validity(valid.as_ref().map(Bitmap::words)).count_valid(rows);
        Ok((count, valid.filter(|_| count < rows)))
    }

    fn decode(&mut self, rows: usize, selected: Option<&[u32]>) -> Result<Vector> {
        let (mut levels, mut values) = self.decoders.take().map_or_else(|| self.open_page(), Ok)?;
        while self.skipped > 0 {
            let rows = self.skipped.min(SKIP_ROWS);
            let (count, _) = self.read_levels(&mut levels, rows)?;
            match &mut values {
                Values::Plain(plain) => plain.skip(&self.pool, &self.leaf, count)?,
                Values::Codes(decoder) => decoder.skip(count)?,
            }
            self.skipped -= rows;
        }
        let (pool, (count, valid)) = (&self.pool.clone(), self.read_levels(&mut levels, rows)?);
        let rows = Rows { pool, count: rows, valid, selected };
        let vector = match &mut values {
            _ if count == 0 => {
                Vector::nulls(self.leaf.data_type, selected.map_or(rows.count, <[u32]>::len))?
            }
            Values::Plain(plain) if rows.valid.is_none() => {
                let array = plain.read(pool, &self.leaf, count)?;
                selected.map_or(Ok(array.clone()), |selected| array.take(pool, selected))?.into()
            }
            Values::Plain(plain) => {
                let places = cupful_column::simd::collect(pool, 0..count as u32)?;
                rows.gather(&plain.read(pool, &self.leaf, count)?, places)?
            }
            Values::Codes(decoder) => self.decode_codes(decoder, count, &rows)?,
        };
        self.decoders = Some((levels, values));
        Ok(vector)
    }

    fn decode_codes(
        &mut self,
        decoder: &mut Decoder,
        count: usize,
        rows: &Rows<'_>,
    ) -> Result<Vector> {
        let entries = self.dictionary.as_mut().ok_or_else(|| corrupt("a dictionary is missing"))?;
        let (mut codes, null_code) =
            (Buffer::with_capacity(&self.pool, count + 8)?, entries.values.values().len() as u32);
        codes.resize_scratch(count)?;
        decoder.read(&mut codes)?;
        if cupful_column::simd::vectorized(|| codes.iter().fold(0, |most, &code| most.max(code)))
            >= null_code
        {
            return Err(corrupt("a code is not in its dictionary"));
        }
        // Codes are no narrower than numbers, so only text gains by keeping them.
        if !self.leaf.data_type.is_view() {
            return rows.gather(entries.values.values(), codes);
        }
        let dictionary = match &mut entries.with_null {
            _ if rows.valid.is_none() => &entries.values,
            Some(with_null) => with_null,
            none => {
                let mut values = Builder::new(&self.pool, self.leaf.data_type);
                values.reserve(null_code as usize + 1)?;
                values.reserve_text(entries.values.values().heap().len())?;
                values.append(&entries.values.values().clone().into())?;
                values.push_null()?;
                let values = values.finish();
                // The two share their memory.
                let without = values.slice(&self.pool, 0..null_code as usize)?.with_validity(None);
                entries.values = Dictionary::new(without);
                none.insert(Dictionary::new(values))
            }
        };
        Ok(Vector::Dictionary(dictionary.clone(), rows.codes(codes, null_code)?.freeze()))
    }
}

/// The rows being read, of which only the valid ones are in the page.
struct Rows<'a> {
    pool: &'a Pool,
    count: usize,
    valid: Option<Bitmap>,
    selected: Option<&'a [u32]>,
}

impl Rows<'_> {
    /// From a code for each valid row, one for each selected row.
    fn codes(&self, mut codes: Buffer<u32>, null_code: u32) -> Result<Buffer<u32>> {
        if let Some(valid) = &self.valid {
            codes = expand(codes, valid, self.count, null_code)?;
        }
        match self.selected {
            Some(selected) => cupful_column::gather(self.pool, &codes, selected),
            None => Ok(codes),
        }
    }

    /// The selected rows, given each valid row's place in `values`.
    fn gather(&self, values: &Array, places: Buffer<u32>) -> Result<Vector> {
        let validity = match (&self.valid, self.selected) {
            (Some(valid), Some(rows)) => Validity(Some(valid.words())).take(self.pool, rows)?,
            (valid, _) => valid.clone(),
        };
        Ok(values.take(self.pool, &self.codes(places, 0)?)?.with_validity(validity).into())
    }
}
