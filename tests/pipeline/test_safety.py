"""No setting is ignored, no input is overwritten, no damage goes unseen, and no secret is stored."""

import argparse
import json
import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import numpy as np
import pandas as pd
import pytest

import bigclust as bc
from bigclust.cli import build_parser
from tests.stored.kinds import FOLDER
from tests.support import blobs, contents, frame, read_labels, read_record

pytestmark = pytest.mark.usefixtures("no_verdicts")

TABLE = frame(blobs(600, 3, 3)[0])


@pytest.fixture
def sh(cli, tmp_path, monkeypatch):
    """Runs a command in a folder that holds `lake`, and checks its exit code."""
    monkeypatch.chdir(tmp_path)
    TABLE.assign(m=[1, 2] * 300).to_parquet("lake", partition_cols=["m"])

    def run(line, code=0):
        ended, printed = cli(*line.split())
        assert code is None or ended == code, printed
        return printed if code is not None else (ended, printed)

    return run


BASES = {
    "inspect": "inspect t.csv",
    "fit": "fit t.csv -k 3 --no-report --out OUT",
    "predict": "predict model t.csv --no-report --out OUT",
    "run": "run job.yaml --no-report --out OUT",
    "convert": "convert t.csv OUT.parquet",
    "distances": "distances t.csv --exclude kind --scale standard --out OUT",
    "impute": "impute mixture t.csv OUT.parquet",
}
VALUES = {
    "--missing": "3,a",
    "--features": "time",
    "--variable": "sst",
    "--curves": "fourier",
    "--times": "x0",
    "-k": "4",
    "--method": "bisecting",
    "--warm-start": "model",
    "--match-ids": "model",
    "--scale": "minmax",
    "--column-weights": "x0=9",
    "--columns": "x0,w",
    "--exclude": "x0",
    "--categorical": "n",
    "--coordinates": "x0",
    "--keep-columns": "x1",
    "--describe": "x1",
    "--id": "x2",
    "--weight": "w",
    "--known": "kind",
    "--by": "kind",
    "--set": "output.labels=zarr",
    "--var": "unused=1",
    "--cluster": "absent.yaml",
    "--memory": "1MB",
    "--seed": "1",
    "--max-drift": "0",
    "--log": "json",
    "--metric": "cosine",
    "--kernel": "rbf",
    "--neighbors": "2",
    "--recall": "0.9",
    "--radius": "1",
    "--dry-run": "",
}
TESTED_ELSEWHERE = {"-h", "--out", "--overwrite", "--no-report"}


@pytest.mark.parametrize("command", BASES)
def test_every_flag_changes_the_outcome_or_is_refused(sh, command):
    table = TABLE[:200].assign(n=np.arange(200) % 5, w=np.arange(200) % 7 + 0.5, kind=["a", "b"] * 100)
    table.assign(x1=table.x1 + 3).to_csv("old.csv", index=False), table.to_csv("t.csv", index=False)
    Path("job.yaml").write_text("input: t.csv\nmodel: {n_clusters: 20}")
    sh("fit old.csv -k 3 --no-report --out model")
    sh("fit old.csv -k 2 --method mixture --no-report --out mixture") if command == "impute" else None

    def outcome(flags, name):
        code, printed = sh(f"{BASES[command].replace('OUT', name)} {flags}", None)
        written = contents(next(Path().glob(f"{name}*"), Path("absent")))
        data = {file: content for file, content in written.items() if file not in ("run.json", "_bigclust.json")}
        return code, data, printed if command == "inspect" else printed.startswith("{")

    [commands] = (action for action in build_parser()._actions if isinstance(action, argparse._SubParsersAction))
    flags = {action.option_strings[0] for action in commands.choices[command]._actions if action.option_strings}
    plain = outcome("", "plain")
    assert plain[0] == 0
    for flag in sorted(flags - TESTED_ELSEWHERE):
        assert outcome(f"{flag} {VALUES[flag]}", f"with{flag}-") != plain, f"{flag} was ignored"


@pytest.mark.parametrize(
    "line",
    [
        "convert lake c.zarr --set model.n_clusters=3",
        "convert lake c.zarr --set drift.limit=1",
        "distances lake --out d --set input.weight=x0",
        "inspect lake --set output.path=x",
        "demo --set input.path=lake",
        "fit lake --out r --set drift.ignore=[x0]",
    ],
)
def test_a_key_that_would_have_no_effect_is_refused(sh, line):
    assert "would have no effect" in sh(line, 2)


@pytest.mark.parametrize(
    "line",
    [
        "distances c.parquet --neighbors 2 --out c.parquet --overwrite",
        "distances lake c.parquet --neighbors 2 --out c.parquet --overwrite",
        "distances lake --neighbors 2 --out lake/d",
        "convert c.parquet/m=1 c.parquet --overwrite",
        "convert link/m=1 c.parquet --overwrite",
        "convert links c.parquet --overwrite",
        "convert c.parquet/*/*.parquet c.parquet --overwrite",
        "convert *.parquet d.parquet",
        "fit c.parquet --out link/r",
        "fit link --out c.parquet/r",
        "fit lake/**/*.parquet --out lake/r",
        "fit _data/lake --out _data/lake/r",
        "fit r/labels --out r --overwrite",
        "predict r lake --out lake/m=3",
    ],
)
def test_an_output_that_overlaps_an_input_is_refused(sh, line):
    sh("convert lake c.parquet")
    sh("fit lake -k 2 --no-report --out r") if " r" in line else None
    shutil.copytree("lake", "_data/lake")
    Path("link").symlink_to("c.parquet")
    Path("links").mkdir(), Path("links/m=1").symlink_to(Path("c.parquet/m=1").resolve())
    before = contents(Path())
    assert "input" in sh(line, 2)
    assert contents(Path()) == before


def test_an_output_beside_its_input_is_allowed(sh):
    TABLE.to_csv("a.csv", index=False)
    for line in "fit *.csv --out r", "fit lake --out lake/_r", "fit lake/m=*/*.parquet --out lake/r":
        sh(f"{line} -k 2 --no-report")


def test_saving_is_refused_where_it_would_be_lost_or_destroy(sh):
    sh("fit lake -k 2 --no-report --out r")
    Path("web").mkdir(), Path("web/model.json").write_text('{"layers": []}')
    model = bc.KMeans(3).fit(bc.read("lake", exclude="m"))
    for place, why in ("r", "result"), ("r/model", "result"), ("web", "not written by"), ("lake/model", "inside"):
        with pytest.raises(bc.InputError, match=why):
            model.save(place)
    with pytest.raises(bc.InputError, match="inside"):
        bc.write_distances("lake", out="lake/d", n_neighbors=2)


def zero_some_bytes(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 3 : len(content) // 3 + 8] = bytes(8)
    file.write_bytes(content)


@pytest.mark.parametrize("pattern", ["*.npz", "bulk-*"])
@pytest.mark.parametrize("harm", [zero_some_bytes, Path.unlink, lambda file: file.write_bytes(b"")])
@pytest.mark.parametrize("version", [1, 2])
def test_a_damaged_model_does_not_open(tmp_path, version, pattern, harm):
    folder = shutil.copytree(FOLDER / f"version-{version}/dbscan", tmp_path / "model")
    harm(next(folder.glob(pattern)))
    with pytest.raises(bc.InputError):
        bc.load(folder)


@pytest.mark.parametrize("version", [1, 2])
def test_a_document_without_one_of_its_keys_gives_no_traceback(cli, tmp_path, version):
    folder = shutil.copytree(FOLDER / f"version-{version}/result", tmp_path / "result")
    rows = FOLDER / f"version-{version}/rows.csv"
    for name in "model/model.json", "run.json":
        whole = (folder / name).read_text()
        for key in json.loads(whole):
            (folder / name).write_text(json.dumps({k: v for k, v in json.loads(whole).items() if k != key}))
            code = cli("predict", folder, rows, "--dry-run", "--out", folder)[0]
            assert code == 2 or (code, version) == (0, 1), key
        (folder / name).write_text(whole)


def test_damaged_outputs_are_written_again(sh):
    jobs = {
        "fit lake -k 2 --no-report --out r": "r/labels/*/*",
        "predict r lake --no-report --out p": "p/labels/*/*",
        "distances lake --out d": "d/c/*/*",
    }
    for line, pattern in jobs.items():
        sh(line)
        whole = (file := min(Path().glob(pattern))).read_bytes()
        for harm in zero_some_bytes, Path.unlink:
            harm(file)
            assert "missing or damaged" in sh(line)
            assert file.read_bytes() == whole
        assert "already holds" in sh(line)
    assert read_record(Path("p"))["changes"]["n_appended"] == 0


@pytest.mark.parametrize("harm", [zero_some_bytes, Path.unlink])
def test_a_damaged_copy_is_not_read(sh, harm):
    sh("convert lake c.zarr")
    harm(next(Path().glob("c.zarr/c/*/*")))
    sh("fit c.zarr -k 2 --no-report --out r", 2)


def test_status_and_the_log_report_the_latest_run(sh):
    sh("fit lake -k 3 --no-report --out m")
    nightly = "predict m lake --max-drift 0.25 --no-report --out p"
    sh(nightly)
    sh(f"{nightly} --set drift.limit=high", 2)
    assert "limit must be a number" in sh("status p", 1)
    Path("lake/m=3").mkdir(), TABLE.assign(x0="text").to_parquet("lake/m=3/p.parquet")
    sh(nightly, 2)
    assert "An earlier result is still in place" in sh("status p", 1)
    TABLE.assign(x0=TABLE.x0 + 50).to_parquet("lake/m=3/p.parquet")
    event = json.loads(sh(f"{nightly} --log json", 3).splitlines()[-1])
    assert (event["event"], event["n_new_rows"], event["drift"] > 1) == ("finished", 600, True)
    assert "drifted" in sh("status p", 3)
    assert len(read_labels(Path("p"))) == 1200


@pytest.fixture
def web(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_signed_url_is_not_stored(cli, tmp_path, web):
    TABLE.to_csv(tmp_path / "rows.csv", index=False)
    pd.DataFrame({"a": [0], "b": [1]}).to_csv(tmp_path / "pairs.csv", index=False)
    pairs = f"--set=model.must_link={web}/pairs.csv?signature=hunter2"
    code, printed = cli("fit", f"{web}/rows.csv?signature=hunter2", "-k", 3, pairs, "--out", tmp_path / "out")
    assert code == 0, printed
    assert not [name for name, content in contents(tmp_path / "out").items() if b"hunter2" in content]
