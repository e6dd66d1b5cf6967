"""Every file in pipelines/ runs. test_prepare.py also runs those for public data sets on the data itself."""

import pytest

from bigclust.pipeline import documents
from bigclust.registry import METHODS
from tests.conftest import ROOT
from tests.support import blobs, frame, read_labels, read_record, write_lake

NAMES = sorted({*METHODS, *(path.stem for path in (ROOT / "pipelines").glob("*.yaml"))})


@pytest.mark.parametrize("name", NAMES)
def test_the_example_runs(cli, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path, table = ROOT / f"pipelines/{name}.yaml", frame(blobs(300, 3, 4, spread=3)[0])
    given = documents.load(str(path))["input"]
    named = [*given.get("exclude", ()), "word"] if isinstance(given, dict) else ["word"]
    write_lake(tmp_path / "lake", table.assign(**{column: [f"w{n}" for n in range(300)] for column in named}), [300])
    (tmp_path / "together.csv").write_text("a,b\nw0,w1\nw1,w2\nw2,w3\n")
    (tmp_path / "apart.csv").write_text("a,b\nw0,w4\n")
    if name == "nightly":
        assert cli("fit", "lake", "--out", "model", "--no-report")[0] == 0
    variables = "data=lake", "id=word", "together=together.csv", "apart=apart.csv", "model=model"
    wanted = [variable for variable in variables if f"${{{variable.partition('=')[0]}}}" in path.read_text()]
    code, printed = cli("run", path, *(f"--var={variable}" for variable in wanted), "--no-report")
    assert code == 0, printed
    out = tmp_path / "results" / ("several/fine" if name == "several" else name)
    assert read_record(out)["method"] == (name if name in METHODS else "kmeans")
    labels = read_labels(out)
    assert len(labels) == 300
    if name == "constrained":
        clusters = labels.set_index("word")["cluster"]
        assert clusters["w0"] == clusters["w1"] == clusters["w2"] == clusters["w3"] != clusters["w4"]
