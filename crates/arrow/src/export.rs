//! Gathers rows into Arrow record batches. Values of the same layout are copied only once.

use std::panic::AssertUnwindSafe;
use std::ptr::NonNull;
use std::sync::Arc;

use arrow_array::{
    ArrayRef, BooleanArray, LargeBinaryArray, LargeStringArray, NullArray, PrimitiveArray,
    RecordBatch, RecordBatchOptions, downcast_primitive,
};
use arrow_buffer::{
    BooleanBuffer, Buffer, NullBuffer, NullBufferBuilder, OffsetBuffer, ScalarBuffer,
};
use arrow_schema::{DataType as Arrow, IntervalUnit, Schema, SchemaRef, TimeUnit as ArrowUnit};
use cupful_column::{
    Array, Batch, Builder, Bytes, DataType, Error, Field, Interval, Pool, Result, Team, TimeUnit,
    Vector, View, copy_text,
};

use crate::into_error;

fn to_type(data_type: DataType) -> Arrow {
    match data_type {
        DataType::Null => Arrow::Null,
        DataType::Boolean => Arrow::Boolean,
        DataType::Int8 => Arrow::Int8,
        DataType::Int16 => Arrow::Int16,
        DataType::Int32 => Arrow::Int32,
        DataType::Int64 => Arrow::Int64,
        DataType::UInt8 => Arrow::UInt8,
        DataType::UInt16 => Arrow::UInt16,
        DataType::UInt32 => Arrow::UInt32,
        DataType::UInt64 => Arrow::UInt64,
        DataType::Int128 => Arrow::Decimal128(DataType::MAX_PRECISION, 0),
        DataType::Float32 => Arrow::Float32,
        DataType::Float64 => Arrow::Float64,
        DataType::Decimal { precision, scale } => Arrow::Decimal128(precision, scale as i8),
        DataType::Text => Arrow::LargeUtf8,
        DataType::Binary => Arrow::LargeBinary,
        DataType::Date => Arrow::Date32,
        DataType::Time => Arrow::Time64(ArrowUnit::Microsecond),
        DataType::Interval => Arrow::Interval(IntervalUnit::MonthDayNano),
        DataType::Timestamp { unit, zoned } => {
            let unit = match unit {
                TimeUnit::Millisecond => ArrowUnit::Millisecond,
                TimeUnit::Microsecond => ArrowUnit::Microsecond,
                TimeUnit::Nanosecond => ArrowUnit::Nanosecond,
            };
            Arrow::Timestamp(unit, zoned.then(|| "UTC".into()))
        }
    }
}

pub fn to_schema(fields: &[Field]) -> SchemaRef {
    Arc::new(Schema::new(
        fields
            .iter()
            .map(|field| arrow_schema::Field::new(&field.name, to_type(field.data_type), true))
            .collect::<Vec<_>>(),
    ))
}

pub(crate) fn share(bytes: &Bytes) -> Buffer {
    if bytes.is_empty() {
        return Buffer::from_vec(Vec::<i128>::new());
    }
    // SAFETY: the clone keeps the bytes, which never change or move, alive for as long as the buffer.
    unsafe {
        Buffer::from_custom_allocation(
            NonNull::from(&bytes[..]).cast(),
            bytes.len(),
            Arc::new(AssertUnwindSafe(bytes.clone())),
        )
    }
}

pub struct RecordBuilder {
    pool: Pool,
    schema: SchemaRef,
    columns: Vec<Column>,
    rows: usize,
    /// Growing would copy, so each batch begins with room for a little more than the one before had.
    likely_rows: usize,
}

enum Column {
    Fixed(Builder),
    Text(Texts),
}

struct Texts {
    is_binary: bool,
    offsets: cupful_column::Buffer<i64>,
    bytes: cupful_column::Buffer<u8>,
    nulls: NullBufferBuilder,
    likely_bytes: usize,
}

fn with_slack(count: usize) -> usize {
    count + count / 4
}

impl RecordBuilder {
    pub fn new(pool: &Pool, fields: &[Field]) -> Self {
        let column = |&Field { data_type, .. }: &Field| match data_type.is_view() {
            true => Column::Text(Texts {
                is_binary: data_type == DataType::Binary,
                offsets: cupful_column::Buffer::new(pool),
                bytes: cupful_column::Buffer::new(pool),
                nulls: NullBufferBuilder::new(0),
                likely_bytes: 0,
            }),
            false => Column::Fixed(Builder::new(pool, data_type)),
        };
        let (schema, columns) = (to_schema(fields), fields.iter().map(column).collect());
        Self { pool: pool.clone(), schema, columns, rows: 0, likely_rows: 0 }
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn used_bytes(&self) -> usize {
        let bytes = |column: &Column| match column {
            Column::Fixed(values) => values.used_bytes(),
            Column::Text(texts) => size_of_val(&texts.offsets[..]) + texts.bytes.len(),
        };
        self.columns.iter().map(bytes).sum()
    }

    pub fn append(&mut self, batch: &Batch) -> Result<()> {
        self.append_by(Team::ALONE, std::slice::from_ref(batch))
    }

    /// Each member of the team takes whole columns.
    pub fn append_by(&mut self, team: Team<'_>, batches: &[Batch]) -> Result<()> {
        let rows: usize = batches.iter().map(Batch::rows).sum();
        if self.rows == 0 && rows > 0 {
            // Here, since a helper's allocator would keep handing the memory back and touching it anew.
            let likely_rows = self.likely_rows.max(rows);
            self.columns.iter_mut().try_for_each(|column| column.reserve(likely_rows))?;
        }
        self.rows += rows;
        team.share(self.columns.iter_mut().enumerate(), |(index, column)| {
            batches.iter().try_for_each(|batch| column.append(&self.pool, batch.column(index)))
        })
    }

    /// Takes the rows out, leaving the builder empty.
    pub fn finish(&mut self) -> Result<RecordBatch> {
        self.finish_by(Team::ALONE)
    }

    pub fn finish_by(&mut self, team: Team<'_>) -> Result<RecordBatch> {
        let mut arrays = vec![None; self.columns.len()];
        team.share(self.columns.iter_mut().zip(&mut arrays), |(column, array)| {
            column.finish(&self.pool).map(|finished| *array = Some(finished))
        })?;
        let columns = arrays.into_iter().flatten().collect();
        self.likely_rows = with_slack(self.rows);
        let options =
            RecordBatchOptions::new().with_row_count(Some(std::mem::take(&mut self.rows)));
        RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)
            .map_err(into_error)
    }
}

impl Column {
    fn reserve(&mut self, rows: usize) -> Result<()> {
        match self {
            Self::Fixed(values) => values.reserve(rows),
            Self::Text(texts) => {
                texts.offsets.reserve(1 + rows)?;
                texts.bytes.reserve(texts.likely_bytes)
            }
        }
    }

    fn append(&mut self, pool: &Pool, vector: &Vector) -> Result<()> {
        match self {
            Self::Fixed(values) => values.append(vector),
            Self::Text(texts) => texts.append(&vector.flatten(pool)?),
        }
    }

    fn finish(&mut self, pool: &Pool) -> Result<ArrayRef> {
        match self {
            Self::Fixed(values) => to_array(pool, &values.finish()),
            Self::Text(texts) => texts.finish(),
        }
    }
}

impl Texts {
    fn append(&mut self, array: &Array) -> Result<()> {
        let (views, validity, heap) = (array.values::<View>(), array.validity(), &array.heap()[..]);
        if self.offsets.is_empty() {
            self.offsets.push(0)?;
        }
        match nulls_of(array) {
            Some(nulls) => self.nulls.append_buffer(&nulls),
            None => self.nulls.append_n_non_nulls(views.len()),
        }
        let (start, mut used) = (self.bytes.len(), 0);
        let room = self.bytes.extend_scratch(views.iter().map(View::len).sum())?;
        let ends = self.offsets.extend_scratch(views.len())?;
        for (row, (end, view)) in ends.iter_mut().zip(views).enumerate() {
            if validity.get(row) {
                copy_text(&mut room[used..], view.bytes(heap));
                used += view.len();
            }
            *end = (start + used) as i64;
        }
        self.bytes.truncate(start + used);
        Ok(())
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        self.likely_bytes = with_slack(self.bytes.len());
        self.offsets.resize(self.offsets.len().max(1), 0)?;
        let offsets = OffsetBuffer::new(share(&self.offsets.take().freeze()).into());
        let (bytes, nulls) = (share(&self.bytes.take().freeze()), self.nulls.finish());
        Ok(match self.is_binary {
            true => Arc::new(LargeBinaryArray::new(offsets, bytes, nulls)),
            false => {
                Arc::new(LargeStringArray::try_new(offsets, bytes, nulls).map_err(into_error)?)
            }
        })
    }
}

fn nulls_of(array: &Array) -> Option<NullBuffer> {
    let bits = BooleanBuffer::new(share(array.bitmap()?.bytes()), 0, array.len());
    Some(NullBuffer::new(bits))
}

/// For any type but text and binary. What has to be made is taken from `pool`.
fn to_array(pool: &Pool, array: &Array) -> Result<ArrayRef> {
    let (rows, data_type, validity) = (array.len(), to_type(array.data_type()), array.validity());
    let nulls = nulls_of(array);
    let values = match array.data_type() {
        DataType::Null => return Ok(Arc::new(NullArray::new(rows))),
        DataType::Boolean => {
            let flags = array.values::<u8>();
            return Ok(Arc::new(BooleanArray::new(
                BooleanBuffer::collect_bool(rows, |row| flags[row] != 0),
                nulls,
            )));
        }
        DataType::Decimal { precision: ..=DataType::MAX_NARROW_PRECISION, .. } => {
            cupful_column::Buffer::collect(
                pool,
                array.values::<i64>().iter().map(|&digits| i128::from(digits)),
            )?
            .freeze()
        }
        DataType::Interval => {
            let mut intervals = cupful_column::Buffer::copied(pool, array.values::<Interval>())?;
            for (_, interval) in
                intervals.iter_mut().enumerate().filter(|(row, _)| validity.get(*row))
            {
                interval.micros = interval.micros.checked_mul(1000).ok_or_else(|| {
                    Error::data("an interval is too long for Arrow's nanoseconds")
                })?;
            }
            intervals.freeze()
        }
        _ => array.value_bytes().clone(),
    };
    macro_rules! primitive {
        ($type:ty) => {
            Ok(Arc::new(
                PrimitiveArray::<$type>::new(ScalarBuffer::new(share(&values), 0, rows), nulls)
                    .with_data_type(data_type),
            ))
        };
    }
    downcast_primitive! { data_type => (primitive), _ => Err(Error::internal("a type has no Arrow array")) }
}
