//! Encodes one column of a row group, a page at a time, into a chain that can spill.
//!
//! Values are coded against a dictionary until it grows too large or is seen not to repeat, and
//! plain from then on.

use std::cmp::Ordering;
use std::sync::Arc;

use cupful_column::compare::comparator;
use cupful_column::key::KeyTable;
use cupful_column::simd::vectorized;
use cupful_column::{
    Array, Buffer, Bytes, DataType, Error, Interval, Native, Pool, Result, Value, Vector, View,
    with_integer, with_native,
};
use cupful_spill::{Chain, Workspace};
use parquet::basic::{Encoding, Type};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::file::statistics::{Statistics, ValueStatistics};
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};

use crate::codecs::Compressor;
use crate::hybrid;
use crate::identifiers::Trials;
use crate::schema::physical;

const MAX_DICTIONARY_ENTRIES: usize = 32 << 10;
/// So many rows are enough to tell that a column hardly repeats.
const TRIAL_ROWS: usize = 2048;
const MAX_STATISTIC_BYTES: usize = 64;

/// Finished pages, with their headers.
pub(crate) struct PageRun {
    pub chain: Chain,
    pub bytes: u64,
    pub uncompressed_bytes: u64,
}

pub(crate) struct EncodedColumn {
    pub dictionary: PageRun,
    pub data: PageRun,
    pub statistics: Statistics,
}

pub(crate) struct ColumnEncoder {
    space: Arc<Workspace>,
    data_type: DataType,
    /// What the open page, and the dictionary, may each hold.
    max_bytes: usize,
    dictionary: Option<KeyTable>,
    is_coding: bool,
    /// The open page: its rows, their validity once one is null, and codes or plain values.
    rows: usize,
    levels: Buffer<u8>,
    codes: Buffer<u32>,
    plain: Buffer<u8>,
    data: PageRun,
    trials: Trials,
    values: usize,
    nulls: u64,
    extremes: Option<[Array; 2]>,
}

impl ColumnEncoder {
    pub fn new(space: &Arc<Workspace>, data_type: DataType, max_bytes: usize) -> Self {
        let (pool, is_coding) =
            (&space.pool, !matches!(data_type, DataType::Boolean | DataType::Interval));
        let (levels, codes, plain, data) =
            (Buffer::new(pool), Buffer::new(pool), Buffer::new(pool), PageRun::new(space));
        let dictionary =
            is_coding.then(|| KeyTable::new(pool, &[exact_type(data_type)], 0, u64::MAX));
        Self {
            space: space.clone(),
            data_type,
            max_bytes,
            dictionary,
            is_coding,
            rows: 0,
            levels,
            codes,
            plain,
            data,
            trials: Trials::default(),
            values: 0,
            nulls: 0,
            extremes: None,
        }
    }

    pub fn append(&mut self, vector: &Vector, compressor: &mut Compressor) -> Result<()> {
        let (pool, mut array) = (self.space.pool.clone(), vector.flatten(&self.space.pool)?);
        let (rows, validity) = (array.len(), array.validity());
        if !validity.all_valid() || !self.levels.is_empty() {
            self.levels.resize(self.rows + rows, 1)?;
            validity.for_each_null(rows, |row| self.levels[self.rows + row] = 0);
            array = array
                .take(&pool, &cupful_column::select::flagged(&pool, &self.levels[self.rows..])?)?;
        }
        (self.rows, self.values, self.nulls) =
            (self.rows + rows, self.values + array.len(), self.nulls + (rows - array.len()) as u64);
        match self.dictionary.as_mut().filter(|_| self.is_coding) {
            Some(dictionary) => {
                self.codes.extend_from_slice(&dictionary.insert(
                    &[array.clone().with_type(exact_type(self.data_type)).into()],
                    array.len(),
                )?)?;
                let hardly_repeats =
                    self.values >= TRIAL_ROWS && dictionary.len() > self.values / 64 * 63;
                if hardly_repeats
                    || dictionary.len() > MAX_DICTIONARY_ENTRIES
                    || dictionary.used_bytes() > 4 * self.max_bytes
                {
                    self.stop_coding(compressor)?;
                }
            }
            None => self.append_plain(&array)?,
        }
        if self.plain.len() + self.codes.len() * 4 + self.levels.len() >= self.max_bytes {
            self.end_page(compressor)
        } else {
            Ok(())
        }
    }

    fn entries(&self) -> Result<Option<Array>> {
        self.dictionary
            .as_ref()
            .map(|dictionary| {
                Ok(dictionary.keys(0..dictionary.len())?.remove(0).with_type(self.data_type))
            })
            .transpose()
    }

    fn stop_coding(&mut self, compressor: &mut Compressor) -> Result<()> {
        if self.data.bytes > 0 {
            self.end_page(compressor)?;
        } else if let Some(entries) = self.entries()? {
            let codes = self.codes.take();
            self.dictionary = None;
            codes
                .chunks(TRIAL_ROWS)
                .try_for_each(|codes| self.append_plain(&entries.take(&self.space.pool, codes)?))?;
        }
        self.is_coding = false;
        Ok(())
    }

    fn append_plain(&mut self, values: &Array) -> Result<()> {
        self.widen_extremes(values)?;
        write_plain(values, &mut self.plain)
    }

    /// `None` if no value is beyond those known, which is quick to see, and soon the rule.
    fn new_extreme_rows<T: Native>(&self, values: &[T]) -> Option<[usize; 2]> {
        let is_within = self.extremes.as_ref().is_some_and(|extremes| {
            let [least, most] = extremes.each_ref().map(|extreme| extreme.values::<T>()[0]);
            let is_beyond = |value: T| value.sql_less(least) | most.sql_less(value);
            !vectorized(
                #[inline(always)]
                || values.iter().fold(false, |any, &value| any | is_beyond(value)),
            )
        });
        (!is_within).then(|| extreme_rows(values, |left, right| left.sql_less(*right)))?
    }

    fn widen_extremes(&mut self, values: &Array) -> Result<()> {
        let (cells, pool) = (values.cells(), &self.space.pool);
        let rows = with_native!(self.data_type,
            T => self.new_extreme_rows(cells.typed::<T>()),
            _ => extreme_rows(cells.typed::<View>(), |left, right| left.order(cells.heap, right, cells.heap).is_lt()));
        let Some(rows) = rows else { return Ok(()) };
        let copy = |row: usize| Vector::Flat(values.slice(pool, row..row + 1)?).copy_to(pool);
        let Some(extremes) = &mut self.extremes else {
            self.extremes = Some([copy(rows[0])?, copy(rows[1])?]);
            return Ok(());
        };
        for ((extreme, row), wanted) in
            extremes.iter_mut().zip(rows).zip([Ordering::Less, Ordering::Greater])
        {
            if comparator(self.data_type)(&cells, row, &extreme.cells(), 0) == wanted {
                *extreme = copy(row)?;
            }
        }
        Ok(())
    }

    fn end_page(&mut self, compressor: &mut Compressor) -> Result<()> {
        if self.rows == 0 {
            return Ok(());
        }
        let mut page =
            Buffer::with_capacity(&self.space.pool, 64 + self.plain.len() + self.codes.len() * 2)?;
        page.resize(4, 0)?;
        if self.levels.is_empty() {
            hybrid::encode_run(&mut page, 1, self.rows, 1)?
        } else {
            hybrid::encode(&mut page, &self.levels, 1)?
        }
        let level_bytes = page.len() as u32 - 4;
        page[..4].copy_from_slice(&level_bytes.to_le_bytes());
        match self.dictionary.as_ref().filter(|dictionary| self.is_coding && !dictionary.is_empty())
        {
            Some(dictionary) => {
                let width = (dictionary.len() - 1).max(1).ilog2() as usize + 1;
                page.push(width as u8)?;
                hybrid::encode(&mut page, &self.codes, width)?;
            }
            None if self.data_type == DataType::Boolean => {
                cupful_column::bits::pack(&mut page, &self.plain, 1)?
            }
            None => page.extend_from_slice(&self.plain)?,
        }
        let is_coded = self.is_coding
            && self.dictionary.as_ref().is_some_and(|dictionary| !dictionary.is_empty());
        let (num_values, encoding) = (
            std::mem::take(&mut self.rows) as u32,
            if is_coded { Encoding::RLE_DICTIONARY } else { Encoding::PLAIN },
        );
        let pool = &self.space.pool;
        let compressed = if !is_coded && physical(self.data_type) == Type::BYTE_ARRAY {
            self.trials.compress(pool, compressor, &page, page.len() - self.plain.len())?
        } else {
            compressor.compress(pool, &page)?
        };
        self.levels.clear();
        self.codes.clear();
        self.plain.clear();
        self.data.push(&self.space, compressed, page.len(), |buf| Page::DataPage {
            buf,
            num_values,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        })
    }

    pub fn finish(mut self, compressor: &mut Compressor) -> Result<EncodedColumn> {
        if self.is_coding
            && self
                .dictionary
                .as_ref()
                .is_some_and(|dictionary| dictionary.len() > self.values / 4 * 3)
        {
            self.stop_coding(compressor)?;
        }
        self.end_page(compressor)?;
        let mut dictionary = PageRun::new(&self.space);
        if let Some(entries) = self.entries()?.filter(|entries| !entries.is_empty()) {
            self.append_plain(&entries)?;
            let num_values = entries.len() as u32;
            let compressed = compressor.compress(&self.space.pool, &self.plain)?;
            dictionary.push(&self.space, compressed, self.plain.len(), |buf| {
                Page::DictionaryPage {
                    buf,
                    num_values,
                    encoding: Encoding::PLAIN,
                    is_sorted: false,
                }
            })?;
        }
        Ok(EncodedColumn { statistics: self.statistics()?, dictionary, data: self.data })
    }

    /// Bounds are left out where a reader might be misled: with NaN, for intervals, and for long text.
    fn statistics(&self) -> Result<Statistics> {
        let is_usable = |bound: &Array| {
            bound.longest() <= MAX_STATISTIC_BYTES
                && !Value::at(bound.cells(), 0).as_f64().is_some_and(f64::is_nan)
        };
        let mut plain = [Vec::new(), Vec::new()];
        let extremes = self.extremes.as_ref().filter(|extremes| {
            self.data_type != DataType::Interval && extremes.iter().all(is_usable)
        });
        for (bound, plain) in extremes.into_iter().flatten().zip(&mut plain) {
            let mut bytes = Buffer::new(&Pool::heap());
            write_plain(bound, &mut bytes)?;
            *plain = bytes.to_vec();
        }
        let (plain, nulls) = (extremes.map(|_| plain), self.nulls);
        fn number<T: bytemuck::Pod>(plain: Option<[Vec<u8>; 2]>) -> Option<[T; 2]> {
            plain.map(|bounds| bounds.map(|bytes| bytemuck::pod_read_unaligned(&bytes)))
        }
        macro_rules! typed {
            ($bounds:expr) => {{
                let (least, most) = $bounds.map(|[least, most]| (least, most)).unzip();
                ValueStatistics::new(least, most, None, Some(nulls), false).into()
            }};
        }
        Ok(match physical(self.data_type) {
            Type::BOOLEAN => typed!(plain.map(|bounds| bounds.map(|bytes| bytes[0] == 1))),
            Type::INT32 => typed!(number::<i32>(plain)),
            Type::INT64 | Type::INT96 => typed!(number::<i64>(plain)),
            // A bound of zero must admit both zeros.
            Type::FLOAT => {
                typed!(number::<f32>(plain).map(|[least, most]| [-(0.0 - least), most + 0.0]))
            }
            Type::DOUBLE => {
                typed!(number::<f64>(plain).map(|[least, most]| [-(0.0 - least), most + 0.0]))
            }
            Type::BYTE_ARRAY => typed!(plain.map(|bounds| {
                bounds.map(|bytes| parquet::data_type::ByteArray::from(bytes[4..].to_vec()))
            })),
            Type::FIXED_LEN_BYTE_ARRAY => {
                typed!(plain.map(|bounds| bounds.map(parquet::data_type::FixedLenByteArray::from)))
            }
        })
    }
}

/// Floats are coded by their bits, since a dictionary would take -0.0 for 0.0.
fn exact_type(data_type: DataType) -> DataType {
    match data_type {
        DataType::Float32 => DataType::Int32,
        DataType::Float64 => DataType::Int64,
        other => other,
    }
}

#[inline(always)]
fn extreme_rows<T>(values: &[T], less: impl Fn(&T, &T) -> bool) -> Option<[usize; 2]> {
    let (mut least, mut most) = ((0, values.first()?), (0, values.first()?));
    for (row, value) in values.iter().enumerate() {
        if less(value, least.1) {
            least = (row, value);
        } else if less(most.1, value) {
            most = (row, value);
        }
    }
    Some([least.0, most.0])
}

/// Booleans come out a byte each, to be packed with their page.
fn write_plain(values: &Array, out: &mut Buffer<u8>) -> Result<()> {
    let (data_type, cells) = (values.data_type(), values.cells());
    let unfit = |row: usize, help: &str| {
        Error::data(format!("Parquet cannot hold the {data_type} {}", Value::at(cells, row)))
            .with_help(help)
    };
    match (data_type, data_type.width()) {
        (DataType::Text | DataType::Binary, _) => {
            let views = cells.typed::<View>();
            let mut rest = out.extend_scratch(views.iter().map(|view| 4 + view.len()).sum())?;
            for (row, view) in views.iter().enumerate() {
                cupful_column::prefetch_text(views, row, cells.heap);
                let value;
                (value, rest) = rest.split_at_mut(4 + view.len());
                value[..4].copy_from_slice(&(view.len() as u32).to_le_bytes());
                cupful_column::copy_text(&mut value[4..], view.bytes(cells.heap));
            }
            Ok(())
        }
        (DataType::Interval, _) => {
            cells.typed::<Interval>().iter().enumerate().try_for_each(|(row, span)| {
                let parts = [
                    span.months.into(),
                    span.days.into(),
                    if span.micros % 1000 == 0 { span.micros / 1000 } else { -1 },
                ]
                .map(|part: i64| u32::try_from(part).ok());
                let [Some(months), Some(days), Some(millis)] = parts else {
                    return Err(unfit(
                        row,
                        "its intervals are whole, positive milliseconds; epoch() gives seconds",
                    ));
                };
                out.extend_from_slice(bytemuck::bytes_of(&[months, days, millis]))
            })
        }
        (_, 16) => cells.typed::<i128>().iter().enumerate().try_for_each(|(row, digits)| {
            match digits.unsigned_abs() < 10u128.pow(38) {
                true => out.extend_from_slice(&digits.to_be_bytes()),
                false => {
                    Err(unfit(row, "it has more than 38 digits; cast it to DOUBLE or VARCHAR"))
                }
            }
        }),
        (DataType::Boolean, _) | (_, 4 | 8) => out.extend_from_slice(cells.values),
        _ => {
            with_integer!(data_type, T => cells.typed::<T>().iter().try_for_each(|&value| out.extend_from_slice(&i32::to_le_bytes(value as _))), _ => Ok(()))
        }
    }
}

impl PageRun {
    fn new(space: &Workspace) -> Self {
        Self { chain: Chain::new(space), bytes: 0, uncompressed_bytes: 0 }
    }

    fn push(
        &mut self,
        space: &Workspace,
        compressed: Bytes,
        uncompressed_bytes: usize,
        page: impl FnOnce(bytes::Bytes) -> Page,
    ) -> Result<()> {
        const MAX_HEADER_BYTES: usize = 64;

        let mut stored = Buffer::with_capacity(&space.pool, MAX_HEADER_BYTES + compressed.len())?;
        let mut sink = TrackedWrite::new(&mut stored);
        let written = SerializedPageWriter::new(&mut sink).write_page(CompressedPage::new(
            page(bytes::Bytes::from_owner(compressed)),
            uncompressed_bytes,
        ));
        let written = written
            .and_then(|written| sink.into_inner().map(|_| written))
            .map_err(Error::internal)?;
        self.bytes += written.bytes_written;
        self.uncompressed_bytes += written.uncompressed_size as u64;
        self.chain.push(space, stored)
    }
}
