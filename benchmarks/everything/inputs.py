"""The inputs: made ones at four sizes, and real files."""

from itertools import product
from typing import NamedTuple

import numpy as np

from benchmarks.harness import DATA, WORK, blobs, lake

SIZES = {
    # rows: the narrow and the wide shape, as (columns, clusters)
    1_500: ((6, 4), (40, 9)),
    120_000: ((5, 14), (90, 16)),
    3_000_000: ((2, 10), (36, 24)),
    10_000_000: ((3, 12), (44, 20)),
}
REAL = {
    # file: its clusters, and the columns that are no measurements
    "real/spambase": (12, []),
    "real/pendigits": (10, []),
    "real/letter": (26, []),
    "real/word2vec_googlenews_8k": (30, []),
    "real/nycflights13_flights": (7, ["year", "flight"]),
    "real/kddcup99_10pct": (23, []),
}
_ROWS_A_FILE = 500_000


class Input(NamedTuple):
    name: str
    k: int
    n_rows: int
    """Of a made input; 0 for a real one."""
    width: int = 0
    dtype: str = "float64"
    is_noise: bool = False

    def load(self):
        """The rows, and their classes or None."""
        file = WORK / "everything" / f"{self.slug}.npz"
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            np.savez(partial := file.with_suffix(".new.npz"), *(self._made() if self.n_rows else self._real()))
            partial.rename(file)
        x, classes = np.load(file).values()
        return x, classes if classes.any() else None

    def lake(self, x):
        files = range(0, len(x), _ROWS_A_FILE)
        return lake(f"everything/{self.slug}", len(files), lambda number: x[files[number] :][:_ROWS_A_FILE])

    @property
    def slug(self):
        return "".join(letter if letter.isalnum() else "-" for letter in self.name)

    def _made(self):
        # In any width, neighbouring blobs then touch.
        spread = 0 if self.is_noise else 2 * (12 / self.width) ** 0.5 * self.k ** (1 / self.width)
        x, classes, _ = blobs(self.n_rows, self.width, self.k, spread, self.dtype)
        return x, (classes * (not self.is_noise)).astype(np.int8)

    def _real(self):
        """The complete rows of the numeric columns, standardised."""
        import pandas as pd

        path = next(path for path in REAL if path.endswith(self.name))
        table = pd.read_parquet(DATA / f"{path}.parquet").drop(columns=REAL[path][1]).dropna()
        classes = pd.factorize(table.pop("label"))[0] if "label" in table else np.zeros(len(table), int)
        x = table.select_dtypes("number").to_numpy(np.float64)
        x = x[:, x.std(axis=0) > 0]
        return np.ascontiguousarray((x - x.mean(axis=0)) / x.std(axis=0)), classes


def all_inputs(every_combination):
    """Unless `every_combination`, the half of them in which any two of shape, type and kind still meet."""
    for n_rows, shapes in SIZES.items():
        for levels in product((0, 1), repeat=3):
            if every_combination or sum(levels) % 2 == 0:
                (width, k), dtype, is_noise = shapes[levels[0]], ("float64", "float32")[levels[1]], bool(levels[2])
                name = f"{n_rows:,} x {width} {dtype} {'noise' if is_noise else 'blobs'}"
                yield Input(name, k, n_rows, width, dtype, is_noise)
    if DATA.is_dir():
        yield from (Input(path.partition("/")[2], k, 0) for path, (k, _) in REAL.items())
