"""Compares an engine's output with DuckDB's."""

from pathlib import Path

import duckdb
from workload import Workload

RELATIVE_ERROR = 1e-9
# The most that an approximate percentile's rank may be off.
RANK_ERRORS = {"p50": (0.5, 0.01), "p99": (0.99, 0.002)}


def difference(job: Workload, found: Path, expected: Path, data: Path) -> str | None:
    """What is wrong with `found`, if anything."""
    db = duckdb.connect()
    if job.queries[-1] == "tdigest":
        return rank_difference(db, found, data / job.tables["events"])
    order = "" if job.ordered else "ORDER BY ALL"
    ours, theirs = (db.sql(f"FROM '{path}' {order}") for path in (found, expected))
    if ours.shape != theirs.shape:
        return f"the shape is {ours.shape}, not {theirs.shape}"
    tests = []
    for index, kind in enumerate(map(str, theirs.types)):
        left, right = f'a."{ours.columns[index]}"', f'b."{theirs.columns[index]}"'
        same = f"{left} IS NOT DISTINCT FROM {right}"
        close = f"coalesce(abs({left} - {right}) <= {RELATIVE_ERROR} * abs({right}), false)"
        tests.append(f"({same} OR {close})" if kind == "DOUBLE" else f"({same})")
    pairs = f"({ours.sql_query()}) a POSITIONAL JOIN ({theirs.sql_query()}) b"
    wrong = db.sql(f"FROM {pairs} WHERE NOT ({' AND '.join(tests)}) LIMIT 1").fetchall()
    return f"rows differ: {wrong}" if wrong else None


def rank_difference(db: duckdb.DuckDBPyConnection, found: Path, events: Path) -> str | None:
    for name, (fraction, allowed) in RANK_ERRORS.items():
        wrong = db.sql(f"""SELECT shop, coalesce(avg((amount <= {name})::INT), -1) AS rank
            FROM '{events}' LEFT JOIN '{found}' USING (shop) GROUP BY shop
            HAVING abs(rank - {fraction}) > {allowed} LIMIT 1""").fetchall()
        if wrong:
            return f"{name} of shop {wrong[0][0]} has rank {wrong[0][1]}"
    return None
