"""Each format and library, beside that library's own read of the same rows on the same cores.

python -m benchmarks.sources [NAME ...]

"Read" opens the input and reads it into blocks by a model's schema. "Apply" also prepares them, as labelling does. Both
are multiples of the library's time, and each time is the best of three.
"""

import operator
import pickle
import shutil
import sys

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.json
import pyarrow.parquet as pq

from benchmarks.harness import WORK, best_time, blobs, isolated, print_header, print_row

FOLDER = WORK / "sources"
N_FILES, N_ROWS = 8, 250_000


def rows(number):
    """Measurements, counts, two categories and a time, as a table of events has them."""
    generator = np.random.default_rng(number)
    x = blobs(N_ROWS, 12, 8, dtype="float64", part=number)[0].round(4)
    columns = {f"x{position}": x[:, position] for position in range(12)}
    columns |= {f"count{position}": generator.poisson(30, N_ROWS) for position in range(4)}
    columns |= {name: pa.array(["web", "shop", "phone"]).take(generator.integers(3, size=N_ROWS)) for name in "ab"}
    return pa.table(columns | {"born": generator.integers(10**9, size=N_ROWS).astype("M8[s]").astype("M8[us]")})


def write_files(path, ending, write):
    path.mkdir()
    for number in range(N_FILES):
        write(rows(number), path / f"{number}.{ending}")


def write_json(table, path):
    table.to_pandas().to_json(path, orient="records", lines=True, date_format="iso")


def write_delta(path):
    import deltalake

    for number in range(N_FILES):
        deltalake.write_deltalake(path, rows(number), mode="append")


def iceberg_catalog(path):
    from pyiceberg.catalog.sql import SqlCatalog

    return SqlCatalog("lake", uri=f"sqlite:///{path}/catalog.db", warehouse=path.as_uri())


def write_iceberg(path):
    path.mkdir()
    (catalog := iceberg_catalog(path)).create_namespace("db")
    table = catalog.create_table("db.t", rows(0).schema)
    for number in range(N_FILES):
        table.append(rows(number))


def write_packed_zarr(path):
    import xarray

    bands = xarray.Dataset({"bands": (("pixel", "band"), blobs(4_000_000, 32, 8)[0])})
    packing = {"dtype": "int16", "scale_factor": 0.001, "_FillValue": -32768, "chunks": (125_000, 32)}
    bands.to_zarr(path, encoding={"bands": packing}, consolidated=False)


def each_file(read):
    return lambda path: [read(file) for file in sorted(path.iterdir())]


def library(name):
    return __import__(name)


def parquet(path):
    write_files(path, "parquet", pq.write_table)


def scan(path):
    return library("polars").scan_parquet(path)


def relation(path):
    return library("duckdb").read_parquet(f"{path}/*.parquet")


def data_array(path):
    return library("xarray").open_zarr(path, consolidated=False).bands


def dataset(path):
    return __import__("pyarrow.dataset").dataset.dataset(path)


SOURCES = {
    # name: (how it is written, what bigclust is given, the library's own read)
    "Parquet": (parquet, str, pq.read_table),
    "CSV": (lambda path: write_files(path, "csv", pa.csv.write_csv), str, each_file(pa.csv.read_csv)),
    "JSON Lines": (lambda path: write_files(path, "jsonl", write_json), str, each_file(pa.json.read_json)),
    "Arrow IPC": (
        lambda path: write_files(path, "arrow", pa.feather.write_feather),
        str,
        each_file(pa.feather.read_table),
    ),
    "Delta": (write_delta, str, lambda path: library("deltalake").DeltaTable(path).to_pyarrow_table()),
    "Iceberg": (
        write_iceberg,
        lambda path: path / "db/t",
        lambda path: iceberg_catalog(path).load_table("db.t").scan().to_arrow(),
    ),
    "Arrow dataset": (parquet, dataset, lambda path: dataset(path).to_table()),
    "Lazy Polars": (parquet, scan, lambda path: scan(path).collect()),
    "DuckDB": (parquet, relation, lambda path: relation(path).to_arrow_table()),
    "Zarr with CF attributes": (write_packed_zarr, str, lambda path: data_array(path).to_numpy()),
    "xarray": (write_packed_zarr, data_array, lambda path: data_array(path).to_numpy()),
}


def bare(name):
    return {"seconds": best_time(lambda: SOURCES[name][2](FOLDER / name) is None)[0]}


def fit(name):
    import bigclust as bc

    (FOLDER / "preparation").write_bytes(
        pickle.dumps(bc.Prepare().fit(SOURCES[name][1](FOLDER / name))._origin.preparation)
    )


def ours(name):
    from bigclust.core.engine import call
    from bigclust.engine import open_engine
    from bigclust.fit.dataset import read_as_in_training

    def one_pass(prepare):
        data = read_as_in_training(SOURCES[name][1](FOLDER / name), preparation)
        with open_engine() as engine:
            blocks = prepare(preparation.blocks(data.source, data.roles))
            return engine.fold(blocks, call, operator.add, operator.attrgetter("n_rows"))

    preparation = pickle.loads((FOLDER / "preparation").read_bytes())
    return {
        "read": best_time(lambda: one_pass(lambda raw: raw))[0],
        "apply": best_time(lambda: one_pass(preparation.apply_all))[0],
    }


if __name__ == "__main__":
    FOLDER.mkdir(parents=True, exist_ok=True)
    print_header("Source", "The library's read, s", "Read", "Apply")
    for name in sys.argv[1:] or SOURCES:
        if not (path := FOLDER / name).exists():
            try:
                SOURCES[name][0](path)
            except BaseException:
                shutil.rmtree(path, ignore_errors=True)
                raise
        isolated(fit, name)
        theirs, own = isolated(bare, name)["seconds"], isolated(ours, name)
        print_row(name, f"{theirs:.2f}", *(f"{own[key] / theirs:.1f}" for key in ("read", "apply")))
