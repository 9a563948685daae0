//! Rounding, powers, logarithms and angles.

use std::hash::{BuildHasher, RandomState};

use cupful_column::hash::mix;
use cupful_column::{Buffer, DataType, Result, Value, with_integer, with_number};

use super::arithmetic::number_type;
use crate::cast::stored_range;
use crate::kernel::kernel;
use crate::number::{Number, divide_rounding};
use crate::signature::{Args, Binding};
use crate::{Expr, Function};

const DOUBLE: DataType = DataType::Float64;

/// A function of one double, which fails outside `$domain`.
macro_rules! of_double {
    ($names:expr, $summary:literal, $apply:expr $(, $domain:expr)?) => {
        Function::new($names, "f(x)", $summary, |args| {
            args.expect(1, &[DOUBLE])?;
            kernel(DOUBLE, |call| call.try_map(|x: f64| ($apply(x), false $(|| !(x.is_nan() || $domain(x)))?)))
        })
    };
}

pub const FUNCTIONS: &[Function] = &[
    Function::new(&["abs"], "abs(x)", "The absolute value.", |args| {
        args.count(1, 1)?;
        match args.force_all(number_type(args)?)? {
            DOUBLE => kernel(DOUBLE, |call| call.map(f64::abs)),
            DataType::Float32 => kernel(DataType::Float32, |call| call.map(f32::abs)),
            result => with_integer!(result, T => kernel(result, |call| {
                call.try_map(|x: T| if x < T::default() { x.negate() } else { (x, false) })
            }), _ => Err(args.mismatch())),
        }
    }),
    Function::new(&["sign", "signum"], "sign(x)", "-1, 0 or 1.", |args| {
        args.count(1, 1)?;
        with_number!(args.force_all(number_type(args)?)?, T => kernel(DataType::Int8, |call| {
            call.map(|x: T| i8::from(x > T::default()) - i8::from(x < T::default()))
        }), _ => Err(args.mismatch()))
    }),
    Function::new(&["round"], "round(x[, places])", "Rounds, halves away from zero.", |args| {
        round(args, |x, lost| off_half(x, lost).round(), divide_rounding)
    }),
    Function::new(&["trunc"], "trunc(x[, places])", "Rounds towards zero.", |args| {
        round(args, |x, _| x.trunc(), |x, unit| x / unit)
    }),
    Function::new(&["floor"], "floor(x)", "Rounds down.", |args| {
        round_whole(args, f64::floor, i128::div_euclid)
    }),
    Function::new(&["ceil", "ceiling"], "ceil(x)", "Rounds up.", |args| {
        round_whole(args, f64::ceil, |x, unit| -(-x).div_euclid(unit))
    }),
    of_double!(&["sqrt"], "The square root.", f64::sqrt, |x| x >= 0.0),
    of_double!(&["cbrt"], "The cube root.", f64::cbrt),
    of_double!(&["exp"], "e to the power x.", f64::exp),
    of_double!(&["ln"], "The natural logarithm.", f64::ln, |x| x > 0.0),
    of_double!(&["log10"], "The logarithm to base 10.", f64::log10, |x| x > 0.0),
    of_double!(&["log2"], "The logarithm to base 2.", f64::log2, |x| x > 0.0),
    Function::new(&["log"], "log([base, ]x)", "The logarithm, by default to base 10.", |args| {
        args.expect(1, &[DOUBLE, DOUBLE])?;
        let log = |index| Expr::call("log10", [args.get(index)]);
        if args.len() == 1 { log(0) } else { Expr::call("/", [log(1)?, log(0)?]) }
            .map(Binding::Rewrite)
    }),
    Function::new(
        &["pow", "power"],
        "pow(x, y)",
        "x to the power y; also x ^ y and x ** y.",
        |args| {
            args.expect(2, &[DOUBLE, DOUBLE])?;
            kernel(DOUBLE, |call| {
                call.zip(|x: f64, y: f64| if y == 2.0 { x * x } else { x.powf(y) })
            })
        },
    ),
    of_double!(&["sin"], "The sine of radians.", f64::sin),
    of_double!(&["cos"], "The cosine of radians.", f64::cos),
    of_double!(&["tan"], "The tangent of radians.", f64::tan),
    of_double!(&["asin"], "The arc sine.", f64::asin, |x: f64| x.abs() <= 1.0),
    of_double!(&["acos"], "The arc cosine.", f64::acos, |x: f64| x.abs() <= 1.0),
    of_double!(&["atan"], "The arc tangent.", f64::atan),
    of_double!(&["sinh"], "The hyperbolic sine.", f64::sinh),
    of_double!(&["cosh"], "The hyperbolic cosine.", f64::cosh),
    of_double!(&["tanh"], "The hyperbolic tangent.", f64::tanh),
    of_double!(&["degrees"], "Radians as degrees.", f64::to_degrees),
    of_double!(&["radians"], "Degrees as radians.", f64::to_radians),
    Function::new(&["atan2"], "atan2(y, x)", "The angle of the point (x, y).", |args| {
        args.expect(2, &[DOUBLE, DOUBLE])?;
        kernel(DOUBLE, |call| call.zip(f64::atan2))
    }),
    Function::new(&["pi"], "pi()", "3.14159...", |args| {
        args.count(0, 0).map(|()| Binding::Rewrite(Expr::literal(std::f64::consts::PI)))
    }),
    Function::new(&["isnan"], "isnan(x)", "Whether x is NaN.", |args| classify(args, f64::is_nan)),
    Function::new(&["isinf"], "isinf(x)", "Whether x is infinite.", |args| {
        classify(args, f64::is_infinite)
    }),
    Function::new(&["isfinite"], "isfinite(x)", "Whether x is neither infinite nor NaN.", |args| {
        classify(args, f64::is_finite)
    }),
    of_double!(&["cot"], "The cotangent of radians.", |x: f64| 1.0 / x.tan(), |x| x != 0.0),
    of_double!(&["asinh"], "The inverse hyperbolic sine.", f64::asinh),
    of_double!(&["acosh"], "The inverse hyperbolic cosine.", f64::acosh),
    of_double!(&["atanh"], "The inverse hyperbolic tangent.", f64::atanh, |x: f64| x.abs() <= 1.0),
    of_double!(&["log1p"], "The natural logarithm of 1 + x.", f64::ln_1p, |x| x > -1.0),
    of_double!(&["expm1"], "e to the power x, minus 1.", f64::exp_m1),
    of_double!(&["even"], "Rounds away from zero to an even number.", |x: f64| ((x.abs() / 2.0)
        .ceil()
        * 2.0)
        .copysign(x)),
    Function::new(
        &["round_even", "roundbankers", "bround"],
        "round_even(x[, places])",
        "Rounds, halves to an even digit.",
        |args| {
            round(
                args,
                |x, lost| off_half(x, lost).round_ties_even(),
                |x, unit| {
                    let away = divide_rounding(x, unit);
                    away - i128::from((x % unit).abs() * 2 == unit && away % 2 != 0) * x.signum()
                },
            )
        },
    ),
    Function::new(&["pmod"], "pmod(a, b)", "The remainder, with the sign of b.", |args| {
        let remainder = Expr::call("%", args.exprs.clone())?;
        Expr::call("%", [Expr::call("+", [remainder, args.get(1)])?, args.get(1)])
            .map(Binding::Rewrite)
    }),
    Function::new(
        &["width_bucket"],
        "width_bucket(x, low, high, n)",
        "Which of n equal buckets x is in: 0 if below them, n + 1 if above.",
        |args| {
            args.expect(4, &[DOUBLE, DOUBLE, DOUBLE, DataType::Int64])?;
            crate::kernel::by_row(DataType::Int64, |row, out| {
                let ([x, low, high], count) =
                    ([0, 1, 2].map(|arg| row.get::<f64>(arg)), row.get::<i64>(3) as f64);
                let bucket = (count * (x - low) / (high - low)).floor() + 1.0;
                row.push_or_fail(
                    out,
                    (count > 0.0 && low != high && !bucket.is_nan())
                        .then(|| bucket.clamp(0.0, count + 1.0) as i64),
                )
            })
        },
    ),
    Function::new(
        &["digest_quantile"],
        "digest_quantile(digest, fraction)",
        "A quantile of a stored t-digest. approx_quantile ends with it.",
        |args| {
            args.expect(2, &[DataType::Binary, DOUBLE])?;
            crate::kernel::by_row(DOUBLE, |row, out| {
                match cupful_tdigest::Summary::load(row.bytes(0)) {
                    Some(digest) => out.push_option(digest.quantile(row.get(1))),
                    None => row.fail(out),
                }
            })
        },
    ),
    Function::new(&["random", "rand"], "random()", "A random number from 0 up to 1.", |args| {
        args.count(0, 0)?;
        let mut word = random_words();
        kernel(DOUBLE, move |call| {
            let next = |_| (word() >> 11) as f64 / (1u64 << 53) as f64;
            call.array(Buffer::collect(call.pool, (0..call.rows).map(next))?)
        })
    }),
];

fn classify(args: &mut Args<'_>, test: fn(f64) -> bool) -> Result<Binding> {
    args.expect(1, &[DOUBLE])?;
    kernel(DataType::Boolean, move |call| call.map(|x| u8::from(test(x))))
}

pub(super) fn random_words() -> impl FnMut() -> u64 {
    let mut counter = RandomState::new().hash_one(0);
    move || {
        counter = counter.wrapping_add(0x9e37_79b9_7f4a_7c15);
        mix(mix(counter))
    }
}

fn round_whole(
    args: &mut Args<'_>,
    float: impl Fn(f64) -> f64 + Copy + Send + 'static,
    exact: fn(i128, i128) -> i128,
) -> Result<Binding> {
    // Bound again, it has the places that `round` added.
    args.count(1, 1 + usize::from(args.result.is_some()))?;
    if args.type_of(0).is_integer() {
        return args.get(0).cast(DOUBLE).map(Binding::Rewrite);
    }
    round(args, move |x, _| float(x), exact)
}

/// The double written 0.35 is a little less, yet ten times it is exactly 3.5. If scaling has put a value
/// on a half, this gives the whole on the side that `lost` shows it came from.
#[inline(always)]
fn off_half(scaled: f64, lost: f64) -> f64 {
    let is_false_tie = ((scaled - scaled.trunc()).abs() == 0.5) & (lost != 0.0);
    if is_false_tie { (scaled + 0.5f64.copysign(lost)).copysign(scaled) } else { scaled }
}

/// `float` is given a scaled value, and a number with the sign of what scaling it lost.
/// `exact` divides by a power of ten, rounding as `float` does.
fn round(
    args: &mut Args<'_>,
    float: impl Fn(f64, f64) -> f64 + Copy + Send + 'static,
    exact: fn(i128, i128) -> i128,
) -> Result<Binding> {
    if args.len() == 1 {
        args.exprs.push(Expr::literal(0));
    }
    args.count(2, 2)?;
    args.coerce(1, DataType::Int32)?;
    let finite_or =
        |rounded: f64, otherwise: f64| if rounded.is_finite() { rounded } else { otherwise };
    let to_fraction = move |x: f64, parts: f64| {
        let scaled = x * parts;
        finite_or(float(scaled, x.mul_add(parts, -scaled)) / parts, x)
    };
    let to_places = move |x: f64, places: i32| match 10f64.powi(places.saturating_abs()) {
        parts if places >= 0 => to_fraction(x, parts),
        unit => {
            let scaled = x / unit;
            finite_or(
                float(scaled, scaled.mul_add(-unit, x)) * unit,
                if x.is_finite() { 0.0 } else { x },
            )
        }
    };
    let input = args.type_of(0);
    match input {
        DataType::Float32 => {
            return kernel(input, move |call| {
                call.zip(|x: f32, places| to_places(x.into(), places) as f32)
            });
        }
        _ if input.is_integer() || input.is_decimal() => {}
        _ => {
            args.coerce(0, DOUBLE)?;
            return match args.get(1).folded().as_literal().and_then(Value::stored) {
                Some(0) => kernel(DOUBLE, move |call| call.zip(|x: f64, _: i32| float(x, 0.0))),
                Some(places @ 1..) => {
                    let parts = 10f64.powi(places as i32);
                    kernel(DOUBLE, move |call| call.zip(|x: f64, _: i32| to_fraction(x, parts)))
                }
                _ => kernel(DOUBLE, move |call| call.zip(to_places)),
            };
        }
    }
    round_exact(args, input, exact)
}

fn round_exact(
    args: &mut Args<'_>,
    input: DataType,
    exact: fn(i128, i128) -> i128,
) -> Result<Binding> {
    let places = args.constant(1)?.stored().unwrap_or(0).clamp(-38, input.scale().into()) as i32;
    let result = match input {
        DataType::Decimal { precision, .. } => {
            DataType::Decimal { precision, scale: places.max(0) as u8 }
        }
        _ => input,
    };
    let (unit, padding) = (
        10i128.checked_pow((i32::from(input.scale()) - places) as u32),
        10i128.pow(places.min(0).unsigned_abs()),
    );
    let (least, most) = stored_range(result);
    with_integer!(input, T => kernel(result, move |call| call.try_zip(|x: T, _: i32| {
        let (rounded, overflow) = unit.map_or(0, |unit| exact(x.to_i128(), unit)).overflowing_mul(padding);
        (T::from_i128(rounded), overflow | (rounded < least) | (rounded > most))
    })), _ => Err(args.mismatch()))
}
