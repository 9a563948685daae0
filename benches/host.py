"""Repeats a run, of any engine, from which the host of a virtual machine took the processors."""

import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

ATTEMPTS = 3
MAX_STOLEN_SHARE = 0.1


def stolen_seconds() -> float:
    """Since boot, for the average processor."""
    ticks = int(Path("/proc/stat").read_text().split()[8])
    return ticks / os.sysconf("SC_CLK_TCK") / (os.cpu_count() or 1)


def undisturbed(run: Callable[[], T]) -> T:
    """The outcome of the first attempt that was left alone, or else of the last."""
    for _ in range(ATTEMPTS - 1):
        started, stolen = time.perf_counter(), stolen_seconds()

        def was_left_alone(started: float = started, stolen: float = stolen) -> bool:
            return stolen_seconds() - stolen <= MAX_STOLEN_SHARE * (time.perf_counter() - started)

        try:
            outcome = run()
        except subprocess.TimeoutExpired:
            if was_left_alone():
                raise
        else:
            if was_left_alone():
                return outcome
    return run()
