import operator
import os
import shutil
import weakref
from contextlib import nullcontext
from functools import partial
from itertools import pairwise

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

import bigclust as bc
from bigclust.core.block import Block
from bigclust.core.blocks import Blocks, Part
from bigclust.core.profile import Profile
from bigclust.core.rows import whole
from bigclust.core.source import Selection
from bigclust.engine import open_engine, resources, scratch, spilling
from bigclust.engine.cache import Cache, CacheAddress, CachedLoader, close_cache
from bigclust.engine.tree import Node, merge_roots, merge_siblings
from tests.support import blobs, frame, on, write_lake


def test_the_merge_tree_does_not_depend_on_how_parts_are_grouped():
    def merge(left, right):
        return left, right

    generator = np.random.default_rng(0)
    for count in range(1, 40):
        leaves = [Node(number, 1, number) for number in range(count)]
        cuts = [0, *sorted(generator.integers(count, size=4)), count]
        nodes = [node for first, last in pairwise(cuts) for node in merge_siblings(merge, leaves[first:last])]
        assert merge_roots(merge, merge_siblings(merge, nodes)) == merge_roots(merge, merge_siblings(merge, leaves))
        assert merge_roots(operator.add, merge_siblings(operator.add, leaves)) == sum(range(count))


def test_large_statistics_wait_in_scratch_when_memory_is_short(monkeypatch):
    alive, counts = weakref.WeakValueDictionary(), []

    def tracked(array):
        alive[id(array)] = array
        counts.append(len(alive))
        return array

    def total(engine):
        counts.clear()
        return engine.fold(blocks, lambda _, block: tracked(block.x.repeat(10)), lambda a, b: tracked(a + b), None)

    values = np.random.default_rng(0).normal(size=(64, 1, 1))
    blocks = Blocks([Part(partial(iter, [Block(x)]), 1) for x in values], 1, values.dtype)
    monkeypatch.setattr(spilling, "_MIN_BYTES", 80)
    with dask.config.set(num_workers=1), open_engine("430MB") as engine:
        expected = total(engine).copy()
        assert max(counts) > 6
        monkeypatch.setattr(engine, "_excess_bytes", lambda: 1)
        engine.reserve(10**8, "large statistics")
        assert_array_equal(total(engine), expected)
        assert max(counts) == 1


def test_profiles_merge_to_numpys_moments():
    generator = np.random.default_rng(0)
    x, weights = generator.normal(size=(500, 19)) + 1e8, generator.random(500)
    x[generator.random(x.shape) < 0.2], x[:100, 3] = np.nan, np.nan
    left, right = (
        Profile.of(Block(x[rows], weights[rows], has_missing=True)) for rows in (slice(100), slice(100, None))
    )
    profile, masked = left.merge(right), np.ma.masked_invalid(x)
    mean = np.ma.average(masked, axis=0, weights=weights)
    assert_allclose(profile.mean, mean, rtol=1e-14)
    assert_allclose(profile.variance, np.ma.average((masked - mean) ** 2, axis=0, weights=weights), rtol=1e-6)
    assert_array_equal([profile.low, profile.high], [masked.min(axis=0), masked.max(axis=0)])


def test_scratch_has_no_names_and_reuses_a_notes_place(tmp_path):
    store = Cache(0, str(tmp_path))
    for number in range(3):
        assert store.put("note", np.full(1000, number), 8000)
        assert store._on_disk["note"].offset == 0
        note = store.take("note")
        note += 1
        assert (note[-1], store.take("note")) == (number + 1, None)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("room", ["scratch", "nowhere"])
def test_the_result_does_not_depend_on_where_blocks_are_kept(tmp_path, monkeypatch, room):
    write_lake(tmp_path, frame(blobs(200_000, 4, 9, spread=1)[0]), [50_000] * 4)
    expected = bc.KMeans(9, random_state=0, tol=0, max_iter=8).fit(tmp_path)
    plan, usage = resources.plan_memory, shutil.disk_usage(tmp_path)
    monkeypatch.setattr(resources, "plan_memory", lambda *given: plan(*given)._replace(cache=0))
    if room == "nowhere":
        monkeypatch.setattr(scratch.shutil, "disk_usage", lambda _: usage._replace(free=0))
    with dask.config.set(num_workers=3):
        found = bc.KMeans(9, random_state=0, tol=0, max_iter=8).fit(tmp_path)
    assert_array_equal(found.cluster_centers_, expected.cluster_centers_)


def with_block(state, block):
    return [*state, (block.start, float(block.x.sum()))]


def by_remainder(block):
    return [block.x[block.x[:, 0] % 3 == remainder, 0] for remainder in range(3)]


def gathered(shuffled, partition):
    return np.concatenate(list(shuffled.pieces(partition)))


@pytest.mark.parametrize("where", ["threads", "cluster"])
def test_map_scan_and_shuffle(where, cluster):
    x = np.arange(1000.0)[:, None]
    with on(cluster) if where == "cluster" else nullcontext(), open_engine() as engine:
        data = bc.read(da.from_array(x, chunks=(300, 1)))
        blocks = engine.cache(data.source.blocks(Selection(("",), (1,), "float64")))
        assert engine.map(abs, range(0, -40, -1)) == list(range(40))
        assert engine.scan(blocks, with_block, []) == [
            (first, x[first : first + 300].sum()) for first in range(0, 1000, 300)
        ]
        partitions = engine.map(partial(gathered, engine.shuffle(blocks, by_remainder, x.nbytes)), range(3))
    for remainder, values in enumerate(partitions):
        assert_array_equal(values, x[remainder::3, 0])


def test_a_reservation_moves_cached_blocks_to_scratch():
    x = blobs(200_000, 8, 3)[0]
    with open_engine("1GB") as engine:
        blocks = engine.cache(bc.read(frame(x)).source.blocks(Selection(tuple(frame(x)), (1,) * 8, "float64")))
        cache = engine._cache_address.open()
        assert cache.nbytes >= x.nbytes
        engine.reserve(engine.plan.cache, "a matrix")
        assert cache.nbytes == 0
        assert_array_equal(whole(engine, blocks).x, x)
        with pytest.raises(bc.InputError, match="too small for a matrix"):
            engine.reserve(9e8, "a matrix")


@pytest.mark.parametrize(
    ("values", "itemsize"),
    [([-128, 5, 127], 1), ([0, 255], 1), ([0.5, -0.0, np.nan], 2), ([1, 2, -0.0], 2), ([1, 2, 0.1], 4), ([1, 1e6], 4)],
)
def test_vectors_are_cached_in_the_narrowest_type_that_loses_nothing(values, itemsize, tmp_path):
    x = np.ones((100, 40), np.float32)
    x[-1, : len(values)] = values
    cache = Cache(0, str(tmp_path))
    address = CacheAddress(f"narrow {values}", lambda: cache)
    load = CachedLoader(address, "rows", lambda: [Block(x)], 0, False, False, 0)
    first, again = ([block.x.tobytes() for block in load()] for _ in range(2))
    assert first == again == [x.tobytes()]
    assert cache.get(("rows", 0)).nbytes == x.size * itemsize
    close_cache(address.run)


@pytest.mark.slow
@pytest.mark.filterwarnings("error:Sending large graph")
def test_a_large_state_survives_the_loss_of_the_worker_that_it_was_sent_to(tmp_path):
    def stat(state, block):
        if not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os._exit(1)
        return state.sum() * block.n_rows

    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    blocks = Blocks([Part(partial(list, [Block(np.ones((3, 2)))]), 3)] * 2, 2, np.dtype(float))
    with LocalCluster(n_workers=1, threads_per_worker=1, **loopback) as cluster, on(cluster), open_engine() as engine:
        assert engine.fold(blocks, stat, operator.add, np.ones(2**21)) == 6 * 2**21
    assert (tmp_path / "killed").exists()
