"""Workbooks, Arrow files and real CSV, as other programs write and read them."""

import datetime as dt
import decimal
import json
import lzma
import zlib

import duckdb
import openpyxl
import pyarrow as pa
import pyarrow.feather
import pytest


def rows(cupful, sql):
    return json.loads(cupful(sql, "--format", "json"))


def test_csv_spectrum(cupful, outside):
    folder = outside / "formats/csv-spectrum"
    files = sorted((folder / "csvs").iterdir())
    assert len(files) == 11
    for path in files:
        expected = json.loads((folder / "json" / f"{path.stem}.json").read_text())
        assert rows(cupful, f"FROM read_csv('{path}', all_varchar = true)") == expected


def test_flights_need_no_options(cupful, outside, tmp_path):
    def unpacked(name):
        path = tmp_path / f"{name}.csv"
        path.write_bytes(lzma.decompress((outside / f"nycflights13/{name}.csv.xz").read_bytes()))
        return f"'{path}'"

    sql = "count(*) n, count(tailnum) t, sum(dep_delay) d, typeof(max(time_hour)) h"
    expected = {"n": 336776, "t": 334264, "d": 4152200, "h": "TIMESTAMP WITH TIME ZONE"}
    assert rows(cupful, f"SELECT {sql} FROM {unpacked('flights')}") == [expected]
    sql = f"SELECT count(speed) s, count(year) y FROM {unpacked('planes')}"
    assert rows(cupful, sql) == [{"s": 23, "y": 3252}]
    sql = f"SELECT count(*) n, typeof(max(wind_gust)) g FROM {unpacked('weather')}"
    assert rows(cupful, sql) == [{"n": 26115, "g": "DOUBLE"}]


def test_a_workbook_keeps_its_types(cupful, tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "book.xlsx"
    first, second = book.active, book.create_sheet("Later")
    book.create_sheet("Blank")
    first.append(["Sales"])
    first.append([])
    for sheet in first, second:
        sheet.append(["code", "n", "day", "at", "ok"])
    first.append(["0870", 1, dt.date(2020, 1, 31), dt.datetime(2020, 1, 31, 8, 26), True])
    second.append(["12", 0.5, None, dt.datetime(2020, 2, 1), False])
    second["H9"].number_format = "0.0"
    book.save(path)
    assert rows(cupful, f"SELECT *, day + 1 AS next FROM read_xlsx('{path}', sheet = '*')") == [
        {"code": "0870", "n": 1, "day": "2020-01-31", "at": "2020-01-31 08:26:00", "ok": True}
        | {"next": "2020-02-01"},
        {"code": "12", "n": 0.5, "day": None, "at": "2020-02-01 00:00:00", "ok": False}
        | {"next": None},
    ]
    sql = f"SELECT code FROM read_xlsx('{path}', sheet = 'later')"
    assert rows(cupful, sql) == [{"code": "12"}]
    with pytest.raises(ValueError, match="several sheets"):
        cupful(f"FROM '{path}'")


@pytest.mark.parametrize("compression", ["uncompressed", "lz4", "zstd"])
def test_arrow_files_round_trip(cupful, tmp_path, compression):
    values = {
        pa.bool_(): True,
        pa.uint8(): 255,
        pa.int64(): -(2**63),
        pa.float32(): 1.5,
        pa.decimal128(9, 2): decimal.Decimal("-1.25"),
        pa.decimal128(30, 2): decimal.Decimal(10) ** 25,
        pa.string(): "a text that is not inline",
        pa.string_view(): "",
        pa.binary(): b"\xff",
        pa.dictionary(pa.int8(), pa.string()): "x",
        pa.date32(): dt.date(1969, 1, 1),
        pa.time32("s"): dt.time(1, 2, 3),
        pa.timestamp("s"): dt.datetime(2020, 1, 1),
        pa.timestamp("ns", "Asia/Tokyo"): dt.datetime(2020, 1, 1, tzinfo=dt.UTC),
        pa.null(): None,
    }
    table = pa.table({str(t): pa.array([v, None, v] * 3000, t) for t, v in values.items()})
    pyarrow.feather.write_feather(table, tmp_path / "in.feather", compression, chunksize=4001)
    cupful(f"FROM '{tmp_path}/in.feather'", "-o", tmp_path / "out.arrow")
    back = pyarrow.feather.read_table(tmp_path / "out.arrow")
    back.validate(full=True)
    assert back.to_pylist() == table.to_pylist()


@pytest.mark.parametrize("name", ["out.arrow", "out.arrows"])
@pytest.mark.parametrize(
    ("condition", "batches"),
    [
        ("i < 0", range(1)),
        ("i % 10000 = 0", range(1, 2)),
        ("i % 10000 = 0 OR i % 1000000 < 600000", range(129, 2000)),
    ],
)
def test_threads_write_arrow_batches_in_order(cupful, tmp_path, name, condition, batches):
    sql = f"SELECT i, 'row ' || i AS t FROM range(12000000) r(i) WHERE {condition}"
    cupful(sql, "--threads", "4", "-o", name)
    opener = pa.ipc.open_file if name == "out.arrow" else pa.ipc.open_stream
    table = opener(tmp_path / name).read_all()
    assert len(table.to_batches()) in batches
    assert table.equals(duckdb.sql(sql).to_arrow_table().cast(table.schema))
    assert cupful(f"SELECT count(t) AS n FROM '{name}'") == f"n\n{len(table)}\n"


def test_a_batch_beyond_the_budget_is_refused_beforehand(cupful, tmp_path):
    table, path = pa.table({"a": pa.repeat(1, 10_000_000)}), tmp_path / "big.arrow"
    pyarrow.feather.write_feather(table, path, "zstd", chunksize=10_000_000)
    with pytest.raises(ValueError, match=r"record batch .* does not fit"):
        cupful(f"SELECT sum(a) FROM '{path}'")


@pytest.mark.parametrize("kind", ["csv", "json", "jsonl"])
@pytest.mark.parametrize("kept", ["true", "i > 150000", "false"])
def test_compressed_text_is_the_plain_text(cupful, tmp_path, kind, kept):
    text = "if(i = 170000, repeat(md5(i::TEXT), 30000), md5(i::TEXT))"
    for name in [kind, f"{kind}.gz", f"{kind}.zst"]:
        cupful(f"SELECT i, {text} AS t FROM range(200000) t(i) WHERE {kept}", "-o", f"t.{name}")
    plain = (tmp_path / f"t.{kind}").read_bytes()
    if kind == "json":
        assert len(json.loads(plain)) == {"true": 200000, "false": 0}.get(kept, 49999)
    # This reads one member only, and checks its length and checksum.
    member = zlib.decompressobj(wbits=31)
    assert member.decompress((tmp_path / f"t.{kind}.gz").read_bytes()) == plain
    assert member.eof
    assert not member.unused_data
    assert pa.input_stream(tmp_path / f"t.{kind}.zst", compression="zstd").read() == plain


@pytest.mark.parametrize("ending", ["csv.gz", "csv.zst", "jsonl.gz"])
def test_threads_take_a_compressed_file_each_and_keep_the_order(cupful, tmp_path, ending):
    def save(part, lines):
        with pa.output_stream(tmp_path / f"{part:02}.{ending}") as file:
            file.write("".join(lines).encode())

    is_csv = ending.startswith("csv")
    header, line = ("i,x\n", "{},{}\n") if is_csv else ("", '{{"i":{},"x":{}}}\n')
    for part in range(12):
        # The last value widens its column, and so restarts the query.
        ids = range(part * 50000, (part + 1) * 50000)
        save(part, [header, *(line.format(i, 0.5 if i == 599999 else i % 7) for i in ids)])
    save(12, [header])
    source, threads = f"'*.{ending}'", ("--threads", "4")
    cupful(f"FROM {source}", *threads, "-o", "all.arrow")
    table = pa.ipc.open_file(tmp_path / "all.arrow").read_all()
    assert table["i"].to_pylist() == list(range(600000))
    assert table["x"].to_pylist() == [*(i % 7 for i in range(599999)), 0.5]
    numbered = f"SELECT i, row_number() OVER () AS n FROM {source}"
    assert cupful(f"SELECT max(abs(n - i - 1)) AS m FROM ({numbered})", *threads) == "m\n0\n"
    some = f"SELECT min(i) AS a, max(i) AS b FROM (FROM {source} LIMIT 300000 OFFSET 70000)"
    assert cupful(some, *threads) == "a,b\n70000,369999\n"
    save(12, [header, line.format(1, 2), '"3,4,5\n'])
    with pytest.raises(ValueError, match=rf"12\.{ending}, line {2 + is_csv}"):
        cupful(f"SELECT sum(i) FROM {source}", *threads)


def test_one_odd_file_among_many_is_met(cupful, tmp_path):
    for part in range(300):
        (tmp_path / f"{part:03}.csv").write_text(f"a,b\n{part},1\n")
    (tmp_path / "100.csv").write_text("")
    (tmp_path / "150.csv").write_bytes(b"\xef\xbb\xbfa,b\r\n150,1\r\n")
    sums, total = "SELECT sum(a) AS a, sum(b) AS b FROM", sum(range(300)) - 100
    assert rows(cupful, f"{sums} '*.csv'") == [{"a": total, "b": 299}]
    (tmp_path / "200.csv").write_text("c,b,a\nx,1,200\n")
    (tmp_path / "290.csv").write_text("b,a\n1,290\n")
    with pytest.raises(ValueError, match="200.csv: the header differs"):
        cupful("FROM '*.csv'")
    united = "read_csv('*.csv', union_by_name = true)"
    assert rows(cupful, f"{sums} {united}") == [{"a": total, "b": 299}]
    assert rows(cupful, f"FROM {united} WHERE c IS NOT NULL") == [{"a": 200, "b": 1, "c": "x"}]


def test_threads_survey_json_keys_in_order_of_appearance(cupful, tmp_path):
    lines = [f'{{"k{i // 20000}":{0.5 if i == 399999 else i},"i":{i}}}' for i in range(400000)]
    (tmp_path / "t.jsonl").write_text("\n".join(lines))
    sql = "DESCRIBE FROM read_json('t.jsonl', sample_size = -1)"
    found = [line.split(",")[:2] for line in cupful(sql, "--threads", "4").splitlines()[1:]]
    integers = ["k0", "i", *(f"k{key}" for key in range(1, 19))]
    assert found == [*([name, "BIGINT"] for name in integers), ["k19", "DOUBLE"]]
    lines[100000] = lines[110000] = "{oops}"
    (tmp_path / "t.jsonl").write_text("\n".join(lines))
    with pytest.raises(ValueError, match="line 100001: this is not JSON"):
        cupful(sql, "--threads", "4")


@pytest.mark.parametrize("options", ["", "(CHUNKS 2)"])
def test_a_link_that_leads_nowhere_is_not_replaced(cupful, tmp_path, options):
    link = tmp_path / "link.csv"
    link.symlink_to("missing.csv")
    with pytest.raises(ValueError, match="link to a missing or deleted file"):
        cupful(f"COPY (SELECT 1) TO 'link.csv' {options}")
    assert link.is_symlink()
