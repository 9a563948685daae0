"""Output to paths that name a stream: a pipe, or a descriptor that the shell opened."""

import gzip
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest


def run(folder, *args, **streams):
    command = [os.environ["CUPFUL"], *args]
    return subprocess.run(command, cwd=folder, stderr=subprocess.PIPE, text=True, **streams)


@pytest.mark.parametrize("mode", ["ab", "wb"])
@pytest.mark.parametrize(
    "args", [["-c", "COPY (SELECT 1 AS a) TO 'out.csv'"], ["-o", "out.csv", "-c", "SELECT 1 AS a"]]
)
def test_redirected_output_keeps_what_comes_before_and_after(tmp_path, mode, args):
    # As /dev/stdout is, but a fault here cannot replace the system's link.
    (tmp_path / "out.csv").symlink_to("/dev/fd/1")
    with open(tmp_path / "log", mode, buffering=0) as log:
        log.write(b"before\n")
        run(tmp_path, *args, stdout=log).check_returncode()
        log.write(b"after\n")
    assert (tmp_path / "log").read_text() == "before\na\n1\nafter\n"


def test_a_descriptor_open_for_reading_is_not_written(tmp_path):
    (tmp_path / "in.csv").write_text("kept\n")
    with open(tmp_path / "in.csv") as source:
        done = run(tmp_path, "-c", "COPY (SELECT 1) TO '/dev/fd/0' (FORMAT csv)", stdin=source)
    assert done.returncode == 3 and "/dev/fd/0" in done.stderr
    assert (tmp_path / "in.csv").read_text() == "kept\n"


def test_a_named_pipe_is_compressed_as_its_name_says(cupful, tmp_path):
    os.mkfifo(tmp_path / "pipe.csv.gz")
    with ThreadPoolExecutor() as threads:
        received = threads.submit((tmp_path / "pipe.csv.gz").read_bytes)
        assert cupful("COPY (SELECT 1 AS a) TO 'pipe.csv.gz'") == "file,rows\npipe.csv.gz,1\n"
    assert gzip.decompress(received.result()) == b"a\n1\n"


def test_a_late_type_never_sends_rows_twice(tmp_path):
    lines = ["a", *map(str, range(2_000_000))]
    lines[1_300_000] = "late"
    (tmp_path / "in.csv").write_text("\n".join(lines))
    copy = "COPY (FROM 'in.csv') TO '{}' (FORMAT csv)"
    done = run(tmp_path, "-c", copy.format("/dev/fd/1"), stdout=subprocess.PIPE)
    assert done.returncode == 1 and '"late"' in done.stderr
    assert "\n".join(lines).startswith(done.stdout)
    done = run(tmp_path, "-c", copy.format("/dev/null"), stdout=subprocess.PIPE)
    assert done.stdout == "file,rows\n/dev/null,2000000\n"
