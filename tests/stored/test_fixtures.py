"""What an earlier release stored still opens, and gives the labels that it gave."""

import json
import re

import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import bigclust as bc
from bigclust.fit.fitted import Fitted
from bigclust.io.files import Location
from bigclust.io.model_files import FORMAT_VERSION
from tests.conftest import ROOT
from tests.stored.kinds import FOLDER, given_to
from tests.support import read_labels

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
