//! Our vectors as Arrow arrays. Values of the same layout are shared, not copied.

use std::panic::AssertUnwindSafe;
use std::ptr::NonNull;
use std::sync::Arc;

use arrow_array::{
    ArrayRef, BooleanArray, LargeBinaryArray, LargeStringArray, NullArray, PrimitiveArray,
    RecordBatch, RecordBatchOptions, downcast_primitive,
};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow_schema::{DataType as Arrow, IntervalUnit, Schema, SchemaRef, TimeUnit as ArrowUnit};
use cupful_column::{
    Array, Batch, Bytes, DataType, Error, Field, Interval, Pool, Result, TimeUnit, View, copy_text,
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

/// What has to be made is taken from `pool`.
pub fn to_record_batch(pool: &Pool, schema: &SchemaRef, batch: &Batch) -> Result<RecordBatch> {
    let columns = batch
        .columns()
        .iter()
        .map(|column| to_array(pool, &column.flatten(pool)?))
        .collect::<Result<_>>()?;
    RecordBatch::try_new_with_options(
        schema.clone(),
        columns,
        &RecordBatchOptions::new().with_row_count(Some(batch.rows())),
    )
    .map_err(into_error)
}

fn to_array(pool: &Pool, array: &Array) -> Result<ArrayRef> {
    let (rows, data_type, validity) = (array.len(), to_type(array.data_type()), array.validity());
    let nulls = array
        .bitmap()
        .map(|bitmap| NullBuffer::new(BooleanBuffer::new(share(bitmap.bytes()), 0, rows)));
    let values = match array.data_type() {
        DataType::Null => return Ok(Arc::new(NullArray::new(rows))),
        DataType::Boolean => {
            let flags = array.values::<u8>();
            return Ok(Arc::new(BooleanArray::new(
                BooleanBuffer::collect_bool(rows, |row| flags[row] != 0),
                nulls,
            )));
        }
        DataType::Text | DataType::Binary => {
            let views = array.values::<View>();
            let mut ends = cupful_column::Buffer::<i64>::zeroed(pool, rows + 1)?;
            let mut text = cupful_column::Buffer::scratch(pool, views.iter().map(View::len).sum())?;
            let (room, heap, mut end) = (&mut text[..], &array.heap()[..], 0);
            for (row, (slot, view)) in ends[1..].iter_mut().zip(views).enumerate() {
                if validity.get(row) {
                    copy_text(&mut room[end..], view.bytes(heap));
                    end += view.len();
                }
                *slot = end as i64;
            }
            text.truncate(end);
            let (offsets, text) =
                (OffsetBuffer::new(share(&ends.freeze()).into()), share(&text.freeze()));
            return Ok(match data_type {
                Arrow::LargeUtf8 => {
                    Arc::new(LargeStringArray::try_new(offsets, text, nulls).map_err(into_error)?)
                }
                _ => Arc::new(LargeBinaryArray::new(offsets, text, nulls)),
            });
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
