//! Holds every operator, and random plans of them, to the reference in `model`.
//!
//! The cases are the same on every run. For more, set `PROPTEST_CASES` and `PROPTEST_RNG_SEED`.

use std::cell::Cell as Counter;
use std::path::Path;

use cupful::{Tuning, Value};
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

use crate::model::aggregates::{Usage, grouped};
use crate::model::joins::joined;
use crate::model::windows::windowed;
use crate::model::{Cell, Dice, Key, Row, Table, compare};

fn tuning() -> impl Strategy<Value = Tuning> {
    let spilling = (
        1..40usize,
        prop::sample::select(vec![64, 256, 4096]),
        prop::sample::select(vec![2, 4, 16]),
        200..4000usize,
        any::<bool>(),
    );
    let spilling =
        spilling.prop_map(|(batch_rows, page_bytes, max_fan_out, max_hold_bytes, collides)| {
            Tuning {
                batch_rows,
                page_bytes,
                max_fan_out,
                max_hold_bytes,
                hash_mask: if collides && batch_rows % 2 == 0 { 0 } else { u64::MAX },
                ..Tuning::tiny()
            }
        });
    prop_oneof![1 => Just(Tuning::default()), 1 => Just(Tuning { max_hold_bytes: usize::MAX, ..Tuning::tiny() }), 5 => spilling]
}

fn cell(value: Value) -> Cell {
    match value {
        Value::Null => Cell::Null,
        Value::Integer(value) => Cell::Integer(value),
        Value::Float(value) => Cell::Float(value),
        Value::Text(text) => Cell::Text(text),
        other => panic!("the model has no {other:?}"),
    }
}

/// Sorts with floats rounded, so that an error in their last digits cannot reorder the rows.
fn normalise(rows: &mut [Row]) {
    let rounded = |row: &Row| {
        row.iter()
            .map(|cell| {
                if let Cell::Float(value) = cell {
                    Cell::Float(((value + 1.234e-4) as f32).into())
                } else {
                    cell.clone()
                }
            })
            .collect()
    };
    let keys: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(Key::ascending).collect();
    rows.sort_by(|left, right| compare(&keys, &rounded(left), &rounded(right)));
}

pub fn check(make: impl Fn(&mut Dice, &Path) -> Table) {
    check_tuned(tuning(), make)
}

fn check_tuned(tuning: impl Strategy<Value = Tuning>, make: impl Fn(&mut Dice, &Path) -> Table) {
    let config = config();
    let (cases, spilled) = (config.cases, Counter::new(0));
    let outcome = TestRunner::new(config).run(
        &(any::<u64>(), tuning, 1..5usize, prop::option::weighted(0.3, 1..6usize)),
        |(seed, tuning, threads, partitions)| {
            let folder = tempfile::tempdir()?;
            let session = match partitions {
                Some(count) => crate::cluster::session(tuning, threads, count, folder.path()),
                None => crate::session(tuning, threads),
            };
            let mut expected = make(&mut Dice(seed), folder.path());
            let failed = |error| TestCaseError::fail(format!("{error}\n{}", expected.sql));
            let query = session.sql(&format!("FROM {}", expected.sql)).map_err(failed)?;
            let mut found: Vec<Row> = query
                .rows()
                .map_err(failed)?
                .into_iter()
                .map(|row| row.into_iter().map(cell).collect())
                .collect();
            if !expected.is_ordered {
                normalise(&mut found);
                normalise(&mut expected.rows);
            }
            prop_assert_eq!(found.len(), expected.rows.len(), "{}", expected.sql);
            for (found, row) in found.iter().zip(&expected.rows) {
                prop_assert!(
                    found.iter().zip(row).all(|(left, right)| left.is_close_to(right)),
                    "found {:?}\nnot {:?}\n{}",
                    found,
                    row,
                    expected.sql
                );
            }
            prop_assert_eq!(session.used_bytes().0, 0);
            spilled.set(spilled.get() + u32::from(query.statistics().spilled_bytes > 0));
            Ok(())
        },
    );
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    assert!(spilled.get() > cases / 3, "only {} of {cases} cases spilled", spilled.get());
}

#[test]
fn sorts_are_stable_and_right() {
    check(|dice, folder| Table::random(dice, folder, 3000).sorted(dice));
}

#[test]
fn aggregates_match_the_reference() {
    check(|dice, folder| {
        let table = Table::random(dice, folder, 600);
        grouped(dice, table, Usage::Grouped)
    });
}

#[test]
fn joins_match_the_reference() {
    check(|dice, folder| {
        let (left, right) = (Table::random(dice, folder, 150), Table::random(dice, folder, 150));
        joined(dice, left, right)
    });
}

#[test]
fn joins_with_a_table_that_threads_build_together_match_the_reference() {
    let tuning = (4..9usize, prop::sample::select(vec![u64::MAX, 0xf00])).prop_map(
        |(batch_rows, hash_mask)| Tuning {
            batch_rows,
            hash_mask,
            max_hold_bytes: usize::MAX,
            ..Tuning::tiny()
        },
    );
    check_tuned(tuning, |dice, folder| {
        let (left, right) = (Table::random(dice, folder, 300), Table::random(dice, folder, 300));
        joined(dice, left, right)
    });
}

#[test]
fn windows_match_the_reference() {
    check(|dice, folder| {
        let table = Table::random(dice, folder, 200);
        windowed(dice, table, true)
    });
}

#[test]
fn asof_joins_match_the_reference() {
    check(crate::model::asof::asof_joined);
}

fn random_plan(dice: &mut Dice, folder: &Path, depth: usize) -> Table {
    let Some(below) = depth.checked_sub(1) else { return Table::random(dice, folder, 80) };
    let input = random_plan(dice, folder, below);
    match dice.below(7) {
        _ if input.rows.len() > 300 => grouped(dice, input, Usage::Exact),
        0 => input.filtered(dice),
        1 => input.sorted(dice),
        2 => input.repeated(dice),
        3 => grouped(dice, input, Usage::Exact),
        4 => windowed(dice, input, false),
        _ => {
            let other = random_plan(dice, folder, below.min(1));
            joined(dice, input, other)
        }
    }
}

#[test]
fn whole_plans_match_the_reference() {
    check(|dice, folder| random_plan(dice, folder, 4));
}

/// Seeded, unless the environment gives another seed.
pub fn config() -> ProptestConfig {
    let mut config = ProptestConfig {
        failure_persistence: None,
        max_shrink_iters: 0,
        ..ProptestConfig::default()
    };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    config
}
