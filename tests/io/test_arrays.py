import os

import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_array_equal

import bigclust as bc
from tests.support import blobs, frame, matrix, read_labels

pytestmark = pytest.mark.usefixtures("no_verdicts")

X = np.round(blobs(103, 7, 3)[0])


@pytest.mark.parametrize(
    "layout",
    [
        {"zarr_format": 2, "chunks": (10, 3), "order": "F", "dtype": ">i2"},
        {"zarr_format": 3, "chunks": (8, 7), "shards": (32, 7), "dtype": "float16"},
        {"zarr_format": 3, "chunks": (103, 1), "dtype": "int64"},
    ],
)
def test_zarr(tmp_path, layout):
    group = zarr.open_group(tmp_path / "g.zarr", zarr_format=layout.pop("zarr_format"))
    array = group.create_array("inner/rows", shape=X.shape, **layout)
    array[:] = X
    group.create_array("ids", data=np.arange(103))
    for given in tmp_path / "g.zarr", tmp_path / "g.zarr/inner/rows", array:
        assert_array_equal(matrix(given), X)
    group.create_array("more", data=X)
    with pytest.raises(bc.InputError, match="Add the name of one"):
        bc.read(tmp_path / "g.zarr")


def test_a_lost_zarr_chunk_is_not_read_as_zeros(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=X, chunks=(60, 7))
    labels = bc.KMeans(3).fit(tmp_path / "a.zarr").labels_
    (tmp_path / "a.zarr/c/1/0").unlink()
    with pytest.raises(bc.InputError, match="c/1/0 was removed"):
        labels.compute()


def test_a_zarr_array_opened_by_a_relative_path_is_read_from_any_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = bc.read(zarr.create_array("a.zarr", data=X, chunks=(60, 7)))
    monkeypatch.chdir(tmp_path.parent)
    assert_array_equal(bc.Prepare().fit_transform(data), X)


def test_the_format_test_stores_read_as_zarr_reads_them(shared):
    n_compared = 0
    for path in sorted((shared / "formats/zarr").iterdir()):
        try:
            source = bc.read(path).source
        except bc.InputError as error:
            assert "2D array" in str(error)
            continue
        assert_array_equal(matrix(path), zarr.open_array(source.name, mode="r")[:])
        n_compared += 1
    assert n_compared >= 4


@pytest.mark.parametrize("x", [X, np.asfortranarray(X), X.astype(">f4"), X > 0])
def test_npy(tmp_path, x):
    np.save(tmp_path / "a.npy", x)
    assert_array_equal(matrix(tmp_path / "a.npy"), x)
    (tmp_path / "a.npy").write_bytes((tmp_path / "a.npy").read_bytes()[:-1])
    os.utime(tmp_path / "a.npy", (0, 0))  # Nobody is still writing it.
    with pytest.raises(bc.InputError, match=r"a\.npy is truncated"):
        bc.read(tmp_path / "a.npy")


def test_what_python_users_hold():
    masked = np.ma.masked_less(X, -15)
    nullable = frame(X).astype("Int32").mask(X < -15)
    for given in masked, nullable, pd.DataFrame(masked.filled(np.nan)), masked.filled(np.nan).tolist():
        assert_array_equal(matrix(given, *([list(given)] if hasattr(given, "columns") else [])), masked.filled(np.nan))


@pytest.mark.parametrize("target", ["copy.zarr", "copy.parquet"])
@pytest.mark.parametrize("source", ["lake", "a.npy"])
def test_a_converted_copy_clusters_as_its_source_does(cli, tmp_path, source, target):
    table = frame(X).assign(x0=np.exp(X[:, 0] / 4), kind=list("ab") * 51 + [None], part=np.arange(103) // 9)
    table.to_parquet(tmp_path / "lake", partition_cols=["part"], index=False)
    np.save(tmp_path / "a.npy", X)
    assert cli("convert", tmp_path / source, tmp_path / target)[0] == 0
    results = []
    for name in source, target:
        assert cli("fit", tmp_path / name, "-k", 5, "--no-report", "--out", tmp_path / f"{name}-out")[0] == 0
        results.append(read_labels(tmp_path / f"{name}-out").sort_values("distance"))
    assert_array_equal(*(labels[["cluster", "distance"]] for labels in results))

    assert "--overwrite" in cli("convert", tmp_path / source, tmp_path / target)[1]
    assert cli("convert", tmp_path / source, tmp_path / target, "--overwrite")[0] == 0
    (tmp_path / target / "mine.txt").touch()
    assert (
        "mine.txt was not written by bigclust" in cli("convert", tmp_path / source, tmp_path / target, "--overwrite")[1]
    )
