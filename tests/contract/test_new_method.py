"""The example in docs/architecture.md, installed as that page says, is a complete method."""

import ast
import re
import sys

import numpy as np
import pytest
from scipy.optimize import minimize

import bigclust.methods
from bigclust import registry
from tests.conftest import ROOT
from tests.contract import test_contract as contract
from tests.contract.members import Member
from tests.report.test_report import pictures, section
from tests.support import blobs, frame, read_labels, read_record, same_partition

SECTION = (ROOT / "docs/architecture.md").read_text().partition("## Adding a method")[2]
SOURCE, ENTRY = re.findall(r"^```\w+\n(.*?)^```", SECTION, re.S | re.M)


@pytest.fixture
def member(tmp_path, monkeypatch):
    (tmp_path / "kmedians.py").write_text(SOURCE)
    monkeypatch.setattr(bigclust.methods, "__path__", [*bigclust.methods.__path__, str(tmp_path)])
    monkeypatch.setitem(registry.METHODS, *ast.literal_eval(f"{{{ENTRY}}}").popitem())
    yield Member(
        "kmedians", lambda: registry.estimator_class("kmedians")(4, random_state=0), ["--method=kmedians", "-k4"]
    )
    del sys.modules["bigclust.methods.kmedians"]


def test_the_example_meets_the_contract(member, cli, tmp_path):
    contract.test_finds_blobs(member)
    contract.test_labels_equal_predict(member)
    contract.test_block_sizes_agree(member)
    contract.test_the_source_is_read_once(member)
    contract.test_integer_weights_equal_repeated_rows(member)
    contract.test_rows_with_gaps_keep_a_label(member)
    contract.test_save_and_load(member, tmp_path / "saved")
    contract.test_command_line(member, cli, tmp_path)

    x = np.random.default_rng(0).exponential(size=(300, 2))
    median = minimize(lambda point: np.linalg.norm(x - point, axis=1).sum(), x.mean(axis=0)).x
    assert member.make().set_params(n_clusters=1).fit(x).centres_[0] == pytest.approx(median, abs=1e-4)


@pytest.fixture
def chosen(member, cli, tmp_path):
    """Run `-k auto` on four blobs, and return the result folder, its report and the planted labels."""
    x, planted, _ = blobs(600, 5, 4)
    frame(x).assign(key=np.arange(600)).to_parquet(tmp_path / "rows.parquet")
    flags = "--method=kmedians", "-k", "auto", "--id", "key", "--out", tmp_path / "out"
    code, printed = cli("fit", tmp_path / "rows.parquet", *flags)
    assert code == 0, printed
    return tmp_path / "out", (tmp_path / "out/report.html").read_text(), planted


def test_the_example_chooses_k_and_gets_a_report(chosen):
    out, page, planted = chosen
    assert read_record(out)["choice"]["best_k"] == 4
    assert same_partition(read_labels(out)["cluster"], planted)
    assert {"Map", "Calinski-Harabasz", "Silhouette", "Inertia"} <= set(pictures(page))
    assert len(read_record(out)["descriptions"]) == section(page, "details").count("Most typical") == 4


def test_the_report_uses_the_centres_and_convergence_of_the_example(chosen):
    out, page, _ = chosen
    labels = read_labels(out).sort_values("distance")
    unusual = re.findall(r"<tr><td>(\d+)<", section(page, "unusual"))
    assert list(map(int, unusual)) == list(labels["key"][::-1][:12])
    for _, rows in labels.groupby("cluster"):
        assert " · ".join(map(str, rows["key"][:5])) in section(page, "details")
    assert "Convergence" in pictures(page)
