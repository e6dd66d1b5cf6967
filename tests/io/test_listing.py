"""A listing that fails is an error, and a file that is not read is named on every run."""

import functools
import http.server
import os
import threading

import pandas as pd
import pytest

import bigclust as bc
from tests.support import blobs, contents, frame, matrix, read_labels, read_record, write_lake

pytestmark = pytest.mark.usefixtures("no_verdicts")

TABLE = frame(blobs(90, 3, 3)[0])


@pytest.fixture
def predict(cli, tmp_path):
    """Labels a lake of two days, which has been labelled once already."""
    for day in 1, 2:
        write_lake(tmp_path / f"lake/day={day}", TABLE, [90])
    cli("fit", tmp_path / "lake", "-k", 3, "--no-report", "--out", tmp_path / "model")
    run = functools.partial(cli, "predict", tmp_path / "model", "--no-report", "--out", tmp_path / "out")
    assert run(tmp_path / "lake")[0] == 0
    return lambda under="": run(tmp_path / "lake" / under)


def forbid(monkeypatch, folder):
    """Root may read anything, so the refusal is simulated."""

    def guarded(function, path=".", *more, **options):
        if str(path).startswith(f"{folder}/") or (function is scandir and str(path) == str(folder)):
            raise PermissionError(13, "Permission denied", str(path))
        return function(path, *more, **options)

    scandir = os.scandir
    for name in "scandir", "stat":
        monkeypatch.setattr(os, name, functools.partial(guarded, getattr(os, name)))


@pytest.mark.parametrize("under", ["", "*/*.parquet", "**/*.parquet"])
def test_an_unreadable_folder_costs_no_labels(predict, tmp_path, monkeypatch, under):
    before = contents(tmp_path / "out")
    with monkeypatch.context() as patch:
        forbid(patch, tmp_path / "lake/day=2")
        code, printed = predict(under)
    assert (code, "day=2" in printed, "Permission denied" in printed) == (2, True, True)
    assert contents(tmp_path / "out") == before


def test_an_unreadable_hidden_folder_does_not_matter(tmp_path, monkeypatch):
    (write_lake(tmp_path, TABLE, [90]) / "_temporary").mkdir()
    forbid(monkeypatch, tmp_path / "_temporary")
    assert len(matrix(tmp_path)) == 90


def test_a_broken_link_costs_no_labels(predict, tmp_path):
    (tmp_path / "lake/day=2").rename(tmp_path / "disk")
    (tmp_path / "lake/day=2").symlink_to(tmp_path / "disk")
    (tmp_path / "disk/loop").symlink_to(tmp_path / "lake")
    assert "already holds" in predict()[1]
    (tmp_path / "disk").rename(tmp_path / "unmounted")
    assert predict()[0] == 2
    assert len(read_labels(tmp_path / "out")) == 180


@pytest.mark.parametrize(("name", "content"), [("a.jsonl", '{"x0": 1}'), ("a.parquet", ""), ("a.xlsx", "PK")])
def test_a_file_that_is_not_read_is_named_on_every_run(predict, tmp_path, name, content):
    (tmp_path / "lake/day=3").mkdir()
    (tmp_path / "lake/day=3" / name).write_text(content)
    for _ in range(2):
        code, printed = predict()
        assert (code, f"day=3/{name}" in printed) == (0, True)
        assert read_record(tmp_path / "out")["input"]["ignored_files"] == [f"day=3/{name}"]
    assert len(read_labels(tmp_path / "out")) == 180


def test_one_stray_file_does_not_displace_a_lake(tmp_path):
    for name in "ab":
        TABLE.to_json(tmp_path / f"{name}.jsonl", orient="records", lines=True)
    TABLE.to_csv(tmp_path / "c.csv")
    with pytest.raises(bc.InputError, match="mixes"):
        bc.read(tmp_path)


def test_a_change_is_seen_over_http(cli, tmp_path):
    pytest.importorskip("aiohttp")

    class Quiet(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    def save(sizes, age):
        pd.DataFrame({"size": sizes}).to_csv(tmp_path / "a.csv", index=False)
        os.utime(tmp_path / "a.csv", (age, age))

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Quiet, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/a.csv"
        save([1.5, 8.5], 1e9)
        assert cli("fit", url, "-k", 2, "--no-report", "--out", tmp_path / "model")[0] == 0
        predict = "predict", tmp_path / "model", url, "--no-report", "--out", tmp_path / "out"
        cli(*predict)
        assert "already holds" in cli(*predict)[1]
        save([8.5, 1.5], 1.1e9)
        cli(*predict)
        server.shutdown()
    assert list(read_labels(tmp_path / "out").cluster) == list(read_labels(tmp_path / "model").cluster)[::-1]
