"""Races cupful, inside a budget, against peers that have all the memory they want."""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import answers
import chart
import host
import make_data
import tpch
import workload
from peers import PEERS
from workload import HERE, Workload

RUNS = 5
# A peer this many times as slow as another is not run again, and is stopped if far slower still.
HOPELESS = 2
# A run this short may be slow by chance, and costs little to repeat.
SHORT_SECONDS = 3
# For a peer to load its library, which the first time is read from the device.
START_SECONDS = 10
UNITS = {"B": 2**-20, "KiB": 2**-10, "MiB": 1.0, "GiB": 2.0**10, "TiB": 2.0**20}


class Result(NamedTuple):
    seconds: float
    mebibytes: float
    spilled: str = ""


Runs = dict[str, list[Result]]


def script(job: Workload) -> list[str]:
    return [part.replace("create view", "create temp view") for part in job.statements("cupful")]


def run_cupful(options: argparse.Namespace, job: Workload, output: Path, *more: str) -> Result:
    memory = [] if "--memory" in more else ["--memory", options.memory]
    command = [options.cupful, *memory, *more, "--stats", "-o", str(output)]
    for name, path in job.tables.items():
        command += ["--table", f"{name}={path}"]
    if job.database:
        command += ["--db", f"{job.database}.cupful"]
    for statement in script(job):
        command += ["-c", statement]
    started = time.perf_counter()
    done = subprocess.run(command, cwd=options.data, capture_output=True, text=True)
    seconds = time.perf_counter() - started
    # This is the kernel's high-water mark for the process, which no parent inflates.
    figures = re.search(r"peak RSS ([\d.]+) (\w+) of .*, spilled (.*)", done.stderr)
    if not figures:
        raise RuntimeError(done.stderr.strip())
    return Result(seconds, float(figures[1]) * UNITS[figures[2]], figures[3])


def run_library(
    program: list[str], options: argparse.Namespace, job: Workload, out: Path
) -> Result:
    """Timed as the peers are, without the start of the process."""
    sources = [f"{name}={path}" for name, path in job.tables.items()]
    sources += [f"{job.database}.cupful"] if job.database else []
    command = [*program, options.memory, str(out), ";".join(script(job)), *sources]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr.strip())
    return Result(float(done.stdout), float("nan"))


Way = Callable[[argparse.Namespace, Workload, Path], Result]
# The other ways of running cupful that --also can add, each as a column of seconds.
WAYS: dict[str, Way] = {
    "rust": lambda options, job, output: run_library(
        [str(Path(options.cupful).parent / "examples" / "timed")], options, job, output
    ),
    "python": partial(run_library, [sys.executable, str(HERE / "timed.py")]),
    "1GiB": lambda *run: run_cupful(*run, "--memory", "1GiB"),
}


def run_peer(peer: str, job: Workload, data: Path, output: Path, timeout: float | None) -> Result:
    command = [sys.executable, str(HERE / "peers.py"), peer, job.name, str(data), str(output)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout)
    if done.returncode:
        raise RuntimeError(done.stderr.strip().rpartition("\n")[2][:200] or "killed")
    seconds, mebibytes = done.stdout.split()[-2:]
    return Result(float(seconds), float(mebibytes))


def median(results: list[Result]) -> Result:
    peak = max(result.mebibytes for result in results)
    return sorted(results)[(len(results) - 1) // 2]._replace(mebibytes=peak)


def afresh(run: Callable[[Path], Result], output: Path) -> Result:
    def attempt() -> Result:
        output.unlink(missing_ok=True)
        return run(output)

    return host.undisturbed(attempt)


def take_peer_turn(
    options: argparse.Namespace, job: Workload, folder: Path, peer: str, runs: Runs
) -> None:
    """Adds a run to the peer's, unless it is hopeless or has failed."""
    times = [run.seconds for name in PEERS for run in runs.get(name, [])]
    hopeless = max(SHORT_SECONDS, HOPELESS * min(times, default=float("inf")))
    is_contender = any(run.seconds < hopeless for run in runs.get(peer, []))
    if peer in runs and not (is_contender and peer in options.peers):
        return
    timeout = hopeless + 5 + START_SECONDS if peer != "duckdb" and times else None
    own = runs.setdefault(peer, [])
    try:
        run = partial(run_peer, peer, job, options.data, timeout=timeout)
        own.append(afresh(run, folder / f"{peer}.{job.output}"))
    except subprocess.TimeoutExpired:
        print(f"  {job.name}: {peer} was stopped after {timeout:.0f} s", file=sys.stderr)
    except RuntimeError as error:
        print(f"  {job.name}: {peer} failed: {error}", file=sys.stderr)


def check(options: argparse.Namespace, job: Workload, output: Path) -> None:
    problem = answers.difference(
        job, output, output.with_name(f"duckdb.{job.output}"), options.data
    )
    if not problem and job.suite in ("tpch", "tpch_store"):
        problem = tpch.difference(output, options.data / "tpch_texts" / f"{job.queries[0]}.answer")
    if problem:
        raise RuntimeError(f"wrong answer: {problem}")


def run_by_turns(options: argparse.Namespace, job: Workload, folder: Path) -> dict[str, Result]:
    """The engines take turns, so that a slow spell of the host cannot fall on one alone."""
    peers = ["duckdb", *(peer for peer in options.peers if peer != "duckdb" and job.tables)]
    ways = {"cupful": run_cupful, **{name: WAYS[name] for name in options.also}}
    output = folder / f"cupful.{job.output}"
    runs: Runs = {name: [] for name in ways}
    for turn in range(RUNS):
        for peer in peers:
            take_peer_turn(options, job, folder, peer, runs)
        for name, way in ways.items():
            runs[name].append(afresh(partial(way, options, job), output))
            if turn == RUNS - 1:
                check(options, job, output)
    return {name: median(runs[name]) for name in [*ways, *options.peers] if runs.get(name)}


def warm(job: Workload, data: Path) -> None:
    for path in (path for pattern in job.tables.values() for path in data.glob(pattern)):
        with open(path, "rb") as warmed:
            while warmed.read(1 << 24):
                pass


def race(options: argparse.Namespace, job: Workload) -> dict[str, Result]:
    """Prints one row, and returns the results of cupful, its other ways, and the peers that ran."""
    warm(job, options.data)
    with tempfile.TemporaryDirectory(dir=options.data) as name:
        results = run_by_turns(options, job, Path(name))
    ours, peers = results["cupful"], {peer: results[peer] for peer in PEERS if peer in results}
    cells = [f"{results[way].seconds:.3f}" for way in options.also] + [
        f"{peers[peer].seconds:.2f} / {peers[peer].mebibytes:.0f}" if peer in peers else "-"
        for peer in options.peers
    ]
    best = min(peers.values()).seconds if peers else None
    ratio = best / ours.seconds if best else None
    own = [job.name, f"{ours.seconds:.3f}", f"{ours.mebibytes:.1f}", ours.spilled]
    print("|", " | ".join([*own, *cells, f"{ratio:.2f}" if ratio else "-"]), "|", flush=True)
    return results


def summarize(results: list[dict[str, Result]], ways: list[str]) -> None:
    raced = [result for result in results if result.keys() & PEERS.keys()]
    bests = [min(result[peer].seconds for peer in PEERS if peer in result) for result in raced]
    for way in ["cupful", *ways] if raced else []:
        own = [result[way].seconds for result in raced]
        mean = statistics.geometric_mean(best / own for own, best in zip(own, bests, strict=True))
        totals = f"{sum(own):.2f} s in all, against {sum(bests):.2f} s"
        print(f"{way}: geometric mean of {len(own)} ratios {mean:.2f}; {totals}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads or suites [default: all but tpch_x10]")
    parser.add_argument("--data", type=lambda path: Path(path).resolve(), required=True)
    parser.add_argument("--memory", default="64MiB")
    parser.add_argument("--peers", nargs="*", choices=list(PEERS), default=list(PEERS))
    parser.add_argument("--cupful", default=str(HERE.parent / "target" / "release" / "cupful"))
    parser.add_argument("--also", nargs="*", choices=list(WAYS), default=[])
    parser.add_argument("--chart", type=lambda path: Path(path).resolve(), help="an SVG to draw")
    options = parser.parse_args()
    known = workload.load()
    if unknown := set(options.names) - set(known) - {job.suite for job in known.values()}:
        parser.error(f"no such workload or suite: {', '.join(unknown)}")
    names = set(options.names or {job.suite for job in known.values()} - {"tpch_x10"})
    jobs = [job for job in known.values() if {job.name, job.suite} & names]
    if not make_data.has_flights(options.data):
        jobs = [job for job in jobs if make_data.FLIGHTS not in job.tables.values()]
    make_data.make(options.data, {path for job in jobs for path in job.tables.values()})
    for suite in {job.suite for job in jobs if job.suite.startswith("tpch")}:
        tpch.make(options.data, *(("tpch_x10", 10) if suite == "tpch_x10" else ("tpch", 1)))
    if any(job.database for job in jobs):
        tpch.load(options.data, options.cupful)
    os.chdir(options.data)
    titles = ["Workload", "Seconds", "Peak RSS, MiB", "Spilled", *options.also, *options.peers]
    titles.append("Ratio")
    print("|", " | ".join(titles), "|\n|" + " --- |" * len(titles))
    results: dict[str, list[dict[str, Result]]] = {}
    failures = 0
    for job in jobs:
        try:
            results.setdefault(job.suite, []).append(race(options, job))
        except RuntimeError as error:
            print(f"  {job.name}: {error}", file=sys.stderr, flush=True)
            failures += 1
    for suite, own in results.items():
        print(f"\n{suite}")
        summarize(own, options.also)
    if options.chart:
        rows = [row for own in results.values() for row in own]
        chart.draw(
            [{name: result[:2] for name, result in row.items()} for row in rows], options.chart
        )
    print("Peers show seconds / MiB added. RSS leaves out the page cache that spills pass through.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
