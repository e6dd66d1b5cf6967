"""A model that was fitted on prepared rows labels raw ones as it labelled them in training."""

import pickle

import numpy as np
import pytest
from sklearn.pipeline import make_pipeline

import bigclust as bc
from tests.support import blobs, frame, read_labels, write_lake

pytestmark = [pytest.mark.usefixtures("no_verdicts"), pytest.mark.filterwarnings("error::UserWarning")]

X = blobs(400, 3, 4, spread=4)[0] * [1, 100, 0.01] + 50
TABLE = frame(X)


@pytest.mark.parametrize("table", [TABLE, TABLE.assign(kind=["a", "b"] * 200)])
def test_a_model_of_a_transformed_table_prepares_tables_and_takes_arrays_as_prepared(cli, tmp_path, table):
    data = bc.read(lake := write_lake(tmp_path / "lake", table, [150, 250]))
    preparation = bc.Prepare().fit(data)
    model = bc.KMeans(4, random_state=0).fit(preparation.transform(data))
    model.save(saved := tmp_path / "model")
    labels, prepared = np.asarray(model.labels_), preparation.transform(table)
    for estimator in model, bc.load(saved), pickle.loads(pickle.dumps(model)):
        assert (estimator.predict(table) == labels).all() and (estimator.predict(prepared) == labels).all()
    assert bc.load(saved).profile(table)["x1"].min() == pytest.approx(table.x1.groupby(labels).median().min())
    np.save(tmp_path / "prepared.npy", prepared)
    for given in lake, tmp_path / "prepared.npy":
        assert cli("predict", saved, given, "--no-report", "--out", tmp_path / f"of-{given.stem}")[0] == 0
        assert (read_labels(tmp_path / f"of-{given.stem}").cluster == labels).all()


def test_the_last_step_of_a_scikit_learn_pipeline_keeps_the_preparation(tmp_path):
    pipeline = make_pipeline(bc.Prepare(pca=2), bc.KMeans(4, random_state=0)).fit(TABLE)
    pipeline[-1].save(tmp_path)
    assert (bc.load(tmp_path).predict(TABLE) == pipeline.predict(TABLE)).all()


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("table", [TABLE, TABLE.assign(kind=["a", "b"] * 200)])
def test_a_model_of_a_prepared_dataframe_keeps_the_preparation(tmp_path, table, library):
    pipeline = make_pipeline(bc.Prepare().set_output(transform=library), bc.KMeans(4, random_state=0)).fit(table)
    pipeline[-1].save(tmp_path)
    loaded, prepared, labels = bc.load(tmp_path), pipeline[0].transform(table), pipeline[-1].labels_
    for found in pipeline.predict(table), loaded.predict(table), loaded.predict(prepared):
        assert (found == labels).all()
    if library == "pandas" or "kind" in table:
        assert (loaded.predict(prepared[:50]) == labels[:50]).all()
    else:
        with pytest.warns(UserWarning, match="taken to be raw"):
            pipeline[-1].predict(prepared[:50])


@pytest.mark.parametrize("data", [X, TABLE])
@pytest.mark.parametrize("estimator", [bc.KMeans, bc.StreamingKMeans, bc.BisectingKMeans])
def test_read_makes_the_preparation_part_of_the_fit(tmp_path, data, estimator):
    expected = estimator(4, random_state=0).fit((X - X.mean(axis=0)) / X.std(axis=0)).labels_
    for prepare in {"scale": "standard"}, bc.Prepare(scale="standard"), bc.Prepare(scale="standard").fit(data):
        estimator(4, random_state=0).fit(bc.read(data, prepare=prepare)).save(tmp_path)
        assert (bc.load(tmp_path).predict(data) == expected).all()


def test_a_preparation_is_never_lost_in_silence(tmp_path):
    prepared = bc.Prepare().fit_transform(TABLE)
    with pytest.warns(UserWarning, match="taken by position"):
        bc.KMeans(4).fit(prepared.copy()).predict(TABLE)
    bc.KMeans(4).fit(prepared).save(tmp_path)
    with pytest.warns(UserWarning, match="prepared already"):
        bc.load(tmp_path).predict(X)
    prepared *= 2
    with pytest.warns(UserWarning, match="taken by position"):
        bc.KMeans(4).fit(prepared).predict(TABLE)
    with pytest.warns(UserWarning, match="will not apply Prepare"):
        bc.KMeans(4).fit(bc.Prepare(scale="standard").fit_transform(X)).save(tmp_path)
    prepared = bc.Prepare().set_output(transform="pandas").fit_transform(TABLE)
    for part in prepared[:100], bc.read(prepared, exclude="x0"):
        with pytest.warns(UserWarning, match="a part or a copy"):
            bc.KMeans(4).fit(part).save(tmp_path)


def test_rows_are_not_prepared_twice():
    with pytest.raises(bc.InputError, match="have been prepared"):
        bc.KMeans(4).fit(bc.read(TABLE, prepare=True)).predict(bc.Prepare().fit_transform(TABLE))


def test_only_an_estimator_obeys_prepare():
    with pytest.raises(bc.InputError, match="Only an estimator"):
        bc.pairwise_distances(bc.read(TABLE, prepare=True))
    with pytest.raises(bc.InputError, match="A key of prepare"):
        bc.read(TABLE, prepare={"scael": "none"})
