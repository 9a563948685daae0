//! Where the order or size of the data allows a shortcut, the answer is that of the long way.

use cupful::Tuning;

use crate::lines;

pub fn small_batches(max_hold_bytes: usize) -> cupful::Session {
    crate::session(Tuning { batch_rows: 50, max_hold_bytes, ..Tuning::default() }, 3)
}

/// Only a merge keeps the left order when the right side does not fit, so this also shows that one was made.
#[test]
fn inputs_in_time_order_are_merged_by_several_threads() {
    let session = small_batches(96 << 10);
    for (left_rows, keys, comparison) in [(300, 7, ">="), (9000, 400, ">"), (150_000, 90, ">=")] {
        let join = |order: &str| {
            let left = format!(
                "SELECT i, nullif(i * 21000 // {left_rows}, 5) AS t, 'k' || hash(i) % ({keys} + 1) AS k
                 FROM range({left_rows}) t(i) {order}"
            );
            let right = format!(
                "SELECT 100 + i // 3 * 3 AS t, 'k' || nullif(hash(-i) % {keys}, 1) AS k,
                 'a text that is long ' || nullif(i, 7) AS v FROM range(20000) t(i)"
            );
            format!(
                "SELECT i, v FROM ({left}) l ASOF LEFT JOIN ({right}) r ON l.k = r.k AND l.t {comparison} r.t"
            )
        };
        let [merged, partitioned] = [join(""), join("ORDER BY hash(i)") + " ORDER BY i"]
            .map(|sql| lines(&session, &sql).unwrap());
        assert!(merged == partitioned, "{left_rows} rows, {keys} keys");
    }
}

#[test]
fn a_sort_notices_the_one_row_that_is_out_of_order() {
    let session = small_batches(8 << 10);
    // The first and last rows of a batch, of the input, and none.
    for place in [0, 49, 50, 1234, 2999, 3000] {
        for order in ["k, t", "k NULLS FIRST", "-k DESC"] {
            let rows = format!(
                "SELECT i, if(i = {place}, 7, nullif(i // 100, 29)) AS k, 'a long prefix ' || 1000 + i // 2 AS t
                 FROM range(3000) t(i)"
            );
            let [found, expected] = [
                format!("FROM ({rows}) ORDER BY {order}"),
                format!("FROM ({rows} ORDER BY hash(i)) ORDER BY {order}, i"),
            ]
            .map(|sql| lines(&session, &sql).unwrap());
            assert!(found == expected, "{place}, {order}");
        }
    }
}

#[test]
fn quantiles_of_a_giant_group_are_those_of_its_sorted_values() {
    let (narrow, roomy) = (small_batches(2 << 10), small_batches(usize::MAX));
    let values = [
        "hash(i) % 1000003",
        "i % 3",
        "if(i % 64 = 0, -i, i)",
        "nullif(i % 5, 0) * if(i % 7 = 0, 'nan'::DOUBLE, i)",
        "(i * 1.25)::DECIMAL(30, 2)",
        "nullif(i, i)",
    ];
    for (value, key) in
        values.into_iter().flat_map(|value| ["", "i % 100 // 90,"].map(|key| (value, key)))
    {
        let sql = format!(
            "SELECT {key} median(v), quantile_cont(v, 0.333), quantile_disc(v, 0), quantile_disc(v, 1), quantile_disc(v, 0.99)
             FROM (SELECT i, {value} AS v FROM range(20000) t(i)) GROUP BY ALL ORDER BY ALL"
        );
        assert_eq!(lines(&narrow, &sql).unwrap(), lines(&roomy, &sql).unwrap(), "{sql}");
    }
}

#[test]
fn approximate_distinct_counts_are_close_and_the_same_in_any_memory() {
    let sql = "SELECT g, count(DISTINCT v), approx_count_distinct(v), approx_count_distinct('text ' || v)
               FROM (SELECT i % 18 AS g, nullif(i // 18 % (1 << g), 0) AS v FROM range(1000000) t(i)) GROUP BY g ORDER BY g";
    let rows = lines(&small_batches(usize::MAX), sql).unwrap();
    assert_eq!(rows, lines(&small_batches(20 << 10), sql).unwrap());
    assert_eq!(rows.len(), 18);
    for row in rows {
        let counts: Vec<f64> = row.split(' ').map(|count| count.parse().unwrap()).collect();
        let allowed = if counts[1] <= 256.0 { 0.0 } else { 0.05 * counts[1] };
        assert!(counts[2..].iter().all(|count| (count - counts[1]).abs() <= allowed), "{row}");
    }
}

#[test]
fn the_first_rows_of_each_partition_survive_an_early_cut() {
    let rows = "SELECT i, nullif(hash(i) % 40, 0) AS few, hash(-i) % 3000 AS many, nullif(hash(i, 1) % 500, 3) AS v,
                'one prefix ' || hash(i, 2) % 99 AS t FROM range(20000) t(i)";
    let session = small_batches(16 << 10);
    for (call, window, bound) in [
        ("row_number", "PARTITION BY few ORDER BY v", "<= 3"),
        ("rank", "PARTITION BY few ORDER BY v DESC NULLS FIRST", "< 5"),
        ("row_number", "PARTITION BY many ORDER BY many, i DESC", "= 2"),
        ("rank", "PARTITION BY few, i % 2 ORDER BY t, v", "= 1"),
        ("rank", "ORDER BY v", "<= 100"),
        ("row_number", "PARTITION BY i % 2 ORDER BY many DESC", "<= 777"),
        ("rank", "PARTITION BY few ORDER BY v::HUGEINT - 250 DESC", "<= 2"),
        ("rank", "PARTITION BY few ORDER BY (v::HUGEINT - 9) * 4611686018427387904", "<= 12"),
    ] {
        let [cut, whole] = ["r", "r + 0"].map(|rank| {
            format!("FROM (SELECT i, {call}() OVER ({window}) AS r FROM ({rows})) WHERE {rank} {bound} ORDER BY i")
        });
        assert!(lines(&session, &format!("EXPLAIN {cut}")).unwrap().concat().contains(", top "));
        assert!(lines(&session, &cut).unwrap() == lines(&session, &whole).unwrap(), "{cut}");
    }
}

#[test]
fn a_top_n_reads_little_of_a_table_that_is_in_order() {
    let (folder, session) = (tempfile::tempdir().unwrap(), small_batches(usize::MAX));
    let rows = "SELECT i, nullif(i // 7, 900) AS k, 'text ' || hash(i) % 999 AS t, if(i = 9999, 'nan'::DOUBLE, i) AS f
                FROM range(200000) t(i)";
    let file = format!("'{}/t.parquet'", folder.path().display());
    lines(&session, &format!("COPY ({rows}) TO {file} (ROW_GROUP_SIZE 5000)")).unwrap();
    lines(&session, &format!("CREATE TEMP TABLE stored AS {rows}")).unwrap();
    for table in [&file, "stored"] {
        for rest in [
            "ORDER BY k LIMIT 10",
            "ORDER BY k DESC LIMIT 5 OFFSET 20",
            "ORDER BY k DESC NULLS FIRST LIMIT 12",
            "ORDER BY f DESC LIMIT 3",
            "ORDER BY t, i DESC LIMIT 300",
            "WHERE i % 1000 = 1 ORDER BY k DESC LIMIT 4",
            "WHERE i BETWEEN 6290 AND 6310 ORDER BY k LIMIT 30",
        ] {
            let [found, expected] =
                [format!("FROM {table} {rest}"), format!("FROM ({rows}) {rest}")]
                    .map(|sql| lines(&session, &sql).unwrap());
            assert_eq!(found, expected, "{table} {rest}");
        }
    }
    let latest = session.sql(&format!("FROM {file} ORDER BY i DESC LIMIT 3")).unwrap();
    assert_eq!(latest.rows().unwrap().len(), 3);
    assert!(latest.statistics().scanned_rows <= 15_000);
}

#[test]
fn a_top_n_of_wide_rows_finds_its_exact_bound_first() {
    let (folder, session) = (tempfile::tempdir().unwrap(), small_batches(usize::MAX));
    let others = Vec::from_iter((1..12).map(|n| format!("i * {n} AS c{n}"))).join(", ");
    let rows = format!(
        "SELECT nullif(hash(i) % 40000, 39999)::BIGINT AS k, {others} FROM range(90000) t(i)"
    );
    let file = parquet_of(&folder, &rows);
    for rest in [
        "ORDER BY k LIMIT 7",
        "ORDER BY k DESC NULLS FIRST, c1 DESC LIMIT 8",
        "WHERE c1 % 9 = 0 ORDER BY k DESC LIMIT 2 OFFSET 3",
        "WHERE c1 = 45000 ORDER BY k LIMIT 2",
    ] {
        let [found, expected] = [format!("FROM {file} {rest}"), format!("FROM ({rows}) {rest}")]
            .map(|sql| lines(&session, &sql).unwrap());
        assert_eq!(found, expected, "{rest}");
    }
}

#[test]
fn a_search_for_any_row_beyond_a_value_needs_only_the_furthest() {
    let session = small_batches(usize::MAX);
    for others in ["i % 50 + 20", "nullif(i % 50 + 20, 30)", "NULL::BIGINT"] {
        for test in [
            "x > ALL (SELECT y $)",
            "x >= ANY (SELECT y $)",
            "EXISTS (SELECT 1 $ AND y > x + 5)",
            "x <= ALL (SELECT y $ AND y < 0)",
        ] {
            let test = test.replace(
                '$',
                &format!("FROM (SELECT {others} AS y, i FROM range(300) o(i)) WHERE i > 2"),
            );
            let sql = format!(
                "SELECT x, {test} FROM (SELECT nullif(i, 3) AS x FROM range(90) t(i)) ORDER BY x"
            );
            let plan = plan_of(&session, &sql).to_lowercase();
            assert!(
                others.starts_with("NULL") || plan.contains("max(") || plan.contains("min("),
                "{plan}"
            );
            assert_eq!(
                lines(&session, &sql).unwrap(),
                lines(&unoptimized(), &sql).unwrap(),
                "{sql}"
            );
        }
    }
}

#[test]
fn a_function_of_dates_gives_the_same_from_a_dictionary_of_days() {
    let session = crate::session(Tuning::default(), 2);
    for days in
        ["hash(i) % 3000", "i // 3", "nullif(hash(i) % 900, 7)", "if(i = 20000, 900000, i % 9)"]
    {
        let sql = format!(
            "SELECT count(*) FILTER (d + INTERVAL 1 MONTH IS DISTINCT FROM t + INTERVAL 1 MONTH OR week(d) IS DISTINCT FROM week(t)
                OR d::TEXT IS DISTINCT FROM strftime(t, '%Y-%m-%d')), count(*)
             FROM (SELECT DATE '1969-06-01' + n AS d, TIMESTAMP '1969-06-01' + to_days(n) AS t
                   FROM (SELECT ({days})::INTEGER AS n FROM range(60000) t(i)))"
        );
        assert_eq!(
            lines(&session, &sql).unwrap(),
            lines(&session, "SELECT 0, 60000").unwrap(),
            "{days}"
        );
    }
}

pub fn plan_of(session: &cupful::Session, sql: &str) -> String {
    lines(session, &format!("EXPLAIN {sql}")).unwrap().join("\n")
}

pub fn unoptimized() -> cupful::Session {
    crate::session(Tuning { skips_optimizer: true, ..Tuning::default() }, 1)
}

/// Writes the rows as Parquet in small row groups, and returns the quoted path.
pub fn parquet_of(folder: &tempfile::TempDir, rows: &str) -> String {
    let file = format!("'{}/t.parquet'", folder.path().display());
    lines(&unoptimized(), &format!("COPY ({rows}) TO {file} (ROW_GROUP_SIZE 5000)")).unwrap();
    file
}

#[test]
fn threads_share_a_giant_window_partition() {
    let rows = "SELECT i, if(i % 50 = 0, i % 700, i % 2) AS k, hash(i) % 900 AS t, nullif(hash(-i) % 9, 0)::INT AS v FROM range(30000) t(i)";
    for window in ["PARTITION BY k ORDER BY t", "ORDER BY t DESC", "PARTITION BY k"] {
        let range = if window.contains("ORDER") { "RANGE 3 PRECEDING" } else { "" };
        let sql = format!(
            "SELECT i, row_number() OVER w, dense_rank() OVER w, cume_dist() OVER w, sum(v) OVER w, max(v) OVER (w {range}),
                lag(v, 900 IGNORE NULLS) OVER w, last_value(v IGNORE NULLS) OVER w, median(v) OVER (w ROWS BETWEEN 9 PRECEDING AND 70 FOLLOWING),
                sum(v) OVER (w ROWS 2000 PRECEDING), lag(repeat('text ', v) || i) OVER w, first_value(repeat('x', v)) OVER (w ROWS 5000 PRECEDING),
                lead(if(i % 4000 < 3, i, NULL), 2 IGNORE NULLS) OVER w
             FROM ({rows}) WINDOW w AS ({window}) ORDER BY i"
        );
        let [shared, alone] =
            [small_batches(16 << 10), unoptimized()].map(|session| lines(&session, &sql).unwrap());
        assert!(shared == alone, "{window}");
    }
}

#[test]
fn totals_of_few_partitions_are_joined() {
    let (folder, session) = (tempfile::tempdir().unwrap(), small_batches(usize::MAX));
    let file = parquet_of(
        &folder,
        "SELECT i, nullif(i % 7, 3) AS k, 'kind ' || i % 3 AS t, nullif(i % 11, 0) AS v FROM range(20000) t(i)",
    );
    let totals = "sum(v) OVER w AS s, count(*) OVER w, count(DISTINCT v) OVER w, median(v) OVER w, max(t) OVER w";
    for rows in [
        file.clone(),
        format!("(FROM {file} WHERE random() < 2)"),
        format!("(FROM {file} LIMIT 9000)"),
    ] {
        let inner = format!("SELECT i, {totals} FROM {rows} WINDOW w AS (PARTITION BY k, t)");
        // The second's keys filter the scan of the rows, and must leave that of the totals alone.
        for sql in [
            format!("{inner} ORDER BY i"),
            format!("FROM ({inner}) JOIN (VALUES (5), (77)) f(i) USING (i) ORDER BY i"),
        ] {
            assert!(!plan_of(&session, &sql).contains("Window"), "{sql}");
            assert!(
                lines(&session, &sql).unwrap() == lines(&unoptimized(), &sql).unwrap(),
                "{sql}"
            );
        }
    }
}

#[test]
fn a_join_on_alternatives_has_a_key_for_each() {
    let session = small_batches(8 << 10);
    let side = |seed| {
        format!(
            "(SELECT i, nullif(hash(i, {seed}) % 400, 0) AS a, 'k' || hash(-i, {seed}) % 900 AS b FROM range(300) t(i))"
        )
    };
    for kind in ["INNER", "LEFT", "RIGHT", "FULL", "SEMI", "ANTI"] {
        for on in [
            "l.a = r.a OR l.b = r.b",
            "(l.a = r.a AND r.i > 99 OR l.a IS NULL) AND l.i < r.i",
            "l.a + 1 = r.a OR upper(l.b) = upper(r.b)",
        ] {
            let sql = format!("FROM {} l {kind} JOIN {} r ON {on} ORDER BY ALL", side(1), side(2));
            assert!(plan_of(&session, &sql).matches("Join").count() > 1, "{sql}");
            assert!(
                lines(&session, &sql).unwrap() == lines(&unoptimized(), &sql).unwrap(),
                "{sql}"
            );
        }
    }
    let guarded = "SELECT count(*) FROM (SELECT if(i = 0, 'x', i::TEXT) AS s FROM range(99) t(i)) JOIN range(99) r(i) ON s = 'x' OR s::BIGINT = i";
    assert_eq!(lines(&session, guarded).unwrap(), ["197"]);
}

#[test]
fn counts_and_extremes_of_parquet_columns_come_from_statistics() {
    let (folder, session) = (tempfile::tempdir().unwrap(), small_batches(usize::MAX));
    let rows = "SELECT i - 7 AS i, (hash(i) | 1)::UBIGINT AS u, if(i < 5000, NULL, DATE '2020-01-01' + (i % 9000)::INT) AS d, i > 9 AS b,
                (i / 3 - 50)::DECIMAL(9, 2) AS n, 'é' || i AS t, repeat('x', i // 19999 * 99) || i AS long, if(i = 7, 'nan'::DOUBLE, i) AS f
                FROM range(20000) t(i)";
    let file = parquet_of(&folder, rows);
    for (calls, rest, scanned) in [
        ("min(i), max(i), min(u), max(u), min(b), max(b), min(n), max(n), min(t), max(t)", "", 0),
        ("min(d), max(d)", "", 5000),
        ("max(long)", "", 5000),
        ("max(f), count(*), min(i)", "", 20000),
        ("max(i)", "WHERE u % 4 = 1", 20000),
        ("count(d) * 1000000, count(t), max(n)", "", 0),
        (
            "count(d), count(t), count(*) FILTER (t IS NULL)",
            "WHERE u % 4 = 1 AND b IS NOT NULL",
            20000,
        ),
        ("count(DISTINCT t), count(d), sum((d IS NULL)::INT)", "", 20000),
    ] {
        let query = session.sql(&format!("SELECT {calls} FROM {file} {rest}")).unwrap();
        let expected = session.sql(&format!("SELECT {calls} FROM ({rows}) {rest}")).unwrap();
        assert_eq!(
            format!("{:?}", query.rows().unwrap()),
            format!("{:?}", expected.rows().unwrap())
        );
        assert_eq!(query.statistics().scanned_rows, scanned, "{calls}");
    }
}

#[test]
fn a_limit_reads_little_more_than_its_rows() {
    let (folder, session) = (tempfile::tempdir().unwrap(), small_batches(usize::MAX));
    let file = parquet_of(&folder, "SELECT i, i % 40 AS k FROM range(200000) t(i)");
    lines(&session, &format!("CREATE TEMP TABLE stored AS FROM {file}")).unwrap();
    for table in [&file, "stored", "(SELECT i, i % 40 AS k FROM range(200000) t(i))"] {
        for (sql, expected) in [
            (format!("SELECT i FROM {table} LIMIT 2 OFFSET 149999"), &["149999", "150000"][..]),
            (format!("SELECT i FROM {table} OFFSET 199999"), &["199999"]),
            (format!("SELECT i FROM {table} LIMIT 1 OFFSET 200001"), &[]),
            (
                format!(
                    "SELECT count(DISTINCT k) FROM (SELECT DISTINCT k FROM {table} LIMIT 30 OFFSET 10)"
                ),
                &["30"],
            ),
            (format!("SELECT EXISTS (FROM {table} WHERE k = 7)"), &["true"]),
        ] {
            let query = session.sql(&sql).unwrap();
            let found: Vec<_> =
                query.rows().unwrap().iter().map(|row| row[0].to_string()).collect();
            assert_eq!(found, expected, "{sql}");
            assert!(query.statistics().scanned_rows < 100_000, "{sql}");
        }
    }
}

/// Ways to read the same 9,000 rows, `i` and `t`, in order.
fn sources_of_the_same_rows(session: &cupful::Session, folder: &tempfile::TempDir) -> Vec<String> {
    let (path, rows) =
        (folder.path().display(), "SELECT i, 'the text of row ' || i AS t FROM range(9000) t(i)");
    let setup = format!(
        "CREATE TEMP TABLE stored AS {rows}; COPY stored TO '{path}/t.csv';
         COPY stored TO '{path}/parts' (FORMAT parquet, ROWS_PER_FILE 3000, ROW_GROUP_SIZE 1000);
         COPY stored TO '{path}/small' (FORMAT parquet, ROWS_PER_FILE 700)"
    );
    lines(session, &setup).unwrap();
    vec![
        format!("'{path}/parts/*.parquet'"),
        format!("'{path}/small/*.parquet'"),
        format!("'{path}/t.csv'"),
        format!("({rows})"),
        format!("((FROM '{path}/t.csv' LIMIT 4321) UNION ALL (FROM stored OFFSET 4321))"),
        "((FROM stored LIMIT 7) UNION ALL (FROM (FROM stored LIMIT 1000) WHERE i >= 0 OFFSET 7)
          UNION ALL (FROM stored WHERE i >= 0 OFFSET 1000))"
            .into(),
        "stored".into(),
        "(FROM (FROM stored ORDER BY hash(i)) ORDER BY i)".into(),
        "(FROM stored WHERE i >= 0)".into(),
    ]
}

#[test]
fn rows_are_numbered_in_order_from_any_source() {
    let (folder, session) = (tempfile::tempdir().unwrap(), small_batches(16 << 10));
    let expected = Vec::from_iter((0..9000).map(|i| format!("{i} {}", i + 1)));
    for source in sources_of_the_same_rows(&session, &folder) {
        for window in ["", "ORDER BY i // 7"] {
            let sql = format!("SELECT i, row_number() OVER ({window}) FROM {source}");
            assert!(lines(&session, &sql).unwrap() == expected, "{sql}");
        }
    }
    let query = session.sql("SELECT row_number() OVER () FROM stored LIMIT 1").unwrap();
    assert_eq!(query.rows().unwrap(), [[cupful::Value::Integer(1)]]);
    assert!(query.statistics().scanned_rows < 9000);
}

#[test]
fn a_bad_row_stops_all_threads_that_number_rows() {
    let (folder, session) = (tempfile::tempdir().unwrap(), small_batches(usize::MAX));
    let (file, rows) = (folder.path().join("t.csv"), "1,2\n".repeat(400_000));
    std::fs::write(&file, format!("a,b\n{rows}1,2,3\n{rows}")).unwrap();
    let sql = format!(
        "SELECT sum(n * a) FROM (SELECT a, row_number() OVER () AS n FROM '{}')",
        file.display()
    );
    assert!(lines(&session, &sql).unwrap_err().to_string().contains("line 400002"));
}

#[test]
fn a_long_limit_gives_exactly_its_rows_from_any_source() {
    let (folder, session) = (tempfile::tempdir().unwrap(), small_batches(16 << 10));
    for source in sources_of_the_same_rows(&session, &folder) {
        for (offset, limit) in [
            (0, Some(2500)),
            (1000, Some(2000)),
            (1200, Some(300)),
            (2999, Some(3002)),
            (3500, None),
            (3000, None),
            (1, None),
            (8999, None),
            (9001, None),
            (8000, Some(5000)),
            (9000, Some(5)),
            (1500, Some(0)),
        ] {
            let clause = limit.map_or(String::new(), |limit| format!("LIMIT {limit}"));
            let sql = format!("SELECT i, t FROM {source} {clause} OFFSET {offset}");
            let expected = (offset..9000).take(limit.unwrap_or(usize::MAX));
            let expected = Vec::from_iter(expected.map(|i| format!("{i} the text of row {i}")));
            assert!(lines(&session, &sql).unwrap() == expected, "{sql}");
        }
    }
}

#[test]
fn a_bad_row_stops_all_threads_before_or_after_an_offset() {
    let session = small_batches(usize::MAX);
    for offset in [5, 30059, 80000] {
        let number = "if(i = 30060, 'x', i::TEXT)::BIGINT";
        let sql = format!("SELECT i FROM range(90000) t(i) WHERE {number} >= 0 OFFSET {offset}");
        assert!(lines(&session, &sql).unwrap_err().to_string().contains('x'), "{offset}");
    }
}

#[test]
fn a_search_for_the_first_rows_fails_only_on_what_comes_before_them() {
    let session = small_batches(usize::MAX);
    let search = |limit| {
        let number = "if(i = 30060, 'x', i::TEXT)::BIGINT";
        lines(
            &session,
            &format!(
                "SELECT i FROM range(90000) t(i) WHERE {number} % 10000 = 3 LIMIT {limit} OFFSET 1"
            ),
        )
    };
    for _ in 0..20 {
        assert_eq!(search(3).unwrap(), ["10003", "20003", "30003"]);
        assert!(search(4).unwrap_err().to_string().contains('x'));
    }
}

#[test]
fn statistics_skip_only_what_a_filter_rules_out() {
    let (folder, session) = (tempfile::tempdir().unwrap(), small_batches(usize::MAX));
    let rows = "SELECT i - 1000 AS i, TIMESTAMP '2019-12-20' + to_minutes(i) AS t, 'é' || 100000 + i AS s, nullif(i, 70000) AS n,
                if(i = 9, 'nan'::DOUBLE, i) AS f, i // 5000 AS part FROM range(200000) t(i)";
    let (file, parts) = (parquet_of(&folder, rows), format!("'{}/parts'", folder.path().display()));
    lines(&session, &format!("CREATE TEMP TABLE stored AS {rows}")).unwrap();
    lines(&session, &format!("COPY stored TO {parts} (FORMAT parquet, PARTITION_BY (part))"))
        .unwrap();
    let many = (500..600).map(|i| i.to_string()).collect::<Vec<_>>().join(", ");
    let skipping = [
        "i IN (3, 150000)",
        &format!("i IN ({many})"),
        "i < 0 OR i BETWEEN 7000 AND 7005 OR i > 198990",
        "year(t) = 2019",
        "t::DATE = '2020-02-29'",
        "date_trunc('week', t) = '2020-03-02'",
        "t + INTERVAL 1 DAY < '2019-12-22'",
        "(i + 5) * 2 // 3 / 7 < 1",
        "s LIKE 'é1234_%7'",
        "substr(s, 1, 4) = 'é250'",
        "n IS NULL OR n < 5",
        "t > (SELECT TIMESTAMP '2020-05-06' FROM range(9) LIMIT 1)",
    ];
    let others = [
        "i * -1 > 5",
        "f + 1 > 199990",
        "t + INTERVAL 1 MONTH < '2020-02-29 01:00'",
        "month(t) = 1 OR i = 0",
        "part % 20 = 3",
    ];
    for table in [&file, "stored", &parts] {
        for filter in skipping.iter().chain(&others) {
            let [query, expected] = [table, &format!("({rows})")].map(|rows| {
                session.sql(&format!("SELECT count(*), sum(i) FROM {rows} WHERE {filter}")).unwrap()
            });
            assert_eq!(query.rows().unwrap(), expected.rows().unwrap(), "{table}: {filter}");
            let skips = skipping.contains(filter) || *table == parts && filter.starts_with("part");
            assert!(!skips || query.statistics().scanned_rows < 150_000, "{table}: {filter}");
        }
    }
}

#[test]
fn a_function_of_a_dictionary_follows_its_other_arguments() {
    let (folder, session) = (tempfile::tempdir().unwrap(), small_batches(usize::MAX));
    let parts = format!("'{}/parts'", folder.path().display());
    lines(&session, &format!("COPY (SELECT i % 10 AS k, i // 100 AS part FROM range(9000) t(i)) TO {parts} (FORMAT parquet, PARTITION_BY (part))")).unwrap();
    let names = "(SELECT k, 'name ' || k AS name FROM range(10) t(k))";
    let sql = format!(
        "SELECT count(DISTINCT concat(name, '/', part)), count_if(name = 'name ' || part) FROM {parts} JOIN {names} USING (k)"
    );
    assert_eq!(lines(&session, &sql).unwrap(), ["900 100"]);
}

/// Only a shared table keeps the order of the rows that probe it.
#[test]
fn a_join_table_is_shared_if_it_fits_with_its_text_as_codes() {
    let session = small_batches(512 << 10);
    for (names, is_shared) in [(10, true), (4000, false)] {
        let name = |prefix: &str| format!("'{prefix} of some length, number ' || i % {names}");
        let [a, b, c, d] = ["a", "b", "c", "d"].map(name);
        let sql = format!(
            "SELECT i, a, b, c, d FROM range(20000) t(i)
             JOIN (SELECT i AS k, {a} AS a, {b} AS b, {c} AS c, {d} AS d FROM range(4000) t(i)) ON k = i % 4000"
        );
        let expected = |row: usize| {
            let texts = ["a", "b", "c", "d"]
                .map(|own| format!("{own} of some length, number {}", row % names));
            format!("{row} {}", texts.join(" "))
        };
        let (mut found, mut expected) =
            (lines(&session, &sql).unwrap(), Vec::from_iter((0..20000).map(expected)));
        assert_eq!(found == expected, is_shared);
        found.sort();
        expected.sort();
        assert!(found == expected);
    }
}

#[test]
fn a_top_n_too_large_to_hold_still_drops_most_rows() {
    let session = small_batches(32 << 10);
    let rows =
        "SELECT i, nullif(hash(i) % 900, 7) AS k, 'a text that is long ' || hash(-i) % 5000 AS t
                FROM range(60000) t(i)";
    for order in ["k", "k DESC NULLS FIRST", "t DESC, k", "i", "i DESC"] {
        let sorted = format!("FROM ({rows}) ORDER BY {order}");
        let all = lines(&session, &sorted).unwrap();
        for limit in [1500, 20_000, 59_999] {
            let first = lines(&session, &format!("{sorted} LIMIT {limit}")).unwrap();
            assert!(first == all[..limit], "{order}, {limit}");
        }
    }
    let spilled = |limit: usize| {
        let rows = "SELECT md5(i::VARCHAR) AS t, repeat(t, 9) AS wide FROM range(300000) t(i)";
        let session = crate::session(Tuning::default(), 2);
        let query = format!("SELECT max(wide) FROM (FROM ({rows}) ORDER BY t LIMIT {limit})");
        let query = session.sql(&query).unwrap();
        query.rows().unwrap();
        query.statistics().spilled_bytes
    };
    assert!(spilled(20_000) < spilled(299_000) / 4);
}

#[test]
fn a_few_rows_of_a_large_join_need_only_the_start_of_one_side() {
    let (folder, session) = (tempfile::tempdir().unwrap(), small_batches(usize::MAX));
    let file = parquet_of(&folder, "SELECT i, i * 3 AS k FROM range(300000) t(i)");
    let left_join = format!("FROM {file} a LEFT JOIN {file} b ON a.k = b.i LIMIT 6");
    assert_eq!(plan_of(&session, &left_join).matches("Limit 6").count(), 2);
    // A left join must look for its matches everywhere. In the last two, the first rows of either side have none.
    for (join, is_quick) in [
        ("JOIN $ b ON a.k = b.i", true),
        ("LEFT JOIN $ b ON a.k = b.i + 7", false),
        ("JOIN $ b ON a.k = b.i LEFT JOIN $ c ON c.k = b.i + 1", true),
        ("SEMI JOIN $ b ON a.i = b.k", true),
        ("JOIN $ b ON a.i = b.i AND a.k + b.k > 1700000", false),
        ("JOIN $ b ON a.i = 599994 - b.i", false),
    ] {
        let sql = format!("SELECT * FROM $ a {join}").replace('$', &file);
        let all = std::collections::HashSet::<_>::from_iter(lines(&session, &sql).unwrap());
        let first = lines(&session, &format!("{sql} LIMIT 6")).unwrap();
        let found = std::collections::HashSet::from_iter(first.iter().cloned());
        assert!(found.is_subset(&all), "{join}");
        assert_eq!([first.len(), found.len()], [all.len().min(6); 2], "{join}");
        let query = session.sql(&format!("{sql} LIMIT 6")).unwrap();
        query.rows().unwrap();
        let scanned = query.statistics().scanned_rows;
        assert_eq!(scanned < 100_000, is_quick, "{join}: {scanned}");
    }
    // The greatest of `a` have no match, and the last key is of both sides.
    for order in ["a.k", "b.k DESC", "a.i DESC", "a.i % 1000, a.k DESC", "a.i - 2 * b.i"] {
        let sql = format!("FROM {file} a JOIN {file} b ON a.k = b.i ORDER BY {order} LIMIT 6");
        assert_eq!(lines(&session, &sql).unwrap(), lines(&unoptimized(), &sql).unwrap(), "{order}");
    }
}
