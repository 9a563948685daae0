//! Which type values of different types meet in.

use cupful_column::{DataType, Error, Result, Value};

use crate::Expr;

/// The decimal type that holds every value of an integer or decimal type, as precision and scale.
pub fn as_decimal(data_type: DataType) -> Option<(u8, u8)> {
    Some(match data_type {
        DataType::Decimal { precision, scale } => (precision, scale),
        DataType::Int8 | DataType::UInt8 => (3, 0),
        DataType::Int16 | DataType::UInt16 => (5, 0),
        DataType::Int32 | DataType::UInt32 => (10, 0),
        DataType::Int64 => (19, 0),
        DataType::UInt64 => (20, 0),
        DataType::Int128 => (38, 0),
        _ => return None,
    })
}

/// The type that both convert to without being asked, if there is one.
pub fn common_type(left: DataType, right: DataType) -> Option<DataType> {
    use DataType::*;
    let one_way = |left: DataType, right: DataType| match (left, right) {
        _ if left == right => Some(left),
        (Null, other) => Some(other),
        (Boolean, other) if other.is_numeric() => Some(other),
        (Float64, other) if other.is_numeric() => Some(Float64),
        (Float32, other) if other.is_numeric() && other != Float64 => Some(Float32),
        (Decimal { precision, scale }, other) => {
            let (other_precision, other_scale) = as_decimal(other)?;
            let whole = (precision - scale).max(other_precision - other_scale);
            let scale = scale.max(other_scale);
            Some(Decimal { precision: (whole + scale).min(DataType::MAX_PRECISION), scale })
        }
        _ if left.is_signed() && right.is_unsigned() && left.width() <= right.width() => {
            Some(if right == UInt64 { Int128 } else { Int64 })
        }
        _ if left.is_integer() && right.is_integer() && left.width() > right.width() => {
            (left.is_signed() || right.is_unsigned()).then_some(left)
        }
        (Date, Timestamp { .. }) => Some(right),
        (Timestamp { unit, zoned }, Timestamp { unit: other_unit, zoned: other_zoned }) => {
            Some(Timestamp { unit: unit.max(other_unit), zoned: zoned || other_zoned })
        }
        _ => None,
    };
    one_way(left, right).or_else(|| one_way(right, left))
}

/// A quoted literal, which takes whatever type its surroundings need.
pub fn is_text_literal(expr: &Expr) -> bool {
    matches!(expr.as_literal(), Some(Value::Text(_)))
}

/// Like [`common_type`], except that literals give way: `x + 1` keeps the type of a narrow `x`.
pub fn common_type_of<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> Result<DataType> {
    let is_pliable = |expr: &&Expr| {
        is_text_literal(expr) || (expr.as_literal().is_some() && expr.data_type == DataType::Int32)
    };
    let (mut pliable, firm): (Vec<&Expr>, Vec<&Expr>) = exprs.into_iter().partition(is_pliable);
    pliable.sort_by_key(|expr| is_text_literal(expr));
    let mut common = DataType::Null;
    for (index, expr) in firm.iter().chain(&pliable).enumerate() {
        let gives_way = index >= firm.len()
            && match expr.as_literal() {
                Some(Value::Text(_)) => common != DataType::Null,
                Some(value) => common.is_integer() && value.to_array(common).is_ok(),
                None => false,
            };
        if !gives_way {
            common = common_type(common, expr.data_type).ok_or_else(|| {
                Error::query(format!("{common} and {} cannot be mixed", expr.data_type))
                    .with_help("add a CAST to one of them")
            })?;
        }
    }
    Ok(common)
}
