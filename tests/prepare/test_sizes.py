"""Blocks are sized by what they become, and many categories are clustered from their codes."""

import sys

import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import bigclust as bc
from bigclust.core.block import Block
from bigclust.core.one_hot import OneHotRows
from bigclust.core.points import Points
from bigclust.core.profile import Profile
from bigclust.core.sums import Sums
from bigclust.engine.resources import cgroup_limits
from tests.support import peak_memory, read_labels, read_record


def survey(n_rows, n_columns=4, n_levels=12, seed=0):
    generator = np.random.default_rng(seed)
    segments = generator.integers(3, size=n_rows)
    codes = np.where(
        generator.random((n_columns, n_rows)) < 0.6, segments, generator.integers(n_levels, size=(n_columns, n_rows))
    )
    levels = [f"level {level}" for level in range(n_levels)]
    return pd.DataFrame({f"q{number}": pd.Categorical.from_codes(own, levels) for number, own in enumerate(codes)})


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n_numbers", [0, 2])
def test_codes_give_what_dense_rows_give(dtype, n_numbers):
    generator, widths = np.random.default_rng(0), (3, 1, 7)
    slots = np.column_stack(
        [first + generator.integers(w + 2, size=300) for first, w in zip((0, 5, 8), widths, strict=True)]
    )
    numbers = np.where(generator.random((300, n_numbers)) < 0.2, np.nan, generator.normal(size=(300, n_numbers)))
    x = OneHotRows(numbers.astype(dtype), slots.astype(np.uint16), widths, 0.3)
    coded = Block(x, generator.integers(3, size=300) * 0.5, has_missing=True)
    dense = coded.with_x(np.asarray(x))
    points = Points(generator.random((11, x.shape[1])).astype(dtype))
    expected = np.nansum((dense.x[:, None].astype(float) - points.values) ** 2, axis=2)
    labels, squares = points.nearest(coded)
    assert_array_equal(labels, np.where(dense.is_blank(), -1, expected.argmin(axis=1)))
    assert_allclose(squares, expected.min(axis=1), atol=1e-12)
    for summarise in Profile.of, lambda block: Sums.of(block, labels, 11):
        for found, wanted in zip(summarise(coded), summarise(dense), strict=True):
            assert_allclose(found, wanted, atol=1e-5)


@pytest.mark.parametrize(
    "flags", [["-k", 3], ["-k", "2:5"], ["-k", 3, "--set=model.refine=false"], ["-k", 300]], ids=str
)
def test_k_means_on_codes_labels_by_the_dense_rows(cli, tmp_path, flags):
    table = survey(3000).assign(w=np.arange(3000) % 3 + 1.0, age=np.arange(3000) % 50 * 1.5)
    table.loc[::7, "q1"], table.loc[::11, "age"] = None, np.nan
    table.to_parquet(tmp_path / "t.parquet")
    code, printed = cli(
        "fit", tmp_path / "t.parquet", *flags, "--weight", "w", "--no-report", "--out", tmp_path / "out"
    )
    assert code == 0, printed
    model = bc.load(tmp_path / "out")
    squares = model.transform(table).astype(float) ** 2
    labels = read_labels(tmp_path / "out").cluster.to_numpy()
    assert_allclose(squares[np.arange(3000), labels], squares.min(axis=1), atol=1e-9)
    assert read_record(tmp_path / "out")["inertia"] == pytest.approx(table.w @ squares.min(axis=1))


@pytest.mark.parametrize("method", ["kmeans", "bisecting"])
def test_split_blocks_keep_their_rows_and_ids(cli, tmp_path, monkeypatch, method):
    monkeypatch.setattr("bigclust.prepare.preparation.BLOCK_BYTES", 2**14)
    (table := survey(1000).assign(key=np.arange(1000)[::-1])).to_parquet(data := tmp_path / "t.parquet")
    cli("fit", data, "-k", 3, "--method", method, "--id", "key", "--no-report", "--out", tmp_path / "fit")
    cli("predict", tmp_path / "fit", data, "--no-report", "--out", tmp_path / "again")
    for result in tmp_path / "fit", tmp_path / "again":
        assert len(list((result / "labels").iterdir())) > 2
        labels = read_labels(result).sort_values("row")
        assert_array_equal(labels.key, table.key)
        assert_array_equal(labels.cluster, bc.load(tmp_path / "fit").predict(table))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("kind", ["levels", "ids"])
def test_rows_that_grow_stay_within_the_budget(tmp_path, kind):
    """Without splitting, one block of either would pass the budget by itself."""
    if kind == "levels":
        table, flags = survey(200_000, 20, 50), []
    else:
        ids = pd.Categorical.from_codes(np.arange(150_000) % 10, [str(digit) * 4000 for digit in range(10)])
        table, flags = pd.DataFrame({"x": np.random.default_rng(0).normal(size=len(ids)), "key": ids}), ["--id", "key"]
    table.to_parquet(tmp_path / "t.parquet")
    flags += ["-k", 3, "--memory", "700MB", "--no-report", "--out", tmp_path / "out"]
    assert peak_memory("fit", tmp_path / "t.parquet", *flags) < 700e6


def test_a_chunk_that_cannot_fit_is_refused_before_it_is_read(cli, tmp_path):
    zarr.create_array(tmp_path / "x.zarr", shape=(8_000_000, 32), chunks=(8_000_000, 32), dtype="f4")
    for command in ["inspect"], ["fit", "--out", tmp_path / "out"], ["distances", "--out", tmp_path / "d"]:
        code, printed = cli(*command, tmp_path / "x.zarr", "--memory", "1GB")
        assert (code, "one chunk of this input" in printed) == (2, True), printed


@pytest.mark.parametrize(
    ("line", "files"),
    [
        (
            "0::/system.slice/job.service",
            {"system.slice/memory.max": "5000", "system.slice/job.service/memory.max": "max"},
        ),
        ("4:memory:/slurm/job_1/step_0", {"memory/slurm/job_1/memory.limit_in_bytes": "5000"}),
        ("0::/", {"memory.max": "5000"}),
    ],
)
def test_the_limits_of_enclosing_control_groups_are_seen(tmp_path, line, files):
    for name, text in {
        "proc/self/cgroup": f"1:cpu:/\n{line}",
        **{f"sys/fs/cgroup/{n}": t for n, t in files.items()},
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(cgroup_limits(tmp_path)) == [5000]
