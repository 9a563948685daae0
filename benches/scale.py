"""Runs two workloads as usual and on ten times the rows and keys: scale.py DATA COMMAND

Prints CPU seconds and peak RSS at both sizes. The larger inputs take about 8 GB.
"""

import argparse
import re
import resource
import sys
from pathlib import Path

import duckdb
import make_data
import race
import workload

RUNS = 3
# These are not read by the workloads that are scaled, and are most of the size.
UNUSED = {"events.parquet": "id, session, shop", "accounts.parquet": "email"}


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main(data: Path, cupful: str) -> None:
    large = data / "x10"
    large.mkdir(parents=True, exist_ok=True)
    make_data.make(data, set(UNUSED))
    for name, unused in UNUSED.items():
        if not (large / name).exists():
            query = re.sub(r"(\d+)_000_000\b", r"\g<1>0_000_000", make_data.TABLES[name])
            duckdb.execute(f"COPY (SELECT * EXCLUDE ({unused}) FROM ({query})) TO '{large / name}'")
    for job in (workload.load()[name] for name in ("group_ints", "join_skew")):
        for folder in (data, large):
            options = argparse.Namespace(cupful=cupful, memory="64MiB", data=folder)
            runs = []
            for _ in range(RUNS):
                race.warm(job, folder)
                before = cpu_seconds()
                result = race.run_cupful(options, job, large / "result.csv")
                runs.append((cpu_seconds() - before, result))
            cpu, result = sorted(runs)[len(runs) // 2]
            print(f"{job.name} in {folder.name}: {cpu:.2f} s of CPU, {result}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), str(Path(sys.argv[2]).resolve()))
