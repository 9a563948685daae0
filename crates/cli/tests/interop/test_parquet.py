"""Parquet to and from pyarrow and DuckDB."""

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

EVERY_TYPE = {
    "BOOLEAN": ["true", "false"],
    "TINYINT": ["-128", "127"],
    "SMALLINT": ["-32768", "32767"],
    "INTEGER": ["-2147483648", "7"],
    "BIGINT": ["-9223372036854775808", "9223372036854775807"],
    "UTINYINT": ["0", "255"],
    "USMALLINT": ["0", "65535"],
    "UINTEGER": ["1", "4294967295"],
    "UBIGINT": ["1", "18446744073709551615"],
    "FLOAT": ["-0.0", "1.5", "inf"],
    "DOUBLE": ["-0.0", "0.0", "1e300", "nan"],
    "DECIMAL(4,2)": ["-99.99", "0.01"],
    "DECIMAL(18,3)": ["-999999999999999.999", "1"],
    "DECIMAL(38,10)": ["-9999999999999999999999999999.9999999999", "0.5"],
    "VARCHAR": ["", "é", "text that is too long for a view"],
    "BLOB": ["\\x00\\xFF", "plain"],
    "DATE": ["0001-01-01", "2024-02-29"],
    "TIME": ["00:00:00", "23:59:59.999999"],
    "TIMESTAMP": ["1969-12-31 23:59:59.999999", "9999-12-31 00:00:00"],
    "TIMESTAMP_MS": ["2024-01-01 00:00:00.123"],
    "TIMESTAMP_NS": ["2024-01-01 00:00:00.123456789"],
    "TIMESTAMPTZ": ["2024-01-01 12:00:00+02:00"],
    "INTERVAL": ["1 year 2 days 00:00:03.004"],
}


def comparable(column):
    """Values in a form that ignores how they were stored, and in which NaN equals itself."""
    kind = column.type
    if pa.types.is_timestamp(kind):
        per_second = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}[kind.unit]
        ticks = column.cast(pa.int64()).to_pylist()
        return bool(kind.tz), [None if x is None else x * 10**9 // per_second for x in ticks]
    if pa.types.is_floating(kind):
        return list(map(repr, column.cast(pa.float64()).to_pylist()))
    return column.to_pylist()


def assert_read_as_pyarrow_does(cupful, tmp_path, path):
    expected = pq.read_table(path)
    flat = [field.name for field in expected.schema if not pa.types.is_nested(field.type)]
    for name in set(expected.column_names) - set(flat):
        with pytest.raises(ValueError, match=f'"{name}", which is nested'):
            cupful(f"""SELECT "{name}" FROM '{path}'""")
    assert cupful(f"SELECT count(*) AS n FROM '{path}'") == f"n\n{expected.num_rows}\n"
    if flat:
        columns = ", ".join(f'"{name}"' for name in flat)
        cupful(f"SELECT {columns} FROM '{path}'", "-o", "copy.parquet")
        found = pq.read_table(tmp_path / "copy.parquet")
        for name in flat:
            assert comparable(found[name]) == comparable(expected[name]), f"{path}: {name}"


def test_files_from_many_writers(cupful, tmp_path, outside):
    paths = sorted((outside / "formats" / "parquet-testing" / "data").glob("*.parquet"))
    assert len(paths) > 50
    for path in paths:
        if path.name == "int96_from_spark.parquet":
            with pytest.raises(ValueError, match="INT96 timestamp is out of range"):
                cupful(f"FROM '{path}'")
        elif path.name != "incorrect_map_schema.parquet":  # Which pyarrow refuses.
            assert_read_as_pyarrow_does(cupful, tmp_path, path)


@pytest.mark.parametrize("compression", ["snappy", "zstd"])
@pytest.mark.parametrize("repeats", [1, 3000])
def test_every_type_is_read_back(cupful, tmp_path, compression, repeats):
    def column(index, kind, values):
        cases = " ".join(f"WHEN {row} THEN '{value}'" for row, value in enumerate(values))
        return f"CAST(CASE i % 5 {cases} END AS {kind}) AS c{index}"

    columns = ", ".join(column(i, *entry) for i, entry in enumerate(EVERY_TYPE.items()))
    query = f"SELECT {columns} FROM range({5 * repeats}) t(i)"
    cupful(f"COPY ({query}) TO 'ours.parquet' (COMPRESSION {compression})")
    db = duckdb.connect()
    db.execute(f"COPY ({query}) TO '{tmp_path}/theirs.parquet'")
    as_text = f"SELECT COLUMNS(*)::VARCHAR FROM '{tmp_path}/%s.parquet'"
    assert db.sql(as_text % "ours").fetchall() == db.sql(as_text % "theirs").fetchall()
    ours, theirs = (pq.read_table(tmp_path / f"{name}.parquet") for name in ("ours", "theirs"))
    assert ours.schema.types == theirs.schema.types
    assert list(map(comparable, ours.columns)) == list(map(comparable, theirs.columns))
    assert_read_as_pyarrow_does(cupful, tmp_path, tmp_path / "theirs.parquet")


@pytest.mark.parametrize("codec", ["none", "snappy", "gzip", "brotli", "lz4", "zstd"])
@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_pyarrow_codecs_and_encodings(cupful, tmp_path, codec, version):
    numbers = [None if i % 7 == 0 else i * i % 9973 - 500 for i in range(20_000)]
    texts = [None if x is None else f"prefix {x}" * (x % 3) for x in numbers]
    table = pa.table({"a": numbers, "b": numbers, "c": texts, "d": texts, "e": texts, "f": numbers})
    table = table.append_column("g", pc.greater(table["a"], 0))
    table = table.append_column("h", table["a"].cast(pa.timestamp("ns")))
    encodings = ["DELTA_BINARY_PACKED", "BYTE_STREAM_SPLIT", "DELTA_BYTE_ARRAY"]
    pq.write_table(
        table,
        tmp_path / "t.parquet",
        compression=codec,
        data_page_version=version,
        data_page_size=3000,
        use_dictionary=["e", "f"],
        dictionary_pagesize_limit=20_000,
        column_encoding=dict(zip("abcd", [*encodings, "DELTA_LENGTH_BYTE_ARRAY"], strict=True)),
        use_deprecated_int96_timestamps=True,
    )
    assert_read_as_pyarrow_does(cupful, tmp_path, tmp_path / "t.parquet")


def test_page_indexes_skip_pages(cupful, tmp_path):
    path, table = tmp_path / "t.parquet", pa.table({"i": range(100_000)})
    options = {"write_page_index": True, "write_page_checksum": True, "use_dictionary": False}
    pq.write_table(table, path, data_page_size=1000, compression="none", **options)
    damaged = bytearray(path.read_bytes())
    damaged[500] ^= 1
    path.write_bytes(damaged)
    total = cupful("SELECT sum(i) AS s FROM 't.parquet' WHERE i BETWEEN 50000 AND 60000")
    assert total == f"s\n{sum(range(50_000, 60_001))}\n"
    with pytest.raises(ValueError, match="t.parquet: .* checksum"):
        cupful("SELECT sum(i) FROM 't.parquet'")


@pytest.mark.parametrize(("columns", "rows"), [(4, 33_000_000), (1000, 100_000)])
def test_one_row_group_far_larger_than_the_budget(cupful, tmp_path, columns, rows):
    numbers = duckdb.sql(f"SELECT hash(i) >> 1 AS x FROM range({rows}) t(i)").to_arrow_table()["x"]
    table = pa.table({f"c{index}": numbers for index in range(columns)})
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=rows)
    assert pq.ParquetFile(tmp_path / "t.parquet").num_row_groups == 1
    maxima = ", ".join(f"max(c{index})" for index in range(columns))
    found = cupful(f"SELECT count(*), {maxima} FROM 't.parquet'").splitlines()[1]
    assert found.split(",") == [str(rows)] + [str(pc.max(numbers))] * columns
    (tmp_path / "t.parquet").unlink()


def test_row_groups_are_a_healthy_size_and_have_statistics(cupful, tmp_path):
    cupful("SELECT i, 'text ' || i AS s FROM range(300000) t(i)", "-o", "t.parquet")
    group = pq.ParquetFile(tmp_path / "t.parquet").metadata.row_group(1)
    assert group.num_rows == 122_880
    assert (group.column(0).statistics.min, group.column(1).statistics.max) == (
        122_880,
        "text 245759",
    )


def test_threads_take_small_files_whole_and_keep_the_order(cupful, tmp_path):
    for part in range(80):
        table = pa.table({"i": range(part * 1000, (part + 1) * 1000)})
        pq.write_table(table, tmp_path / f"{part:02}.parquet", row_group_size=70)
    threads, numbered = ("--threads", "4"), "SELECT i, row_number() OVER () AS n FROM '*.parquet'"
    assert cupful(f"SELECT max(abs(n - i - 1)) AS m FROM ({numbered})", *threads) == "m\n0\n"
    kept = cupful("FROM '*.parquet' WHERE i % 3 = 0 AND i > 1500", *threads)
    assert kept.split() == ["i", *map(str, range(1503, 80000, 3))]
