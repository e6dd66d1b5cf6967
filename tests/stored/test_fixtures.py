"""What an earlier release stored still opens, and gives the labels that it gave."""

import json
import re
import shutil

import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import bigclust as bc
from bigclust.fit.fitted import Fitted
from bigclust.io.checksums import FORMAT_VERSION
from bigclust.io.locations import Location
from tests.conftest import ROOT
from tests.stored.kinds import FOLDER, given_to, rows
from tests.support import read_labels, read_record

MODELS = sorted(file.parent for file in FOLDER.glob("version-*/*/model.json"))


@pytest.mark.parametrize("folder", MODELS, ids=lambda folder: f"{folder.parent.name}/{folder.name}")
def test_a_stored_model_opens(folder):
    table = pd.read_csv(folder.parent / "rows.csv")
    assert_array_equal(bc.load(folder).predict(given_to(folder.name, table)), table[f"by {folder.name}"])


@pytest.mark.parametrize("folder", sorted(FOLDER.glob("version-*/result")), ids=lambda folder: folder.parent.name)
def test_a_stored_result_opens(folder, cli, tmp_path):
    assert cli("status", folder)[0] == 0
    assert cli("predict", folder, folder.parent / "rows.csv", "--max-drift=0.1", "--out", tmp_path)[0] == 0
    assert_array_equal(read_labels(tmp_path).cluster, read_labels(folder).cluster)


def test_every_stored_class_has_a_fixture():
    source = "".join(file.read_text() for file in (ROOT / "bigclust").rglob("*.py"))
    saved = "".join(file.read_text() for file in FOLDER.glob(f"version-{FORMAT_VERSION}/**/model.json"))
    assert not set(re.findall(r'@stored\(\s*"([^"]*)"', source)) - set(re.findall(r'"\$class": "(.*)"', saved))


def test_a_released_model_keeps_its_digest():
    """A folder of labels names its model by digest, so another digest would stop every nightly job."""
    digests = json.loads((FOLDER / "version-1-digests.json").read_text())
    assert {name: Fitted.load(Location.of(FOLDER / "version-1" / name)).digest() for name in digests} == digests


def test_a_version_1_model_no_longer_guesses_which_columns_are_categories(tmp_path):
    model, table = bc.load(FOLDER / "version-1/result"), pd.read_csv(FOLDER / "version-1/rows.csv")
    table.assign(kind=["007", *table.kind[1:]]).to_csv(tmp_path / "all.csv", index=False, sep=";", decimal=",")
    table[:1].assign(kind="007").to_csv(tmp_path / "one.csv", index=False)
    assert_array_equal(model.predict(tmp_path / "all.csv")[1:], read_labels(FOLDER / "version-1/result").cluster[1:])
    assert_array_equal(model.transform(tmp_path / "one.csv"), model.transform(tmp_path / "all.csv")[:1])
    model.save(tmp_path / "again")
    assert json.loads((tmp_path / "again/model.json").read_text())["format_version"] == FORMAT_VERSION
    assert bc.load(tmp_path / "again")._fitted.digest() == model._fitted.digest()


def test_labels_are_added_to_a_version_1_folder(cli, tmp_path):
    folder, lake = shutil.copytree(FOLDER / "version-1/result", tmp_path / "result"), "memory://lake"
    rows()[:9].to_parquet(f"{lake}/day=2/part-0.parquet", index=False)
    try:
        assert cli("predict", folder, f"{lake}/day=2", "--no-report", "--out", folder)[0] == 0
    finally:
        Location.of(lake).remove()
    assert (read_record(folder)["format_version"], read_record(folder)["n_rows"]) == (FORMAT_VERSION, 48 + 9)
    assert bc.load(folder).n_clusters == 3
