"""Peak memory under `--memory 1GB` on inputs that grow when they are read, and the speed of k-means on categories.

python -m benchmarks.memory [PATTERN]
"""

import json
import re
import shutil
import sys

import numpy as np
import pyarrow as pa

from benchmarks.harness import WORK, isolated, lake, print_header, print_row


def survey(n_files=4, n_rows=500_000):
    """Rows of 20 text columns with 50 levels. Each of 8 segments has its favourite levels."""
    favourites = np.random.default_rng(0).integers(50, size=(8, 20))

    def rows(number):
        generator = np.random.default_rng([1, number])
        codes = favourites[generator.integers(8, size=n_rows)]
        codes = np.where(generator.random(codes.shape) < 0.4, codes, generator.integers(50, size=codes.shape))
        levels = pa.array([f"answer {level}" for level in range(50)])
        return pa.table({f"q{column}": levels.take(codes[:, column]) for column in range(20)})

    return lake(f"survey-{n_files}", n_files, rows)


def with_text(name, texts):
    def rows(number):
        x = np.random.default_rng(number).normal(size=(len(column := texts(number)), 4))
        return pa.table({"text": column, **{f"x{position}": values for position, values in enumerate(x.T)}})

    return lake(name, 2, rows)


def long_ids():
    return with_text("long-ids", lambda number: [f"{number}-{row:09d}" * 186 for row in range(300_000)])


def many_levels():
    codes = np.random.default_rng(0).integers(10**6, size=(2, 1_500_000))
    return with_text("many-levels", lambda number: [f"level {code}" for code in codes[number]])


def one_chunk(megabytes):
    import zarr

    if not (path := WORK / f"chunk-{megabytes}.zarr").exists():
        x = np.random.default_rng(0).standard_normal((megabytes * 10**6 // 128, 32), np.float32)
        zarr.create_array(path, data=x, chunks=x.shape)
    return path


def command(*arguments):
    from bigclust.cli import main

    return {"code": main(list(arguments))}


def with_scikit_learn(path, dtype):
    import pandas as pd
    from sklearn.cluster import KMeans
    from sklearn.preprocessing import OneHotEncoder

    model = KMeans(8, random_state=0).fit(OneHotEncoder(dtype=dtype).fit_transform(pd.read_parquet(path)))
    return {"inertia": model.inertia_}


def cases(out):
    fit = "fit", "--out", out
    yield "survey: kmeans", survey, (*fit, "-k", 8)
    yield "survey: inspect", survey, ("inspect",)
    yield "survey: -k auto", survey, (*fit, "-k", "auto")
    for method in "bisecting", "streaming", "fuzzy", "kernel", "spectral", "hierarchical", "mixture":
        yield f"survey of 200,000: {method}", lambda: survey(1, 200_000), (*fit, "--method", method, "-k8")
    yield "survey of 200,000: convert", lambda: survey(1, 200_000), ("convert", f"{out}.zarr")
    yield "2 kB ids", long_ids, (*fit, "--id", "text")
    yield "2 kB ids: convert", long_ids, ("convert", f"{out}.parquet")
    yield "a million levels", many_levels, (*fit, "--categorical", "text")
    yield "a Zarr chunk of 200 MB", lambda: one_chunk(200), fit
    yield "a Zarr chunk of 1 GB", lambda: one_chunk(1000), fit


if __name__ == "__main__":
    pattern, out = sys.argv[1] if sys.argv[1:] else "", WORK / "memory-result"
    print_header("Input", "Exit code", "Seconds", "Peak MB")
    for name, make, (verb, *flags) in cases(out):
        if re.search(pattern, name):
            result = isolated(command, verb, *map(str, (make(), *flags)), "--memory=1GB")
            print_row(name, result["code"], result["wall"], result["peak"] // 10**6)
            for written in WORK.glob("memory-result*"):
                shutil.rmtree(written)
    if re.search(pattern, "scikit-learn"):
        ours = isolated(command, "fit", str(survey()), "-k8", "--memory=1GB", "--no-report", f"--out={out}")
        inertia = json.loads((out / "run.json").read_text())["inertia"]
        shutil.rmtree(out)
        print_header("Whole process", "Seconds", "Peak MB", "Inertia")
        print_row("bigclust, labels on disk", ours["wall"], ours["peak"] // 10**6, f"{inertia:.6g}")
        for dtype in "float64", "float32":
            theirs = isolated(with_scikit_learn, survey(), dtype)
            print_row(f"scikit-learn, {dtype}", theirs["wall"], theirs["peak"] // 10**6, f"{theirs['inertia']:.6g}")
