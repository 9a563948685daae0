//! A single value: for literals, parameters and tests, never for the rows of a running query.

use std::fmt::{self, Display};
use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};

use crate::{
    Array, Builder, Cells, DataType, Error, Interval, Physical, Pool, Result, TimeUnit, format,
    with_integer,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Value {
    Null,
    Boolean(bool),
    /// An integer of any width.
    Integer(i128),
    Float(f64),
    /// `digits / 10^scale`.
    Decimal {
        digits: i128,
        scale: u8,
    },
    Text(String),
    Binary(Vec<u8>),
    Date(i32),
    Time(i64),
    Interval(Interval),
    Timestamp {
        ticks: i64,
        unit: TimeUnit,
        zoned: bool,
    },
}

impl Value {
    pub fn at(cells: Cells<'_>, row: usize) -> Self {
        if !cells.validity.get(row) {
            return Self::Null;
        }
        with_integer!(cells.data_type, T => Self::from_stored(cells.data_type, cells.typed::<T>()[row] as _), _ => {
            match cells.data_type {
                DataType::Float32 => Self::Float(cells.typed::<f32>()[row].into()),
                DataType::Float64 => Self::Float(cells.typed()[row]),
                DataType::Interval => Self::Interval(cells.typed()[row]),
                DataType::Text => Self::Text(String::from_utf8_lossy(cells.bytes_at(row)).into_owned()),
                _ => Self::Binary(cells.bytes_at(row).to_vec()),
            }
        })
    }

    /// The value that a type stored as an integer means by `stored`.
    pub fn from_stored(data_type: DataType, stored: i128) -> Self {
        match data_type {
            DataType::Null => Self::Null,
            DataType::Boolean => Self::Boolean(stored != 0),
            DataType::Decimal { scale, .. } => Self::Decimal { digits: stored, scale },
            DataType::Date => Self::Date(stored as i32),
            DataType::Time => Self::Time(stored as i64),
            DataType::Timestamp { unit, zoned } => {
                Self::Timestamp { ticks: stored as i64, unit, zoned }
            }
            _ => Self::Integer(stored),
        }
    }

    /// The integer that stores this value, if one does.
    pub fn stored(&self) -> Option<i128> {
        match *self {
            Self::Boolean(value) => Some(value.into()),
            Self::Integer(digits) | Self::Decimal { digits, .. } => Some(digits),
            Self::Date(days) => Some(days.into()),
            Self::Time(ticks) | Self::Timestamp { ticks, .. } => Some(ticks.into()),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Self::Integer(value) => Some(value as f64),
            Self::Float(value) => Some(value),
            Self::Decimal { digits, scale } => Some(digits as f64 / 10f64.powi(scale.into())),
            _ => None,
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// The type that this value has as a literal.
    pub fn data_type(&self) -> DataType {
        match *self {
            Self::Null => DataType::Null,
            Self::Boolean(_) => DataType::Boolean,
            Self::Integer(value) if i32::try_from(value).is_ok() => DataType::Int32,
            Self::Integer(value) if i64::try_from(value).is_ok() => DataType::Int64,
            Self::Integer(_) => DataType::Int128,
            Self::Float(_) => DataType::Float64,
            Self::Decimal { digits, scale } => {
                let precision =
                    digits.unsigned_abs().checked_ilog10().map_or(1, |log| log as u8 + 1);
                DataType::Decimal { precision: precision.max(scale), scale }
            }
            Self::Text(_) => DataType::Text,
            Self::Binary(_) => DataType::Binary,
            Self::Date(_) => DataType::Date,
            Self::Time(_) => DataType::Time,
            Self::Interval(_) => DataType::Interval,
            Self::Timestamp { unit, zoned, .. } => DataType::Timestamp { unit, zoned },
        }
    }

    /// Appends the value as it is stored. It must already be of the builder's type.
    pub fn push_to(&self, builder: &mut Builder) -> Result<()> {
        let data_type = builder.data_type();
        let mismatch = || Error::internal(format_args!("{self:?} is not a {data_type}"));
        match (self, data_type.physical()) {
            (Self::Null, _) => builder.push_null(),
            (Self::Float(value), Physical::F32) => builder.push(*value as f32),
            (Self::Float(value), Physical::F64) => builder.push(*value),
            (Self::Text(text), Physical::View) => builder.push_bytes(text.as_bytes()),
            (Self::Binary(bytes), Physical::View) => builder.push_bytes(bytes),
            (Self::Interval(value), Physical::Interval) => builder.push(*value),
            _ => {
                let stored = self.stored().ok_or_else(mismatch)?;
                with_integer!(data_type, T => builder.push::<T>(narrow(stored).ok_or_else(mismatch)?), _ => Err(mismatch()))
            }
        }
    }

    /// An array of this one value, outside any budget.
    pub fn to_array(&self, data_type: DataType) -> Result<Array> {
        let mut builder = Builder::new(&Pool::heap(), data_type);
        self.push_to(&mut builder)?;
        Ok(builder.finish())
    }
}

fn narrow<T: TryFrom<i128>>(wide: i128) -> Option<T> {
    wide.try_into().ok()
}

/// Identity, not SQL's equality: null equals null, and floats are compared by their bits.
impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Float(left), Self::Float(right)) => left.to_bits() == right.to_bits(),
            (Self::Text(left), Self::Text(right)) => left == right,
            (Self::Binary(left), Self::Binary(right)) => left == right,
            (Self::Interval(left), Self::Interval(right)) => left == right,
            _ => self.data_type() == other.data_type() && self.stored() == other.stored(),
        }
    }
}

impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.stored(), self.as_str(), self.as_f64().map(f64::to_bits)).hash(state);
    }
}

impl Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_null() {
            return out.write_str("NULL");
        }
        let array = self.to_array(self.data_type()).map_err(|_| fmt::Error)?;
        out.pad(&format::to_string(array.cells(), 0))
    }
}

macro_rules! value_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}
value_from!(bool => Boolean, i32 => Integer, i64 => Integer, u64 => Integer, f64 => Float);
value_from!(&str => Text, String => Text, Interval => Interval);
