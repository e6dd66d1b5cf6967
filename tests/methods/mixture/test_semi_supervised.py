import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.naive_bayes import GaussianNB

import bigclust as bc
from tests.support import blobs, frame, read_labels, read_record, write_lake

X, PLANTED, CENTRES = blobs(450, 4, 3, spread=1.2)


@pytest.mark.parametrize(
    ("kind", "reference"),
    [
        ("tied", LinearDiscriminantAnalysis(solver="lsqr")),
        ("full", QuadraticDiscriminantAnalysis()),
        ("diag", GaussianNB(var_smoothing=0)),
    ],
)
def test_all_labels_give_discriminant_analysis(kind, reference):
    model = bc.GaussianMixture(covariance_type=kind).fit(X, known=PLANTED)
    assert_allclose(model.predict_proba(X), reference.fit(X, PLANTED).predict_proba(X), atol=1e-9)
    assert_array_equal(model.labels_, PLANTED)
    assert (model.predict(X) != PLANTED).any()


def test_a_few_labels_name_the_components_and_leave_one_free():
    x, planted, _ = blobs(200_000, 2, 3, spread=15)
    known = np.full(len(x), -1)
    known[np.argmax(planted == 0)], known[np.argmax(planted == 1)] = 2, 0
    model = bc.GaussianMixture(3, random_state=0).fit(x, known=known)
    assert (model.labels_ == np.array([2, 0, 1])[planted]).mean() > 0.999
    assert_array_equal(model.classes_, range(3))


def test_labels_steer_the_partition():
    corner = np.random.default_rng(0).integers(2, size=(400, 2))
    x = corner * 8 + np.random.default_rng(1).normal(size=corner.shape)
    for side in corner.T:
        known = np.where(np.arange(len(x)) < 40, side, -1)
        assert (bc.GaussianMixture(2, random_state=0).fit_predict(x, known=known) == side).mean() > 0.99


def test_every_form_of_several_classes_gives_one_fit():
    sets = [{c, (c + 1) % 3} if row % 3 else {c} if row % 2 else None for row, c in enumerate(PLANTED.tolist())]
    mask = np.array([[own is None or c in own for c in range(3)] for own in sets])
    text = pd.Series([own and str(own) for own in sets])
    first = bc.GaussianMixture(3, random_state=0).fit(X, known=sets)
    assert mask[np.arange(len(X)), first.labels_].all()
    joint = first.score_samples(X) + np.log((first.predict_proba(X) * mask).sum(axis=1))
    assert first.log_likelihood_ == pytest.approx(joint.sum())
    for data, known in [
        (X, mask),
        (X, text),
        (da.from_array(X, chunks=(100, 4)), da.from_array(mask, chunks=(70, 2))),
        (bc.read(frame(X).assign(c=text), known="c"), None),
    ]:
        assert_array_equal(bc.GaussianMixture(3, random_state=0).fit(data, known=known).labels_, first.labels_)


@pytest.mark.parametrize(
    ("known", "message"),
    [(PLANTED[1:], "450 rows"), (PLANTED, "3 known classes"), (["{0,1"] * 450, "row 0"), (X, "must be boolean")],
)
def test_bad_labels(known, message):
    with pytest.raises(bc.InputError, match=message):
        bc.GaussianMixture(2).fit(X, known=known)


def test_a_column_of_classes_from_the_command_line(cli, tmp_path):
    names = pd.Series(np.array(["cat", "ant", "bee"])[PLANTED]).where(np.arange(len(X)) % 2 == 0)
    lake = write_lake(tmp_path / "lake", frame(X).assign(kind=names), [200, 250])
    code, printed = cli("fit", lake, "--method", "mixture", "--known", "kind", "--out", tmp_path / "out")
    assert code == 0, printed
    assert read_record(tmp_path / "out")["classes"] == ["ant", "bee", "cat"]
    model, labels = bc.load(tmp_path / "out"), read_labels(tmp_path / "out").sort_values(["file", "row"]).cluster
    assert list(model.classes_[labels][::2]) == list(names[::2])
    assert_allclose(model.means_, CENTRES[[1, 2, 0]], atol=0.4)
