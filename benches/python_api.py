"""Times the installed Python package: python_api.py DATA COMMAND

DATA is the race's folder of inputs, and COMMAND the `cupful` binary to compare with.
"""

import statistics
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

import duckdb

import cupful

ROOT = Path(__file__).resolve().parents[1]
IMPORT = "import time; t = time.perf_counter(); import cupful; print(time.perf_counter() - t, 0)"
BASKET = """import sys, time, cupful, retail
def mebibytes(name): return int(open('/proc/self/status').read().split(name)[1].split()[1]) / 1024
session = cupful.Session(memory='64MiB')
session.sql('SELECT 1').collect()
before, started = mebibytes('VmRSS'), time.perf_counter()
retail.basket(retail.paid_lines(session, sys.argv[1])).collect()
print(time.perf_counter() - started, mebibytes('VmHWM') - before)"""


def median(work: Callable[[], object], runs: int = 5) -> float:
    def once() -> float:
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return statistics.median(once() for _ in range(runs))


def fresh(script: str, *arguments: str) -> tuple[float, float]:
    """The median seconds and the most MiB that a script prints, each time in a new process."""
    command = [sys.executable, "-B", "-c", script, *arguments]
    runs = [subprocess.check_output(command, cwd=ROOT / "examples").split() for _ in range(7)]
    return statistics.median(float(run[0]) for run in runs), max(float(run[1]) for run in runs)


def main(data: Path, binary: str) -> None:
    session, retail = cupful.Session(memory="64MiB"), str(data / "retail.csv")
    print(f"import: {fresh(IMPORT)[0] * 1000:.1f} ms")
    small = median(lambda: session.range(100).filter("id > 9").group_by().count().collect(), 500)
    print(f"a small query of three calls: {small * 1000:.2f} ms")
    scripts = [f"-f{ROOT}/benches/queries/{name}.sql" for name in ("retail_clean", "basket")]
    command = [binary, "--memory", "64MiB", "--table", f"retail={retail}", *scripts]
    seconds, mebibytes = fresh(BASKET, retail)
    theirs = median(lambda: subprocess.check_output(command), 7)
    print(f"basket: {seconds:.3f} s, adding {mebibytes:.1f} MiB; the command {theirs:.3f} s")
    for columns in "id, id4, v1, v3", "*":
        sql = f"SELECT {columns} FROM '{data}/h2o.parquet'"
        relation = duckdb.sql(sql)
        assert relation is not None
        ours, theirs = median(session.sql(sql).to_pandas), median(relation.df, 3)
        print(f"to_pandas of 10 million rows of {columns}: {ours:.3f} s; DuckDB {theirs:.3f} s")
    ours = median(lambda: sum(batch.num_rows for batch in session.sql(sql).iter_batches()))

    def read_with_duckdb() -> None:
        relation = duckdb.sql(sql)
        assert relation is not None
        deque(relation.to_arrow_reader(1 << 16), maxlen=0)

    theirs = median(read_with_duckdb)
    print(f"iter_batches of the same: {ours:.3f} s; DuckDB {theirs:.3f} s")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2])
