"""What every estimator promises."""

import pickle
import shutil
import tracemalloc
from collections import Counter
from contextlib import closing

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

import bigclust as bc
from bigclust.centroids.model import KMeansModel
from bigclust.core.engine import Progress
from bigclust.core.memory import RESERVED, MemoryPlan
from bigclust.core.rows import whole
from bigclust.engine.threads import ThreadEngine
from bigclust.fit.training import train
from bigclust.methods.kmeans.method import KMeansMethod
from tests.contract.members import all_members
from tests.support import blobs, frame, on, read_labels, read_record, same_partition, write_lake

X, PLANTED, _ = blobs(600, 3, 4, spread=20, seed=3)
TOUCHING = blobs(600, 3, 4, spread=4, seed=3)[0]  # Here a small change of a setting changes some labels.
UNEVEN = 0, 240, 1, 0, 59, 300, 0


@pytest.fixture(params=all_members(), ids=lambda member: member.name)
def member(request):
    if reason := request.param.exceptions.get(request.node.originalname):
        pytest.skip(reason)
    return request.param


def chunked(x):
    return da.from_array(x, chunks=(UNEVEN, -1))


def test_finds_blobs(member):
    model = member.make().fit(X)
    assert model.labels_.dtype == np.int32
    assert adjusted_rand_score(PLANTED, model.labels_) > 0.95


def test_labels_equal_predict(member):
    model = member.make().fit(X)
    assert_array_equal(model.predict(X), model.labels_)
    assert [model.predict(X[[row]])[0] for row in range(5)] == list(model.labels_[:5])


def test_block_sizes_agree(member):
    labels = member.make().fit(chunked(X)).labels_
    assert isinstance(labels, da.Array)
    assert_array_equal(labels.compute(), member.make().fit(X).labels_)


def test_engines_agree(member, cluster):
    with dask.config.set(num_workers=1):
        alone = member.make().fit(chunked(X))
    with on(cluster):
        spread = member.make().fit(chunked(X))
        labels = spread.labels_.compute()
    assert_array_equal(labels, alone.labels_.compute())
    assert spread._fitted.digest() == alone._fitted.digest()


def test_save_and_load(member, tmp_path):
    lake = write_lake(tmp_path / "lake", frame(X), UNEVEN)
    model = member.make().fit(lake)
    expected = model.predict(frame(X))
    model.save(tmp_path / "model")
    pickled = pickle.dumps(model)
    shutil.rmtree(lake)
    for copy in bc.load(tmp_path / "model"), pickle.loads(pickled):
        assert type(copy) is type(model)
        assert repr(vars(copy._method())) == repr(vars(model._method()))
        assert_array_equal(copy.predict(frame(X)[["x2", "x0", "x1"]]), expected)


def test_the_source_is_read_once(member):
    reads = Counter()

    def count(chunk, block_id=None):
        reads[block_id] += 1
        return chunk

    member.make().fit(chunked(X).map_blocks(count, meta=X[:0]))
    assert set(reads.values()) == {1}


def test_integer_weights_equal_repeated_rows(member):
    weights = np.random.default_rng(0).integers(1, 4, len(X))
    make = member.make if member.from_start is None else lambda: member.from_start(X[:4])
    weighted, repeated = make().fit(X, sample_weight=weights), make().fit(X.repeat(weights, axis=0))
    assert same_partition(weighted.labels_.repeat(weights), repeated.labels_)


def test_a_shift_changes_nothing(member):
    x = X.astype(np.float32)
    assert same_partition(member.make().fit(x + 1e5).labels_, member.make().fit(x).labels_)


def test_a_change_of_unit_changes_nothing(member):
    plain = member.make().fit(TOUCHING).labels_
    for unit in 1e-150, 2.0**-20, 1e100:
        assert same_partition(member.make().fit(TOUCHING * unit).labels_, plain)
    with pytest.raises(bc.InputError, match="underflow"):
        member.make().fit(X * 1e-160)


def test_the_unit_of_the_weights_changes_nothing(member):
    weights = np.random.default_rng(0).lognormal(0, 0.7, len(TOUCHING))
    plain = member.make().fit(TOUCHING, sample_weight=weights).labels_
    for unit in 1e-9, 1e9:
        assert same_partition(member.make().fit(TOUCHING, sample_weight=weights * unit).labels_, plain)


def test_rows_with_gaps_keep_a_label(member):
    x = X.copy()
    x[::20, 1], x[7] = np.nan, np.nan
    labels = member.make().fit(x).labels_
    assert labels[7] == -1
    assert (labels[::20] >= 0).mean() > 0.9


def test_infinity_is_located(member):
    x = X.copy()
    x[599, 2] = np.inf
    with pytest.raises(bc.InputError, match="Column 2 of row 599"):
        member.make().fit(chunked(x))


def test_input_and_parameters_are_left_alone(member):
    x, model = X.copy(), member.make()
    before = repr(clone(model))
    model.fit(x)
    assert_array_equal(x, X)
    assert repr(model) == before


def test_command_line(member, cli, tmp_path):
    lake = write_lake(tmp_path / "lake", frame(X).assign(key=np.arange(len(X))), UNEVEN)
    code, printed = cli("fit", lake, *member.flags, "--id", "key", "--scale", "none", "--out", tmp_path / "fit")
    assert code == 0, printed
    labels = read_labels(tmp_path / "fit").sort_values("key")
    assert same_partition(labels.cluster, member.make().fit(X).labels_)
    assert read_record(tmp_path / "fit")["n_rows"] == len(X)
    code, printed = cli("predict", tmp_path / "fit", lake, "--no-report", "--out", tmp_path / "again")
    assert code == 0, printed
    assert_array_equal(read_labels(tmp_path / "again").sort_values("key").cluster, labels.cluster)


def growth_of_memory(method, monkeypatch):
    """The share of 250,000 more rows that shows in the peak of a fit whose cache has no memory."""
    monkeypatch.setattr("bigclust.core.blocks._MAX_BLOCK_ROWS", 2**14)
    peaks = []
    for n_rows in 1000, 200_000, 450_000:  # The first fit only loads the kernels.
        x = blobs(n_rows, 3, 4, spread=20, seed=3)[0]
        dataset = bc.read(da.from_array(x, chunks=(2**14, -1), name=False))
        with closing(ThreadEngine(MemoryPlan(RESERVED + 2**28, 1, 0), Progress())) as engine:
            tracemalloc.start()
            try:
                train(engine, dataset, method)
                peaks.append(tracemalloc.get_traced_memory()[1])
            finally:
                tracemalloc.stop()
    return (peaks[2] - peaks[1]) / x[200_000:].nbytes


def test_memory_does_not_grow_with_the_rows(member, monkeypatch):
    if member.name != next(other.name for other in all_members() if type(other.make()) is type(member.make())):
        pytest.skip("another member of this method stands for it")
    assert growth_of_memory(member.make()._method(), monkeypatch) < 0.75  # Some summaries still grow at this size.


def test_a_method_that_gathers_its_input_fails_that(monkeypatch):
    class Gathering(KMeansMethod):
        def train(self, engine, blocks, seed):
            return KMeansModel.from_centres(whole(engine, blocks).x[:4].copy())

    assert growth_of_memory(Gathering(), monkeypatch) > 0.9
