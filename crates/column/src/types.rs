//! SQL types, and the physical types that store them.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum TimeUnit {
    Millisecond,
    Microsecond,
    Nanosecond,
}

impl TimeUnit {
    pub const fn per_second(self) -> i64 {
        match self {
            Self::Millisecond => 1_000,
            Self::Microsecond => 1_000_000,
            Self::Nanosecond => 1_000_000_000,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum DataType {
    /// The type of a bare `NULL`, which converts to any other.
    Null,
    Boolean,
    Int8,
    Int16,
    Int32,
    Int64,
    Int128,
    UInt8,
    UInt16,
    UInt32,
    UInt64,
    Float32,
    Float64,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Text,
    Binary,
    /// Days since 1970-01-01.
    Date,
    /// Microseconds since midnight.
    Time,
    Interval,
    /// Units since 1970-01-01: an instant if `zoned`, otherwise a reading of a wall clock.
    Timestamp {
        unit: TimeUnit,
        zoned: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Physical {
    I8,
    I16,
    I32,
    I64,
    I128,
    U8,
    U16,
    U32,
    U64,
    F32,
    F64,
    Interval,
    View,
}

impl DataType {
    pub const TIMESTAMP: Self = Self::Timestamp { unit: TimeUnit::Microsecond, zoned: false };
    pub const TIMESTAMP_TZ: Self = Self::Timestamp { unit: TimeUnit::Microsecond, zoned: true };
    pub const MAX_PRECISION: u8 = 38;
    pub const MAX_NARROW_PRECISION: u8 = 18;

    pub const fn physical(self) -> Physical {
        match self {
            Self::Null | Self::Boolean | Self::UInt8 => Physical::U8,
            Self::Int8 => Physical::I8,
            Self::Int16 => Physical::I16,
            Self::Int32 | Self::Date => Physical::I32,
            Self::Int64 | Self::Time | Self::Timestamp { .. } => Physical::I64,
            Self::Decimal { precision, .. } if precision <= Self::MAX_NARROW_PRECISION => {
                Physical::I64
            }
            Self::Int128 | Self::Decimal { .. } => Physical::I128,
            Self::UInt16 => Physical::U16,
            Self::UInt32 => Physical::U32,
            Self::UInt64 => Physical::U64,
            Self::Float32 => Physical::F32,
            Self::Float64 => Physical::F64,
            Self::Text | Self::Binary => Physical::View,
            Self::Interval => Physical::Interval,
        }
    }

    /// Bytes per value, not counting the part of a long text that is outside its view.
    pub const fn width(self) -> usize {
        match self.physical() {
            Physical::I8 | Physical::U8 => 1,
            Physical::I16 | Physical::U16 => 2,
            Physical::I32 | Physical::U32 | Physical::F32 => 4,
            Physical::I64 | Physical::U64 | Physical::F64 => 8,
            Physical::I128 | Physical::Interval | Physical::View => 16,
        }
    }

    pub const fn is_signed(self) -> bool {
        matches!(self, Self::Int8 | Self::Int16 | Self::Int32 | Self::Int64 | Self::Int128)
    }

    pub const fn is_unsigned(self) -> bool {
        matches!(self, Self::UInt8 | Self::UInt16 | Self::UInt32 | Self::UInt64)
    }

    pub const fn is_integer(self) -> bool {
        self.is_signed() || self.is_unsigned()
    }

    pub const fn is_float(self) -> bool {
        matches!(self, Self::Float32 | Self::Float64)
    }

    pub const fn is_decimal(self) -> bool {
        matches!(self, Self::Decimal { .. })
    }

    pub const fn is_numeric(self) -> bool {
        self.is_integer() || self.is_float() || self.is_decimal()
    }

    pub const fn is_timestamp(self) -> bool {
        matches!(self, Self::Timestamp { .. })
    }

    pub const fn is_view(self) -> bool {
        matches!(self, Self::Text | Self::Binary)
    }

    /// Digits after the point: zero for all but decimals.
    pub const fn scale(self) -> u8 {
        if let Self::Decimal { scale, .. } = self { scale } else { 0 }
    }
}

impl Display for DataType {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Null => "NULL",
            Self::Boolean => "BOOLEAN",
            Self::Int8 => "TINYINT",
            Self::Int16 => "SMALLINT",
            Self::Int32 => "INTEGER",
            Self::Int64 => "BIGINT",
            Self::Int128 => "HUGEINT",
            Self::UInt8 => "UTINYINT",
            Self::UInt16 => "USMALLINT",
            Self::UInt32 => "UINTEGER",
            Self::UInt64 => "UBIGINT",
            Self::Float32 => "FLOAT",
            Self::Float64 => "DOUBLE",
            Self::Decimal { precision, scale } => {
                return write!(out, "DECIMAL({precision},{scale})");
            }
            Self::Text => "VARCHAR",
            Self::Binary => "BLOB",
            Self::Date => "DATE",
            Self::Time => "TIME",
            Self::Interval => "INTERVAL",
            Self::Timestamp { zoned: true, .. } => "TIMESTAMP WITH TIME ZONE",
            Self::Timestamp { unit: TimeUnit::Millisecond, .. } => "TIMESTAMP_MS",
            Self::Timestamp { unit: TimeUnit::Microsecond, .. } => "TIMESTAMP",
            Self::Timestamp { unit: TimeUnit::Nanosecond, .. } => "TIMESTAMP_NS",
        })
    }
}

/// A named column of a table or result.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    pub data_type: DataType,
}

impl Field {
    pub fn new(name: impl Into<String>, data_type: DataType) -> Self {
        Self { name: name.into(), data_type }
    }
}

/// Makes names distinct, ignoring case, by adding a number to each repeat.
#[derive(Default)]
pub struct Namer(std::collections::HashMap<String, usize>);

impl Namer {
    pub fn distinct(&mut self, wanted: &str) -> String {
        let mut name = wanted.to_owned();
        while self.0.contains_key(&name.to_lowercase()) {
            let repeats = self.0.entry(wanted.to_lowercase()).or_default();
            *repeats += 1;
            name = format!("{wanted}_{repeats}");
        }
        self.0.insert(name.to_lowercase(), 0);
        name
    }
}
