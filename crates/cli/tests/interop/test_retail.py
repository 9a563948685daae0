"""The retail analyses against DuckDB's answers, which `store_answers` keeps in testdata."""

import lzma
import shutil
from pathlib import Path

import duckdb
import pytest

ROOT = Path(__file__).resolve().parents[4]
QUERIES = ROOT / "benches" / "queries"
STORED = ROOT / "testdata" / "retail_answers.csv"
NAMES = ["rfm", "cohort", "basket"]


def digest(rows):
    """The count, and each column's sum weighted by position, so the real data need not be kept."""
    weighted = [
        "sum(row * {})".format(
            f"{name}::DOUBLE"
            if str(kind) in ("BIGINT", "HUGEINT", "INTEGER", "DOUBLE")
            else f"(md5_number_lower({name}::VARCHAR) % 1000003)::DOUBLE"
        )
        for name, kind in zip(rows.columns, rows.types, strict=True)
    ]
    numbered = f"SELECT row_number() OVER () AS row, * FROM ({rows.sql_query()})"
    return f"SELECT count(*), {', '.join(weighted)} FROM ({numbered})"


def duckdb_answer(retail, name):
    db = duckdb.connect()
    db.execute(f"CREATE VIEW retail AS FROM '{retail}'")
    db.execute((QUERIES / "retail_clean.sql").read_text())
    return db, db.sql((QUERIES / f"{name}.sql").read_text())


def store_answers(retail):
    lines = []
    for name in NAMES:
        db, rows = duckdb_answer(retail, name)
        lines.append(",".join([name, *map(repr, db.sql(digest(rows)).fetchall()[0])]) + "\n")
    STORED.write_text("".join(lines))


def analyse(cupful, retail, sql, *args):
    return cupful(sql, "--table", f"retail={retail}", "-f", QUERIES / "retail_clean.sql", *args)


def assert_equal_to_duckdb(cupful, tmp_path, retail, name):
    analyse(cupful, retail, (QUERIES / f"{name}.sql").read_text(), "-o", "out.parquet")
    (_, expected), found = duckdb_answer(retail, name), duckdb.sql(f"FROM '{tmp_path}/out.parquet'")
    assert found.columns == expected.columns
    for ours, theirs in zip(found.fetchall(), expected.fetchall(), strict=True):
        close = [pytest.approx(x, rel=1e-9) if isinstance(x, float) else x for x in theirs]
        assert list(ours) == close


@pytest.mark.parametrize("name", NAMES)
def test_generated_file(cupful, tmp_path, name):
    assert_equal_to_duckdb(cupful, tmp_path, ROOT / "testdata" / "retail.csv", name)


def test_real_file(cupful, tmp_path, outside):
    retail = tmp_path / "retail.csv"
    with lzma.open(outside / "online_retail_II.csv.xz") as packed, open(retail, "wb") as plain:
        shutil.copyfileobj(packed, plain)
    figures = """SELECT count(*), count(DISTINCT customer),
        count(DISTINCT date_trunc('month', sold_at)),
        (SELECT country FROM sales GROUP BY 1 ORDER BY sum(revenue) DESC LIMIT 1) FROM sales"""
    assert analyse(cupful, retail, figures).splitlines()[1] == "805549,5878,25,United Kingdom"
    stored = [line.split(",") for line in STORED.read_text().splitlines()]
    assert [name for name, *_ in stored] == NAMES
    for name, *expected in stored:
        analyse(cupful, retail, (QUERIES / f"{name}.sql").read_text(), "-o", "out.csv")
        found = duckdb.sql(digest(duckdb.sql(f"FROM '{tmp_path}/out.csv'"))).fetchall()[0]
        assert list(found) == pytest.approx([float(x) for x in expected], rel=1e-12)
        assert_equal_to_duckdb(cupful, tmp_path, retail, name)
