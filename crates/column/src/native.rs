//! The Rust types of fixed-width values, and macros that choose one of them once per batch.

use std::cmp::Ordering;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use crate::calendar::MICROS_PER_DAY;

/// A fixed-width value with SQL's total order: NaN equals itself and is above every number.
pub trait Native: Pod + Send + Sync {
    fn sql_less(self, other: Self) -> bool;
    fn sql_equal(self, other: Self) -> bool;

    #[inline(always)]
    fn sql_order(self, other: Self) -> Ordering {
        (i8::from(other.sql_less(self)) - i8::from(self.sql_less(other))).cmp(&0)
    }

    /// One representative for all the values that are equal to this one.
    #[inline(always)]
    fn canonical(self) -> Self {
        self
    }

    /// An unsigned number that orders as the value does. Only wide types use the high half.
    fn rank(self) -> u128;
}

macro_rules! native_integers {
    ($($integer:ty as $unsigned:ty),*) => {$(
        impl Native for $integer {
            #[inline(always)]
            fn sql_less(self, other: Self) -> bool {
                self < other
            }
            #[inline(always)]
            fn sql_equal(self, other: Self) -> bool {
                self == other
            }
            #[inline(always)]
            fn rank(self) -> u128 {
                (self ^ <$integer>::MIN) as $unsigned as u128
            }
        }
    )*};
}
native_integers!(i8 as u8, i16 as u16, i32 as u32, i64 as u64, i128 as u128);
native_integers!(u8 as u8, u16 as u16, u32 as u32, u64 as u64);

macro_rules! native_floats {
    ($($float:ty as $signed:ty),*) => {$(
        impl Native for $float {
            #[inline(always)]
            fn sql_less(self, other: Self) -> bool {
                (self < other) | (other.is_nan() & !self.is_nan())
            }
            #[inline(always)]
            fn sql_equal(self, other: Self) -> bool {
                (self == other) | (self.is_nan() & other.is_nan())
            }
            #[inline(always)]
            fn canonical(self) -> Self {
                // Adding zero turns -0.0 into 0.0.
                if self.is_nan() { <$float>::NAN.abs() } else { self + 0.0 }
            }
            #[inline(always)]
            fn rank(self) -> u128 {
                let bits = self.canonical().to_bits() as $signed;
                (bits ^ ((bits >> (<$signed>::BITS - 1)) & <$signed>::MAX)).rank()
            }
        }
    )*};
}
native_floats!(f32 as i32, f64 as i64);

/// Months and days are kept apart from the clock, because their lengths vary.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable, Serialize, Deserialize,
)]
#[repr(C)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

impl Interval {
    /// The length for comparisons, in which a month is 30 days.
    pub fn total_micros(self) -> i128 {
        (i128::from(self.months) * 30 + i128::from(self.days)) * i128::from(MICROS_PER_DAY)
            + i128::from(self.micros)
    }

    /// Whole days, and the rest on the clock.
    pub fn from_micros(micros: i128) -> Option<Self> {
        let day = i128::from(MICROS_PER_DAY);
        Some(Self {
            months: 0,
            days: (micros / day).try_into().ok()?,
            micros: (micros % day) as i64,
        })
    }

    pub fn checked_add(self, other: Self) -> Option<Self> {
        Some(Self {
            months: self.months.checked_add(other.months)?,
            days: self.days.checked_add(other.days)?,
            micros: self.micros.checked_add(other.micros)?,
        })
    }

    pub fn checked_mul(self, factor: i64) -> Option<Self> {
        let scale = |part: i32| i32::try_from(i64::from(part).checked_mul(factor)?).ok();
        Some(Self {
            months: scale(self.months)?,
            days: scale(self.days)?,
            micros: self.micros.checked_mul(factor)?,
        })
    }
}

impl Native for Interval {
    fn sql_less(self, other: Self) -> bool {
        self.total_micros() < other.total_micros()
    }

    fn sql_equal(self, other: Self) -> bool {
        self.total_micros() == other.total_micros()
    }

    fn canonical(self) -> Self {
        Self::from_micros(self.total_micros()).unwrap_or(self)
    }

    fn rank(self) -> u128 {
        self.total_micros().rank()
    }
}

#[doc(hidden)]
#[macro_export]
macro_rules! dispatch {
    ($data_type:expr, $T:ident, $body:expr, $other:expr, $($physical:ident $native:ty),*) => {
        match $data_type.physical() {
            $($crate::Physical::$physical => {
                type $T = $native;
                $body
            })*
            _ => $other,
        }
    };
}

/// Evaluates `$body` with `$T` as the integer type that stores `$data_type`, or else `$other`.
#[macro_export]
macro_rules! with_integer {
    ($data_type:expr, $T:ident => $body:expr, _ => $other:expr) => {
        $crate::dispatch!($data_type, $T, $body, $other,
            I8 i8, I16 i16, I32 i32, I64 i64, I128 i128, U8 u8, U16 u16, U32 u32, U64 u64)
    };
}

/// Like [`with_integer!`], and floats too.
#[macro_export]
macro_rules! with_number {
    ($data_type:expr, $T:ident => $body:expr, _ => $other:expr) => {
        $crate::with_integer!($data_type, $T => $body,
            _ => $crate::dispatch!($data_type, $T, $body, $other, F32 f32, F64 f64))
    };
}

/// Like [`with_number!`], and intervals too, which leaves only views for `$other`.
#[macro_export]
macro_rules! with_native {
    ($data_type:expr, $T:ident => $body:expr, _ => $other:expr) => {
        $crate::with_number!($data_type, $T => $body,
            _ => $crate::dispatch!($data_type, $T, $body, $other, Interval $crate::Interval))
    };
}

/// Evaluates `$body` with `$T` as an unsigned integer as wide as `$data_type`: enough to move it.
#[macro_export]
macro_rules! with_width {
    ($data_type:expr, $T:ident => $body:expr) => {
        match $data_type.width() {
            1 => {
                type $T = u8;
                $body
            }
            2 => {
                type $T = u16;
                $body
            }
            4 => {
                type $T = u32;
                $body
            }
            8 => {
                type $T = u64;
                $body
            }
            _ => {
                type $T = u128;
                $body
            }
        }
    };
}
