"""Data in and out, and living in a Python process."""

import datetime as dt
import os
import pickle
import signal
import subprocess
import sys
import threading

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import cupful
from cupful import Session
from cupful import functions as F


def test_arrow_passes_both_ways(session):
    table = pa.table({"n": [1, None, 2**60], "s": ["a", "a long text, not inline", None]})
    ours = session.create_dataframe(table)
    sources = [
        ours.to_pandas(),
        pl.from_arrow(table),
        duckdb.from_arrow(table),
        table.to_reader(),
        table.to_pydict(),
        table.to_pylist(),
        ours,
    ]
    for source in sources:
        frame = session.create_dataframe(source)
        assert frame.to_arrow().to_pydict() == pa.table(frame).to_pydict() == table.to_pydict()
    assert ours.to_polars().to_dicts() == pl.DataFrame(ours).to_dicts() == table.to_pylist()
    assert duckdb.sql("SELECT max(n) FROM ours").fetchall() == [(2**60,)]
    assert session.create_dataframe(table.slice(1)).first() == (None, "a long text, not inline")
    nested = session.create_dataframe(pa.table({"n": [1], "list": [[1]]}))
    assert nested.select("n").collect() == [(1,)]
    with pytest.raises(cupful.QueryError, match='"list"'):
        nested.collect()


def test_pandas_types(session):
    sql = """SELECT sum(1) s, DATE '2020-01-01' d, INTERVAL 36 HOUR i, NULL::INTERVAL j,
        NULL::BOOLEAN b, 'x' t"""
    frame = session.sql(sql).to_pandas()
    assert [kind.kind for kind in frame.dtypes[:5]] == list("iMmmb")
    assert (frame.i[0], frame.j[0]) == (dt.timedelta(hours=36), pd.NaT)
    assert session.sql(sql).limit(0).to_pandas().shape == (0, 6)
    indexed = pd.DataFrame({"k": [1], "x": [float("nan")]}).set_index("k")
    assert session.create_dataframe(indexed).collect() == [(1, None)]


@pytest.mark.parametrize("rows", [None, 123_457])
def test_batches_that_several_threads_convert_are_whole_and_in_order(session, rows):
    frame = session.sql(
        "SELECT i, nullif(i % 9, 3) AS n, 'a rather long text ' || nullif(i, 70000) AS t, "
        "i % 3 = 0 AS b FROM range(900000) t(i)"
    )
    assert pa.Table.from_batches(frame.iter_batches(rows)).equals(frame.to_arrow())


def test_batches_and_groups_stream_through_python(session):
    rows = session.range(5_000_000).with_column("k", F.col("id") % 7)
    assert [batch.num_rows for batch in rows.iter_batches(2_000_000)] == [
        2_000_000,
        2_000_000,
        1_000_000,
    ]
    doubled = rows.map_batches(
        lambda batch: batch.append_column("twice", pc.multiply(batch["id"], 2))
    )
    assert doubled.agg(F.sum("twice"), F.last("id")).first() == (4_999_999 * 5_000_000, 4_999_999)
    ends = rows.group_by("k").map_groups(lambda group: group.take([0, len(group) - 1]))
    assert ends.take(3) == [(0, 0), (4_999_995, 0), (1, 1)]
    assert session.statistics.peak_bytes < 64 << 20
    sizes = (
        rows.limit(10)
        .group_by("k")
        .apply_in_pandas(lambda group: pd.DataFrame({"n": [len(group)]}), "n double")
    )
    assert sizes.collect() == [(2.0,)] * 3 + [(1.0,)] * 4
    with pytest.raises(cupful.DataError, match="a batch has the columns"):
        rows.limit(2).map_batches(
            lambda batch: pa.table({"n": [batch["id"][0].as_py() / 2 or 0]}), rows=1
        )


def test_tables_views_and_volumes(tmp_path):
    (tmp_path / "in.csv").write_text("k;n\na;1\nb;2\n")
    with Session(memory="64MiB", database=tmp_path / "db") as session:
        session.sql("CREATE VOLUME raw")
        session.file.put(tmp_path / "in.csv", "@raw/2024")
        frame = session.read.option("sep", ";").csv("@raw/2024/in.csv")
        frame.write.save_as_table("t")
        with pytest.raises(cupful.QueryError, match="exists"):
            frame.write.save_as_table("t")
        session.table("t").filter("n > 0").agg(total=F.sum("n")).create_or_replace_dynamic_table(
            "d"
        )
        session.create_dataframe([(4, "c")], ["n", "k"]).write.mode("append").saveAsTable("t")
        session.create_dataframe([(1,), (2,)], ["n"]).createOrReplaceTempView("v")
        session.table("v").filter("n > 1").createOrReplaceTempView("v")
        assert session.sql("FROM v WHERE n < $most", {"most": 9}).collect() == [(2,)]
        assert [
            row[0] for row in session.sql("SHOW TABLES").sort("name").select("name").collect()
        ] == ["d", "t", "v"]
        session.file.get("@raw/2024/in.csv", tmp_path / "back")
    assert (tmp_path / "back/in.csv").read_text() == "k;n\na;1\nb;2\n"
    with pytest.raises(cupful.QueryError, match="closed"):
        frame.count()
    assert Session(database=tmp_path / "db").table("d").collect() == [(7,)]


def test_files_are_not_replaced_unasked(session, tmp_path):
    frame = session.range(4).with_column("k", F.col("id") % 2)
    assert [file.rows for file in frame.write.parquet(tmp_path / "parts", partition_by="k")] == [
        2,
        2,
    ]
    assert session.read.parquet(tmp_path / "parts").sort("id").collect() == frame.collect()
    frame.write.json(tmp_path / "t.json")
    with pytest.raises(cupful.QueryError, match="overwrite"):
        frame.limit(1).write.json(tmp_path / "t.json")
    assert session.read.json(tmp_path / "t.json").count() == 4


def test_skipped_rows_are_reported(session, tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n1,2\n1,2,3\n1,2\n")
    with pytest.warns(cupful.SkippedRowsWarning, match="1 bad row"):
        assert session.read.csv(tmp_path / "t.csv", ignore_errors=True).count() == 2
    assert (session.statistics.skipped_rows, session.statistics.scanned_rows) == (1, 2)


def test_a_frame_over_files_can_be_pickled(session, tmp_path):
    session.range(5).write.csv(tmp_path / "t.csv")
    frame = session.read.csv(tmp_path / "t.csv").filter("id > 2")
    script = """import pickle, sys
print(pickle.load(sys.stdin.buffer).agg({'id': 'sum'}).first()[0], 'pyarrow' in sys.modules)"""
    assert (
        subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(frame))
        == b"7 False\n"
    )
    assert pickle.loads(pickle.dumps(frame.first())).id == 3
    with pytest.raises(TypeError, match="in memory"):
        pickle.dumps(frame.cache_result())


def test_other_threads_run_and_ctrl_c_cancels(session):
    threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        session.range(10**15).agg(F.sum(F.col("id") % 7)).collect()
    assert session.range(3).count() == 3


def test_what_is_shown_is_bounded_and_escaped(session, capsys):
    frame = session.range(10**12).select(F.lit("<script>\x1b" + "x" * 999).alias("<b>"))
    html = frame._repr_html_()
    assert ("<script>" in html, "<b>" in html, html.count("&lt;script&gt;")) == (False, False, 20)
    assert len(html) < 4000
    frame.show(1)
    assert "<script>\\u{1b}x" in capsys.readouterr().out


def test_the_db_api(tmp_path):
    with cupful.connect(tmp_path / "db", memory="64MiB") as connection:
        cursor = connection.cursor()
        cursor.execute("CREATE TABLE t (n INT, s TEXT)")
        assert (
            cursor.executemany("INSERT INTO t VALUES (?, ?)", [(1, "'"), (2, None)]).rowcount == 2
        )
        with pytest.raises(cupful.Error):
            cursor.executemany("INSERT INTO t VALUES (?, ?)", [(3, ""), ("three", "")])
        connection.begin()
        cursor.execute("DELETE FROM t")
        connection.rollback()
        cursor.execute("SELECT * FROM t WHERE n >= ?", [1])
        assert [column[:2] for column in cursor.description] == [("n", "INTEGER"), ("s", "VARCHAR")]
        assert (cursor.fetchone(), cursor.fetchall(), cursor.fetchone()) == (
            (1, "'"),
            [(2, None)],
            None,
        )


def test_the_command():
    assert (
        subprocess.check_output(
            [sys.executable, "-m", "cupful", "--memory", "40MiB", "-c", "SELECT 42 AS n"]
        )
        == b"n\n42\n"
    )


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("kept", [1, 500])
def test_batches_that_wait_for_their_turn_stay_within_the_budget(session, tmp_path, kept):
    path = tmp_path / "t.parquet"
    rows = "SELECT i, 'the row with the number ' || i % 1000 AS t FROM range(8000000) r(i)"
    session.sql(f"COPY ({rows}) TO '{path}' (ROW_GROUP_SIZE 2000000)").collect()
    script = f"""
import cupful
def kibibytes(name): return int(open('/proc/self/status').read().split(name)[1].split()[1])
session, rows, last = cupful.Session(memory='64MiB', threads=2), 0, -1
list(session.sql('SELECT 1').iter_batches())
before = kibibytes('VmRSS')
for batch in session.sql("FROM '{path}' WHERE i % {kept} = 0").iter_batches():
    assert batch['i'][0].as_py() > last
    rows, last = rows + len(batch), batch['i'][-1].as_py()
print(rows, kibibytes('VmHWM') - before)"""
    count, growth = map(int, subprocess.check_output([sys.executable, "-c", script]).split())
    assert count == 8000000 // kept
    assert growth <= 64 << 10
