//! Between instants and the wall clocks of named time zones.

use cupful_column::calendar::MICROS_PER_SECOND;
use cupful_column::{DataType, Error, Result};
use jiff::Timestamp;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone, TimeZoneDatabase};

use super::dates::coerce_moment;
use crate::kernel::by_row;
use crate::signature::{Args, Binding};
use crate::{Expr, Function, near_miss};

pub const FUNCTIONS: &[Function] = &[
    Function::new(
        &["timezone"],
        "timezone('Europe/Paris', timestamp)",
        "An instant as that zone's clocks showed it, or such a reading as an instant; also AT TIME ZONE. A reading that occurs twice is the later.",
        |args| {
            args.count(2, 2)?;
            args.coerce(0, DataType::Text)?;
            let is_instant = coerce_moment(args, 1)? == DataType::TIMESTAMP_TZ;
            let mut known = args.exprs[0]
                .as_literal()
                .and_then(|name| name.as_str())
                .map(find_zone)
                .transpose()?;
            by_row(
                if is_instant { DataType::TIMESTAMP } else { DataType::TIMESTAMP_TZ },
                move |row, out| {
                    let is_named = |zone: &TimeZone| {
                        zone.iana_name()
                            .is_some_and(|name| name.as_bytes().eq_ignore_ascii_case(row.bytes(0)))
                    };
                    let zone = match &mut known {
                        Some(zone) if is_named(zone) => zone,
                        other => other.insert(find_zone(row.text(0))?),
                    };
                    row.push_or_fail(out, shift(zone, row.get(1), is_instant))
                },
            )
        },
    ),
    Function::new(
        &["from_utc_timestamp"],
        "from_utc_timestamp(timestamp, zone)",
        "A reading in UTC as one in the zone.",
        |args| between(args, 0, [None, Some(1)]),
    ),
    Function::new(
        &["to_utc_timestamp"],
        "to_utc_timestamp(timestamp, zone)",
        "A reading in the zone as one in UTC.",
        |args| between(args, 0, [Some(1), None]),
    ),
    Function::new(
        &["convert_timezone"],
        "convert_timezone(from, to, timestamp)",
        "A reading in one zone as one in another.",
        |args| between(args, 2, [Some(0), Some(1)]),
    ),
];

/// `zones` has the arguments that name the zones to convert from and to, where they are not UTC.
fn between(args: &mut Args<'_>, reading: usize, zones: [Option<usize>; 2]) -> Result<Binding> {
    args.require(args.len() == 1 + zones.iter().flatten().count())?;
    let [from, to] = zones.map(|zone| zone.map_or(Expr::literal("UTC"), |index| args.get(index)));
    let instant = Expr::call("timezone", [from, args.get(reading).cast(DataType::TIMESTAMP)?])?;
    Expr::call("timezone", [to, instant]).map(Binding::Rewrite)
}

fn find_zone(name: &str) -> Result<TimeZone> {
    let zones = TimeZoneDatabase::bundled();
    zones.get(name).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
        let names = Vec::from_iter(zones.available());
        let close = near_miss(name, names.iter().map(|name| name.as_str()));
        Error::data(format!("there is no time zone named '{name:.100}'"))
            .with_help(format!("zones are named like '{}'", close.unwrap_or("Europe/Paris")))
    })
}

fn shift(zone: &TimeZone, micros: i64, is_instant: bool) -> Option<i64> {
    // Rules are looked up for years of four digits. Earlier there were none, and later they repeat.
    const CYCLE_SECONDS: i64 = 146_097 * 86_400;
    let second = match micros.div_euclid(MICROS_PER_SECOND) {
        late if late > 2 * CYCLE_SECONDS => CYCLE_SECONDS + late % CYCLE_SECONDS,
        second => second.max(-CYCLE_SECONDS),
    };
    let moment = Timestamp::from_second(second).ok()?;
    let seconds = if is_instant {
        zone.to_offset(moment).seconds()
    } else {
        match zone.to_ambiguous_timestamp(Offset::UTC.to_datetime(moment)).offset() {
            // A reading that the clocks skipped counts as if they had not yet changed.
            AmbiguousOffset::Unambiguous { offset }
            | AmbiguousOffset::Gap { before: offset, .. }
            | AmbiguousOffset::Fold { after: offset, .. } => -offset.seconds(),
        }
    };
    micros.checked_add(i64::from(seconds) * MICROS_PER_SECOND)
}
