//! Rewrites of joins and aggregates: each is seen in the plan, and gives the rows of the query as it was written.

use cupful::{Session, Tuning};

use crate::lines;
use crate::shortcuts::{parquet_of, plan_of, small_batches, unoptimized};

/// Some sales have no item.
const TABLES: &str = "
    CREATE TEMP TABLE items AS SELECT i AS item, 'a long name ' || nullif(i % 300, 0) AS name, i % 7 AS size FROM range(400) t(i);
    CREATE TEMP TABLE sales AS SELECT i, nullif(hash(i) % 430, 1)::BIGINT AS item, i % 5 AS year,
        nullif(hash(-i) % 90, 0)::INT AS amount FROM range(9000) t(i)";

struct Sessions {
    plain: Session,
    optimized: [Session; 2],
}

impl Sessions {
    fn new(tables: &str) -> Self {
        let (plain, optimized) = (
            unoptimized(),
            [
                small_batches(usize::MAX),
                crate::session(Tuning { batch_rows: 64, ..Tuning::tiny() }, 3),
            ],
        );
        optimized.iter().chain([&plain]).for_each(|session| drop(lines(session, tables).unwrap()));
        Self { plain, optimized }
    }

    /// Checks the rows against those of `reference`, and returns the plan.
    fn check_against(&self, sql: &str, reference: &str) -> String {
        let sorted = |session, sql| lines(session, &format!("FROM ({sql}) ORDER BY ALL")).unwrap();
        let expected = sorted(&self.plain, reference);
        assert!(!expected.is_empty(), "{sql}");
        self.optimized
            .iter()
            .for_each(|session| assert!(sorted(session, sql) == expected, "{sql}"));
        plan_of(&self.optimized[0], sql)
    }

    fn check(&self, sql: &str) -> String {
        self.check_against(sql, sql)
    }
}

#[test]
fn text_of_a_small_joined_table_is_grouped_by_number() {
    // Several items share their names, and some have none.
    let sessions = Sessions::new(
        "CREATE TEMP TABLE items AS SELECT i AS item, 'a long name ' || nullif(i % 1050, 0) AS name,
            'brand ' || nullif(i % 150, 0) AS brand, i % 2 AS size FROM range(1100) t(i);
        CREATE TEMP TABLE sales AS SELECT i, nullif(hash(i) % 1150, 1)::BIGINT AS item, i % 2 AS year,
            nullif(hash(-i) % 90, 0)::INT AS amount FROM range(42000) t(i);
        CREATE TEMP TABLE shops AS SELECT i AS shop, 'street ' || i % 1020 AS street, 'town ' || i % 3 AS town FROM range(1100) t(i)",
    );
    for (sql, numbered) in [
        (
            "SELECT name, brand, size, year, sum(amount), count(DISTINCT amount) FROM sales JOIN items USING (item) GROUP BY ALL",
            1,
        ),
        (
            "SELECT name, brand, count(*), max(size), min(name) FROM sales LEFT JOIN items USING (item) GROUP BY name, brand",
            1,
        ),
        (
            "SELECT name, brand, count(i) FROM sales FULL JOIN items ON sales.item = items.item + 50 AND size <= year GROUP BY ALL",
            1,
        ),
        (
            "SELECT DISTINCT a, b, upper(a), amount > 9 FROM (SELECT name AS a, brand AS b, amount FROM sales JOIN items USING (item)) WHERE amount IS NOT NULL",
            1,
        ),
        (
            "SELECT name, brand, street, town, median(amount) FROM sales JOIN items USING (item) LEFT JOIN shops ON sales.item + 9 = shop GROUP BY ALL",
            2,
        ),
        (
            "SELECT name, brand, year, avg(amount) FROM sales JOIN items USING (item) GROUP BY ROLLUP (name, brand, year)",
            1,
        ),
        ("SELECT name, sum(amount) FROM sales JOIN items USING (item) GROUP BY ALL", 0),
        ("SELECT name, brand, count(*) FROM items GROUP BY ALL", 0),
    ] {
        assert_eq!(sessions.check(sql).matches("DenseRank").count(), numbered, "{sql}");
    }
}

#[test]
fn a_shared_plan_keeps_only_rows_that_some_reading_wants() {
    let sessions = Sessions::new(TABLES);
    for (first, second, is_filtered) in [
        ("a.year = 1 AND a.total > 100", "b.year IN (2, 3)", true),
        ("a.year < 3", "b.year < 3", true),
        ("a.year = 1", "b.total > 100", false),
        ("a.year = 1", "true", false),
    ] {
        let plan = sessions.check(&format!(
            "WITH totals AS (SELECT item, year, sum(amount) AS total FROM sales GROUP BY ALL)
             SELECT a.*, b.total FROM totals a JOIN totals b USING (item) WHERE {first} AND {second}"
        ));
        assert_eq!(plan.contains(" where "), is_filtered, "{plan}");
    }
}

#[test]
fn a_condition_on_a_key_reaches_the_other_side_unless_its_rows_are_kept() {
    let sessions = Sessions::new(TABLES);
    for (join, filtered_scans) in [
        ("JOIN items t ON s.item = t.item WHERE s.item < 9", 2),
        ("LEFT JOIN items t ON s.item = t.item WHERE s.item IN (3, 420) OR s.item IS NULL", 2),
        ("ANTI JOIN items t ON s.item = t.item WHERE s.item > 390", 2),
        ("LEFT JOIN items t ON s.item = t.item AND t.item < 9", 1),
        ("RIGHT JOIN items t ON s.item = t.item AND s.item < 9", 1),
        ("FULL JOIN items t ON s.item = t.item AND s.item < 9", 0),
    ] {
        let plan = sessions.check(&format!("SELECT i, s.item FROM sales s {join}"));
        assert_eq!(plan.matches(" where ").count(), filtered_scans, "{plan}");
    }
    sessions.check(
        "SELECT i FROM sales WHERE item = 420 AND item NOT IN (SELECT item FROM items) OR i = 0",
    );
    sessions.check(
        "SELECT count(*) FROM items WHERE item = 1 AND item NOT IN (SELECT item FROM sales)",
    );
}

#[test]
fn common_nulls_that_cannot_match_are_dropped_in_the_scan() {
    let (sessions, folder) = (Sessions::new(TABLES), tempfile::tempdir().unwrap());
    let file =
        parquet_of(&folder, "SELECT i, if(i % 2 = 0, i % 9, NULL) AS rare FROM range(60) t(i)");
    for (join, is_dropped) in [
        ("JOIN items ON rare = item", true),
        ("JOIN items ON i = item WHERE rare > size", true),
        ("RIGHT JOIN items ON rare = item WHERE coalesce(rare, 0) < size", true),
        ("LEFT JOIN items ON rare = item", false),
        ("ANTI JOIN items ON rare = item", false),
        ("JOIN items ON rare IS NOT DISTINCT FROM nullif(item, 1)", false),
    ] {
        let plan = sessions.check(&format!("SELECT i, rare FROM {file} {join}"));
        assert_eq!(plan.contains("where is_not_null"), is_dropped, "{plan}");
    }
}

#[test]
fn a_left_join_that_asks_for_no_match_is_an_anti_join() {
    let sessions = Sessions::new(TABLES);
    for (on, filter, is_anti) in [
        ("s.item = t.item", "t.item IS NULL", true),
        (
            "s.item = t.item AND size > year",
            "size IS NULL AND coalesce(name, '') = '' AND year > 0",
            true,
        ),
        ("s.item = t.item", "name IS NULL", false),
        ("s.item IS NOT DISTINCT FROM nullif(t.item, 1)", "t.item IS NULL", false),
        ("s.item = t.item", "s.item IS NULL", false),
    ] {
        let plan = sessions.check(&format!(
            "SELECT i, name, size FROM sales s LEFT JOIN items t ON {on} WHERE {filter}"
        ));
        assert_eq!(plan.contains("Anti"), is_anti, "{plan}");
    }
}

#[test]
fn a_join_that_only_repeats_rows_is_a_semi_join_where_repeats_do_not_matter() {
    let sessions = Sessions::new(TABLES);
    let pairs = "FROM sales a JOIN sales b ON a.item = b.item AND a.amount + 70 < b.amount";
    for (sql, semi_joins) in [
        (format!("SELECT DISTINCT a.year {pairs}"), 1),
        (format!("SELECT b.year, count(DISTINCT b.i), max(b.amount) {pairs} GROUP BY ALL"), 1),
        (format!("FROM items WHERE item IN (SELECT a.i {pairs})"), 2),
        (
            format!(
                "WITH p AS (SELECT a.i {pairs}) SELECT min(i) FROM p UNION ALL SELECT max(i) FROM p"
            ),
            1,
        ),
        (
            format!(
                "WITH p AS (SELECT a.i {pairs}) SELECT count(*) FROM p UNION ALL SELECT max(i) FROM p"
            ),
            0,
        ),
        (format!("SELECT DISTINCT a.year, b.year {pairs}"), 0),
        (format!("SELECT count(DISTINCT a.i), sum(a.amount) {pairs}"), 0),
        (format!("SELECT max(n) FROM (SELECT row_number() OVER () AS n {pairs})"), 0),
        (format!("SELECT DISTINCT i FROM (SELECT a.i {pairs} ORDER BY 1 LIMIT 40)"), 0),
    ] {
        assert_eq!(sessions.check(&sql).matches("Semi").count(), semi_joins, "{sql}");
    }
}

#[test]
fn grouping_sets_made_from_each_other_match_separate_aggregates() {
    let (sessions, keys) = (Sessions::new(TABLES), ["year", "item % 3", "amount // 30"]);
    for (calls, filter) in [
        ("count(*), count(amount), sum(amount), avg(amount), min(i), max('x' || amount)", "true"),
        ("count(*), sum(amount), avg(amount)", "i < 0"),
        ("count(DISTINCT amount), median(amount)", "true"),
    ] {
        for sets in [&[0, 1, 2, 3, 4, 5, 6, 7][..], &[0, 4, 6, 4, 3, 0]] {
            let of_set = |set: usize| {
                (0..3).map(move |key| if set >> (2 - key) & 1 == 1 { keys[key] } else { "NULL" })
            };
            let listed = |set| Vec::from_iter(of_set(set).filter(|key| *key != "NULL")).join(", ");
            let apart = sets.iter().map(|&set| {
                let shown = Vec::from_iter(of_set(set)).join(", ");
                format!(
                    "SELECT {shown}, {}, {calls} FROM sales WHERE {filter} GROUP BY ({})",
                    7 - set,
                    listed(set)
                )
            });
            let (all, together) = (
                keys.join(", "),
                Vec::from_iter(sets.iter().map(|&set| format!("({})", listed(set)))).join(", "),
            );
            sessions.check_against(
                &format!("SELECT {all}, grouping({all}), {calls} FROM sales WHERE {filter} GROUP BY GROUPING SETS ({together})"),
                &Vec::from_iter(apart).join(" UNION ALL "),
            );
        }
    }
}

#[test]
fn a_search_among_many_rows_of_a_key_needs_only_their_extremes() {
    let folder = tempfile::tempdir().unwrap();
    // One key has only nulls, and another only one value.
    let sales = parquet_of(
        &folder,
        "SELECT i, nullif(i % 60, 9) AS item, CASE i % 60 WHEN 3 THEN NULL WHEN 4 THEN 7
         ELSE nullif(hash(i) % 40, 0)::INT END AS amount FROM range(900) t(i)",
    );
    let sessions = Sessions::new(TABLES);
    for (conditions, extremes) in [
        ("a.item = b.item AND a.amount <> b.amount", 2),
        ("b.item IS NOT DISTINCT FROM a.item AND b.amount > a.amount + 5", 1),
        ("a.item = b.item AND a.amount >= b.amount", 1),
        ("a.item = b.item AND a.amount < b.amount AND a.i < b.i", 0),
        ("a.i = b.i + 1 AND a.amount <> b.amount", 0),
    ] {
        let exists = format!("EXISTS (FROM {sales} b WHERE {conditions})");
        for sql in [
            format!("SELECT i FROM {sales} a WHERE {exists}"),
            format!("SELECT i FROM {sales} a WHERE NOT {exists}"),
            format!("SELECT i, {exists} FROM {sales} a"),
        ] {
            let plan = sessions.check(&sql);
            let found = plan.matches("Min(").count() + plan.matches("Max(").count();
            assert_eq!(found, extremes, "{plan}");
        }
    }
}

#[test]
fn sums_of_one_column_plus_constants_are_one_sum() {
    let sessions = Sessions::new(TABLES);
    let shifted = "sum(amount + 1), sum(2 + amount), sum(amount - 3), sum(amount)";
    for (sql, sums) in [
        (format!("SELECT {shifted} FROM sales"), 1),
        (format!("SELECT {shifted} FROM sales WHERE i < 0"), 1),
        (format!("SELECT i % 4000, {shifted}, count(amount) FROM sales GROUP BY 1"), 1),
        (format!("SELECT {shifted}, sum(DISTINCT amount + 4), sum(5 - amount) FROM sales"), 3),
        ("SELECT sum(amount + 1), sum(amount + 2), sum(year + 3) FROM sales".into(), 3),
    ] {
        assert_eq!(sessions.check(&sql).matches("Sum(").count(), sums, "{sql}");
    }
}

#[test]
fn a_top_n_is_repeated_below_left_joins_and_in_unions() {
    let sessions = Sessions::new(TABLES);
    let twice = "(FROM items UNION ALL FROM items WHERE size = 1)";
    let both = "(SELECT i, amount FROM sales UNION ALL SELECT -i, amount FROM sales)";
    for (sql, tops) in [
        (format!("FROM sales LEFT JOIN {twice} USING (item) ORDER BY amount DESC, i LIMIT 40"), 2),
        (
            "SELECT i % 9 AS d, i, a.name, b.name FROM sales LEFT JOIN items a USING (item)
             LEFT JOIN items b ON b.item = amount ORDER BY d, i DESC LIMIT 9"
                .into(),
            3,
        ),
        ("SELECT i, item IN (SELECT item FROM items) FROM sales ORDER BY -i LIMIT 30".into(), 3),
        (format!("FROM {both} ORDER BY amount DESC NULLS FIRST LIMIT 120"), 3),
        ("FROM sales LEFT JOIN items USING (item) ORDER BY size, i LIMIT 9".into(), 1),
        ("FROM sales LEFT JOIN items USING (item) WHERE name IS NULL ORDER BY i LIMIT 9".into(), 1),
        ("FROM sales JOIN items USING (item) ORDER BY i LIMIT 90".into(), 1),
        ("FROM sales FULL JOIN items USING (item) ORDER BY i NULLS FIRST, item LIMIT 9".into(), 1),
    ] {
        let plan = sessions.check(&sql);
        assert_eq!(plan.matches("Top ").count(), tops, "{plan}");
    }
}

#[test]
fn a_limit_is_repeated_below_windows_that_look_little_ahead() {
    let sessions = Sessions::new(TABLES);
    for (calls, is_cut) in [
        ("lag(amount) OVER (), lead(amount, 3) OVER ()", true),
        ("lag(nullif(year, 2) IGNORE NULLS) OVER ()", true),
        ("sum(amount) OVER (ROWS BETWEEN 2 PRECEDING AND 4 FOLLOWING)", true),
        ("rank() OVER (ORDER BY year), dense_rank() OVER (ORDER BY year)", true),
        ("max(amount) OVER (ORDER BY item DESC ROWS UNBOUNDED PRECEDING)", true),
        ("lead(if(i > 99, i, NULL) IGNORE NULLS) OVER ()", false),
        ("sum(amount) OVER (ORDER BY year)", false),
        ("lag(amount) OVER (), count(*) OVER ()", false),
        ("percent_rank() OVER (ORDER BY i)", false),
    ] {
        let plan = sessions.check(&format!("SELECT i, {calls} FROM sales LIMIT 12"));
        assert_eq!(plan.matches("Limit ").count(), 1 + usize::from(is_cut), "{plan}");
    }
}
