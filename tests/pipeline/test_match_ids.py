import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linear_sum_assignment

import bigclust as bc
from bigclust.core.method import Model
from bigclust.fit.renumbered import Renumbered
from tests.support import frame, on, read_labels, read_record, write_lake

pytestmark = pytest.mark.usefixtures("no_verdicts")

GROUPS, CENTRES = np.arange(600) % 4, 20.0 * np.array([[0, 0, 0], [1, 2, 0], [0, 1, 1], [1, 0, 1]])
TABLE = frame(CENTRES[GROUPS] + np.random.default_rng(0).normal(size=(600, 3)))
IDS = np.array([5, 0, 3, 2])


def earlier_model():
    """Its clusters 1 and 4 have no rows, so the ids that match it have gaps."""
    centres = np.array([[1e3, 0, 0]] * 6) * np.arange(1, 7)[:, None]
    centres[IDS] = CENTRES
    return bc.KMeans(6, init=centres).fit(frame(centres))


@pytest.fixture
def fit(cli, tmp_path):
    write_lake(tmp_path / "lake", TABLE, [250, 350])
    earlier_model().save(tmp_path / "old")

    def run(*more):
        code, printed = cli("fit", tmp_path / "lake", "--out", tmp_path / "out", *more)
        assert code == 0, printed
        return read_labels(tmp_path / "out")

    return run


@pytest.mark.parametrize(
    "estimator",
    [
        bc.KMeans(4),
        bc.MiniBatchKMeans(4),
        bc.BisectingKMeans(4),
        bc.StreamingKMeans(4),
        bc.FuzzyCMeans(4, threshold=0.5),
        bc.GaussianMixture(4),
        bc.MixtureModel(4),
        bc.AgglomerativeClustering(4),
        bc.HDBSCAN(min_cluster_size=30, store_centers="centroid"),
        bc.DBSCAN(3),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_the_ids_hold_in_all_that_an_estimator_gives(estimator, tmp_path):
    estimator.random_state = 0
    matched, expected = estimator.fit(TABLE).match_ids(earlier_model(), TABLE), IDS[GROUPS]
    assert (matched.labels_ == expected).all() and (matched.moves_.share_of_old == 1).all()
    matched.match_ids(earlier_model(), TABLE).save(tmp_path)
    for model in matched, bc.load(tmp_path):
        if hasattr(model, "partial_fit"):
            model.partial_fit(TABLE)
        assert (model.predict(TABLE) == expected).all()
        for name in {"cluster_centers_", "means_", "centroids_"}.intersection(dir(model)):
            np.testing.assert_allclose(getattr(model, name)[IDS], CENTRES, atol=0.4)
        for name, best in ("transform", np.argmin), ("predict_proba", np.argmax), ("predict_overlapping", np.argmax):
            assert not hasattr(model, name) or (best(getattr(model, name)(TABLE), axis=1) == expected).all()
    assert matched.fit(TABLE).labels_.max() == 3


def test_as_many_rows_as_possible_keep_their_ids_on_a_cluster_too(cluster, tmp_path):
    lake = write_lake(tmp_path, frame(np.random.default_rng(0).random((900, 2))), [300, 600])
    old = bc.KMeans(9, random_state=0).fit(lake)
    new = bc.KMeans(13, random_state=0).fit(bc.read(lake, ["x0"]))
    overlaps = pd.crosstab(np.asarray(old.labels_), np.asarray(new.labels_)).to_numpy()
    with on(cluster):
        new.match_ids(old, lake)
    n_kept = np.count_nonzero(np.asarray(old.labels_) == np.asarray(new.labels_))
    assert n_kept == overlaps[linear_sum_assignment(-overlaps)].sum()
    assert set(np.asarray(new.labels_)) == set(range(13))


def test_a_result_has_the_ids_in_its_labels_centres_report_and_moves(fit, cli, tmp_path):
    flags = (
        "-k5",
        "--method=fuzzy",
        "--set=model.threshold=0.9",
        "--set=output.sql.table=t",
        "--match-ids",
        tmp_path / "old",
    )
    labels, out = fit(*flags), tmp_path / "out"
    moves = pd.read_csv(out / "moves.csv").set_index(["old_cluster", "new_cluster"]).n_rows
    assert moves.to_dict() == labels.groupby([IDS[GROUPS], "cluster"]).size().to_dict()
    assert set(labels.cluster) == {*IDS, 6} and read_record(out)["matched_ids"]["new"] == [6]
    assert all((labels.cluster[labels[f"in_{id_}"]] == id_).all() for id_ in {*IDS, 6})
    centres = pd.read_csv(out / "model/centers.csv", index_col="cluster").dropna()
    np.testing.assert_allclose(centres[list(TABLE)], TABLE.groupby(labels.cluster).mean())
    assert 'id="moves"' in (page := (out / "report.html").read_text()) and 'id="c6"' in page and "query.sql" in page
    assert "already holds" in cli("fit", tmp_path / "lake", "--out", out, *flags)[1]
    assert cli("predict", out, tmp_path / "lake", "--no-report", "--out", tmp_path / "later")[0] == 0
    assert (read_labels(tmp_path / "later").cluster == labels.cluster).all()


def test_the_ids_hold_in_a_warm_start_and_in_place(fit, tmp_path):
    fit("-k4", "--no-report", "--match-ids", tmp_path / "old")
    again = "--no-report", "--overwrite"
    assert set(fit("-k5", *again, "--warm-start", tmp_path / "out").cluster) == {*IDS, 6}
    assert read_record(tmp_path / "out")["warm_start"]["new"] == [6]
    assert set(fit("-k4", *again, "--match-ids", tmp_path / "out").cluster) < {*IDS, 6}


def test_the_ids_hold_when_a_stream_is_updated(fit, tmp_path):
    flags = "-k4", "--method=streaming", "--no-report", "--match-ids", tmp_path / "old"
    fit(*flags)
    (TABLE[:100] + 0.01).to_parquet(tmp_path / "lake/part-2.parquet")
    assert (fit(*flags).cluster == IDS[[*GROUPS, *GROUPS[:100]]]).all()
    assert pd.read_csv(tmp_path / "out/moves.csv").n_rows.sum() == len(TABLE)


def test_a_column_that_has_gone_counts_as_missing():
    old = bc.KMeans(4, random_state=0).fit(bc.read(TABLE.assign(kind=["a", "b"] * 300), prepare=True))
    with pytest.warns(UserWarning, match="lacks 'x1', 'kind'"):
        new = bc.GaussianMixture(4, random_state=0).fit(rows := TABLE[["x2", "x0"]]).match_ids(old, rows)
    assert (new.labels_ == old.labels_).all()
    with pytest.raises(bc.InputError, match="none of the columns"):
        bc.KMeans(2).fit(other := TABLE.add_prefix("other")).match_ids(old, other)


def test_every_hook_of_a_model_is_renumbered_or_has_no_cluster_numbers():
    """A new hook that deals in cluster numbers, or that returns a model, needs a method in `Renumbered`."""
    without_numbers = """n_in_use row_metric is_scale_invariant measures_from_centres uses_cosine_distance takes_codes
        columns_are_affinities noise_share remedies imputed_dtype impute coordinates dendrogram laplacian_eigenvalues
        facts_by_id cautions uses_correlation fields_in_rule"""
    hooks = {name: vars(Renumbered)[name] for name in vars(Model) if not name.startswith("_")}
    passed_on = {name for name, hook in hooks.items() if not hasattr(getattr(hook, "fget", hook), "__code__")}
    assert passed_on == set(without_numbers.split())
