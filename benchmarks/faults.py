"""Fault injection: every run must end, after at most one rerun, with the undisturbed result and nothing left over.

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
from bigclust.io.files import natural_order
from bigclust.io.locations import Location
from tests.servers import DaskProcesses, S3Server

JOBS = {
    "kmeans": ["--set=model.refine=false"],
    "spectral": [],
    "hierarchical": ["--set=model.summary_size=1000"],
    "refit in place": None,
    "convert": None,
}
FAULTS = "worker killed", "driver killed", "SIGTERM", "full disk", "S3 restarted", "checkpoint damaged"
EARLIER_ROWS = 60_000


class Bench:
    def __init__(self, folder, stack):
        self.folder, self.durations, self.expected = folder, {}, {}
        self.lake = lake("faults", 8, lambda number: blobs(EARLIER_ROWS, 6, 8, 2, part=number)[0])
        for name in "s3", "dask", "disk", "scratch":
            (folder / name).mkdir()
        self.s3, self.dask = S3Server(folder / "s3"), DaskProcesses(folder / "dask")
        stack.callback(self.s3.stop), stack.callback(self.dask.stop)
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", folder / "disk"], check=True)
        stack.callback(subprocess.run, ["umount", "--lazy", folder / "disk"])
        self.s3.wait().upload(self.lake, "lake/in")
        self.earlier, self.n_damaged, self.started = folder / "earlier", 0, set()
        first_fit = ["fit", self.lake / "part-0.parquet", "-k8", "--no-report", "--out", self.earlier]
        subprocess.run([sys.executable, "-m", "bigclust", *first_fit], check=True, capture_output=True)

    def start(self, job, fault, name):
        """A driver, and its output folder. A refit's folder is first given the model that it is to replace."""
        name += ".parquet" if job == "convert" else ""
        given, out, flags = self.lake, self.folder / "disk" / name, []
        if fault == "S3 restarted":
            given, out = "s3://lake/in", f"s3://lake/{name}"
            flags += [f"--set={side}.storage_options={json.dumps(self.s3.options)}" for side in ("input", "output")]
        elif fault == "worker killed":
            flags += ["--cluster", self.dask.cluster_file()]
        location = Location.of(out, self.s3.options if fault == "S3 restarted" else None)
        if job == "convert":
            command = ["convert", given, out, "--columns=x0", "--overwrite"]
        elif job == "refit in place":
            if name not in self.started:
                location.fs.put(f"{self.earlier}/", location.path, recursive=True)
            command = ["fit", given, "--warm-start", out, "--overwrite", "--no-report", "--out", out]
        else:
            command = ["fit", given, "-k", 8, "--method", job, *JOBS[job], "--no-report", "--out", out]
        self.started.add(name)
        environment = {"TMPDIR": str(self.folder / "scratch"), "DASK_BIGCLUST__CHECKPOINT_INTERVAL": "0.02"}
        options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        command = [sys.executable, "-m", "bigclust", *map(str, command + flags)]
        return subprocess.Popen(command, env={**os.environ, **environment}, **options), location

    def result(self, out):
        """The labels or copied values, and the files that the record lists. None without a whole new result."""
        name = "_bigclust.json" if out.path.endswith(".parquet") else "run.json"
        if name not in out.names() or (record := json.loads((out / name).read())).get("n_rows") == EARLIER_ROWS:
            return None
        files = sorted((file for file in record["files"] if file.endswith(".parquet")), key=natural_order)
        table = pd.concat(pd.read_parquet(out.fs.open((out / file).path)) for file in files)
        values = table.sort_values(["file", "row"]).cluster if name == "run.json" else table.x0
        return values.to_numpy(), {name, *record["files"]}

    def undisturbed(self, job, fault):
        """Seconds from a run's first line to its end."""
        key = job, fault if fault in ("worker killed", "S3 restarted") else ""
        # A job's very first run may compile, and a moment within its time would then come too late.
        for _ in range((key not in self.durations) + (job not in self.expected)):
            driver, out = self.start(job, fault, f"undisturbed-{len(self.started)}")
            driver.stderr.readline()
            started = time.monotonic()
            said = driver.communicate()[1]
            assert driver.returncode == 0, said
            self.durations[key] = time.monotonic() - started
            assert (self.expected.setdefault(job, self.result(out)[0]) == self.result(out)[0]).all()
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
            driver.send_signal(signal.SIGTERM if fault == "SIGTERM" else signal.SIGKILL)

    def damage_checkpoints(self, out, generator):
        for file in out.glob(".bigclust/checkpoints/*"):
            content = bytearray(file.read_bytes())
            first = generator.integers(len(content) + 1)
            content[first : first + 16] = bytes(16)
            file.write_bytes(content)
            self.n_damaged += 1

    def trial(self, number):
        """Whether it took a rerun."""
        job, fault = list(JOBS)[number % len(JOBS)], FAULTS[number % len(FAULTS)]
        moment = np.random.default_rng(number).uniform(0, 0.95) * self.undisturbed(job, fault)
        driver, out = self.start(job, fault, f"run-{number}")
        driver.stderr.readline()
        time.sleep(moment)
        self.strike(fault, driver)
        said = driver.communicate(timeout=300)[1]
        assert "Traceback" not in said, said
        (self.folder / "disk/filler").unlink(missing_ok=True)
        self.s3.wait()
        if is_finished := self.result(out):
            assert (is_finished[0] == self.expected[job]).all(), "a partial result looks finished"
        if fault == "checkpoint damaged":
            self.damage_checkpoints(Path(out.path), np.random.default_rng(number))
        # A refit that was published would be refitted once more, and is right as it is.
        if driver.returncode and not (is_finished and job == "refit in place" and ".bigclust" not in out.names()):
            again = self.start(job, fault, f"run-{number}")[0]
            said = again.communicate(timeout=300)[1]
            assert again.returncode == 0, said
        labels, files = self.result(out)
        assert (labels == self.expected[job]).all()
        assert set(out.files()) == files, set(out.files()) - files
        assert not [path for path in (self.folder / "scratch").rglob("*") if path.is_file()]
        out.fs.rm(out.path, recursive=True)
        print(f"Run {number}: {job}, {fault} after {moment:.2f} s, exit code {driver.returncode}", file=sys.stderr)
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
    print(f"\n{bench.n_damaged} checkpoint files were damaged.")
