//! Parquet's types and the engine's, each way.

use std::sync::Arc;

use cupful_column::{DataType, Error, Field, Result, TimeUnit};
use parquet::basic::{ConvertedType, LogicalType, Repetition, TimeUnit as Unit, Type};
use parquet::schema::types::{ColumnDescriptor, SchemaDescriptor, Type as Node};

/// How one flat column is stored.
#[derive(Clone, Copy)]
pub(crate) struct Leaf {
    pub index: usize,
    pub physical: Type,
    /// Bytes per plain value, or zero if that varies or is a bit.
    pub width: usize,
    pub is_optional: bool,
    pub data_type: DataType,
}

/// The top-level columns. One that is nested, or of a type that the engine lacks, has no leaf.
pub(crate) fn columns(
    schema: &SchemaDescriptor,
    int96_unit: TimeUnit,
) -> Vec<(String, Option<Leaf>)> {
    let mut columns: Vec<_> = schema
        .root_schema()
        .get_fields()
        .iter()
        .map(|field| (field.name().to_owned(), None))
        .collect();
    for (index, column) in schema
        .columns()
        .iter()
        .enumerate()
        .filter(|(_, column)| column.path().parts().len() == 1 && column.max_rep_level() == 0)
    {
        let physical = column.physical_type();
        let width = match physical {
            Type::BOOLEAN | Type::BYTE_ARRAY => 0,
            Type::INT32 | Type::FLOAT => 4,
            Type::INT64 | Type::DOUBLE => 8,
            Type::INT96 => 12,
            Type::FIXED_LEN_BYTE_ARRAY => column.type_length().max(0) as usize,
        };
        let leaf = |data_type| Leaf {
            index,
            physical,
            width,
            is_optional: column.max_def_level() > 0,
            data_type,
        };
        columns[schema.get_column_root_idx(index)].1 = data_type(column, int96_unit).map(leaf);
    }
    columns
}

fn data_type(column: &ColumnDescriptor, int96_unit: TimeUnit) -> Option<DataType> {
    use ConvertedType as Old;
    let timestamp = |unit, zoned| DataType::Timestamp { unit, zoned };
    Some(match (column.physical_type(), column.logical_type_ref(), column.converted_type()) {
        (Type::BOOLEAN, ..) => DataType::Boolean,
        (Type::FLOAT, ..) => DataType::Float32,
        (Type::DOUBLE, ..) => DataType::Float64,
        (Type::INT96, ..) => timestamp(int96_unit, false),
        (_, Some(LogicalType::Decimal(_)), _) | (_, _, Old::DECIMAL) => {
            let (precision, scale) = (
                u8::try_from(column.type_precision()).ok()?,
                u8::try_from(column.type_scale()).ok()?,
            );
            (scale <= precision && (1..=DataType::MAX_PRECISION).contains(&precision))
                .then_some(DataType::Decimal { precision, scale })?
        }
        (Type::INT32, _, Old::INT_8) => DataType::Int8,
        (Type::INT32, _, Old::INT_16) => DataType::Int16,
        (Type::INT32, _, Old::UINT_8) => DataType::UInt8,
        (Type::INT32, _, Old::UINT_16) => DataType::UInt16,
        (Type::INT32, _, Old::UINT_32) => DataType::UInt32,
        (Type::INT32, _, Old::DATE) => DataType::Date,
        (Type::INT32, _, Old::TIME_MILLIS) | (Type::INT64, _, Old::TIME_MICROS) => DataType::Time,
        (Type::INT32, ..) => DataType::Int32,
        (Type::INT64, Some(LogicalType::Time(_)), _) => return None,
        (Type::INT64, Some(LogicalType::Timestamp(stamp)), _) => match stamp.unit {
            Unit::MILLIS => timestamp(TimeUnit::Millisecond, stamp.is_adjusted_to_u_t_c),
            Unit::MICROS => timestamp(TimeUnit::Microsecond, stamp.is_adjusted_to_u_t_c),
            Unit::NANOS => timestamp(TimeUnit::Nanosecond, stamp.is_adjusted_to_u_t_c),
        },
        (Type::INT64, _, Old::TIMESTAMP_MILLIS) => timestamp(TimeUnit::Millisecond, true),
        (Type::INT64, _, Old::TIMESTAMP_MICROS) => timestamp(TimeUnit::Microsecond, true),
        (Type::INT64, _, Old::UINT_64) => DataType::UInt64,
        (Type::INT64, ..) => DataType::Int64,
        (Type::BYTE_ARRAY, _, Old::UTF8 | Old::ENUM | Old::JSON) => DataType::Text,
        (Type::FIXED_LEN_BYTE_ARRAY, Some(LogicalType::Uuid), _) if column.type_length() == 16 => {
            DataType::Text
        }
        (Type::FIXED_LEN_BYTE_ARRAY, Some(LogicalType::Float16), _)
            if column.type_length() == 2 =>
        {
            DataType::Float32
        }
        (Type::FIXED_LEN_BYTE_ARRAY, _, Old::INTERVAL) if column.type_length() == 12 => {
            DataType::Interval
        }
        (Type::BYTE_ARRAY | Type::FIXED_LEN_BYTE_ARRAY, ..) => DataType::Binary,
    })
}

/// The physical type that values of `data_type` are written as.
pub(crate) fn physical(data_type: DataType) -> Type {
    match (data_type, data_type.width()) {
        (DataType::Boolean, _) => Type::BOOLEAN,
        (DataType::Float32, _) => Type::FLOAT,
        (DataType::Float64, _) => Type::DOUBLE,
        (DataType::Text | DataType::Binary, _) => Type::BYTE_ARRAY,
        (_, 16) => Type::FIXED_LEN_BYTE_ARRAY,
        (_, 8) => Type::INT64,
        _ => Type::INT32,
    }
}

pub(crate) fn descriptor(fields: &[Field]) -> Result<Arc<SchemaDescriptor>> {
    let node = |Field { name, data_type }: &Field| {
        let node = Node::primitive_type_builder(name, physical(*data_type))
            .with_repetition(Repetition::OPTIONAL);
        let logical = match *data_type {
            DataType::Int128 | DataType::Decimal { .. } => {
                let precision = if let DataType::Decimal { precision, .. } = *data_type {
                    precision
                } else {
                    DataType::MAX_PRECISION
                };
                let (precision, scale, length) = (
                    precision.into(),
                    data_type.scale().into(),
                    if data_type.width() == 16 { 16 } else { -1 },
                );
                return node
                    .with_logical_type(Some(LogicalType::decimal(scale, precision)))
                    .with_precision(precision)
                    .with_scale(scale)
                    .with_length(length)
                    .build();
            }
            DataType::Interval => {
                return node.with_converted_type(ConvertedType::INTERVAL).with_length(12).build();
            }
            DataType::Text => Some(LogicalType::String),
            DataType::Date => Some(LogicalType::Date),
            DataType::Time => Some(LogicalType::time(false, Unit::MICROS)),
            DataType::Timestamp { unit, zoned } => Some(LogicalType::timestamp(
                zoned,
                match unit {
                    TimeUnit::Millisecond => Unit::MILLIS,
                    TimeUnit::Microsecond => Unit::MICROS,
                    TimeUnit::Nanosecond => Unit::NANOS,
                },
            )),
            _ => data_type
                .is_integer()
                .then(|| LogicalType::integer(data_type.width() as i8 * 8, data_type.is_signed())),
        };
        node.with_logical_type(logical).build()
    };
    let mut names = std::collections::HashSet::new();
    if let Some(repeat) = fields.iter().find(|field| !names.insert(field.name.to_lowercase())) {
        return Err(Error::query(format!(
            "Parquet cannot hold two columns named \"{}\"",
            repeat.name
        ))
        .with_help("rename one with AS"));
    }
    let nodes = fields.iter().map(|field| node(field).map(Arc::new)).collect::<Result<_, _>>();
    let root =
        nodes.and_then(|nodes| Node::group_type_builder("schema").with_fields(nodes).build());
    Ok(Arc::new(SchemaDescriptor::new(Arc::new(root.map_err(Error::internal)?))))
}
