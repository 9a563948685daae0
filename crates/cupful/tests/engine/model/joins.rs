//! The reference for joins: every pair is compared.

use super::{Cell, Dice, Kind, Row, Table};

struct Condition {
    columns: [usize; 2],
    operator: &'static str,
    /// Written so that the engine can use it neither as a key nor as a range.
    is_opaque: bool,
}

impl Condition {
    fn sql(&self) -> String {
        let comparison = format!("l.c{} {} r.c{}", self.columns[0], self.operator, self.columns[1]);
        if self.is_opaque {
            format!("coalesce({comparison}, false)")
        } else {
            format!("({comparison})")
        }
    }

    fn holds(&self, left: &Row, right: &Row) -> bool {
        let (left, right) = (&left[self.columns[0]], &right[self.columns[1]]);
        match (self.operator, left.order(right)) {
            ("IS NOT DISTINCT FROM", order) => order.is_eq(),
            _ if left.is_null() || right.is_null() => false,
            (operator, order) => operator.contains(['<', '=', '>'][(order as i8 + 1) as usize]),
        }
    }
}

fn random_pair(dice: &mut Dice, left: &Table, right: &Table) -> Option<[usize; 2]> {
    let column = left.any_column(dice);
    Some([column, right.column_of(dice, |kind| kind == left.kinds[column])?])
}

pub fn joined(dice: &mut Dice, left: Table, right: Table) -> Table {
    let random_condition = |_| {
        let operator =
            dice.pick(&["=", "=", "=", "IS NOT DISTINCT FROM", "<", "<=", ">", ">=", "<>"]);
        Some(Condition {
            columns: random_pair(dice, &left, &right)?,
            operator,
            is_opaque: dice.one_in(8),
        })
    };
    let mut conditions: Vec<_> = (0..3).filter_map(random_condition).collect();
    conditions.truncate(dice.pick(&[0, 1, 1, 1, 2, 2, 2, 3]));
    // Those from this one on are alternatives, of which a pair must meet one.
    let required = if conditions.len() > 1 && dice.one_in(2) {
        dice.below(conditions.len() - 1)
    } else {
        conditions.len()
    };
    let (all, any) = conditions.split_at(required);
    let either = any.iter().map(Condition::sql).reduce(|left, right| format!("{left} OR {right}"));
    let last = format!("({})", either.unwrap_or("true".into()));
    let on = all.iter().map(Condition::sql).chain([last]).collect::<Vec<_>>().join(" AND ");
    let is_pair = |left: &Row, right: &Row| {
        let holds = |condition: &Condition| condition.holds(left, right);
        all.iter().all(holds) && (any.is_empty() || any.iter().any(holds))
    };
    let matches =
        |row: &Row| right.rows.iter().filter(|other| is_pair(row, other)).collect::<Vec<_>>();
    let kind = dice.pick(&["INNER", "LEFT", "RIGHT", "FULL", "SEMI", "ANTI", "EXISTS", "IN"]);
    let (mut kinds, mut rows, mut sql) = (
        left.kinds.clone(),
        Vec::new(),
        format!("FROM {} l {kind} JOIN {} r ON {on}", left.sql, right.sql),
    );
    let flag = |truth: Option<bool>| truth.map_or(Cell::Null, |truth| Cell::Integer(truth.into()));
    match (kind, random_pair(dice, &left, &right)) {
        ("SEMI" | "ANTI", _) => rows.extend(
            left.rows.iter().filter(|row| matches(row).is_empty() == (kind == "ANTI")).cloned(),
        ),
        ("IN", Some([value, item])) => {
            sql = format!(
                "SELECT *, (l.c{value} NOT IN (SELECT r.c{item} FROM {} r WHERE {on}))::BIGINT FROM {} l",
                right.sql, left.sql
            );
            kinds.push(Kind::Integer);
            for row in &left.rows {
                let tests: Vec<_> = matches(row)
                    .iter()
                    .map(|other| {
                        (!row[value].is_null() && !other[item].is_null())
                            .then(|| row[value].order(&other[item]).is_eq())
                    })
                    .collect();
                rows.push(
                    [
                        row.clone(),
                        vec![flag(if tests.contains(&Some(true)) {
                            Some(false)
                        } else {
                            (!tests.contains(&None)).then_some(true)
                        })],
                    ]
                    .concat(),
                );
            }
        }
        ("EXISTS" | "IN", _) => {
            sql = format!(
                "SELECT *, (EXISTS (SELECT 1 FROM {} r WHERE {on}))::BIGINT FROM {} l",
                right.sql, left.sql
            );
            kinds.push(Kind::Integer);
            rows.extend(
                left.rows
                    .iter()
                    .map(|row| [row.clone(), vec![flag(Some(!matches(row).is_empty()))]].concat()),
            );
        }
        _ => {
            kinds.extend(&right.kinds);
            let padding = [vec![Cell::Null; left.kinds.len()], vec![Cell::Null; right.kinds.len()]];
            for row in &left.rows {
                let mut others = matches(row);
                others.extend(
                    (others.is_empty() && matches!(kind, "LEFT" | "FULL")).then_some(&padding[1]),
                );
                rows.extend(others.into_iter().map(|other| [&row[..], other].concat()));
            }
            let is_unmatched = |other: &&Row| !left.rows.iter().any(|row| is_pair(row, other));
            rows.extend(
                right
                    .rows
                    .iter()
                    .filter(|_| matches!(kind, "RIGHT" | "FULL"))
                    .filter(is_unmatched)
                    .map(|other| [&padding[0][..], other].concat()),
            );
        }
    }
    Table::new(sql, kinds, rows, false)
}
