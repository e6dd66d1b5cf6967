"""Data and small tools that many tests share."""

import json
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score


def blobs(n_rows, width, k, *, spread=10.0, seed=0, dtype="float64"):
    """Unit-variance blobs, their planted labels and their centres."""
    generator = np.random.default_rng(seed)
    centres = generator.normal(size=(k, width)) * spread
    labels = generator.integers(k, size=n_rows)
    return (centres[labels] + generator.normal(size=(n_rows, width))).astype(dtype), labels, centres


def frame(x):
    return pd.DataFrame(x, columns=[f"x{column}" for column in range(x.shape[1])])


def write_lake(folder, table, lengths):
    """Parquet files of the given lengths."""
    folder.mkdir(parents=True, exist_ok=True)
    starts = np.cumsum([0, *lengths])
    for number, length in enumerate(lengths):
        table.iloc[starts[number] :][:length].to_parquet(folder / f"part-{number}.parquet", index=False)
    return folder


def read_labels(result):
    return pd.read_parquet(result / "labels")


def read_record(result):
    return json.loads((result / "run.json").read_text())


def same_partition(left, right):
    return adjusted_rand_score(np.asarray(left), np.asarray(right)) == 1


@contextmanager
def on(cluster):
    from distributed import Client

    with Client(cluster) as client:
        yield client


def without_verdicts():
    """Skips the verdict on the clusters, which takes half the time of a job on a few rows."""
    from bigclust.report.verdict.judgement import VerdictEvidence

    return mock.patch("bigclust.report.profile.evidence_from", lambda _: VerdictEvidence("unknown"))


def peak_memory(*arguments):
    """Runs the command line in a new process, which must succeed, and returns its peak resident bytes."""
    # Not getrusage, which would include the peak of this process from before the child's exec.
    script = (
        "import sys; from bigclust.cli import main; code = main(sys.argv[1:]);"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]); sys.exit(code)"
    )
    done = subprocess.run([sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return 1024 * int(done.stdout.split()[-1])


def matrix(data, *columns, **options):
    """The numbers that bigclust reads from an input, with no scaling."""
    import bigclust as bc

    dataset = bc.read(data, *columns, **options)
    return np.asarray(bc.Prepare(scale="none").fit(dataset).transform(dataset))


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [held.getsockname()[1] for held in sockets]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return result


def contents(folder):
    """Every file, but for the heartbeat in which a failed run leaves its error."""
    files = (path for path in folder.rglob("*") if path.is_file() and not path.match(".bigclust/run-*.json"))
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}
