"""Reading and preparing, beside bare decoding by PyArrow or Zarr on the same cores.

python -m benchmarks.reading

"Apply" is a pass that reads and prepares, as labelling does. "Fit" learns the preparation and fills the cache with the
rows as read. A job reads its input once, so each figure is first that of a process's first read, after it has read a
small input. A library that reads again reuses the memory of its last result, so the best of three more reads follows.
"""

import operator
import pickle

import numpy as np
import pyarrow as pa

from benchmarks.harness import WORK, best_time, blobs, isolated, lake, print_header, print_row


def text_rows(number, n_rows=250_000):
    generator = np.random.default_rng(number)
    levels = pa.array([f"category number {level}" for level in range(12)])
    columns = {f"kind{n}": levels.take(generator.integers(3 + n, size=n_rows)) for n in range(8)}
    notes = pa.array(generator.integers(10**15, size=n_rows)).cast("string")
    return pa.table(
        {**columns, "note": notes, "a": generator.random(n_rows, "f4"), "b": generator.random(n_rows, "f4")}
    )


def zarr_array():
    import zarr

    if not (path := WORK / "reading.zarr").exists():
        zarr.create_array(path, data=blobs(4_000_000, 32, 8)[0], chunks=(125_000, 32))
    return path


INPUTS = {
    "narrow, 16M x 4": lambda: lake("narrow", 16, lambda n: blobs(1_000_000, 4, 8, part=n)[0]),
    "4M x 32": lambda: lake("middling", 8, lambda n: blobs(500_000, 32, 8, part=n)[0]),
    "wide, 80,000 x 1,536": lambda: lake("wide", 8, lambda n: blobs(10_000, 1536, 8, part=n)[0]),
    "text, 2M x 11": lambda: lake("text", 8, text_rows),
    "5,000 files of 400 x 16": lambda: lake("many", 5000, lambda n: blobs(400, 16, 8, part=n)[0]),
    "Zarr, 4M x 32": zarr_array,
}


def first_and_best(read, path):
    read(str(small_like(path)))
    return {"first": best_time(lambda: read(path), 1)[0], "best": best_time(lambda: read(path))[0]}


def small_like(path):
    import zarr

    if not path.endswith(".zarr"):
        return lake("small", 2, lambda number: text_rows(number, 20_000))
    if not (small := WORK / "small.zarr").exists():
        zarr.create_array(small, data=blobs(20_000, 32, 8)[0])
    return small


def bare(path):
    import pyarrow.parquet as pq
    import zarr

    return first_and_best(lambda path: (zarr.load if path.endswith(".zarr") else pq.read_table)(path).shape, path)


def fit(path):
    from bigclust.engine import open_engine
    from bigclust.fit.dataset import read
    from bigclust.fit.training import prepare
    from bigclust.prepare.recipe import Needs, Recipe

    with open_engine("1GB") as engine:
        return prepare(engine, read(path), Recipe(), Needs()).preparation


def fitting(path):
    return first_and_best(fit, path)


def applying(path):
    from bigclust.core.engine import call
    from bigclust.engine import open_engine
    from bigclust.fit.dataset import read

    def apply(path):
        with open_engine("1GB") as engine:
            blocks = preparations[path].apply_all(preparations[path].blocks((data := read(path)).source, data.roles))
            engine.fold(blocks, call, operator.add, operator.attrgetter("n_rows"))

    preparations = pickle.loads((WORK / "preparations.pickle").read_bytes())
    return first_and_best(apply, path)


def save_preparations(path):
    (WORK / "preparations.pickle").write_bytes(pickle.dumps({str(p): fit(p) for p in (path, small_like(path))}))


if __name__ == "__main__":
    print_header("Input", "Bare seconds: first, best", "Apply / bare", "Fit / bare", "Peak MB, of 1,000")
    for title, make in INPUTS.items():
        isolated(save_preparations, path := make())
        runs = [[isolated(function, path) for function in (bare, applying, fitting)] for _ in range(3)]
        times = np.median([[(run["first"], run["best"]) for run in trio] for trio in runs], axis=0)
        cells = ("{:.2f}, {:.2f}".format(*pair) for pair in (times[0], *times[1:] / times[0]))
        print_row(title, *cells, round(max(trio[2]["peak"] for trio in runs) / 1e6))
