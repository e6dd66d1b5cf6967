import pickle

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

import bigclust as bc
from tests.support import blobs, frame, write_lake

CENTRES = np.array([[0, 0], [20, 0], [0, 20], [20, 20], [-15, 10.0]])


def batches(which, count, size=1000, seed=0, centres=CENTRES):
    generator = np.random.default_rng([seed, *which])
    for _ in range(count):
        yield centres[generator.choice(which, size)] + generator.normal(size=(size, centres.shape[1]))


def feed(model, stream):
    for batch in stream:
        model.partial_fit(batch)
    return model


def cost(centres, x):
    return cdist(x, centres, "sqeuclidean").min(axis=1).sum()


def kinds(model):
    return [event.kind for event in model.events_]


@pytest.mark.parametrize("order", ["shuffled", "sorted"])
@pytest.mark.parametrize(("width", "k", "spread", "dtype"), [(2, 12, 20, "float64"), (24, 20, 1.5, "float32")])
def test_one_pass_ends_near_batch_k_means(order, width, k, spread, dtype):
    x, planted, centres = blobs(120_000, width, k, spread=spread, dtype=dtype)
    least = KMeans(k, init=centres).fit(x).inertia_
    x = x[np.argsort(planted)] if order == "sorted" else x
    model = feed(bc.StreamingKMeans(k, random_state=0), np.split(x, 30))
    assert model.cluster_centers_.dtype == dtype
    assert cost(model.cluster_centers_, x) < 1.02 * least
    assert_allclose(-model.score(x), cost(model.cluster_centers_, x), rtol=1e-5)
    assert_allclose(model.inertia_, least, rtol=0.2)


def test_a_few_far_rows_are_not_lost_to_sampling():
    model = feed(bc.StreamingKMeans(5, random_state=0), batches([0, 1, 2, 3], 10, size=20_000))
    batch = next(batches([0, 1, 2, 3], 1, size=20_000, seed=1))
    batch[777] = 1e4
    feed(model, [batch, *batches([0, 1, 2, 3], 8, size=20_000, seed=2)])
    assert cdist([[1e4, 1e4]], model.cluster_centers_).min() < 1


@pytest.mark.parametrize("half_life", [None, 500])
def test_a_short_stream_has_the_exact_decayed_mean(half_life):
    generator = np.random.default_rng(0)
    x, weights = generator.normal(size=(3000, 3)) + np.arange(3000)[:, None] / 300, generator.uniform(0, 2, 3000)
    model = bc.StreamingKMeans(1, half_life=half_life, random_state=0)
    for rows in np.split(np.arange(3000), [1, 700, 2000]):
        model.partial_fit(x[rows], sample_weight=weights[rows])
    faded = weights * 0.5 ** (np.arange(3000)[::-1] / (half_life or np.inf))
    assert_allclose(model.cluster_centers_[0], np.average(x, axis=0, weights=faded))
    assert_allclose(model.cluster_weights_, [faded.sum()])
    assert_allclose(model.inertia_, faded @ np.square(x - model.cluster_centers_).sum(axis=1))
    assert model.n_samples_seen_ == 3000


@pytest.mark.parametrize("seed", range(3))
def test_a_steady_stream_has_no_events_and_keeps_its_ids(seed):
    centres, generator = np.pad(CENTRES, ((0, 0), (0, 4 * seed))), np.random.default_rng(seed)
    stream = (
        centres[generator.integers(5, size=1000)] + generator.standard_t(5, (1000, 2 + 4 * seed)) for _ in range(90)
    )
    model = bc.StreamingKMeans(5, half_life=20_000, random_state=seed).fit(next(stream))
    ids = model.predict(centres)
    assert not feed(model, stream).events_
    assert_array_equal(model.predict(centres), ids)


@pytest.mark.parametrize(("k", "width", "share"), [(5, 2, 0.2), (5, 50, 0.2), (4, 2, 0.2), (5, 8, 0.03)])
def test_a_new_cluster_is_reported_within_three_batches(k, width, share):
    centres = np.pad(CENTRES, ((0, 0), (0, width - 2)))
    model = feed(bc.StreamingKMeans(k, random_state=0), batches([0, 1, 2, 3], 60, centres=centres))
    mixed = [0, 1, 2, 3] * round((1 - share) / share / 4) + [4]
    feed(model, batches(mixed, 3, centres=centres))
    [event] = [event for event in model.events_ if event.kind == "emerged"]
    assert np.linalg.norm(event.centre - centres[4]) < 2.5
    assert 60_000 < event.row <= 63_000
    assert (event.cluster is None) == (k == 4 or share < 0.1)  # A few dozen rows are not yet worth a centre.
    assert kinds(feed(model, batches(mixed, 30, seed=1, centres=centres))).count("emerged") == 1
    assert k == 4 or len(set(model.predict(centres))) == 5


def test_a_light_cluster_gets_a_centre_once_it_grows():
    model = feed(bc.StreamingKMeans(5, random_state=0), batches([0, 1, 2, 3], 40, size=10_000))
    feed(model, batches([4], 1, size=30))
    assert (model.events_[-1].kind, model.events_[-1].cluster) == ("emerged", None)
    feed(model, batches([4], 2, seed=1))
    assert cdist(CENTRES, model.cluster_centers_).min(axis=1).max() < 0.5


def test_an_inactive_cluster_is_retired_and_its_id_is_reused():
    model = feed(bc.StreamingKMeans(4, half_life=5000, random_state=0), batches([0, 1, 2, 3], 40))
    ids = model.predict(CENTRES[:4])
    feed(model, batches([0, 1, 2], 30))
    assert [(event.kind, event.cluster, event.other) for event in model.events_] == [("retired", ids[3], None)]
    assert np.isnan(model.cluster_centers_[ids[3]]).all()
    assert model.cluster_weights_[ids[3]] == 0
    assert ids[3] not in model.predict(CENTRES)
    feed(model, batches([0, 1, 2, 4], 3))
    assert [(event.kind, event.cluster) for event in model.events_[1:]] == [("emerged", ids[3])]
    assert_array_equal(model.predict(CENTRES[[0, 1, 2, 4]]), ids)


def test_drifting_clusters_keep_their_ids():
    model = bc.StreamingKMeans(4, half_life=2000, random_state=0).fit(next(batches([0, 1, 2, 3], 1)))
    ids = model.predict(CENTRES[:4])
    feed(model, (batch + step / 4 for step, batch in enumerate(batches([0, 1, 2, 3], 100))))
    assert not model.events_
    assert_allclose(model.cluster_centers_[ids], CENTRES[:4] + 24, atol=1)


def test_saving_or_pickling_midway_changes_nothing(tmp_path):
    stream = [*batches([0, 1, 2], 45), *batches([0, 1, 4], 25)]
    model = feed(bc.StreamingKMeans(4, half_life=30_000, random_state=0), stream[:50])
    model.save(tmp_path)
    copies = [feed(copy, stream[50:]) for copy in (bc.load(tmp_path), pickle.loads(pickle.dumps(model)), model)]
    assert len({copy._fitted.digest() for copy in copies}) == 1
    assert copies[0].events_ == model.events_ != []


def test_reading_the_attributes_changes_nothing():
    watched, unwatched = (bc.StreamingKMeans(4, random_state=0) for _ in range(2))
    for batch in [*batches([0, 1, 2], 30), *batches([0, 1, 4], 20)]:
        assert watched.partial_fit(batch).labels_.max() < 4
        unwatched.partial_fit(batch)
    assert_array_equal(watched.cluster_centers_, unwatched.cluster_centers_)
    assert watched.events_ == unwatched.events_ != []


def test_a_refilled_buffer_is_not_labelled():
    buffer, refill = batches([0, 1], 2)
    model = bc.StreamingKMeans(2).partial_fit(buffer).partial_fit(buffer)
    buffer[:] = refill
    with pytest.raises(bc.InputError, match="has changed"):
        model.labels_  # noqa: B018


def test_the_state_does_not_grow():
    model, sizes = bc.StreamingKMeans(4, random_state=0), []
    for batch in batches([0, 1, 2, 3], 60, size=20_000):
        sizes.append(len(pickle.dumps(model.partial_fit(batch))))
    assert max(sizes[30:]) < 1.2 * max(sizes[:30]) < 800_000


def test_batches_of_any_kind(tmp_path):
    x = np.vstack(list(batches([0, 1, 2, 3], 4)))
    model = bc.StreamingKMeans(4, random_state=0).partial_fit(frame(x[:1000]))
    lake = write_lake(tmp_path / "lake", frame(x[1000:2000])[["x1", "x0"]], [300, 0, 700])
    holed = x[3000:].copy()
    holed[::2, 0] = np.nan
    for batch in lake, da.from_array(x[2000:3000], chunks=(300, 2)), x[:1].astype(np.float32), holed, holed[:1]:
        assert_array_equal(model.partial_fit(batch).labels_, model.predict(batch))
    assert model.n_samples_seen_ == 4002
    assert_allclose(model.cluster_weights_.sum(), 3501)
    assert cdist(CENTRES[:4], model.cluster_centers_).min(axis=1).max() < 0.2
    assert model.fit(x[:50]).labels_.shape == (50,)


def test_a_stream_may_start_with_fewer_rows_than_clusters():
    with pytest.warns(UserWarning, match="Only 1 distinct"):
        model = bc.StreamingKMeans(4, random_state=0).partial_fit(np.zeros((3, 2)))
    feed(model, batches([0, 1, 2, 3], 200, size=1))
    assert cdist(CENTRES[:4], model.cluster_centers_).min(axis=1).max() < 1


@pytest.mark.parametrize("seed", range(12))
def test_awkward_streams_keep_a_sound_state(seed):
    generator = np.random.default_rng(seed)
    k, width = int(generator.choice([1, 2, 9])), generator.choice([1, 3])
    settings = {"half_life": [None, 1, 300][seed % 3], "summary_size": [None, 18][seed % 2], "random_state": seed}
    model = bc.StreamingKMeans(k, **settings).fit(generator.normal(size=(50, width)))
    for size in generator.choice([1, 40, 9000], 14):
        x = generator.standard_t(2, (size, width)).round() * generator.choice([0, 1, 1e6]) + generator.choice([0, 1e3])
        model.partial_fit(x, sample_weight=generator.choice([0, 1e-3, 1, 1e4], size) if size > 1 else None)
        live = np.flatnonzero(model.cluster_weights_)
        assert_array_equal(np.flatnonzero(np.isfinite(model.cluster_centers_).all(axis=1)), live)
        assert set(model.labels_) <= set(live)
        assert model._model.state.n_sampled <= 3 * model._model.state.settings.summary_size + 9 * k


@pytest.mark.parametrize("k", [2, 7, 20])
def test_every_id_is_used(k):
    x = blobs(20, 2, 3)[0]
    assert set(bc.StreamingKMeans(k, batch_size=6, random_state=0).fit_predict(x)) == set(range(k))


def test_a_bad_batch_leaves_the_stream_as_it_was():
    model = bc.StreamingKMeans(2, random_state=0).partial_fit(CENTRES)
    before = model._fitted.digest()
    for batch, message in [
        (np.ones((5, 3)), "3 features"),
        (np.array([[0, 1], [np.inf, 0]]), "Column 0 of row 1"),
        (np.empty((0, 2)), "no rows"),
        (np.full((2, 2), 1e200), "would overflow"),
    ]:
        with pytest.raises(bc.InputError, match=message):
            model.partial_fit(batch)
    assert model._fitted.digest() == before
    with pytest.raises(bc.InputError, match="n_clusters cannot change"):
        model.set_params(n_clusters=3).partial_fit(CENTRES)


@pytest.mark.parametrize("settings", [{"half_life": 0}, {"half_life": "1d"}, {"summary_size": 9}, {"batch_size": 0}])
def test_bad_settings(settings):
    with pytest.raises(bc.InputError, match=next(iter(settings))):
        bc.StreamingKMeans(**settings).partial_fit("no such folder")
