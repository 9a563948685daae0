//! Dates to and from text, by a pattern in DuckDB's or Java's spelling.

use cupful_column::calendar::{Civil, MICROS_PER_DAY, days_since_monday};
use cupful_column::pattern::DatePattern;
use cupful_column::{Allotment, Array, Buffer, Bytes, DataType, Error, Result, Value, View};

use super::dates::coerce_moment;
use crate::kernel::{by_row, kernel};
use crate::signature::{Args, Binding};
use crate::{Expr, Function};

const TEXT: DataType = DataType::Text;
const DAYS: &str = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday";
const MONTHS: &str =
    "January February March April May June July August September October November December";

pub const FUNCTIONS: &[Function] = &[
    Function::new(
        &["strftime"],
        "strftime(timestamp, '%Y-%m-%d')",
        "As text. %f is microseconds, %g milliseconds and %n nanoseconds.",
        |args| {
            args.count(2, 2)?;
            if args.type_of(0) == TEXT && args.type_of(1) != TEXT {
                args.exprs.swap(0, 1);
            }
            let pattern = DatePattern::new(&args.constant_text(1)?, false)?;
            coerce_moment(args, 0)?;
            write(pattern)
        },
    ),
    Function::new(
        &["strptime"],
        "strptime(text, '%d/%m/%Y')",
        "The timestamp that a text spells.",
        |args| parse(args, false),
    ),
    Function::new(
        &["try_strptime"],
        "try_strptime(text, '%d/%m/%Y')",
        "The same, or null if the text does not fit.",
        |args| parse(args, true),
    ),
    Function::new(
        &["date_format"],
        "date_format(timestamp, 'yyyy-MM-dd')",
        "As text, by a Java pattern as in Spark.",
        |args| {
            args.count(2, 2)?;
            let moment = if args.type_of(0) == TEXT {
                args.get(0).cast(DataType::TIMESTAMP)?
            } else {
                args.get(0)
            };
            Expr::call("strftime", [moment, from_java(args)?]).map(Binding::Rewrite)
        },
    ),
    Function::new(
        &["to_date"],
        "to_date(text[, 'dd/MM/yyyy'])",
        "The date that a text spells, by a Java pattern.",
        |args| parse_java(args)?.cast(DataType::Date).map(Binding::Rewrite),
    ),
    Function::new(&["date"], "date(a)", "The same as a::DATE.", |args| {
        args.count(1, 1)?;
        args.get(0).convert(DataType::Date, false).map(Binding::Rewrite)
    }),
    Function::new(&["dayname"], "dayname(date)", "The English name of the day.", |args| {
        name(args, DAYS, |days| days_since_monday(days) as usize)
    }),
    Function::new(&["monthname"], "monthname(date)", "The English name of the month.", |args| {
        name(args, MONTHS, |days| Civil::from_days(days).month as usize - 1)
    }),
];

/// Most patterns give few different texts, so the recent ones are kept.
fn write(pattern: DatePattern) -> Result<Binding> {
    #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C)]
    struct Known {
        grains: i64,
        /// Zero if the slot is empty.
        len: u8,
        text: [u8; 23],
    }
    const SLOTS: usize = 4096;
    let (grain, mut kept) = (pattern.grain_micros(), None::<(Buffer<Known>, Allotment)>);
    kernel(TEXT, move |call| {
        let (slots, mut text) = (call.rows.next_power_of_two().min(SLOTS), String::new());
        if kept.as_ref().is_none_or(|(known, _)| known.len() < slots)
            && let Some(allotment) = call.caches.take(slots * size_of::<Known>())
        {
            kept = Some((Buffer::zeroed(call.pool, slots)?, allotment));
        }
        let mut few = [bytemuck::Zeroable::zeroed(); 64];
        let known: &mut [Known] = kept.as_mut().map_or(&mut few, |(known, _)| known);
        let mask = known.len() - 1;
        call.by_row(true, |row, out| {
            let grains = row.get::<i64>(0).div_euclid(grain);
            let slot = &mut known[grains as usize & mask];
            if slot.len > 0 && slot.grains == grains {
                return out.push_bytes(&slot.text[..slot.len.into()]);
            }
            text.clear();
            let Some(()) = pattern.write(row.get(0), &mut text) else { return row.fail(out) };
            if let Some(room) = slot.text.get_mut(..text.len()) {
                room.copy_from_slice(text.as_bytes());
                (slot.grains, slot.len) = (grains, text.len() as u8);
            }
            out.push_bytes(text.as_bytes())
        })
    })
}

/// The one of `names` that each day picks. All are short enough to sit in their views.
fn name(
    args: &mut Args<'_>,
    names: &str,
    pick: impl Fn(i64) -> usize + Send + 'static,
) -> Result<Binding> {
    args.count(1, 1)?;
    coerce_moment(args, 0)?;
    let names = Vec::from_iter(names.split(' ').map(|name| View::new(name.as_bytes(), 0)));
    kernel(TEXT, move |call| {
        let (views, validity) =
            call.map_rows(|row| names[pick(row.get::<i64>(0).div_euclid(MICROS_PER_DAY))])?;
        Ok(Array::from_views(TEXT, views, validity, Bytes::default()))
    })
}

fn parse(args: &mut Args<'_>, lenient: bool) -> Result<Binding> {
    args.expect(2, &[TEXT, TEXT])?;
    let written = args.constant_text(1)?;
    let pattern = DatePattern::new(&written, true)?;
    by_row(
        if pattern.has_offset() { DataType::TIMESTAMP_TZ } else { DataType::TIMESTAMP },
        move |row, out| match pattern.read(row.text(0)) {
            None if !lenient => Err(Error::data(format!(
                "\"{:.100}\" does not fit the pattern '{written}'",
                row.text(0)
            ))
            .with_help("try_strptime gives NULL for such values")),
            micros => out.push_option(micros),
        },
    )
}

/// A text read as a timestamp, by the Java pattern that follows it if there is one.
pub(super) fn parse_java(args: &mut Args<'_>) -> Result<Expr> {
    args.count(1, 2)?;
    if args.len() == 1 {
        args.get(0).cast(DataType::TIMESTAMP)
    } else {
        Expr::call("strptime", [args.get(0), from_java(args)?])
    }
}

fn from_java(args: &mut Args<'_>) -> Result<Expr> {
    let (java, mut out, mut is_quoted) = (args.constant_text(1)?, String::new(), false);
    let characters: Vec<_> = java.chars().collect();
    for run in characters.chunk_by(|left, right| left == right) {
        out.push_str(&match (run[0], run.len()) {
            ('\'', count) => {
                is_quoted ^= count % 2 == 1;
                "'".repeat(count / 2)
            }
            (letter, count) if letter.is_ascii_alphabetic() && !is_quoted => {
                java_field(letter, count)
                    .ok_or_else(|| {
                        Error::unsupported(format_args!(
                            "{} in the date pattern '{java}'",
                            String::from_iter(run)
                        ))
                        .with_help(
                            "years are yyyy, months MM and days dd; other text goes in quotes",
                        )
                    })?
                    .into()
            }
            _ => String::from_iter(run).replace('%', "%%"),
        });
    }
    Ok(Expr::literal(Value::Text(out)))
}

fn java_field(letter: char, count: usize) -> Option<&'static str> {
    let by_count: &[_] = match letter {
        'y' | 'u' => &["%Y", "%y", "%Y", "%Y"],
        'M' | 'L' => &["%-m", "%m", "%b", "%B"],
        'Q' | 'q' => &["%q"],
        'd' => &["%-d", "%d"],
        'D' => &["%-j", "", "%j"],
        'E' => &["%a", "%a", "%a", "%A"],
        'H' => &["%-H", "%H"],
        'h' => &["%-I", "%I"],
        'm' => &["%-M", "%M"],
        's' => &["%-S", "%S"],
        'S' => &["", "", "%g", "", "", "%f", "", "", "%n"],
        'a' => &["%p"],
        'X' | 'x' | 'Z' => &["%z", "%z", "%:z"],
        _ => &[],
    };
    by_count.get(count - 1).copied().filter(|field| !field.is_empty())
}
