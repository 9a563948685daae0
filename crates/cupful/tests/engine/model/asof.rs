//! The reference for as-of joins: every right row is considered for every left row.

use std::path::Path;

use super::{Cell, Dice, Key, Kind, Row, Table, compare, order_sql};

/// The table in time order, or in that order but for its last row, or as it is.
fn arranged(mut table: Table, time: usize, how: usize) -> Table {
    let key = [Key::ascending(time)];
    if how == 0 {
        return table;
    }
    table.rows.sort_by(|left, right| compare(&key, left, right));
    let mut sql = format!("(FROM {} {})", table.sql, order_sql(&key));
    if how == 1 {
        sql = format!("FROM {sql} UNION ALL (FROM {sql} LIMIT 1)");
        table.rows.extend(table.rows.first().cloned());
    }
    Table::new(sql, table.kinds, table.rows, true)
}

pub fn asof_joined(dice: &mut Dice, folder: &Path) -> Table {
    let (time, order) =
        (dice.pick(&[0, 2]), dice.pick(&[[0, 0], [0, 0], [2, 2], [2, 2], [2, 1], [1, 2]]));
    let [left, right] = order.map(|how| arranged(Table::random(dice, folder, 400), time, how));
    let keys: Vec<_> = (0..3).filter(|&column| column != time && dice.one_in(2)).collect();
    let (direction, allows_exact, tolerance, is_left) = (
        dice.pick(&[-1, -1, 1, 0]),
        dice.one_in(2),
        dice.pick(&[None, None, Some(0), Some(3)]),
        dice.one_in(2),
    );
    let mut terms: Vec<_> = keys.iter().map(|key| format!("l.c{key} = r.c{key}")).collect();
    terms.push(match (direction, if allows_exact { "=" } else { "" }) {
        (0, "") => format!("nearest(l.c{time}, r.c{time}) AND l.c{time} <> r.c{time}"),
        (0, _) => format!("nearest(r.c{time}, l.c{time})"),
        (-1, equal) => format!("l.c{time} >{equal} r.c{time}"),
        (_, equal) => format!("r.c{time} >{equal} l.c{time}"),
    });
    terms.extend(tolerance.map(|limit| format!("within(l.c{time}, r.c{time}, {limit})")));
    let mut rows = Vec::new();
    for row in &left.rows {
        let distance = |other: &Row| match (&row[time], &other[time]) {
            (Cell::Integer(own), Cell::Integer(other)) => (own.abs_diff(*other), 0),
            (own, other) => (
                0,
                if own.order(other).is_eq() {
                    0
                } else {
                    (own.number() - other.number()).abs().min(f64::INFINITY).to_bits()
                },
            ),
        };
        let limit = tolerance.map(|limit| {
            if left.kinds[time] == Kind::Integer {
                (limit, 0)
            } else {
                (0, (limit as f64).to_bits())
            }
        });
        let is_usable = |other: &&Row| {
            keys.iter()
                .chain([&time])
                .all(|&column| !row[column].is_null() && !other[column].is_null())
                && keys.iter().all(|&key| row[key].order(&other[key]).is_eq())
        };
        let towards = |way: i32| {
            right.rows.iter().filter(is_usable).filter(move |other| {
                direction != -way
                    && [way, if allows_exact { 0 } else { way }]
                        .contains(&(other[time].order(&row[time]) as i32))
            })
        };
        // Of equals, `max_by` takes the last and `min_by` the first, as pandas does.
        let found = [
            towards(-1).max_by(|a, b| a[time].order(&b[time])),
            towards(1).min_by(|a, b| a[time].order(&b[time])),
        ];
        let best = found
            .into_iter()
            .flatten()
            .filter(|other| limit.is_none_or(|limit| distance(other) <= limit))
            .min_by_key(|other| distance(other));
        rows.extend(
            best.cloned()
                .or(is_left.then(|| vec![Cell::Null; right.kinds.len()]))
                .map(|other| [&row[..], &other].concat()),
        );
    }
    let sql = format!(
        "FROM {} l ASOF {} JOIN {} r ON {}",
        left.sql,
        if is_left { "LEFT" } else { "" },
        right.sql,
        terms.join(" AND ")
    );
    Table::new(sql, [left.kinds, right.kinds].concat(), rows, false)
}
