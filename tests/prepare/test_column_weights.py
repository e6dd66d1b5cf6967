import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.decomposition import PCA

import bigclust as bc
from tests.support import read_labels, read_record, same_partition

pytestmark = pytest.mark.usefixtures("no_verdicts")

GENERATOR = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "a": GENERATOR.choice([0, 10], 300) + GENERATOR.normal(size=300),
        "b": GENERATOR.choice([0, 10], 300) + GENERATOR.normal(size=300),
        "pair": list(GENERATOR.normal(size=(300, 2)) / 10),
        "kind": GENERATOR.choice(["x", "y"], 300),
    }
)


def test_a_weight_multiplies_the_squares_of_every_kind_of_column_before_any_projection():
    weights = {"A": 4, "pair": 9, "kind": 0.25}
    expected = bc.Prepare().fit_transform(TABLE) * [2, 1, 3, 3, 0.5, 0.5]
    np.testing.assert_allclose(bc.Prepare(column_weights=weights).fit_transform(TABLE), expected)
    projected = bc.Prepare(column_weights=weights, pca=2).fit_transform(TABLE)
    np.testing.assert_allclose(np.abs(projected), np.abs(PCA(2).fit_transform(expected)), atol=1e-9)


def test_the_columns_of_an_array_are_numbered_and_sparse_ones_stay_sparse():
    weighted = bc.Prepare(column_weights={1: 4}).fit_transform(sparse.csr_array([[1.0, 0], [2, 3]]))
    assert weighted.toarray().tolist() == [[1, 0], [2, 6]]


@pytest.mark.parametrize("name", ["a", "kind"])
def test_the_heaviest_column_decides_the_clusters_in_a_fit_and_in_its_refit(cli, tmp_path, name):
    TABLE.to_parquet(path := tmp_path / "t.parquet")
    flags = "-k", 2, "--no-report", "--out", (out := tmp_path / "out")
    assert cli("fit", path, "--column-weights", f"{name}=100", *flags)[0] == 0
    assert same_partition(read_labels(out).cluster, TABLE.a > 5 if name == "a" else TABLE.kind)
    assert (bc.load(out).predict(TABLE) == read_labels(out).cluster).all()
    TABLE.assign(kind=["z"] * 30 + list(TABLE.kind[30:])).to_parquet(path)
    assert cli("fit", path, "--warm-start", out, "--overwrite", *flags)[0] == 0
    assert read_record(out)["columns"][name].endswith("weight 100")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("a=2 --method gaussian", "the gaussian method ignores"),
        ("a=2 --method mixture", "the mixture method ignores"),
        ("a=2 --set model.metric=mahalanobis", "the mahalanobis metric ignores"),
        ("a=2 --method hierarchical --set model.metric=yule --set model.linkage=average", "the yule metric ignores"),
        ("a=2 --set prepare.whiten=true", "whiten undoes"),
        ("a=2 --set prepare.steps=[RobustScaler]", "RobustScaler undoes"),
        ("a=2 --exclude a", "it is excluded"),
        ("knid=2", "'kind'"),
        ("a=-1", "must be 0, or"),
        ("a=nan", "must be 0, or"),
        ("a", "one number for each"),
        ("a=1,a=2", "one number for each"),
        ("a=0 --columns a", "nothing to cluster by"),
    ],
)
def test_weights_that_cannot_be_obeyed_are_refused(cli, tmp_path, flags, message):
    TABLE.to_parquet(path := tmp_path / "t.parquet")
    code, printed = cli("fit", path, "-k", 2, "--out", tmp_path / "out", "--column-weights", *flags.split())
    assert code == 2 and message in printed
