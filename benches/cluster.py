"""Checks and times the installed package on Dask workers on this machine: cluster.py DATA

DATA is the race's folder of inputs, which must hold those of `analyses` and `tpch`.
"""

import os
import signal
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future
from pathlib import Path
from typing import Any

import answers
import distributed
import race
import workload
from workload import Workload

from cupful import Session

MEMORY = "64MiB"
RUNS = 3


def start(workers: int) -> Any:
    dask: Any = distributed
    return dask.Client(
        n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )


def run(job: Workload, output: Path, **cluster: Any) -> int:
    """Returns the bytes shuffled."""
    with Session(MEMORY, progress=False, **cluster) as session:
        for name, path in job.tables.items():
            session.sql(f"CREATE VIEW {name} AS FROM '{path}'")
        session.sql(";".join(race.script(job))).write.save(output, mode="overwrite")
        return session.statistics.shuffled_bytes


class Troubled(Executor):
    """Runs every task twice, and kills a worker just after the first are handed out."""

    def __init__(self, client: Any) -> None:
        self.inner = client.get_executor(pure=False)
        victim = next(iter(client.run(os.getpid).values()))
        self.killer = threading.Timer(0.01, os.kill, [victim, signal.SIGKILL])

    def submit(self, function: Callable[..., Any], /, *args: Any, **_: Any) -> Future[Any]:
        first: Future[Any] = self.inner.submit(function, *args)
        self.inner.submit(function, *args)
        if self.killer.ident is None:
            self.killer.start()
        return first


def check(jobs: list[Workload], folder: Path) -> None:
    with start(2) as client:
        for job in jobs:
            expected, found = (folder / f"{name}.{job.output}" for name in ("alone", "cluster"))
            run(job, expected)
            # Dask does not always replace a killed worker, so each is from a cluster of its own.
            with start(2) as doomed:
                troubled = Troubled(doomed)
                for cluster, count in [(client, n) for n in (1, 2, 7, 64)] + [(troubled, 7)]:
                    run(job, found, cluster=cluster, shuffle=folder / "shuffle", partitions=count)
                    if problem := answers.difference(job, found, expected, Path.cwd()):
                        raise SystemExit(f"{job.name} in {count} partitions: {problem}")
                troubled.killer.join()
            print(f"{job.name}: the same", flush=True)
    if left := list(folder.glob("shuffle/*")):
        raise SystemExit(f"left behind: {left}")


def status(figure: str) -> float:
    __import__("cupful")
    return int(Path("/proc/self/status").read_text().split(figure)[1].split()[0]) / 1024


def measure(jobs: list[Workload], folder: Path) -> None:
    for job in jobs:
        for workers in 1, 2:
            with start(workers) as client:
                before, times = client.run(status, "VmRSS:"), []
                for _ in range(RUNS):
                    output, started = folder / f"timed.{job.output}", time.perf_counter()
                    shuffled = run(job, output, cluster=client, shuffle=folder / "shuffle")
                    times.append(time.perf_counter() - started)
                    output.unlink()
                peaks = client.run(status, "VmHWM:")
            added = max(peaks[worker] - before[worker] for worker in peaks)
            print(
                f"{job.name} on {workers}: {statistics.median(times):.2f} s,",
                f"{shuffled / 2**20:.0f} MiB shuffled, a worker grew by {added:.1f} MiB",
            )


def main(data: Path) -> None:
    os.chdir(data)
    known = workload.load()
    with tempfile.TemporaryDirectory(dir=data) as folder:
        measure([known[name] for name in ("rfm_x20", "basket_x20", "chunk")], Path(folder))
        check([job for job in known.values() if job.suite in ("analyses", "tpch")], Path(folder))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
