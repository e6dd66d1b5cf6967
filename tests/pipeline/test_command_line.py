import http.server
import json
import os
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from bigclust.io import parquet
from bigclust.pipeline.demo import COLUMNS, SEGMENTS
from tests.conftest import ROOT
from tests.support import blobs, contents, frame, read_labels, read_record, write_lake


def test_the_demo_recovers_its_segments(cli, tmp_path):
    assert cli("demo", "--out", tmp_path, "--no-report")[0] == 0
    centres = pd.read_csv(tmp_path / "model/centers.csv").sort_values("age")
    assert_allclose(centres[list(COLUMNS)], SEGMENTS, rtol=0.03)
    assert "already holds" in cli("demo", "--out", tmp_path, "--no-report")[1]


def test_help_and_a_fit_import_nothing_needless(lake, tmp_path):
    def imported(*arguments):
        command = [sys.executable, "-X", "importtime", "-m", "bigclust", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}

    assert not imported("--help") & {"numpy", "dask"}
    assert not imported("fit", lake, "--no-report", "--out", tmp_path / "out") & {"sklearn", "distributed", "dask_ml"}


def infinite(lake):
    frame(np.array([[1, 2, 3], [1, np.inf, 3]])).to_parquet(lake / "part-3.parquet")


def truncated(lake):
    (lake / "part-1.parquet").write_bytes((lake / "part-1.parquet").read_bytes()[:-9])
    os.utime(lake / "part-1.parquet", (0, 0))  # Nobody is still writing it.


def scrambled(lake):
    with open(lake / "part-2.parquet", "r+b") as file:
        file.write(b"PAR1" + b"\xff" * 200)


def emptied(lake):
    for path in lake.iterdir():
        pd.read_parquet(path)[:0].to_parquet(path)


@pytest.mark.parametrize(
    ("damage", "flags", "message"),
    [
        (lambda lake: lake.rename(lake.parent / "moved"), [], "No such file or folder: "),
        (None, ["--exclude", "x11"], "has no column 'x11' (exclude). Did you mean 'x1'?"),
        (None, ["-k", "901"], "n_samples=900, n_clusters=901"),
        (None, ["-k", "0"], "n_clusters must be a whole number"),
        (None, ["--memory", "50MB"], "budget of 50 MB is too small"),
        (None, ["--memory", "lots"], "must be a size"),
        (None, ["--set", "model.n_cluster=3"], "Did you mean 'n_clusters'?"),
        (None, ["--weight", "x0"], "but column 'x0' is -"),
        (None, ["--set", "input.filters=[[x0, '>', 1000]]"], "passes the filter [['x0', '>', 1000]]"),
        (infinite, [], "Column 'x1' of part-3.parquet, row 1 is infinity"),
        (truncated, [], "part-1.parquet is truncated"),
        (scrambled, [], "part-2.parquet: "),
        (emptied, [], "no rows in"),
    ],
)
def test_bad_input_exits_2_and_leaves_the_earlier_result_whole(fit, lake, tmp_path, damage, flags, message):
    fit()
    before = contents(tmp_path / "out")
    if damage:
        damage(lake)
    code, printed = fit("--overwrite", *flags)
    assert (code, printed.count("error:")) == (2, 1)
    assert message in printed
    assert contents(tmp_path / "out") == before


def test_the_output_cannot_be_inside_the_input(cli, lake):
    assert "inside the input" in cli("fit", lake, "--out", lake / "out")[1]
    assert "inside the input" in cli("convert", lake, lake / "all.parquet")[1]
    assert not (lake / "out").exists()


def test_a_signed_url_leaves_no_secret_behind(cli, fit, lake, tmp_path):
    pytest.importorskip("aiohttp")
    fit()

    class Ranges(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            content = (lake / "part-0.parquet").read_bytes()
            first, last = map(int, self.headers.get("Range", f"=0-{len(content) - 1}").partition("=")[2].split("-"))
            self.send_response(206 if "Range" in self.headers else 200)
            self.send_header("Content-Length", last + 1 - first)
            self.end_headers()
            self.wfile.write(content[first : last + 1] if self.command == "GET" else b"")

        do_HEAD = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Ranges) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}/a.parquet?signature=SECRET"
            code, printed = cli("predict", tmp_path / "out", url, "--out", tmp_path / "web")
        finally:
            server.shutdown()
    assert code == 0, printed
    assert set(read_labels(tmp_path / "web").file) == {"a.parquet"}
    assert "SECRET" not in str(contents(tmp_path / "web"))


def test_centres_are_weighted_means_in_the_inputs_units_and_ids_stay_apart(cli, tmp_path):
    table = frame(blobs(200, 2, 3)[0] * 1000).assign(w=np.arange(200) % 3, row=np.arange(200)[::-1])
    write_lake(tmp_path / "lake", table, [200])
    flags = "--weight", "w", "--id", "row", "--set", "output.labels=zarr"
    assert cli("fit", tmp_path / "lake", "-k", 3, *flags, "--no-report", "--out", tmp_path / "out")[0] == 0
    labels = read_labels(tmp_path / "out")
    assert_array_equal(labels.input_row, table.row)
    assert_array_equal(zarr.open_array(tmp_path / "out/labels.zarr")[:], labels.cluster)
    means = [np.average(rows.x0, weights=rows.w) for _, rows in table.groupby(labels.cluster)]
    assert_allclose(pd.read_csv(tmp_path / "out/model/centers.csv").x0, means)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("model:\n  n_cluster: 3", "line 4 (model.n_cluster): The kmeans model has no key 'n_cluster'. Did you mean"),
        ("models:\n  a: {tol: 1}\n  b:\n    tol: -1", "line 6 (models.b.tol): tol must be"),
        ("prepare: {scale: standart}", "line 3 (prepare.scale): scale cannot be 'standart'. Did you mean 'standard'"),
        ("outptu: x", "Did you mean 'output'?"),
        ("model: [", "is not valid YAML"),
        ("seed: ${lucky}", "--var lucky=VALUE"),
        ("cluster: {kind: slurp}", "Did you mean 'slurm'"),
    ],
)
def test_a_pipeline_is_checked_before_its_input_is_opened(cli, tmp_path, lines, message):
    (tmp_path / "p.yaml").write_text(f"input: nowhere\noutput: {tmp_path}/out\n{lines}\n")
    code, printed = cli("run", tmp_path / "p.yaml")
    assert code == 2
    assert message in printed


def test_several_models_share_one_read(cli, lake, tmp_path, monkeypatch):
    reads, read = [], parquet._read
    monkeypatch.setattr(parquet, "_read", lambda file, *more: reads.append(file.name) or read(file, *more))
    command = "run", ROOT / "pipelines/several.yaml", "--var", f"data={lake}", "--out", tmp_path / "out", "--no-report"
    code, printed = cli(*command, "--dry-run")
    assert (code, printed.count("Passes: 1 over the source"), (tmp_path / "out").exists()) == (0, 3, False)
    reads.clear()
    code, printed = cli(*command, "--set", "models.fine.n_clusters=7", "--log", "json")
    assert (code, len(reads)) == (0, 3)
    assert [event["n_clusters"] for event in map(json.loads, printed.splitlines()) if "folder" in event] == [4, 7, 4]
    assert read_record(tmp_path / "out/tree")["method"] == "hierarchical"
    assert cli("status", tmp_path / "out")[1].count(": finished: 900 rows") == 3


def test_names_that_the_output_cannot_encode_are_spelled_out(tmp_path):
    pd.DataFrame({"Größe": np.arange(20.0) ** 2}).to_parquet(tmp_path / "in.parquet")
    command = [sys.executable, "-m", "bigclust", "inspect", tmp_path / "in.parquet"]
    done = subprocess.run(command, capture_output=True, env={**os.environ, "PYTHONIOENCODING": "ascii"}, check=True)
    assert rb"Gr\xf6\xdfe" in done.stdout
