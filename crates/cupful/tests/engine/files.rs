//! Reading and writing files.

use std::path::Path;

use cupful::{ErrorKind, Format, Session, Tuning};

use crate::model::Table;
use crate::{lines, session};

pub struct Folder(pub tempfile::TempDir, pub Session);

impl Folder {
    pub fn new(tuning: Tuning) -> Self {
        Self(tempfile::tempdir().unwrap(), session(tuning, 3))
    }

    pub fn put(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.0.path().join(name), contents).unwrap();
    }

    /// `@` stands for the folder, in the SQL and in what comes back.
    pub fn run(&self, sql: &str) -> Result<Vec<String>, String> {
        let path = self.0.path().to_str().unwrap();
        let outcome = lines(&self.1, &sql.replace('@', path))
            .map_err(|error| error.to_string().replace(path, "@"));
        outcome.map(|lines| lines.iter().map(|line| line.replace(path, "@")).collect())
    }

    fn names(&self, within: &str) -> Vec<String> {
        let mut names: Vec<_> = self
            .0
            .path()
            .join(within)
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }
}

#[test]
fn csv_reads_the_same_however_it_was_saved_and_wherever_blocks_end() {
    let clean = "id,note,day\n1,\"a \"\"b\"\",\nc\",2024-01-31\n2,,\n3,\"\",2024-02-29\n4,5\" nail,2024-03-01\n";
    let saved = [
        clean.into(),
        format!("\u{feff}{clean}"),
        clean.trim_end().into(),
        clean.replace("\n2", "\n\n2") + "\n",
        clean.replace('\n', "\r\n").replace(",\r\nc", ",\nc"),
        clean.replace('\n', "\r").replace(",\rc", ",\nc"),
        clean.replace(',', ";").replace("\";\nc", "\",\nc"),
    ];
    for (text, batch_bytes) in
        saved.iter().flat_map(|text| [1, 8, 16, 1 << 20].map(|batch_bytes| (text, batch_bytes)))
    {
        let folder = Folder::new(Tuning { batch_bytes, ..Tuning::default() });
        folder.put("t.csv", text);
        let expected =
            ["2 a \"b\",\nc 2024-02-01", "3 NULL NULL", "4  2024-03-01", "5 5\" nail 2024-03-02"];
        assert_eq!(
            folder.run("SELECT id + 1, note, day + 1 FROM '@/t.csv'").unwrap(),
            expected,
            "{text:?} {batch_bytes}"
        );
    }
}

#[test]
fn a_late_value_widens_its_column() {
    let folder = Folder::new(Tuning::default());
    folder.put(
        "t.csv",
        format!("a,b,c\n{}2.5,0870,12345678901234567890\n", "1,1,1\n".repeat(100_000)),
    );
    assert_eq!(
        folder.run("SELECT sum(a), min(b), max(c) FROM '@/t.csv'").unwrap(),
        ["100002.5 0870 12345678901234567890"]
    );
    folder.put("u.csv", format!("size\n{}1.5k\n", "1\n".repeat(100_000)));
    let error = folder.run("SELECT sum(size) FROM '@/u.csv'").unwrap_err();
    assert!(
        error.starts_with("@/u.csv, line 100002, column \"size\": expected BIGINT, found \"1.5k\""),
        "{error}"
    );
}

#[test]
fn malformed_csv_is_an_error_with_its_line() {
    let folder = Folder::new(Tuning::tiny());
    for (contents, expected) in [
        (&b"a,b\n1,2\n1,2,3\n1,2\n"[..], "@/t.csv, line 3: expected 2 fields, found 3"),
        (
            b"a,b\n1,2\n1,\"open\n3,4\n",
            "@/t.csv, line 3: a quote opens in this row and never closes",
        ),
        (b"a,b\nx,y\nx,\xa35\n", "@/t.csv, line 3, column \"b\": \"\\xa35\" is not UTF-8"),
        (b"", "@/t.csv: the file is empty"),
    ] {
        folder.put("t.csv", contents);
        assert_eq!(folder.run("FROM '@/t.csv'").unwrap_err().lines().next(), Some(expected));
    }
}

#[test]
fn random_tables_survive_parquet() {
    crate::properties::check(|dice, folder: &Path| {
        let (table, path) = (Table::random(dice, folder, 500), folder.join("t.parquet"));
        let options = format!(
            "COMPRESSION {}, ROW_GROUP_SIZE {}",
            dice.pick(&["snappy", "zstd", "uncompressed"]),
            dice.pick(&[7, 100, 1000])
        );
        lines(
            &session(dice.pick(&[Tuning::tiny(), Tuning::default()]), 2),
            &format!("COPY (FROM {}) TO '{}' ({options})", table.sql, path.display()),
        )
        .unwrap();
        Table { sql: format!("'{}'", path.display()), ..table }.filtered(dice).sorted(dice)
    });
}

#[test]
fn chunks_are_consecutive_and_differ_by_at_most_one_row() {
    for (format, tuning) in [("parquet", Tuning::default()), ("csv", Tuning::tiny())] {
        let folder = Folder::new(tuning);
        let report = folder
            .run(&format!("COPY (FROM range(1003)) TO '@/out' (FORMAT {format}, CHUNKS 4)"))
            .unwrap();
        assert_eq!(
            report,
            [(0, 251), (1, 251), (2, 251), (3, 250)]
                .map(|(part, rows)| format!("@/out/part-0000{part}.{format} {rows}"))
        );
        assert_eq!(folder.run("FROM '@/out'").unwrap(), folder.run("FROM range(1003)").unwrap());
        assert_eq!(
            folder
                .run(&format!("COPY (FROM range(1)) TO '@/few' (FORMAT {format}, CHUNKS 3)"))
                .unwrap()
                .len(),
            3
        );
        assert_eq!(folder.run("SELECT count(*) FROM '@/few/*'").unwrap(), ["1"]);
    }
}

#[test]
fn files_split_by_rows_and_by_size() {
    let folder = Folder::new(Tuning::default());
    let report = folder
        .run("COPY (FROM range(250)) TO '@/rows' (FORMAT parquet, ROWS_PER_FILE 100)")
        .unwrap();
    assert_eq!(
        report.iter().map(|line| line.split_once(' ').unwrap().1).collect::<Vec<_>>(),
        ["100", "100", "50"]
    );
    folder
        .run("COPY (FROM range(500000)) TO '@/size' (FORMAT csv, FILE_SIZE_BYTES '500KB')")
        .unwrap();
    let sizes: Vec<_> = folder
        .names("size")
        .iter()
        .map(|name| folder.0.path().join("size").join(name).metadata().unwrap().len())
        .collect();
    assert!(
        sizes.len() > 4
            && sizes[..sizes.len() - 1].iter().all(|size| (500_000..800_000).contains(size)),
        "{sizes:?}"
    );
}

#[test]
fn partition_values_stay_values() {
    let (folder, rows) = (
        Folder::new(Tuning::tiny()),
        "FROM (VALUES ('../x', 1), ('a/b', 2), (NULL, 3), ('NULL', 4), ('', 5), ('..', 6), ('a/b', 7)) t(k, v)",
    );
    for format in ["parquet", "csv"] {
        folder
            .run(&format!(
                "COPY ({rows}) TO '@/out' (FORMAT {format}, PARTITION_BY (k), OVERWRITE)"
            ))
            .unwrap();
        assert_eq!((folder.names(""), folder.names("out").len()), (vec!["out".into()], 6));
        assert_eq!(
            folder.run("SELECT k, v FROM '@/out' ORDER BY v").unwrap(),
            folder.run(rows).unwrap()
        );
        assert_eq!(folder.run("SELECT v FROM '@/out' WHERE k = 'a/b'").unwrap(), ["2", "7"]);
    }
}

#[test]
fn a_failed_or_refused_write_changes_nothing() {
    let (folder, failing) =
        (Folder::new(Tuning::tiny()), "(SELECT 1 // (900 - i) AS x FROM range(1000) t(i))");
    folder.run("COPY (SELECT 7 AS x) TO '@/one.parquet'; COPY (SELECT 7 AS x) TO '@/many' (FORMAT parquet, CHUNKS 1)").unwrap();
    assert!(
        folder
            .run(&format!("COPY {failing} TO '@/one.parquet'"))
            .unwrap_err()
            .contains("division by zero")
    );
    assert!(
        folder
            .run(&format!(
                "COPY {failing} TO '@/many' (FORMAT parquet, ROWS_PER_FILE 10, OVERWRITE)"
            ))
            .is_err()
    );
    assert!(
        folder
            .run("COPY (SELECT 8) TO '@/many' (FORMAT parquet, CHUNKS 2)")
            .unwrap_err()
            .contains("add OVERWRITE")
    );
    folder.put("many/_notes.md", "mine");
    assert!(
        folder
            .run("COPY (SELECT 8) TO '@/many' (FORMAT parquet, CHUNKS 2, OVERWRITE)")
            .unwrap_err()
            .contains("not a data file")
    );
    assert_eq!(folder.names(""), ["many", "one.parquet"]);
    assert_eq!(folder.run("FROM read_parquet(['@/one.parquet', '@/many'])").unwrap(), ["7", "7"]);
}

#[test]
fn parquet_files_are_united_by_name() {
    let folder = Folder::new(Tuning::default());
    folder.run("COPY (SELECT 1 AS a, 'x' AS b) TO '@/1.parquet'; COPY (SELECT true AS c, 2.5 AS A) TO '@/2.parquet'").unwrap();
    assert_eq!(folder.run("FROM '@/*.parquet'").unwrap(), ["1.0 x NULL", "2.5 NULL true"]);
}

#[test]
fn statistics_skip_row_groups() {
    let folder = Folder::new(Tuning::default());
    folder.run("COPY (FROM range(1000) t(i)) TO '@/t.parquet' (ROW_GROUP_SIZE 100)").unwrap();
    let mut bytes = std::fs::read(folder.0.path().join("t.parquet")).unwrap();
    bytes[4..40].fill(0xff);
    folder.put("t.parquet", bytes);
    assert_eq!(folder.run("SELECT sum(i) FROM '@/t.parquet' WHERE i >= 100").unwrap(), ["494550"]);
    assert!(
        folder
            .run("SELECT sum(i) FROM '@/t.parquet' WHERE i >= 99")
            .unwrap_err()
            .contains("corrupt")
    );
}

#[test]
fn damaged_parquet_is_an_error_that_names_the_file() {
    let folder = Folder::new(Tuning::default());
    folder.run("COPY (SELECT i, nullif(i % 3, 1) AS n, 'v' || i % 4 AS s, 'plain text ' || i AS t, i > 9 AS b FROM range(40) t(i)) TO '@/t.parquet' (COMPRESSION uncompressed)").unwrap();
    let path = folder.0.path().join("t.parquet");
    let whole = std::fs::read(&path).unwrap();
    let read = |bytes: &[u8]| {
        folder.put("t.parquet", bytes);
        let outcome = folder
            .1
            .sql(&format!("FROM '{}'", path.display()))
            .and_then(|query| query.write_to(std::io::sink(), Format::Csv));
        outcome.inspect_err(|error| {
            assert!(
                error.kind() != ErrorKind::Internal && error.message().contains("t.parquet"),
                "{error}"
            )
        })
    };
    assert!((0..whole.len()).all(|length| read(&whole[..length]).is_err()));
    let flips = (0..whole.len()).flat_map(|at| [0x01, 0x80, 0xff].map(|bits| (at, bits)));
    let noticed = flips.filter(|&(at, bits)| {
        read(&[&whole[..at], &[whole[at] ^ bits], &whole[at + 1..]].concat()).is_err()
    });
    assert!(noticed.count() > whole.len() / 2);
}

#[test]
fn a_row_group_too_wide_to_hold_is_filtered_once() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("wide.parquet").display().to_string();
    let rows = "SELECT i, i * 3 AS j, 'text that is long ' || i AS t FROM range(4000) t(i)";
    let session = crate::session(Tuning::tiny(), 2);
    lines(&session, &format!("COPY ({rows}) TO '{path}'")).unwrap();
    let select = |sql: &str| lines(&session, &sql.replace('@', &format!("'{path}'"))).unwrap();
    assert_eq!(
        select("SELECT t, j FROM @ WHERE i % 3999 = 0"),
        ["text that is long 0 0", "text that is long 3999 11997"]
    );
    assert_eq!(select("SELECT count(*) FROM @ WHERE i < j AND t LIKE '%77'"), ["40"]);
    assert_eq!(select("SELECT max(t), max(j) FROM @ WHERE i * 2 = 1"), ["NULL NULL"]);
    assert_eq!(
        select(
            "SELECT count(t) BETWEEN 1500 AND 2500, max(j) > 0 FROM @ WHERE random() + i * 0 < 0.5"
        ),
        ["true true"]
    );
}

#[test]
fn threads_share_a_large_row_group() {
    let rows = "SELECT i, nullif(hash(i) % 9, 0) AS few, 'text ' || nullif(i % 50, 7) AS coded,
                if(hash(-i) % 20 = 0, NULL, 'a longer text ' || i) AS plain, i % 3 = 0 AS flag FROM range(90000) t(i)";
    for max_hold_bytes in [usize::MAX, 20 << 10] {
        let folder = Folder::new(Tuning { batch_rows: 100, max_hold_bytes, ..Tuning::default() });
        folder.run(&format!("COPY ({rows}) TO '@/t.parquet' (ROW_GROUP_SIZE 70000)")).unwrap();
        for rest in [
            "",
            "WHERE few = 3 AND plain LIKE '%1' AND i > 20000",
            "WHERE i % 7001 = 0",
            "WHERE flag ORDER BY i DESC LIMIT 5",
            "LIMIT 9 OFFSET 75000",
        ] {
            let [found, expected] =
                [format!("FROM '@/t.parquet' {rest}"), format!("FROM ({rows}) {rest}")]
                    .map(|sql| folder.run(&sql).unwrap());
            assert!(found == expected, "{rest}");
        }
    }
}

#[test]
fn a_condition_on_text_still_guards_those_after_it() {
    let folder = Folder::new(Tuning::default());
    folder.put("t.csv", "kind,n\nsmall,1\nhuge,9223372036854775807\nsmall,5\n");
    assert_eq!(
        folder.run("SELECT n FROM '@/t.csv' WHERE kind = 'small' AND n + 1 > 2 AND n > 0").unwrap(),
        ["5"]
    );
}

#[test]
fn many_files_are_listed_in_order_by_any_pattern() {
    let folder = Folder::new(Tuning::default());
    for number in 0..200 {
        std::fs::create_dir_all(folder.0.path().join(format!("t/[{number:03}]/in"))).unwrap();
        folder.put(&format!("t/[{number:03}]/in/a.csv"), format!("n\n{number}\n"));
    }
    let all = folder.run("FROM range(200)").unwrap();
    for pattern in ["t", "t/*/in/a.csv", "t/*/*/*.csv", "t/**/*.csv", "t/*/**/a.csv", "*/*/in/*"] {
        assert_eq!(folder.run(&format!("FROM '@/{pattern}'")).unwrap(), all, "{pattern}");
    }
}

#[test]
fn a_query_reads_the_files_that_there_are_when_it_runs() {
    let folder = Folder::new(Tuning::default());
    folder.put("a.csv", "n\n1\n");
    let query = folder.1.sql(&format!("FROM '{}/*.csv'", folder.0.path().display())).unwrap();
    folder.put("b.csv", "n\n2\n");
    assert_eq!(query.rows().unwrap().len(), 2);
}
