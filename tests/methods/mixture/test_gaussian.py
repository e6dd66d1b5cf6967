import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture as Reference

import bigclust as bc
from bigclust.core.block import Block
from bigclust.core.random import Seed
from bigclust.core.rows import as_blocks
from bigclust.engine import open_engine
from tests.support import blobs, frame, read_labels, read_record

TYPES = "full", "tied", "diag", "spherical"


def start(x, k, kind):
    width = x.shape[1]
    shapes = {"full": np.stack([np.eye(width)] * k), "tied": np.eye(width), "diag": np.ones((k, width))}
    given = {"weights_init": np.full(k, 1 / k), "means_init": x[:k], "precisions_init": shapes.get(kind, np.ones(k))}
    return {"covariance_type": kind, "reg_covar": 1e-6, **given}


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize(("n_rows", "width", "k"), [(700, 1, 2), (20_001, 5, 3), (1500, 19, 4)])
def test_matches_scikit_learn_from_the_same_start(kind, n_rows, width, k):
    x = blobs(n_rows, width, k, spread=1.5)[0]
    own, other = (cls(k, **start(x, k, kind)).fit(x) for cls in (bc.GaussianMixture, Reference))
    assert own.n_iter_ == other.n_iter_
    for name in "weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_":
        assert_allclose(getattr(own, name), getattr(other, name), rtol=1e-7, atol=1e-9)
    for name in "predict_proba", "score_samples", "score", "bic", "aic", "predict":
        assert_allclose(getattr(own, name)(x), getattr(other, name)(x), rtol=1e-7, atol=1e-100)
    assert own.icl(x) == pytest.approx(other.bic(x) - 2 * np.log(other.predict_proba(x).max(axis=1)).sum())
    assert (own.bic_, own.icl_) == pytest.approx((own.bic(x), own.icl(x)))


@pytest.mark.parametrize("kind", TYPES)
def test_weights_chunks_and_float32_change_no_parameter(kind):
    x = blobs(500, 4, 3, spread=2, dtype="float32")[0] + np.float32(1e4)
    weights, settings = np.random.default_rng(0).integers(0, 4, len(x)), start(x, 3, kind)
    weighted = bc.GaussianMixture(3, **settings).fit(da.from_array(x, chunks=(77, 2)), sample_weight=weights)
    repeated = bc.GaussianMixture(3, **settings).fit(x.repeat(weights, axis=0).astype(np.float64))
    assert_allclose(weighted.covariances_, repeated.covariances_, rtol=1e-7)
    assert weighted.bic_ == pytest.approx(repeated.bic_)


def test_an_em_step_with_missing_values_matches_the_textbook_formulas():
    generator = np.random.default_rng(1)
    x = blobs(120, 4, 2, spread=2)[0] @ generator.normal(size=(4, 4))
    means, covariance = x[:2].copy(), np.cov(x.T)
    x[generator.random(x.shape) < 0.3] = np.nan
    x = x[~np.isnan(x).all(axis=1)]
    logs, filled, conditional = np.empty((2, len(x))), np.stack([x, x]), np.zeros((len(x), 4, 4))
    for row, seen in enumerate(~np.isnan(x)):
        slope = covariance[~seen][:, seen] @ np.linalg.inv(covariance[seen][:, seen])
        conditional[row][np.ix_(~seen, ~seen)] = covariance[~seen][:, ~seen] - slope @ covariance[seen][:, ~seen]
        for c, mean in enumerate(means):
            logs[c, row] = multivariate_normal(mean[seen], covariance[seen][:, seen]).logpdf(x[row, seen])
            filled[c, row, ~seen] = mean[~seen] + slope @ (x[row, seen] - mean[seen])
    precisions = [np.linalg.inv(covariance)] * 2
    model = bc.GaussianMixture(2, weights_init=[0.5, 0.5], means_init=means, precisions_init=precisions, max_iter=1)
    model.fit(x)
    for c, resp in enumerate(np.exp(logs - logsumexp(logs, axis=0))):
        assert_allclose(model.means_[c], np.average(filled[c], 0, resp))
        expected = np.cov(filled[c].T, aweights=resp, bias=True) + np.average(conditional, 0, resp)
        assert_allclose(model.covariances_[c], expected)
    row = x[np.isnan(x).sum(axis=1).argmax()]
    seen, parameters = ~np.isnan(row), zip(model.weights_, model.means_, model.covariances_, strict=True)
    density = sum(w * multivariate_normal(m[seen], c[seen][:, seen]).pdf(row[seen]) for w, m, c in parameters)
    assert model.score_samples(row[None])[0] == pytest.approx(np.log(density))


def test_imputation_uses_the_correlation():
    generator = np.random.default_rng(0)
    whole = generator.normal(size=(400, 1)) * [1, 2] + generator.normal(size=(400, 2)) / 100
    x = whole.copy()
    x[::4, 1] = np.nan
    model = bc.GaussianMixture().fit(x)
    assert_allclose(filled := model.impute(x), whole, atol=0.1)
    assert_array_equal(filled[1::4], whole[1::4])
    assert_allclose(model.impute(da.from_array(x, chunks=(150, 2))).compute(), filled)


@pytest.mark.parametrize("kind", TYPES)
def test_repeated_points_and_degenerate_columns_stay_finite(kind):
    points = np.array([[0.0, 0, 7, 0], [5, 1, 7, 10], [9, 4, 7, 18]])
    with pytest.warns(ConvergenceWarning, match="only 3 distinct"):
        model = bc.GaussianMixture(5, covariance_type=kind, random_state=0).fit(points.repeat(100, axis=0))
    assert_allclose(model.means_[model.predict(points)], points, atol=1e-6)
    x = blobs(300, 2, 3, spread=20)[0]
    x = np.column_stack([x, x.sum(axis=1), np.full(len(x), 1e12)])
    model = bc.GaussianMixture(3, covariance_type=kind, reg_covar=0, random_state=0).fit(x)
    assert adjusted_rand_score(blobs(300, 2, 3, spread=20)[1], model.labels_) == 1
    assert_allclose(model.predict_proba(np.full((1, 4), 1e300)).sum(), 1)


def test_components_do_not_collapse_onto_a_column_of_few_values():
    generator = np.random.default_rng(0)
    planted = generator.integers(3, size=900)
    x = np.column_stack([generator.normal(5 * planted), generator.integers(2007, 2010, 900)])
    assert adjusted_rand_score(planted, bc.GaussianMixture(3, random_state=0).fit(x).labels_) > 0.9


def test_a_column_in_large_units_does_not_decide_the_initialisation():
    generator = np.random.default_rng(0)
    planted = generator.integers(2, size=600)
    x = np.column_stack([generator.normal(8 * generator.integers(2, size=600)) * 1e3, generator.normal(80 * planted)])
    assert adjusted_rand_score(planted, bc.GaussianMixture(2, random_state=0).fit(x).labels_) == 1


def test_the_default_fit_is_at_least_as_likely_as_that_of_scikit_learn():
    for seed in range(3):
        x = blobs(800, 3, 6, spread=2, seed=seed)[0]
        own, other = (cls(6, random_state=0).fit(x).score(x) for cls in (bc.GaussianMixture, Reference))
        assert own >= other


@pytest.mark.parametrize("n_rows", [900, 60_000])
def test_the_prior_empties_needless_components(n_rows):
    x, planted, _ = blobs(n_rows, 2, 3, spread=12, seed=2)
    model = bc.GaussianMixture(7, weight_concentration_prior=0.01, random_state=0).fit(x)
    assert list(model.weights_ > 0) == [True] * 3 + [False] * 4
    assert model.n_parameters_ == 17
    assert adjusted_rand_score(planted, model.labels_) > 0.99


def test_a_few_far_rows_among_many_get_a_component():
    x = blobs(300_000, 2, 2, spread=8)[0]
    x[:6] += 3000
    labels = bc.GaussianMixture(3, covariance_type="diag", random_state=0).fit(x).labels_
    assert_array_equal(np.flatnonzero(labels == 2), range(6))


def test_a_warm_start_keeps_the_order_of_the_components():
    x, _, centres = blobs(600, 3, 4, spread=20)
    earlier = bc.GaussianMixture(4, means_init=centres).fit(x)
    with open_engine() as engine:
        later = earlier._method().train_from(engine, as_blocks(Block(x[:300] + 0.5)), Seed(0), earlier._model)
    assert_allclose(later.gaussian.means, centres + 0.5, atol=0.5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"covariance_type": "diagonal"}, "Did you mean 'diag'"),
        ({"weight_concentration_prior": 0}, "above 0"),
        ({"weights_init": [0.5, 0.6]}, "add up to 1"),
        ({"means_init": [[0.0]] * 2}, r"need \(2, 3\)"),
        ({"precisions_init": [-np.eye(3)] * 2}, "positive definite"),
        ({"n_components": 11}, "fewer rows"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(bc.InputError, match=message):
        bc.GaussianMixture(**{"n_components": 2, **settings}).fit(blobs(10, 3, 2)[0])


def test_covariances_too_large_for_memory_are_refused():
    with pytest.raises(bc.InputError, match="full covariances of 100,000 columns"):
        bc.GaussianMixture(2).fit(np.ones((2, 100_000)))


def test_the_command_line_picks_full_covariances_for_plain_numbers(cli, tmp_path):
    x = blobs(400, 3, 2)[0]
    frame(x).to_parquet(tmp_path / "data.parquet")
    flags = "--method=mixture", "-k2", "--set=model.tol=1e-9"
    code, printed = cli("fit", tmp_path / "data.parquet", *flags, "--out", tmp_path / "out")
    assert code == 0, printed
    record, reference = read_record(tmp_path / "out"), Reference(2, tol=1e-10, random_state=0).fit(x)
    assert (record["covariance_type"], record["n_parameters"]) == ("full", 19)
    assert record["bic"] == pytest.approx(reference.bic(x))
    assert_allclose(read_labels(tmp_path / "out").probability, reference.predict_proba(x).max(axis=1), atol=1e-3)


@pytest.mark.parametrize(("method", "is_one_hot"), [("gaussian", True), ("mixture", False)])
def test_one_hot_categories_are_warned_of_and_cannot_be_imputed(method, is_one_hot, cli, tmp_path):
    x, planted, _ = blobs(200, 2, 2)
    table = frame(x).assign(kind=np.array(["a", "b"])[planted])
    table.to_parquet(tmp_path / "data.parquet")
    assert cli("fit", tmp_path / "data.parquet", "--method", method, "-k2", "--out", tmp_path / "out")[0] == 0
    assert any("categories badly" in warning for warning in read_record(tmp_path / "out")["warnings"]) == is_one_hot
    code, printed = cli("impute", tmp_path / "out", tmp_path / "data.parquet", tmp_path / "filled.parquet")
    assert (code, "cannot impute" in printed) == (2 * is_one_hot, is_one_hot)


def test_other_methods_cannot_impute(cli, tmp_path):
    frame(x := blobs(50, 2, 2)[0]).to_parquet(tmp_path / "data.parquet")
    bc.KMeans(2).fit(frame(x)).save(tmp_path / "model")
    code, printed = cli("impute", tmp_path / "model", tmp_path / "data.parquet", tmp_path / "filled.parquet")
    assert (code, "Only a mixture can impute" in printed) == (2, True)
