"""Runs each contender in a process of its own, and prints tables of what they took."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np

ROOT = Path(__file__).parent.parent
DATA = Path(os.environ.get("BIGCLUST_DATA", ROOT.parent / "shared/data"))
WORK = Path(os.environ.get("BIGCLUST_BENCH_DIR", Path(tempfile.gettempdir()) / "bigclust-benchmarks"))
"""Generated inputs are kept here between runs."""

AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+bmi2,+popcnt",
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}
"""With BIGCLUST_BENCH_AVX2 set, these hold Numba, BLAS and NumPy to a processor without AVX-512."""

# Inherited by every contender. Where OpenBLAS's variables are set, they hold the peers to an older, slower kernel.
if os.environ.get("BIGCLUST_BENCH_AVX2"):
    os.environ.update(AVX2)
else:
    for _name in [name for name in os.environ if name.startswith("OPENBLAS_")]:
        del os.environ[_name]

_REPORT = """
import json, pkgutil, sys
result = pkgutil.resolve_name(sys.argv[1])(*json.loads(sys.argv[2])) or {}
peak = 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
print("\\n" + json.dumps({"peak": peak, **result}))
"""


def isolated(function, *arguments, limit=None):
    """Call a module-level `function` in a new process. Returns its dict, with `peak` bytes and `wall` seconds."""
    name = f"{sys.modules[function.__module__].__spec__.name}:{function.__name__}"
    command = [sys.executable, "-c", _REPORT, name, json.dumps(arguments, default=str)]
    started = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, timeout=limit)
    if done.returncode:
        raise RuntimeError(f"{name}{arguments} failed:\n{done.stderr}")
    return {"wall": time.perf_counter() - started, **json.loads(done.stdout.splitlines()[-1])}


def command_line(*arguments):
    """For `isolated`: runs bigclust, and returns the run.json of its `--out`, if it wrote one."""
    from bigclust.cli import main

    arguments = list(map(str, arguments))
    assert main(arguments) == 0
    record = Path(arguments[arguments.index("--out") + 1]) / "run.json"
    return json.loads(record.read_text()) if record.exists() else {}


def natural_labels(result):
    """The clusters in a result folder, in the order of its `lake`'s rows."""
    import pyarrow.parquet as pq

    files = sorted((result / "labels").iterdir(), key=lambda file: (int(file.name.split("-")[1]), file.name))
    return np.concatenate([pq.read_table(file, columns=["cluster"])["cluster"] for file in files])


def two_workers(memory="auto"):
    return local_workers(2, memory)


def local_workers(count, memory="auto"):
    from distributed import Client

    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with patch.dict(os.environ):  # Dask leaves its workers' settings here, which would hold every peer to one thread.
        return Client(n_workers=count, threads_per_worker=1, memory_limit=memory, **loopback)


def high_water(pid="self"):
    """The most bytes that a process has held."""
    return 1024 * int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])


def forget_high_water():
    Path("/proc/self/clear_refs").write_text("5")


def best_time(action, repeats=3):
    """The least seconds that `action` took, and its last result."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = action()
        times.append(time.perf_counter() - started)
    return min(times), result


def blobs(n_rows, width, k, spread=1.0, dtype="float32", part=0):
    """Unit-variance blobs around normal centres, their labels and the centres. Parts share their centres."""
    centres = (np.random.default_rng(0).normal(size=(k, width)) * spread).astype(dtype)
    generator = np.random.default_rng([1, part])
    labels = generator.integers(k, size=n_rows)
    x = generator.standard_normal((n_rows, width), dtype=dtype)
    x += centres[labels]
    return x, labels, centres


def lake(name, n_files, make_rows):
    """A folder of Parquet files, made on first use. `make_rows(number)` gives one file's array or table."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    folder = WORK / name
    if not (folder / "_SUCCESS").exists():
        folder.mkdir(parents=True, exist_ok=True)
        for number in range(n_files):
            rows = make_rows(number)
            if isinstance(rows, np.ndarray):
                rows = pa.table({f"x{position}": column for position, column in enumerate(rows.T)})
            pq.write_table(rows, folder / f"part-{number}.parquet")
        (folder / "_SUCCESS").touch()
    return folder


def blob_lake(n_files=20):
    """Half a million rows a file, of 64 blobs in 32 float32 columns."""
    return lake(f"blobs-{n_files}", n_files, lambda number: blobs(500_000, 32, 64, part=number)[0])


def print_row(*cells):
    """A row of a Markdown table."""
    print(
        "|",
        " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells),
        "|",
        flush=True,
    )


def print_header(*titles):
    print()
    print_row(*titles)
    print("|" + "---|" * len(titles))
