import numpy as np
import pandas as pd
import pytest
import zarr
from scipy.spatial.distance import cdist

from bigclust.io import distance_files
from tests.distances.test_neighbours import ranked
from tests.support import frame, peak_memory, write_lake

X = np.random.default_rng(0).normal(size=(200, 3)) * [1, 10, 0]


@pytest.fixture
def lake(tmp_path):
    return write_lake(tmp_path / "lake", frame(X).assign(user_id=np.arange(200)), [80, 0, 120])


def test_a_matrix_and_its_reruns(cli, lake, tmp_path):
    out = tmp_path / "new/matrix.zarr"
    code, printed = cli("distances", lake, "--out", out, "--metric", "correlation")
    assert code == 0
    assert "'user_id': it is named like an id" in printed
    np.testing.assert_allclose(zarr.open(out), cdist(X, X, "correlation"), atol=1e-14)
    assert cli("distances", lake, "--out", out, "--metric", "correlation") == (0, f"{out} already holds this result.\n")
    other = "distances", lake, "--out", out, "--metric", "minkowski", "--set", "model.p=3"
    assert cli(*other)[0] == 2
    assert cli(*other, "--overwrite")[0] == 0
    np.testing.assert_allclose(zarr.open(out), cdist(X, X, "minkowski", p=3))
    assert [path.name for path in out.parent.iterdir()] == ["matrix.zarr"]


def test_scaled_neighbours_in_another_input(cli, lake, tmp_path):
    frame(X[:30] + 1)[["x1", "x0"]].to_parquet(other := tmp_path / "other.parquet")
    flags = "--neighbors", 3, "--columns", "x0,x1", "--scale", "minmax"
    assert cli("distances", lake, other, "--out", tmp_path / "edges", *flags)[0] == 0
    ranges = np.ptp(np.vstack([X, X[:30] + 1]), axis=0)[:2]
    distances, indices = ranked(cdist(X[:, :2] / ranges, (X[:30, :2] + 1) / ranges), 3)
    edges = pd.read_parquet(tmp_path / "edges")
    np.testing.assert_array_equal(edges.source, np.arange(200).repeat(3))
    np.testing.assert_array_equal(edges.target, indices.ravel())
    np.testing.assert_allclose(edges.distance, distances.ravel())


def test_a_kernel_and_text(cli, lake, tmp_path):
    assert cli("distances", lake, "--out", tmp_path / "k", "--kernel", "exponential", "--metric", "manhattan")[0] == 0
    np.testing.assert_allclose(zarr.open(tmp_path / "k"), np.exp(-cdist(X, X, "cityblock")))
    names = write_lake(tmp_path / "names", pd.DataFrame({"name": ["Ann", "Bob", "Anne", "Rob"], "n": 1}), [2, 2])
    assert (
        cli("distances", names, "--out", tmp_path / "e", "--metric", "edit", "--columns", "name", "--radius", 1)[0] == 0
    )
    assert pd.read_parquet(tmp_path / "e").to_numpy().tolist() == [[0, 2, 1], [1, 3, 1], [2, 0, 1], [3, 1, 1]]


def test_a_matrix_beyond_the_disk_is_refused_before_any_work(cli, lake, tmp_path, monkeypatch):
    monkeypatch.setattr(distance_files, "free_bytes", lambda _: 10**5)
    code, printed = cli("distances", lake, "--out", tmp_path / "matrix")
    assert code == 2
    assert all(text in printed for text in ["200 x 200", "320 kB", "100 kB free", "--neighbors", "--radius"])
    assert "Reading" not in printed
    assert [path.name for path in tmp_path.iterdir()] == ["lake"]


def test_a_failed_run_leaves_the_earlier_result(cli, lake, tmp_path):
    assert cli("distances", lake, "--out", tmp_path / "m")[0] == 0
    flags = "--metric", "haversine_km", "--coordinates", "user_id,x0", "--overwrite"
    code, printed = cli("distances", lake, "--out", tmp_path / "m", *flags)
    assert code == 2
    assert "latitude 91 of part-2.parquet, row 11" in printed
    np.testing.assert_allclose(zarr.open(tmp_path / "m"), cdist(X, X))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["lake", "m"]


@pytest.mark.parametrize(
    ("out", "flags", "message"),
    [
        ("lake", ["--overwrite"], "would replace the input"),
        ("m.parquet", [], "--neighbors"),
        ("e.zarr", ["--radius", 1], "written as Parquet"),
        ("e", ["--neighbors", 200], "only 199 other rows"),
        ("e", ["--radius", -1], "radius must be"),
        ("e", ["--set", "model.max_size=big"], "max_size must be a size"),
        ("e", ["--radius", 99, "--set", "model.max_size=1kB"], "About 40,000 pairs lie within 99"),
        ("e", ["--kernel", "rbf", "--neighbors", 1], "need a metric"),
        ("m", ["--metric", "gower", "--scale", "standard"], "Do not scale"),
    ],
)
def test_bad_settings(cli, lake, tmp_path, out, flags, message):
    code, printed = cli("distances", lake, "--out", tmp_path / out, *flags)
    assert code == 2
    assert message in printed


def test_a_matrix_larger_than_the_budget(tmp_path):
    x = np.random.default_rng(0).normal(size=(13_000, 4)).astype(np.float32)
    np.save(tmp_path / "x.npy", x)
    assert peak_memory("distances", tmp_path / "x.npy", "--out", tmp_path / "m", "--memory", "600MB") < 600e6
    np.testing.assert_allclose(zarr.open(tmp_path / "m")[-2:], cdist(x[-2:], x), rtol=3e-7)
