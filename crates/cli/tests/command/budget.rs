//! The peak RSS of the whole process, on the shapes of data that break other engines.
//!
//! Inputs are 3 times the budget, or `CUPFUL_SHAPE_SCALE` times, which also adds every pairing of
//! budget and threads. `CUPFUL_SHAPE` picks one shape.

use crate::{cupful, within};

/// With its text, a row of `t` is about so large.
const ROW_BYTES: u64 = 64;

/// Each shape is a name, a query over `n` rows, and its one row of answer.
fn shapes(n: u64) -> Vec<(&'static str, String, String)> {
    let (sum, wide, wider, long) = (n * (n - 1) / 2, n / 16, n / 64, n / 16_000);
    let joins: String = (1..=12)
        .map(|join| format!(" JOIN (SELECT i AS i{join}, i % 2 AS v{join} FROM t) ON i{join} = i"))
        .collect();
    let values = (1..=12).map(|join| format!("v{join}")).collect::<Vec<_>>().join(" + ");
    let columns = (0..500)
        .map(|column| format!("(i * 7919 + {column}) * 1000003 AS c{column}"))
        .collect::<Vec<_>>()
        .join(", ");
    let maxima = (0..500).map(|column| format!("max(c{column})")).collect::<Vec<_>>().join(" + ");
    let padded = format!("(SELECT i, 1 AS k, repeat('x', 1000) || i AS s FROM range({wide}) t(i))");
    let uneven = format!(
        "(SELECT i, CASE WHEN i % 10 = 0 THEN repeat('x', 1000000) ELSE 'y' END || i AS s FROM range({}) t(i))",
        long * 10
    );
    let shape = |name, sql: &str, answer: String| (name, sql.to_owned(), answer);
    vec![
        shape(
            "giant_group",
            "SELECT count(DISTINCT s), quantile_disc(i, 0), length(quantile_disc(s, 1)) > 0 FROM t GROUP BY i < 0",
            format!("{n},0,true"),
        ),
        shape(
            "unique_groups",
            "SELECT count(*), sum(most) FROM (SELECT s, max(i) AS most FROM t GROUP BY s)",
            format!("{n},{sum}"),
        ),
        shape(
            "sort",
            "SELECT count(*) FILTER (WHERE s < before) FROM (SELECT s, lag(s) OVER () AS before FROM (FROM t ORDER BY s))",
            "0".into(),
        ),
        shape(
            "hot_key_semi",
            &format!(
                "SELECT count(*), max(s) > '' FROM {padded} a SEMI JOIN {padded} b ON a.k = b.k AND a.s <> b.s"
            ),
            format!("{wide},true"),
        ),
        shape(
            "hot_key_anti",
            &format!(
                "SELECT count(*), min(length(s)) > 0 FROM {padded} a ANTI JOIN {padded} b ON a.k = b.k AND a.s < b.s"
            ),
            "1,true".into(),
        ),
        shape(
            "zipf_keys",
            &format!(
                "SELECT count(b.s), max(a.s) > '' FROM t a LEFT JOIN t b ON b.i = ({n} - 1) // (a.i + 1)"
            ),
            format!("{n},true"),
        ),
        shape(
            "null_keys",
            "SELECT count(a.s), count(b.s) FROM t a FULL JOIN t b ON nullif(a.i, a.i) = nullif(b.i, b.i)",
            format!("{n},{n}"),
        ),
        shape(
            "interval_join",
            "SELECT count(*), max(a.s) = max(b.s) FROM t a JOIN t b ON a.i >= b.i AND a.i < b.i + 2",
            format!("{},true", 2 * n - 1),
        ),
        shape(
            "whole_window",
            &format!(
                "SELECT max(total), max(middle), count(before) FROM (SELECT sum(i) OVER w AS total, median(i % 1) OVER w AS middle, lag(s) OVER w AS before FROM t WINDOW w AS (ORDER BY k, i ROWS BETWEEN {} PRECEDING AND {n} FOLLOWING))",
                n / 2
            ),
            format!("{sum},0.0,{}", n - 1),
        ),
        shape(
            "asof_many_keys",
            "SELECT count(b.s), sum(b.i) FROM t a ASOF JOIN t b ON a.s = b.s AND a.k >= b.k",
            format!("{n},{sum}"),
        ),
        shape(
            "asof_one_key",
            "SELECT count(b.s), sum(b.i) FROM t a ASOF JOIN t b ON a.i * 0 = b.i * 0 AND nearest(-a.i, -b.i)",
            format!("{n},{sum}"),
        ),
        shape(
            "asof_in_order",
            "SELECT count(b.s), max(a.i - b.i) FROM t a ASOF JOIN t b ON a.i > b.i",
            format!("{},1", n - 1),
        ),
        shape(
            "many_medians",
            "SELECT sum(middle::BIGINT) FROM (SELECT median(i) AS middle FROM t GROUP BY s)",
            format!("{sum}"),
        ),
        shape(
            "many_digests",
            "SELECT sum(middle::BIGINT) FROM (SELECT approx_quantile(i, 0.5) AS middle FROM t GROUP BY s)",
            format!("{sum}"),
        ),
        shape(
            "twelve_joins",
            &format!("SELECT sum({values}), count(s) FROM t{joins}"),
            format!("{},{n}", 6 * n),
        ),
        shape(
            "several_operators",
            "SELECT count(DISTINCT s), sum(nth) FROM (SELECT s, row_number() OVER (PARTITION BY s ORDER BY k) AS nth FROM (SELECT DISTINCT s, k FROM t) JOIN t USING (s, k) ORDER BY s)",
            format!("{n},{n}"),
        ),
        shape(
            "long_text",
            &format!(
                "SELECT count(*), max(length(most)) > 1000000 FROM (SELECT max(b.s) AS most FROM (FROM {uneven} ORDER BY s) a JOIN {uneven} b USING (s) GROUP BY a.i)"
            ),
            format!("{},true", long * 10),
        ),
        shape(
            "wide_rows",
            &format!(
                "SELECT count(*), {maxima} > 0 FROM (FROM (SELECT DISTINCT {columns} FROM range({wider}) t(i)) ORDER BY c7 % 1000)"
            ),
            format!("{wider},true"),
        ),
    ]
}

#[test]
fn every_shape_finishes_inside_the_budget() {
    let (scale, only) = (
        std::env::var("CUPFUL_SHAPE_SCALE").ok().map(|scale| scale.parse::<u64>().unwrap()),
        std::env::var("CUPFUL_SHAPE").ok(),
    );
    let settings = if scale.is_some() {
        &[(32, 1), (32, 2), (32, 32), (64, 1), (64, 2), (64, 32)][..]
    } else {
        &[(32, 2), (64, 32)]
    };
    for &(mebibytes, threads) in settings {
        let n = (u64::from(mebibytes) << 20) * scale.unwrap_or(3) / ROW_BYTES;
        let view = format!(
            "CREATE VIEW t AS SELECT i, i * 7919 % 1000003 AS k, i * 104729 % {n} || ' is text too long to be inline' AS s FROM range({n}) t(i)"
        );
        for (name, sql, answer) in
            shapes(n).into_iter().filter(|(name, ..)| only.as_ref().is_none_or(|only| only == name))
        {
            let (output, spilled) = within(
                mebibytes,
                cupful().args(["--threads", &threads.to_string(), "-c", &view, "-c", &sql]),
            );
            assert_eq!(
                (output.lines().last(), spilled),
                (Some(&answer[..]), true),
                "{name} in {mebibytes} MiB on {threads} threads"
            );
        }
    }
}

#[test]
fn wide_and_many_files_are_written_and_read_inside_the_budget() {
    let folder = tempfile::tempdir().unwrap();
    let run = |sql: &str| within(64, cupful().current_dir(&folder).args(["-c", sql])).0;
    let columns =
        (0..1000).map(|column| format!("i * {column} AS c{column}")).collect::<Vec<_>>().join(", ");
    run(&format!("COPY (SELECT {columns} FROM range(100000) t(i)) TO 'wide.parquet'"));
    let sums = (0..1000)
        .map(|column| format!("sum(c{column}) AS s{column}"))
        .collect::<Vec<_>>()
        .join(", ");
    let expected = (0..1000u64)
        .map(|column| (column * 4_999_950_000).to_string())
        .collect::<Vec<_>>()
        .join(",");
    assert_eq!(
        run(&format!("SELECT {sums} FROM 'wide.parquet'")).lines().last(),
        Some(&expected[..])
    );
    assert_eq!(run("COPY (SELECT i, i % 10000 AS k FROM range(1000000) t(i)) TO 'parts' (FORMAT parquet, PARTITION_BY (k))").lines().count(), 10_001);
    assert_eq!(
        run("SELECT count(DISTINCT k) AS parts, bool_and(k = i % 10000) AS placed FROM 'parts'"),
        "parts,placed\n10000,true\n"
    );
}

#[test]
fn a_huge_script_or_plan_is_refused_with_a_budget_that_would_do() {
    let doubling = |step: fn(usize) -> String| (1..60).map(step).collect::<String>();
    let folder = tempfile::tempdir().unwrap();
    for sql in [
        format!(
            "SELECT i AS a0{} FROM range(1) t(i)",
            doubling(|n| format!(", a{0} + a{0} AS a{n}", n - 1))
        ),
        format!(
            "CREATE VIEW v0 AS SELECT 1;{}",
            doubling(|n| format!("CREATE VIEW v{n} AS FROM v{0} UNION ALL FROM v{0};", n - 1))
        ),
        format!("SELECT {}i{} FROM range(1) t(i)", "nullif(".repeat(50), ", 1)".repeat(50)),
        format!("SELECT 0 IN ({}1)", "1, ".repeat(1_000_000)),
    ] {
        std::fs::write(folder.path().join("q.sql"), &sql).unwrap();
        let output = cupful()
            .current_dir(&folder)
            .args(["--memory", "32MiB", "-f", "q.sql"])
            .output()
            .unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(message.contains("MiB would do"), "{}: {message}", &sql[..50]);
    }
    let list = (0..10_000).map(|value| (value * 3).to_string()).collect::<Vec<_>>().join(", ");
    let sql = format!("SELECT count(*) AS n FROM range(100000) t(i) WHERE i IN ({list})");
    assert_eq!(within(32, cupful().args(["-c", &sql])).0, "n\n10000\n");
}

#[test]
fn what_many_expressions_keep_between_batches_is_capped() {
    let terms = (0..300)
        .map(|days| format!("strftime(d + {days}, '%A %d %B %Y') = 'Friday 07 January 2000'"));
    let sql = format!(
        "SELECT count(*) AS n FROM (SELECT DATE '1999-01-01' + (i % 2500)::INTEGER AS d FROM range(25000) t(i)) WHERE {}",
        Vec::from_iter(terms).join(" OR ")
    );
    assert_eq!(within(32, cupful().args(["-c", &sql])).0, "n\n3000\n");
}
