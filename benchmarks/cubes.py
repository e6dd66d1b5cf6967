"""Cubes beside their peers, and curves at scale: `python -m benchmarks.cubes [peers] [budget] [regions] [curves]`.

Every figure is of a whole process, which reads the input, fits, and writes the labels.
"""

import sys

import numpy as np

from benchmarks.harness import WORK, command_line, isolated, lake, natural_labels, print_header, print_row

K, N_STEPS, BUDGET = 8, 120, 440 * 10**6
N_POINTS, ROWS_PER_FILE = 48, 500_000


def cube(n_lat, n_lon):
    """Monthly float32 values with a chunk for each, made on first use. Seasons vary smoothly, and 30% is land."""
    import zarr

    path = WORK / f"cube-{n_lat}x{n_lon}.zarr"
    if not (done := path.with_suffix(".done")).exists():
        lat, lon = np.linspace(-1.5, 1.5, n_lat, dtype="float32")[:, None], np.linspace(0, 6.3, n_lon, dtype="float32")
        relief = np.sin(3 * lon + 2 * lat) + np.cos(4 * lat - lon)
        mean = np.where(relief > np.quantile(relief, 0.7), np.nan, 275 + 25 * np.cos(lat) + 2 * relief)
        options = {"dtype": "float32", "fill_value": np.nan, "dimension_names": ("time", "lat", "lon")}
        group, generator = zarr.open_group(path, mode="w"), np.random.default_rng(0)
        sst = group.create_array("sst", shape=(N_STEPS, n_lat, n_lon), chunks=(1, n_lat, n_lon), **options)
        for step in range(N_STEPS):
            season = 6 * np.sin(lat) * np.sin(step * np.pi / 6 + np.sin(lon))
            sst[step] = mean + season + generator.standard_normal(mean.shape, "float32")
        done.touch()
    return path


def ours(path, *flags):
    record = command_line("fit", path, "-k", K, "--no-report", "--overwrite", "--out", WORK / "out", *flags)
    return {"inertia": record["inertia"]}


def ours_in_python(path):
    import xarray as xr

    import bigclust as bc

    model = bc.KMeans(K, random_state=0).fit(xr.open_zarr(path, consolidated=False)["sst"])
    model.labels_.to_dataset(name="cluster").to_zarr(WORK / "labels.zarr", mode="w")
    return {"inertia": model.inertia_}


def stacked(path):
    import xarray as xr
    from sklearn.cluster import KMeans

    sst = xr.open_zarr(path, consolidated=False)["sst"].load()
    rows = sst.stack(cell=("lat", "lon")).dropna("cell", how="all").T
    model = KMeans(K, random_state=0).fit(rows.to_numpy())
    labels = rows[:, 0].copy(data=model.labels_).unstack(fill_value=-1)
    labels.to_dataset(name="cluster").to_zarr(WORK / "labels.zarr", mode="w")
    return {"inertia": float(model.inertia_)}


def peers():
    print_header("1,000 x 2,000 cells of 120 steps", "Seconds", "Peak GB", "Inertia")
    for contender in ours, ours_in_python, stacked:
        result = isolated(contender, cube(1000, 2000))
        print_row(contender.__name__, result["wall"], result["peak"] / 1e9, f"{result['inertia']:.5g}")


def budget():
    print_header("A budget of 440 MB", "Seconds", "Peak GB")
    result = isolated(ours, cube(2100, 4400), "--memory", BUDGET)
    print_row(f"{4 * N_STEPS * 2100 * 4400 / 1e9:.1f} GB", result["wall"], result["peak"] / 1e9)


def connected(path):
    import xarray as xr
    from sklearn.cluster import AgglomerativeClustering
    from sklearn.feature_extraction.image import grid_to_graph

    sst = xr.open_zarr(path, consolidated=False)["sst"].to_numpy()
    is_sea = ~np.isnan(sst[0])
    AgglomerativeClustering(K, connectivity=grid_to_graph(*is_sea.shape, mask=is_sea)).fit(sst[:, is_sea].T)


def regions():
    print_header("Ward's regions of 300 x 600 cells", "Seconds", "Peak GB")
    for contender, flags in (ours, ["--method", "hierarchical", "--set", "model.connectivity=grid"]), (connected, []):
        result = isolated(contender, cube(300, 600), *flags)
        print_row(contender.__name__, result["wall"], result["peak"] / 1e9)


def planted_curves(part):
    """Eight shapes with noise, offsets and scales, as uneven lists from which 30% of the points are missing."""
    import pyarrow as pa

    generator, shape = np.random.default_rng(part), (ROWS_PER_FILE, N_POINTS)
    times = (np.arange(N_POINTS, dtype="float32") + generator.random(shape, "float32")) / N_POINTS
    truth = np.arange(ROWS_PER_FILE, dtype="float32")[:, None] % K
    x = np.sin(2 * np.pi * (times * (1 + truth // 4) + truth / 4)) + 0.3 * generator.standard_normal(shape, "float32")
    x = x * generator.uniform(0.5, 3, truth.shape).astype("float32") + 10 * generator.random(truth.shape, "float32")
    is_seen = generator.random(shape, "float32") > 0.3
    offsets = pa.array(np.append(0, is_seen.sum(axis=1).cumsum()), pa.int32())
    return pa.table(
        {name: pa.ListArray.from_arrays(offsets, own[is_seen]) for name, own in {"y": x, "t": times}.items()}
    )


def curves():
    from sklearn.metrics import adjusted_rand_score

    print_header("Uneven curves, with a budget of 1 GB", "Seconds", "Peak GB", "ARI")
    flags = "--curves", "bspline", "--times", "t", "--set", "prepare.curves.z_normalize=true", "--memory", "1GB"
    for n_files in 2, 20:
        result = isolated(ours, lake(f"curves-{n_files}", n_files, planted_curves), *flags)
        labels = natural_labels(WORK / "out")
        score = adjusted_rand_score(np.arange(len(labels)) % K, labels)
        print_row(f"{len(labels):,}", result["wall"], result["peak"] / 1e9, f"{score:.4f}")


if __name__ == "__main__":
    for name in sys.argv[1:] or ["peers", "budget", "regions", "curves"]:
        globals()[name]()
