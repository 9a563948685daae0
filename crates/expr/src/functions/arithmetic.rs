//! The arithmetic operators on numbers. Those on dates are in `dates`.

use cupful_column::{DataType, Error, Result, with_number};

use super::dates;
use crate::cast::stored_range;
use crate::coerce::{as_decimal, common_type_of};
use crate::kernel::kernel;
use crate::number::Number;
use crate::signature::{Args, Binding};
use crate::{Expr, Function};

/// A kernel for `Number::$method`. A decimal result must also keep within its precision.
macro_rules! binary {
    ($args:expr, $result:expr, $method:ident) => {
        match ($result, stored_range($result).1) {
            (DataType::Decimal { precision: 18, .. }, most) => {
                kernel($result, move |call| call.try_zip(|left: i64, right| within(left.$method(right), most as i64)))
            }
            (DataType::Decimal { precision: 38, .. }, most) => {
                kernel($result, move |call| call.try_zip(|left: i128, right| within(left.$method(right), most)))
            }
            _ => with_number!($result, T => kernel($result, |call| call.try_zip(<T as Number>::$method)), _ => Err($args.mismatch())),
        }
    };
}

#[inline(always)]
fn within<T: Number>((value, overflow): (T, bool), most: T) -> (T, bool) {
    (value, overflow | (value > most) | (value < most.negate().0))
}

pub const FUNCTIONS: &[Function] = &[
    Function::new(
        &["+", "add"],
        "a + b",
        "Adds numbers, or days or an interval to a date or time.",
        |args| {
            args.count(2, 2)?;
            if dates::involves_time(args) {
                return dates::add(args, 1);
            }
            let result = sum_type(args)?;
            binary!(args, result, add)
        },
    ),
    Function::new(
        &["-", "subtract"],
        "a - b",
        "Subtracts. Two dates give days, two timestamps an interval.",
        |args| {
            args.count(2, 2)?;
            if dates::involves_time(args) {
                return dates::subtract(args);
            }
            let result = sum_type(args)?;
            binary!(args, result, subtract)
        },
    ),
    Function::new(
        &["*", "multiply"],
        "a * b",
        "Multiplies numbers, or an interval by a number.",
        |args| {
            args.count(2, 2)?;
            if dates::involves_time(args) {
                return dates::scale(args, false);
            }
            let result = product_type(args)?;
            binary!(args, result, multiply)
        },
    ),
    Function::new(
        &["/"],
        "a / b",
        "Divides. The result is fractional, even for integers.",
        |args| {
            args.count(2, 2)?;
            if dates::involves_time(args) {
                return dates::scale(args, true);
            }
            match number_type(args)? {
                DataType::Float32 => kernel(args.force_all(DataType::Float32)?, |call| {
                    call.zip(|left: f32, right: f32| left / right)
                }),
                _ => kernel(args.force_all(DataType::Float64)?, |call| {
                    call.zip(|left: f64, right: f64| left / right)
                }),
            }
        },
    ),
    Function::new(
        &["//", "divide"],
        "a // b",
        "Divides integers, dropping the remainder.",
        |args| {
            args.count(2, 2)?;
            match number_type(args)? {
                result if result.is_integer() => {
                    args.force_all(result)?;
                    binary!(args, result, divide)
                }
                _ => Expr::call("/", args.exprs.clone()).map(Binding::Rewrite),
            }
        },
    ),
    Function::new(&["%", "mod"], "a % b", "The remainder, with the sign of a.", |args| {
        args.count(2, 2)?;
        let result = args.force_all(number_type(args)?)?;
        binary!(args, result, remainder)
    }),
    Function::new(&["negate"], "-a", "Changes the sign.", |args| {
        args.count(1, 1)?;
        if args.type_of(0) == DataType::Interval {
            return Expr::call("*", [args.get(0), Expr::literal(-1)]).map(Binding::Rewrite);
        }
        let result = args.force_all(number_type(args)?)?;
        with_number!(result, T => kernel(result, |call| call.try_map(T::negate)), _ => Err(args.mismatch()))
    }),
];

/// The numeric type that the arguments meet in.
pub(super) fn number_type(args: &Args<'_>) -> Result<DataType> {
    args.require(args.exprs.iter().all(|arg| arg.data_type != DataType::Boolean))?;
    match common_type_of(args.exprs.iter()) {
        Ok(DataType::Null) => Ok(DataType::Int32),
        Ok(common) if common.is_numeric() => Ok(common),
        _ => Err(args.mismatch()),
    }
}

fn sum_type(args: &mut Args<'_>) -> Result<DataType> {
    let result = match (args.result, number_type(args)?) {
        (Some(known), _) => known,
        (None, DataType::Decimal { precision, scale }) => {
            DataType::Decimal { precision: (precision + 1).min(DataType::MAX_PRECISION), scale }
        }
        (None, common) => common,
    };
    args.force_all(result)
}

fn product_type(args: &mut Args<'_>) -> Result<DataType> {
    let common = number_type(args)?;
    if !common.is_decimal() {
        return args.force_all(common);
    }
    let [left, right] = [0, 1]
        .map(|index| as_decimal(args.type_of(index)).or(as_decimal(common)).unwrap_or_default());
    let scale = left.1 + right.1;
    if scale > DataType::MAX_PRECISION {
        return Err(Error::query(format!(
            "this product would have {scale} decimal places, and 38 is the most"
        ))
        .with_help("cast a factor to DOUBLE, or to a DECIMAL with fewer places"));
    }
    // Narrow factors keep a narrow product, checked for overflow, which is several times as fast.
    let stays_narrow = left.0.max(right.0) <= DataType::MAX_NARROW_PRECISION
        && scale < DataType::MAX_NARROW_PRECISION;
    let precision = match args.result {
        Some(DataType::Decimal { precision, .. }) => precision,
        _ => (left.0 + right.0).min(if stays_narrow {
            DataType::MAX_NARROW_PRECISION
        } else {
            DataType::MAX_PRECISION
        }),
    };
    args.force(0, DataType::Decimal { precision, scale: left.1 })?;
    args.force(1, DataType::Decimal { precision, scale: right.1 })?;
    Ok(DataType::Decimal { precision, scale })
}
