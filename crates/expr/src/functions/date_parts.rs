//! Taking dates apart: extracting, truncating, and counting boundaries.

use cupful_column::Buffer;
use cupful_column::calendar::{
    Civil, MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND, add_interval,
    days_since_monday,
};
use cupful_column::simd::{collect, vectorized};
use cupful_column::{Array, DataType, Error, Interval, Result, parse};

use super::dates::coerce_moment;
use crate::kernel::{Call, kernel};
use crate::number::flagged;
use crate::signature::{Args, Binding};
use crate::{Expr, Function};

const BIGINT: DataType = DataType::Int64;
/// 2000-01-03, a Monday, from which buckets are counted.
const BUCKET_ORIGIN_DAYS: i64 = 10_959;

macro_rules! of_day {
    ($names:expr, $summary:literal, $part:expr $(, $of_interval:expr)?) => {
        Function::new($names, "f(date)", $summary, |args| of_day(args, $part, None$(.or(Some($of_interval as fn(Interval) -> i64)))?))
    };
}

pub const FUNCTIONS: &[Function] = &[
    of_day!(&["year"], "The year.", |days| Civil::from_days(days).year, |span| (span.months / 12)
        .into()),
    of_day!(&["quarter"], "The quarter, 1 to 4.", |days| Civil::from_days(days)
        .month
        .div_ceil(3)
        .into()),
    of_day!(
        &["month"],
        "The month, 1 to 12.",
        |days| Civil::from_days(days).month.into(),
        |span| (span.months % 12).into()
    ),
    of_day!(
        &["day", "dayofmonth"],
        "The day of the month.",
        |days| Civil::from_days(days).day.into(),
        |span| span.days.into()
    ),
    of_day!(&["dayofweek", "weekday", "dow"], "0 for Sunday to 6 for Saturday.", |days| {
        days_since_monday(days + 1)
    }),
    of_day!(&["isodow"], "1 for Monday to 7 for Sunday.", |days| days_since_monday(days) + 1),
    of_day!(&["dayofyear", "doy"], "The day of the year, from 1.", |days| days_into_year(days) + 1),
    of_day!(&["week", "weekofyear"], "The ISO week.", |days| days_into_year(thursday(days)) / 7
        + 1),
    of_day!(&["isoyear"], "The year that the ISO week belongs to.", |days| Civil::from_days(
        thursday(days)
    )
    .year),
    of_day!(&["yearweek"], "The ISO year and week, as 202401.", |days| Civil::from_days(thursday(
        days
    ))
    .year
        * 100
        + days_into_year(thursday(days)) / 7
        + 1),
    of_day!(&["decade"], "The year divided by ten.", |days| Civil::from_days(days).year / 10),
    of_day!(&["century"], "The century: 21 from the year 2001.", |days| (Civil::from_days(days)
        .year
        + 99)
        / 100),
    of_day!(&["millennium"], "The millennium: 3 from the year 2001.", |days| (Civil::from_days(
        days
    )
    .year
        + 999)
        / 1000),
    Function::new(&["hour"], "f(time)", "The hour.", |args| {
        of_clock(args, |micros| micros / MICROS_PER_HOUR)
    }),
    Function::new(&["minute"], "f(time)", "The minute.", |args| {
        of_clock(args, |micros| micros / MICROS_PER_MINUTE % 60)
    }),
    Function::new(&["second"], "f(time)", "The whole seconds.", |args| {
        of_clock(args, |micros| micros / MICROS_PER_SECOND % 60)
    }),
    Function::new(&["millisecond"], "f(time)", "Milliseconds into the minute.", |args| {
        of_clock(args, |micros| micros % MICROS_PER_MINUTE / 1000)
    }),
    Function::new(&["microsecond"], "f(time)", "Microseconds into the minute.", |args| {
        of_clock(args, |micros| micros % MICROS_PER_MINUTE)
    }),
    Function::new(
        &["date_part", "datepart"],
        "date_part('part', date)",
        "Any part above, or epoch; also extract(part FROM date).",
        |args| {
            args.count(2, 2)?;
            let part = args.constant_text(0)?.to_ascii_lowercase();
            let known = |name: &str| {
                name == "epoch"
                    || FUNCTIONS.iter().any(|function| {
                        function.usage.starts_with("f(") && function.names.contains(&name)
                    })
            };
            let name = [&part[..], part.trim_end_matches('s')].into_iter().find(|name| known(name));
            Expr::call(name.ok_or_else(|| unknown_part(&part))?, [args.get(1)])
                .map(Binding::Rewrite)
        },
    ),
    Function::new(
        &["date_trunc", "datetrunc"],
        "date_trunc('part', date)",
        "The start of the year, month, week, day, hour...",
        |args| {
            args.count(2, 2)?;
            let (unit, result) = (unit(args)?, coerce_moment(args, 1)?);
            kernel(result, move |call| floor_to(call, unit))
        },
    ),
    Function::new(
        &["time_bucket"],
        "time_bucket(interval, date)",
        "The start of the bucket of this width, counted from 2000-01-03, or 2000-01-01 for months.",
        |args| {
            args.count(2, 2)?;
            if args.type_of(1) == DataType::Date {
                let bucket = Expr::call(
                    "time_bucket",
                    [args.get(0), args.get(1).cast(DataType::TIMESTAMP)?],
                )?;
                return bucket.cast(DataType::Date).map(Binding::Rewrite);
            }
            args.coerce(0, DataType::Interval)?;
            match args.constant(0)? {
                cupful_column::Value::Interval(width)
                    if width.total_micros() > 0
                        && (width.months == 0 || (width.days, width.micros) == (0, 0)) =>
                {
                    kernel(coerce_moment(args, 1)?, move |call| floor_to(call, width))
                }
                _ => Err(Error::query(
                    "a bucket must be a positive number of months, or of days and less",
                )),
            }
        },
    ),
    Function::new(
        &["date_diff", "datediff"],
        "date_diff('part', start, end)",
        "The number of such boundaries crossed. As in Spark, datediff(end, start) counts days.",
        |args| {
            if args.len() == 2 {
                return Expr::call(
                    "-",
                    [args.get(0).cast(DataType::Date)?, args.get(1).cast(DataType::Date)?],
                )
                .map(Binding::Rewrite);
            }
            let unit = unit_and_pair(args)?;
            let length = unit.total_micros() as i64;
            match unit.months {
                0 if unit.days == 7 => kernel(BIGINT, |call| {
                    call.zip(|start: i64, end: i64| {
                        (end.div_euclid(MICROS_PER_DAY) - start.div_euclid(MICROS_PER_DAY)) / 7
                    })
                }),
                0 => kernel(BIGINT, move |call| {
                    call.try_zip(|start: i64, end: i64| {
                        end.div_euclid(length).overflowing_sub(start.div_euclid(length))
                    })
                }),
                months => kernel(BIGINT, move |call| {
                    call.zip(|start: i64, end: i64| {
                        month_number(end).div_euclid(months.into())
                            - month_number(start).div_euclid(months.into())
                    })
                }),
            }
        },
    ),
    Function::new(
        &["date_sub", "datesub", "timestampdiff"],
        "date_sub('part', start, end)",
        "The number of whole such units elapsed; also DATEDIFF(DAY, start, end). As in Spark, date_sub(date, n) goes back n days.",
        |args| {
            if args.len() == 2 {
                return Expr::call("-", [args.get(0).cast(DataType::Date)?, args.get(1)])
                    .map(Binding::Rewrite);
            }
            let unit = unit_and_pair(args)?;
            let length = unit.total_micros() as i64;
            match unit.months {
                0 => kernel(BIGINT, move |call| {
                    call.try_zip(|start: i64, end: i64| {
                        flagged(end.checked_sub(start).map(|span| span / length))
                    })
                }),
                months => kernel(BIGINT, move |call| {
                    call.zip(|start, end| whole_months(start, end) / i64::from(months))
                }),
            }
        },
    ),
];

fn unknown_part(part: &str) -> Error {
    Error::query(format!("'{part}' is not a part of a date"))
        .with_help("use year, quarter, month, week, day, hour, minute or second")
}

fn unit(args: &mut Args<'_>) -> Result<Interval> {
    let name = args.constant_text(0)?;
    parse::interval_unit(&name).ok_or_else(|| unknown_part(&name))
}

fn unit_and_pair(args: &mut Args<'_>) -> Result<Interval> {
    args.count(3, 3)?;
    if (args.type_of(1), args.type_of(2)) != (DataType::Time, DataType::Time) {
        coerce_moment(args, 1)?;
        coerce_moment(args, 2)?;
    }
    unit(args)
}

fn days_into_year(days: i64) -> i64 {
    days - Civil { month: 1, day: 1, ..Civil::from_days(days) }.days()
}

/// An ISO week belongs to the year of its Thursday.
fn thursday(days: i64) -> i64 {
    days - days_since_monday(days) + 3
}

fn month_number(micros: i64) -> i64 {
    let civil = Civil::from_days(micros.div_euclid(MICROS_PER_DAY));
    civil.year * 12 + i64::from(civil.month) - 1
}

fn whole_months(start: i64, end: i64) -> i64 {
    if end < start {
        return -whole_months(end, start);
    }
    let months = month_number(end) - month_number(start);
    months
        - i64::from(
            add_interval(start, Interval { months: months as i32, days: 0, micros: 0 })
                .is_none_or(|reached| reached > end),
        )
}

fn of_day(
    args: &mut Args<'_>,
    part: impl Fn(i64) -> i64 + Send + 'static,
    of_interval: Option<fn(Interval) -> i64>,
) -> Result<Binding> {
    args.count(1, 1)?;
    match (args.type_of(0), of_interval) {
        (DataType::Interval, Some(part)) => kernel(BIGINT, move |call| call.map(part)),
        (DataType::Date, _) => kernel(BIGINT, move |call| call.map(|day: i32| part(day.into()))),
        _ => coerce_moment(args, 0).and_then(|_| {
            kernel(BIGINT, move |call| {
                let days = call.map(|micros: i64| micros.div_euclid(MICROS_PER_DAY))?;
                let days = days.values::<i64>().iter().map(|&day| day as i32);
                by_day(call, &collect(call.pool, days)?, &part)
            })
        }),
    }
}

/// A batch usually spans fewer days than it has rows, and then the calendar is consulted once for each.
fn by_day(call: &Call<'_>, days: &[i32], part: &dyn Fn(i64) -> i64) -> Result<Array> {
    let (least, most) = vectorized(
        #[inline(always)]
        || {
            days.iter()
                .fold((i32::MAX, i32::MIN), |(least, most), &day| (least.min(day), most.max(day)))
        },
    );
    if most.abs_diff(least) as usize >= days.len() {
        return call.array(Buffer::collect(call.pool, days.iter().map(|&day| part(day.into())))?);
    }
    let offsets = 0..most.abs_diff(least) + 1;
    let known = Buffer::collect(
        call.pool,
        offsets.map(|offset| part(i64::from(least) + i64::from(offset))),
    )?;
    call.array(collect(call.pool, days.iter().map(|&day| known[(day - least) as usize]))?)
}

fn of_clock(args: &mut Args<'_>, part: impl Fn(i64) -> i64 + Send + 'static) -> Result<Binding> {
    args.count(1, 1)?;
    match args.type_of(0) {
        DataType::Interval => {
            kernel(BIGINT, move |call| call.map(|span: Interval| part(span.micros)))
        }
        DataType::Time => kernel(BIGINT, move |call| call.map(&part)),
        _ => coerce_moment(args, 0).and_then(|_| {
            kernel(BIGINT, move |call| {
                call.map(|micros: i64| part(micros.rem_euclid(MICROS_PER_DAY)))
            })
        }),
    }
}

/// Rounds the last argument down to a multiple of `width`.
fn floor_to(call: &Call<'_>, width: Interval) -> Result<Array> {
    #[inline(always)]
    fn floor(micros: i64, length: i64) -> (i64, bool) {
        micros.overflowing_sub(
            micros.wrapping_sub(BUCKET_ORIGIN_DAYS * MICROS_PER_DAY).rem_euclid(length),
        )
    }
    const WEEK: i64 = 7 * MICROS_PER_DAY;
    // The common widths are spelled out, since dividing by a constant is several times as fast.
    match (i64::from(width.months), width.total_micros().min(i64::MAX.into()) as i64) {
        (0, MICROS_PER_HOUR) => call.try_map(|micros| floor(micros, MICROS_PER_HOUR)),
        (0, MICROS_PER_DAY) => call.try_map(|micros| floor(micros, MICROS_PER_DAY)),
        (0, WEEK) => call.try_map(|micros| floor(micros, WEEK)),
        (0, length) => call.try_map(|micros| floor(micros, length)),
        (months, _) => call.try_map(|micros: i64| {
            let number = month_number(micros);
            let first = number - (number - 2000 * 12).rem_euclid(months);
            Civil { year: first.div_euclid(12), month: first.rem_euclid(12) as u32 + 1, day: 1 }
                .days()
                .overflowing_mul(MICROS_PER_DAY)
        }),
    }
}
