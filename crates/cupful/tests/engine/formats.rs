//! Files as people really save them: the same result as a clean one, or a message that names the cause.

use cupful::Tuning;

use crate::files::Folder;

/// Each case is a file, the options of its reader, and the columns and rows that it should give.
fn check(reader: &str, cases: &[(&[u8], &str, &str)]) {
    let mut wrong = Vec::new();
    for (contents, options, expected) in cases {
        for tuning in [Tuning::default(), Tuning::tiny()] {
            let (folder, source) = (
                Folder::new(tuning),
                format!("{reader}('@/t'{}{options})", if options.is_empty() { "" } else { ", " }),
            );
            folder.put("t", contents);
            let read = folder.run(&format!("FROM {source}")).and_then(|rows| {
                let columns = folder.run(&format!(
                    "SELECT column_name, column_type FROM (DESCRIBE FROM {source})"
                ))?;
                Ok(format!("{}: {}", columns.join(", "), rows.join(" | ")))
            });
            if !read.as_ref().map_or_else(
                |error| expected.strip_prefix("! ").is_some_and(|part| error.contains(part)),
                |rows| rows == expected,
            ) {
                wrong.push(format!(
                    "{:?} {options}\n  gave {read:?}\n  not  {expected:?}",
                    String::from_utf8_lossy(contents)
                ));
            }
        }
    }
    wrong.dedup();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn csv_layouts() {
    let clean = "a BIGINT, b VARCHAR: 1 x | 2 y";
    check(
        "read_csv",
        &[
            (b"a|b\n1|x\n2|y\n", "", clean),
            (b"a\tb\r1\tx\r2\ty\r", "", clean),
            (b"Sales report\n\na,b\n1,x\n2,y\n", "", clean),
            (b"Sales report,\n,\na,b\n1,x\n2,y\n", "", clean),
            (b"sep=;\na;b\n1;x\n2;y\n", "", clean),
            (b" a , b \n1,x\n\n\n2,y\n\n", "", clean),
            (b"\xff\xfea\0,\0b\0\n\x001\0,\0x\0\n\x002\0,\0y\0", "", clean),
            (b"one,two\nthree,four\na,b\n1,x\n2,y\n", "skip = 2", clean),
            (b"1,x\n2,y\n", "", "column0 BIGINT, column1 VARCHAR: 1 x | 2 y"),
            (b"1,x\n2,y\n", "names = ['a', 'b']", clean),
            (b"1,x\n2,y\n", "columns = {a: 'INT', b: 'TEXT'}", "a INTEGER, b VARCHAR: 1 x | 2 y"),
            (b"a,b\n1,x\n", "header = false", "column0 VARCHAR, column1 VARCHAR: a b | 1 x"),
            (b"a,,a\n1,2,3\n", "", "a BIGINT, column1 BIGINT, a_1 BIGINT: 1 2 3"),
            (b"a:b\n1:'x'\n2:y\n", "delim = ':', quote = ''''", clean),
            (b"a,b\n1,\"x\\\"\"\n", "escape = '\\'", "a BIGINT, b VARCHAR: 1 x\""),
            (b"a,b\n1,\"x\n", "quote = ''", "a BIGINT, b VARCHAR: 1 \"x"),
            (b"a,b\n1,x\n2\n", "", "! line 3: expected 2 fields, found 1"),
            (b"a,b\n1,x\n2\n", "null_padding = true", "a BIGINT, b VARCHAR: 1 x | 2 NULL"),
            (b"a,b\n1,x\n2,y,z\n", "", "! line 3: expected 2 fields, found 3"),
            (b"a,b\n1,x\n", "filename = true", "a BIGINT, b VARCHAR, filename VARCHAR: 1 x @/t"),
            (b"a,b\n1,\xa35\n", "", "! encoding"),
            (b"a,b\n1,\xa35\n", "encoding = 'windows-1252'", "a BIGINT, b VARCHAR: 1 \u{a3}5"),
            (b"a,b\n1,x\n", "delimeter = ','", "! the option delimeter"),
        ],
    );
}

#[test]
fn csv_values_are_never_changed() {
    check(
        "read_csv",
        &[
            (
                b"a,b\n0870,12345678901234567890123\n12,1\n",
                "",
                "a VARCHAR, b VARCHAR: 0870 12345678901234567890123 | 12 1",
            ),
            (
                b"a,b\n9007199254740993,1\n0.5,2\n",
                "",
                "a VARCHAR, b BIGINT: 9007199254740993 1 | 0.5 2",
            ),
            (b"a;b\n1,5;1.234\n2;3\n", "", "a DOUBLE, b BIGINT: 1.5 1234 | 2.0 3"),
            (b"a;b\n1,5;1.234\n2;3.5\n", "", "a DOUBLE, b DOUBLE: 1.5 1.234 | 2.0 3.5"),
            (b"a,b\n\"1,234.5\",x\n", "", "a DOUBLE, b VARCHAR: 1234.5 x"),
            (b"a;b\n1,234;x\n", "", "a VARCHAR, b VARCHAR: 1,234 x"),
            (b"a;b\n1,234;x\n", "decimal_separator = ','", "a DOUBLE, b VARCHAR: 1.234 x"),
            (b"a;b\n1,234;x\n", "thousands = ','", "a BIGINT, b VARCHAR: 1234 x"),
            (
                b"a,b\n01/02/2020,1/2/2020 8:26\n13/02/2020,1/13/2020 18:00\n",
                "",
                "a DATE, b TIMESTAMP: 2020-02-01 2020-01-02 08:26:00 | 2020-02-13 2020-01-13 18:00:00",
            ),
            (b"a,b\n31.01.2020,5 Jan 2020\n", "", "a DATE, b DATE: 2020-01-31 2020-01-05"),
            (b"a,b\n01/02/2020,1\n", "", "a VARCHAR, b BIGINT: 01/02/2020 1"),
            (b"a,b\n01/02/2020,1\n", "dateformat = '%d/%m/%Y'", "a DATE, b BIGINT: 2020-02-01 1"),
            (
                b"a,b\n20200102 03,1\n",
                "timestampformat = '%Y%m%d %H'",
                "a TIMESTAMP, b BIGINT: 2020-01-02 03:00:00 1",
            ),
            (
                b"a,b\n13/01/2020,1\n01/13/2020,1\n",
                "",
                "a VARCHAR, b BIGINT: 13/01/2020 1 | 01/13/2020 1",
            ),
            (b"a,b\n1,NA\n2,ZA\n", "", "a BIGINT, b VARCHAR: 1 NA | 2 ZA"),
            (b"a,b\n1,NA\nNA,\"NA\"\n", "", "a BIGINT, b VARCHAR: 1 NULL | NULL NA"),
            (b"a,b\n1,-\n-,NA\n", "nullstr = '-'", "a BIGINT, b VARCHAR: 1 NULL | NULL NA"),
            (b"a,b\n1,2\n", "all_varchar = true", "a VARCHAR, b VARCHAR: 1 2"),
            (
                b"a,b\n1,2\n1k,2\n",
                "types = {'a': 'INT'}",
                "! line 3, column \"a\": expected INTEGER, found \"1k\"",
            ),
        ],
    );
}

#[test]
fn an_undecided_date_asks_for_its_format_and_a_late_one_decides() {
    let (folder, early) =
        (Folder::new(Tuning::default()), format!("day,n\n{}", "01/02/2020,1\n".repeat(50_000)));
    folder.put("t.csv", &early);
    for sql in [
        "SELECT month(day) FROM '@/t.csv'",
        "SELECT day::DATE FROM '@/t.csv'",
        "SELECT max(day::DATE) FROM '@/t.csv'",
        "FROM '@/t.csv' WHERE day > DATE '2020-01-01'",
    ] {
        let error = folder.run(sql).unwrap_err();
        assert!(error.contains("dateformat = '%d/%m/%Y'"), "{error}");
    }
    folder.put("u.csv", early + "01/13/2020,1\n");
    assert_eq!(folder.run("SELECT min(day) FROM '@/u.csv'").unwrap(), ["2020-01-02"]);
}

#[test]
fn skipped_rows_are_counted_once_and_kept() {
    let folder = Folder::new(Tuning::default());
    folder.put("t.csv", format!("a,b\n{0}1,2,3\n{0}oops,1\n", "1,1\n".repeat(50_000)));
    let source = format!(
        "read_csv('{}/t.csv', rejects_table = 'bad', types = {{a: 'INT'}})",
        folder.0.path().display()
    );
    let query = folder
        .1
        .sql(&format!("SELECT sum(a) FROM (FROM {source} UNION ALL FROM {source})"))
        .unwrap();
    assert_eq!(
        query
            .batches()
            .unwrap()
            .map(|batch| batch.unwrap().row(0)[0].to_string())
            .collect::<Vec<_>>(),
        ["200000"]
    );
    assert_eq!(query.statistics().skipped_rows, 2);
    assert_eq!(
        folder.run("SELECT line, text FROM bad ORDER BY line").unwrap(),
        ["50002 1,2,3", "100003 oops,1"]
    );
}

#[test]
fn files_with_different_columns_are_matched_by_name_only_when_asked() {
    let folder = Folder::new(Tuning::default());
    folder.put("1.csv", "a,b\n1,x\n");
    folder.put("2.csv", "c,a\ntrue,2.5\n");
    assert!(folder.run("FROM '@/*.csv'").unwrap_err().contains("union_by_name"));
    assert_eq!(
        folder.run("FROM read_csv('@/*.csv', union_by_name = true)").unwrap(),
        ["1.0 x NULL", "2.5 NULL true"]
    );
}

#[test]
fn json_forms() {
    let clean = "a BIGINT, b VARCHAR: 1 x | 2 NULL";
    check("read_json", &[
        (b"{\"a\":1,\"b\":\"x\"}\n{\"a\":2}\n", "", clean),
        (b"\xef\xbb\xbf{\"a\":1,\"b\":\"\\u0078\"}\r\n\r\n{\"b\":null,\"a\":2}", "", clean),
        (b"[\n {\n  \"a\": 1,\n  \"b\": \"x\"\n },\n {\"a\": 2}\n]\n", "", clean),
        (b"{\"a\":{\"n\":[1, 2]},\"A\":12345678901234567890,\"c\":\"007\"}", "", "a VARCHAR, A_1 VARCHAR, c VARCHAR: {\"n\":[1, 2]} 12345678901234567890 007"),
        (b"{\"a\":1,\"b\":\"2020-01-31\",\"c\":true}\n{\"a\":0.5,\"b\":\"2020-01-31T01:02:03\"}", "", "a DOUBLE, b TIMESTAMP, c BOOLEAN: 1.0 2020-01-31 00:00:00 true | 0.5 2020-01-31 01:02:03 NULL"),
        (b"{\"a\":1}\n{\"a\":2,}\n", "", "! line 2: this is not JSON"),
        (b"{\"a\":1}\n{\"a\":2", "", "! line 2: this is not JSON"),
        (b"[{\"a\":1},\n", "", "! ends inside its array"),
        (b"{\"a\":1}\n[2]\n", "", "! line 2: expected an object"),
        (b"{\"a\":1,\"a\":2}", "", "! the key \"a\" twice"),
        (b"{\"a\":\"\xa3\"}", "", "! line 1: the text is not UTF-8"),
    ]);
}

#[test]
fn a_long_json_array_is_cut_only_between_its_objects() {
    let object = r#"{"a":"}\"{\\","n":{"b":"\\\"}"},"c":"{","i":1}"#;
    let folder = Folder::new(Tuning::default());
    folder.put("t.json", format!("[{}]", vec![object; 50_000].join(",")));
    let sql = "SELECT sum(i), min(a), count(DISTINCT (a || n || c)) FROM '@/t.json'";
    assert_eq!(folder.run(sql).unwrap(), [r#"50000 }"{\ 1"#]);
}

#[test]
fn a_late_json_value_or_key_is_taken_in() {
    let text = "{\"a\":1}\n".repeat(100_000) + "{\"a\":0.5,\"late\":\"}\\n{\"}\n";
    for text in [text.clone(), format!("[{}]", text.trim_end().replace('\n', ","))] {
        for (sql, expected) in
            [("sum(a)", "100000.5"), ("max(late)", "}\n{"), ("count(COLUMNS(*))", "100001 1")]
        {
            let folder = Folder::new(Tuning::default());
            folder.put("t.json", &text);
            assert_eq!(folder.run(&format!("SELECT {sql} FROM '@/t.json'")).unwrap(), [expected]);
        }
    }
}

#[test]
fn every_format_keeps_nulls_apart_from_text() {
    let folder = Folder::new(Tuning::default());
    let texts = "(VALUES (0, NULL), (1, ''), (2, 'NA'), (3, ' a\"\\,\t\n\u{1}é'), (4, 'NULL'), (5, repeat('\"', 100000))) v(k, s)";
    let rows = format!(
        "SELECT i, s, nullif(i, 1) / 4 AS x, DATE '2020-01-01' + i::INT AS day FROM range(9000) r(i) LEFT JOIN {texts} ON i = k ORDER BY i"
    );
    for rows in [rows.clone(), format!("SELECT s FROM ({rows})")] {
        let arrow = ["arrow", "arrows"].into_iter().filter(|_| cfg!(feature = "arrow"));
        for extension in ["csv", "tsv", "csv.gz", "csv.zst", "json", "jsonl.gz", "parquet"]
            .into_iter()
            .chain(arrow)
        {
            let back = folder
                .run(&format!("COPY ({rows}) TO '@/t.{extension}'; FROM '@/t.{extension}'"))
                .unwrap();
            assert!(back == folder.run(&rows).unwrap(), "{extension}: {:?}", &back[..5]);
        }
    }
}

#[test]
fn markdown_keeps_text_as_text() {
    let (folder, mut out) = (Folder::new(Tuning::default()), Vec::new());
    let query = folder.1.sql("FROM (VALUES ('<b>|*', 1), ('a\nb', NULL)) t(\"x|y\", n)").unwrap();
    query.write_to(&mut out, cupful::Format::Markdown).unwrap();
    assert_eq!(
        String::from_utf8(out).unwrap(),
        "| x\\|y | n |\n| --- | --: |\n| \\<b\\>\\|\\* | 1 |\n| a<br>b | *NULL* |\n"
    );
}
