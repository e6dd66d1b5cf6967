"""A refit obeys or refuses each setting, and learns new categories."""

import json
import shutil

import numpy as np
import pytest

import bigclust as bc
from bigclust.pipeline.settings import Pipeline
from bigclust.store.publisher import Publisher
from tests.stored.kinds import FOLDER
from tests.support import blobs, frame, read_labels, read_record

pytestmark = pytest.mark.usefixtures("no_verdicts")

TABLE = frame(blobs(900, 3, 3)[0]).assign(shop=["x", "y", "z"] * 300)


@pytest.fixture
def fit(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_parquet("t.parquet")
    return lambda *flags, data="t.parquet": cli("fit", data, "--no-report", *flags)


@pytest.mark.parametrize(
    "flags",
    [
        ["--exclude", "x2"],
        ["--columns", "x0,x1"],
        ["--columns", "x0,x1,x2,shop"],
        ["--categorical", "x0"],
        ["--coordinates", "x0,x1,x2"],
        ["--scale", "minmax"],
        ["--set", "model.metric=cosine"],
        ["--set", "model.n_init=5"],
        ["--set", "model.init=random"],
    ],
    ids=" ".join,
)
def test_what_cannot_be_obeyed_is_refused(fit, flags):
    fit("-k", 3, "--exclude", "shop", "--out", "a")
    assert fit("--warm-start", "a", *flags, "--out", "b")[0] == 2


def test_the_first_fit_s_own_settings_may_be_repeated(fit):
    same = "--exclude", "shop", "--columns", "x0,x1", "--set", "model.n_init=2", "--set", "model.metric=cosine"
    fit("-k", 3, *same, "--out", "a")
    assert fit("--warm-start", "a", *same, "--out", "b")[0] == 0


def test_filters_are_kept_unless_others_are_given(fit, tmp_path):
    bc.KMeans(3).fit(bc.read("t.parquet", exclude="shop", filters=[("shop", "in", {"x"})])).save("a")
    fit("--warm-start", "a", "--out", "b")
    fit("--warm-start", "b", "--out", "c")
    fit("--warm-start", "c", "--set", "input.filters=[]", "--out", "d")
    assert [read_record(tmp_path / name)["n_rows"] for name in "bcd"] == [300, 300, 900]


@pytest.mark.parametrize(
    ("flags", "gains_a_column"),
    [
        ([], True),
        (["--set=prepare.pca=3"], False),
        (["--method=mixture"], False),
        (["--method=gaussian"], False),
        (["--method=streaming"], False),
    ],
    ids=str,
)
def test_new_levels_are_learnt(fit, cli, tmp_path, flags, gains_a_column):
    TABLE.assign(shop=["x", "y", "new"] * 300).to_parquet("new.parquet")
    fit("-k", 3, *flags, "--out", "a")
    code, printed = fit("--warm-start", "a", "--out", "b", data="new.parquet")
    assert (code, "'shop'" in read_record(tmp_path / "b")["drift"]["findings"][0]) == (0, True), printed
    assert cli("predict", "b", "new.parquet", "--max-drift", 0.1, "--no-report", "--out", "p")[0] == 0
    assert read_record(tmp_path / "p")["new_categories"] == {}
    assert (read_labels(tmp_path / "a").cluster == read_labels(tmp_path / "p").cluster).mean() > 0.95
    if gains_a_column:
        shares = bc.load("b").cluster_centers_[:, 3:]  # The columns are x, y, z and new.
        np.testing.assert_allclose(read_record(tmp_path / "b")["cluster_sizes"] @ shares, [300, 300, 0, 300], atol=0.01)


@pytest.mark.parametrize("step", ["_remove", "_bring", "_prune"])
def test_a_refit_in_place_that_is_killed_in_the_swap_finishes(fit, cli, tmp_path, monkeypatch, step):
    fit("-k", 3, "--out", "a")
    (TABLE.assign(x0=TABLE.x0 + 3)).to_parquet("t.parquet")
    fit("--warm-start", "a", "--out", "expected")
    proper, calls = getattr(Publisher, step), iter(range(step != "_prune"))
    with monkeypatch.context() as patch:
        patch.setattr(Publisher, step, lambda *given: proper(*given) if next(calls, None) == 0 else exit(137))
        assert fit("--warm-start", "a", "--out", "a", "--overwrite")[0] == 137
    assert fit("--warm-start", "a", "--out", "a", "--overwrite")[0] == 0
    assert read_record(tmp_path / "a")["warm_start"] == read_record(tmp_path / "expected")["warm_start"]
    assert cli("status", "a")[0] == 0


def test_a_version_1_result_can_be_refitted(fit, tmp_path):
    shutil.copytree(FOLDER / "version-1/result", "a")
    assert fit("--warm-start", "a", "--out", "a", "--overwrite", data=FOLDER / "version-1/rows.csv")[0] == 0


def test_a_parameter_that_is_newer_than_a_result_does_not_make_it_another():
    earlier = json.loads((FOLDER / "version-1/result/run.json").read_text())["settings"]
    document = earlier | {"output": "out"}
    assert Pipeline.of(document).record(earlier) == earlier
    document["model"] = earlier["model"] | {"effort": "thorough"}
    assert Pipeline.of(document).record(earlier) != earlier
