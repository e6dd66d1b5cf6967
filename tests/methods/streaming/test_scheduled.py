"""A streaming pipeline that runs again and again on a lake that grows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bigclust as bc
from bigclust.store.publisher import Publisher
from tests.conftest import ROOT
from tests.methods.streaming.test_streaming import CENTRES, batches
from tests.support import frame, read_labels, read_record

pytestmark = pytest.mark.usefixtures("no_verdicts")


@pytest.fixture
def lake(tmp_path):
    (tmp_path / "lake").mkdir()
    return tmp_path / "lake"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(cli, lake, out):
    def scheduled(*flags, code=0):
        variables = f"--var=data={lake}", f"--var=out={out}", "--var=k=4"
        settings = "--set=prepare.scale=none", "--set=output.report=false"
        ended, printed = cli("run", ROOT / "pipelines/streaming.yaml", *variables, *settings, *flags)
        assert ended == code, printed
        return printed

    return scheduled


def arrive(lake, day, which=(0, 1, 2), size=1000):
    frame(next(batches(which, 1, size, seed=day))).to_parquet(lake / f"day-{day}.parquet")


def counts(out):
    """The rows that the stream has had, and the rows that have labels."""
    labels = read_labels(out)
    assert read_record(out)["n_rows"] == len(labels)
    assert not labels.duplicated(["file", "row"]).any()
    return bc.load(out).n_samples_seen_, len(labels)


def test_each_file_counts_once(run, lake, out):
    arrive(lake, 1)
    run()
    [first] = (out / "labels").iterdir()
    written, ids = first.stat().st_mtime_ns, bc.load(out).predict(CENTRES[:3])
    assert "already holds" in run()

    arrive(lake, 2, size=0)
    run()
    arrive(lake, 3, which=(0, 1, 2, 3))
    assert "emerged" in run()
    assert counts(out) == (2000, 2000)
    assert first.stat().st_mtime_ns == written
    assert len(list((out / "model").glob("*.npz"))) == 1
    [event] = [event for event in read_record(out)["events"] if event["kind"] == "emerged"]
    assert_allclose(event["centre"], CENTRES[3], atol=0.3)
    assert list(bc.load(out).predict(CENTRES[:4])) == [*ids, event["cluster"]]

    pd.read_parquet(lake / "day-3.parquet")[:400].to_parquet(lake / "day-3.parquet")
    assert "only rewritten, and are not new: 400" in run()
    assert counts(out) == (2000, 1400)
    (lake / "day-1.parquet").unlink()
    run()
    assert counts(out) == (2000, 400)
    arrive(lake, 1)
    arrive(lake, 4)
    run()
    assert counts(out) == (3000, 2400)

    assert "other settings" in run("--var=k=5", code=2)
    run("--overwrite")
    assert counts(out) == (2400, 2400)


@pytest.mark.parametrize(("step", "calls"), [("publish", 0), ("_remove", 1), ("_bring", 2), ("_prune", 0)])
def test_a_crash_neither_loses_nor_repeats_a_file(run, lake, out, monkeypatch, step, calls):
    arrive(lake, 1)
    run()
    arrive(lake, 2)
    expected = bc.load(out).partial_fit(lake / "day-2.parquet")
    proper, made = getattr(Publisher, step), iter(range(calls))

    def crash(*arguments):
        if next(made, None) is None:
            raise SystemExit(137)
        return proper(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Publisher, step, crash)
        run(code=137)
    run()
    assert counts(out) == (2000, 2000)
    assert np.array_equal(bc.load(out).cluster_centers_, expected.cluster_centers_)


def test_a_warm_start_goes_on_with_another_folder_s_stream(run, cli, lake, out, tmp_path):
    arrive(lake, 1)
    run()
    arrive(lake, 2, size=300)
    code, printed = cli("fit", lake, "--warm-start", out, "--set=output.report=false", "--out", tmp_path / "next")
    assert code == 0, printed
    assert counts(tmp_path / "next") == (1300, 1300)


def test_compacted_files_do_not_count_again(run, lake, out):
    for day in 1, 2, 3:
        arrive(lake, day)
    run()
    files = sorted(lake.iterdir())
    pd.concat(map(pd.read_parquet, files[:2]), ignore_index=True).to_parquet(lake / "compacted.parquet")
    for file in files[:2]:
        file.unlink()
    arrive(lake, 4)
    assert "only rewritten, and are not new: 2,000" in run()
    assert counts(out) == (4000, 4000)
    files[2].unlink()
    arrive(lake, 5)
    run()
    assert counts(out) == (5000, 4000)
