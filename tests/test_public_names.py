"""What users, their editors and their type checkers see of the package."""

import doctest
import inspect
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import BaseEstimator

import bigclust as bc
from bigclust.core.method import Method
from bigclust.registry import METHODS, estimator_class
from tests.support import blobs

ROOT = Path(__file__).parent.parent


def public_objects():
    found = {name: getattr(bc, name) for name in bc.__all__ if not name.endswith("Error")}
    found |= {f"metrics.{name}": getattr(bc.metrics, name) for name in bc.metrics.__all__}
    for cls in [value for value in found.values() if inspect.isclass(value)]:
        for name, member in inspect.getmembers(cls, inspect.isfunction):
            if not name.startswith(("_", "set_")) and member.__module__.startswith("bigclust"):
                found[member.__qualname__] = member
    return found


PUBLIC = public_objects()


@pytest.mark.parametrize("name", PUBLIC)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_docstring_names_each_parameter_and_its_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = inspect.getdoc(PUBLIC[name])
    described = " ".join(line.partition(" : ")[0] for line in text.splitlines() if not line.startswith(" "))
    parameters = set(inspect.signature(PUBLIC[name]).parameters) - {"self"}
    assert parameters <= set(re.findall(r"\w+", described))
    example = doctest.DocTestParser().get_doctest(text, {}, name, None, None)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(example)
    assert attempted and not failed


@pytest.mark.parametrize("method", METHODS)
def test_an_estimator_shows_nothing_of_its_method(method):
    internal = {name for name in dir(Method) if not name.startswith("_")} - set(dir(BaseEstimator))
    assert not internal & set(dir(estimator_class(method)))


def test_the_stub_lists_every_public_name():
    assert set(re.findall(r" as (\w+)", (ROOT / "bigclust/__init__.pyi").read_text())) == {*bc.__all__, "metrics"}


def test_a_type_checker_knows_an_estimators_signature(tmp_path):
    script = tmp_path / "user.py"
    script.write_text(
        "import bigclust as bc\n"
        "reveal_type(bc.KMeans(8, n_init=2).fit([[0.0]]))\n"
        "bc.KMeans(n_clusters='eight')\n"
        "bc.KMeans(clusters=8)\n"
    )
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", "--no-site-packages", str(script)]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert 'Revealed type is "bigclust.api.estimators.kmeans.KMeans"' in printed
    assert re.search(r'user.py:3: error: Argument "n_clusters" to "KMeans" has incompatible type "str"', printed)
    assert 'user.py:4: error: Unexpected keyword argument "clusters"' in printed


@pytest.mark.parametrize(
    ("model", "name"), [(bc.BisectingKMeans(3), "cluster_centers_"), (bc.MixtureModel(3), "means_")]
)
def test_a_change_to_a_fitted_array_is_refused(model, name):
    x = blobs(200, 2, 3)[0]
    for fitted in model.fit(x).fit(x), pickle.loads(pickle.dumps(model)):
        with pytest.raises(AttributeError, match="would not change the predictions"):
            setattr(fitted, name, np.zeros((3, 2)))
        with pytest.raises(ValueError, match="read-only"):
            getattr(fitted, name)[0] = 0
