"""Fault injection: every run must end, after at most one rerun, with the undisturbed labels and nothing left over.

python -m benchmarks.faults [N_RUNS] [FIRST_SEED]

Needs SeaweedFS's `weed` on PATH, and the right to mount a tmpfs, which serves as the disk that fills.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import blobs, lake, print_header, print_row
from bigclust.io.locations import Location
from tests.servers import DaskProcesses, S3Server

METHODS = {"kmeans": ["--set=model.refine=false"], "spectral": [], "hierarchical": ["--set=model.summary_size=1000"]}
FAULTS = "worker killed", "driver killed", "SIGTERM", "full disk", "S3 restarted"


class Bench:
    def __init__(self, folder, stack):
        self.folder, self.durations, self.expected = folder, {}, {}
        self.lake = lake("faults", 8, lambda number: blobs(60_000, 6, 8, 2, part=number)[0])
        for name in "s3", "dask", "disk", "scratch":
            (folder / name).mkdir()
        self.s3, self.dask = S3Server(folder / "s3"), DaskProcesses(folder / "dask")
        stack.callback(self.s3.stop), stack.callback(self.dask.stop)
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", folder / "disk"], check=True)
        stack.callback(subprocess.run, ["umount", "--lazy", folder / "disk"])
        self.s3.wait().upload(self.lake, "lake/in")

    def start(self, method, fault, name):
        """A driver, and its result folder."""
        given, out, flags = self.lake, self.folder / "disk" / name, ["--method", method, *METHODS[method]]
        if fault == "S3 restarted":
            given, out = "s3://lake/in", f"s3://lake/{name}"
            flags += [f"--set={side}.storage_options={json.dumps(self.s3.options)}" for side in ("input", "output")]
        elif fault == "worker killed":
            flags += ["--cluster", self.dask.cluster_file()]
        command = [sys.executable, "-m", "bigclust", "fit", given, "-k", 8, "--no-report", "--out", out, *flags]
        environment = {"TMPDIR": str(self.folder / "scratch"), "DASK_BIGCLUST__CHECKPOINT_INTERVAL": "0.2"}
        options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        driver = subprocess.Popen(list(map(str, command)), env={**os.environ, **environment}, **options)
        return driver, Location.of(out, self.s3.options if fault == "S3 restarted" else None)

    def labels(self, out):
        record = json.loads(out.fs.cat_file((out / "run.json").path))
        paths = [(out / name).path for name in record["files"] if name.startswith("labels/")]
        table = pd.concat(pd.read_parquet(out.fs.open(path)) for path in paths).sort_values(["file", "row"])
        return table.cluster.to_numpy(), {"run.json", *record["files"]}

    def undisturbed(self, method, fault):
        """Seconds from a run's first line to its end."""
        key = method, fault if fault in ("worker killed", "S3 restarted") else ""
        # A method's very first run may compile, and a moment within its time would then come too late.
        for _ in range((key not in self.durations) + (method not in self.expected)):
            driver, out = self.start(method, fault, "undisturbed")
            driver.stderr.readline()
            started = time.monotonic()
            assert (driver.communicate(), driver.returncode)[1] == 0
            self.durations[key] = time.monotonic() - started
            assert (self.expected.setdefault(method, self.labels(out)[0]) == self.labels(out)[0]).all()
            out.fs.rm(out.path, recursive=True)
        return self.durations[key]

    def strike(self, fault, driver):
        if fault == "worker killed":
            (victim := self.dask.workers.pop(0)).kill()
            victim.wait()
            self.dask.add_worker()
        elif fault == "full disk":
            with suppress(OSError):
                (self.folder / "disk/filler").write_bytes(bytes(64 * 2**20))
        elif fault == "S3 restarted":
            self.s3.stop(gently=True)
            self.s3.start()
        else:
            driver.send_signal(signal.SIGKILL if fault == "driver killed" else signal.SIGTERM)

    def trial(self, number):
        """Whether it took a rerun."""
        method, fault = list(METHODS)[number % len(METHODS)], FAULTS[number % len(FAULTS)]
        moment = np.random.default_rng(number).uniform(0, 0.95) * self.undisturbed(method, fault)
        driver, out = self.start(method, fault, f"run-{number}")
        driver.stderr.readline()
        time.sleep(moment)
        self.strike(fault, driver)
        said = driver.communicate(timeout=300)[1]
        assert "Traceback" not in said, said
        (self.folder / "disk/filler").unlink(missing_ok=True)
        self.s3.wait()
        if "run.json" in out.names():
            assert (self.labels(out)[0] == self.expected[method]).all(), "a partial result looks finished"
        if driver.returncode:
            again = self.start(method, fault, f"run-{number}")[0]
            said = again.communicate(timeout=300)[1]
            assert again.returncode == 0, said
        labels, files = self.labels(out)
        assert (labels == self.expected[method]).all()
        assert set(out.files()) == files, set(out.files()) - files
        assert not [path for path in (self.folder / "scratch").rglob("*") if path.is_file()]
        out.fs.rm(out.path, recursive=True)
        print(f"Run {number}: {method}, {fault} after {moment:.2f} s, exit code {driver.returncode}", file=sys.stderr)
        return fault, bool(driver.returncode)


if __name__ == "__main__":
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    n_runs, first = [*map(int, sys.argv[1:]), *(50, 0)[len(sys.argv) - 1 :]]
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        bench = Bench(Path(folder), stack)
        counts = Counter(bench.trial(number) for number in range(first, first + n_runs))
    print_header("Fault", "Right at once", "Right after one rerun")
    for fault in FAULTS:
        print_row(fault, counts[fault, False], counts[fault, True])
