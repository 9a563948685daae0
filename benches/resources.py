"""What a second thread and more memory are worth: resources.py DATA COMMAND [WORKLOAD ...]

The ways of running take turns, so that a busy host slows them alike. Two processes of one thread
each, run at once, share nothing but the machine: what they gain is what it has to give.
"""

import argparse
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import host
import make_data
import race
import workload

RUNS = 3
ONE_THREAD = ["--threads", "1"]
# The options of each process that a way runs at once.
WAYS = [
    [["--threads", "2"]],
    [ONE_THREAD],
    [ONE_THREAD, ONE_THREAD],
    [["--threads", "2", "--memory", "1GiB"]],
]


def seconds(options: argparse.Namespace, job: workload.Workload, way: list[list[str]]) -> float:
    with tempfile.TemporaryDirectory(dir=options.data) as folder, ThreadPoolExecutor() as threads:
        outputs = [Path(folder) / f"{number}.{job.output}" for number in range(len(way))]
        runs = [
            threads.submit(race.run_cupful, options, job, output, *more)
            for output, more in zip(outputs, way, strict=True)
        ]
        return max(run.result().seconds for run in runs)


def main(data: Path, cupful: str, names: list[str]) -> None:
    options = argparse.Namespace(cupful=cupful, memory="64MiB", data=data)
    known = workload.load()
    usual = [job for job in known.values() if job.suite in ("analyses", "operators")]
    print("| Workload | Seconds | Two threads | Two processes | 1 GiB |\n|" + " --- |" * 5)
    for job in [known[name] for name in names] or usual:
        make_data.make(data, set(job.tables.values()))
        race.warm(job, data)
        runs = [partial(seconds, options, job, way) for way in WAYS]
        rounds = [[host.undisturbed(run) for run in runs] for _ in range(RUNS)]
        two, one, pair, roomy = map(statistics.median, zip(*rounds, strict=True))
        gains = " | ".join(f"{gain:.2f}" for gain in (one / two, 2 * one / pair, two / roomy))
        print(f"| {job.name} | {two:.3f} | {gains} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), str(Path(sys.argv[2]).resolve()), sys.argv[3:])
