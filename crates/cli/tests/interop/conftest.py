"""Tests of the real binary against other tools. `scripts/test` builds it and sets CUPFUL."""

import os
import re
import subprocess
from pathlib import Path

import pytest


@pytest.fixture
def cupful(tmp_path):
    """Runs SQL in 64 MiB, in a scratch folder, and checks the peak RSS. Returns standard output."""

    def run(sql, *args):
        command = [os.environ["CUPFUL"], "--memory", "64MiB", "--stats", *args, "-c", sql]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        if done.returncode:
            raise ValueError(done.stderr)
        assert float(re.search(r"peak RSS ([\d.]+) MiB", done.stderr)[1]) <= 64
        return done.stdout

    return run


@pytest.fixture
def outside():
    """The folder of real data, which the project does not carry."""
    if not os.environ.get("CUPFUL_DATA"):
        pytest.skip("CUPFUL_DATA is not set")
    return Path(os.environ["CUPFUL_DATA"])
