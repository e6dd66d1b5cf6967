"""Running a command again is always safe."""

import json
import os
import pickle
import struct
import time
import zlib
from itertools import count

import dask
import pytest
from pandas.testing import assert_frame_equal

from bigclust import RunError
from bigclust.engine.threads import ThreadEngine
from bigclust.io.locations import Location
from bigclust.store import lease, publisher
from tests.support import blobs, contents, frame, read_labels, read_record, write_lake

pytestmark = pytest.mark.usefixtures("no_verdicts")


class Crash(BaseException):
    pass


def test_the_same_job_is_left_alone_and_another_needs_overwrite(fit, lake, tmp_path):
    fit()
    (tmp_path / "out/notes.txt").write_text("mine")
    before = contents(tmp_path / "out")
    assert fit("--memory", "2GB")[0] == 0
    assert "other settings (model.random_state). Add --overwrite" in fit("--seed", 1)[1]
    (lake / "part-2.parquet").unlink()
    assert "other data. Add --overwrite" in fit()[1]
    assert contents(tmp_path / "out") == before
    assert fit("--overwrite")[0] == 0
    assert len(read_labels(tmp_path / "out")) == 600
    assert set(contents(tmp_path / "out")) == {"run.json", "notes.txt", *read_record(tmp_path / "out")["files"]}


def test_a_result_with_a_file_missing_is_made_again(fit, tmp_path):
    fit()
    next((tmp_path / "out/labels").iterdir()).unlink()
    assert fit()[0] == 0
    assert len(read_labels(tmp_path / "out")) == 900


@pytest.mark.parametrize("name", ["labels/mine.parquet", "model/model.json", "run.json"])
def test_files_of_others_are_never_replaced(fit, tmp_path, name):
    (path := tmp_path / "out" / name).parent.mkdir(parents=True)
    path.write_text("{}")
    assert fit("--overwrite")[0] == 2
    assert contents(tmp_path / "out") == {name: b"{}"}


def test_a_crash_at_every_step_of_the_swap_is_mended(fit, tmp_path, monkeypatch):
    out, replace = tmp_path / "out", os.replace
    for survived in count():
        fit("--overwrite", "-k", 2)
        steps = count()

        def crashing(source, target, steps=steps, survived=survived):
            if ".bigclust" not in str(target) and next(steps) == survived:
                raise Crash
            replace(source, target)

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", crashing)
            try:
                fit("--overwrite")
                break
            except Crash:
                assert not (out / "run.json").exists()
        assert "already holds this result" in fit()[1]
        assert read_labels(out).cluster.nunique() == 4
        assert set(contents(out)) == {"run.json", *read_record(out)["files"]}
    assert survived == 7


@pytest.mark.parametrize(
    "flags",
    [
        ["--set", "model.refine=false"],
        ["--method", "spectral"],
        ["--method", "hierarchical"],
        ["--method", "streaming"],
        ["--method", "dbscan"],
    ],
)
def test_an_interrupted_fit_resumes_without_its_finished_passes(cli, tmp_path, monkeypatch, flags):
    lake = write_lake(tmp_path / "lake", frame(blobs(40_000, 2, 4, spread=2)[0]), [40_000])
    passes, run, doom = [], ThreadEngine._run, None

    def counting(self, parts, graphs, job, stage, *, on_driver):
        if not on_driver:
            if len(passes) == doom:
                raise Crash
            passes.append(stage)
        return run(self, parts, graphs, job, stage, on_driver=on_driver)

    def fit(out):
        passes.clear()
        assert (
            cli("fit", lake, *(["-k", 4] * ("dbscan" not in flags)), *flags, "--no-report", "--out", tmp_path / out)[0]
            == 0
        )
        return len(passes)

    monkeypatch.setattr(ThreadEngine, "_run", counting)
    monkeypatch.setattr(
        "bigclust.engine.threads._STORE_SHARE", 0
    )  # A shuffle that is small enough for memory is redone.
    doom = fit("whole") - 1
    with pytest.raises(Crash):
        fit("resumed")
    assert cli("status", tmp_path / "resumed")[0] == 1
    doom = None
    fit("resumed")
    assert set(passes) == {"Reading", "Preparing", "Writing labels"}
    assert_frame_equal(read_labels(tmp_path / "resumed"), read_labels(tmp_path / "whole"))
    assert not (tmp_path / "resumed/.bigclust").exists()


@pytest.mark.parametrize("damage", ["cut short", "zeroed", "not data"])
def test_a_bad_checkpoint_is_passed_over(fit, tmp_path, monkeypatch, damage):
    with monkeypatch.context() as patch, dask.config.set({"bigclust.checkpoint-interval": 0}), pytest.raises(Crash):
        patch.setattr(publisher.Publisher, "publish", lambda *_: (_ for _ in ()).throw(Crash()))
        fit()

    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "called"),)

    second = sorted((tmp_path / "out/.bigclust/checkpoints").iterdir())[1]
    content, call = second.read_bytes(), pickle.dumps(Call())
    forged = struct.pack("<qI", len(call), zlib.crc32(call)) + call
    second.write_bytes(
        {"cut short": content[:-20], "zeroed": content[:-40] + bytes(8) + content[-32:]}.get(damage, forged)
    )
    code, printed = fit()
    assert (code, (tmp_path / "called").exists()) == (0, False)
    assert "after step 1." in printed


def test_a_damaged_shuffle_is_done_again(cli, lake, tmp_path, monkeypatch):
    monkeypatch.setattr("bigclust.engine.threads._STORE_SHARE", 0)
    fit = "fit", lake, "--method", "dbscan", "--no-report", "--out"
    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(publisher.Publisher, "publish", lambda *_: (_ for _ in ()).throw(Crash()))
        cli(*fit, tmp_path / "resumed")
    for file in (tmp_path / "resumed/.bigclust/checkpoints").glob("*/labels-*"):
        file.write_bytes(file.read_bytes()[:-400] + bytes(100) + file.read_bytes()[-300:])
    assert "Resumed from a checkpoint" in cli(*fit, tmp_path / "resumed")[1]
    cli(*fit, tmp_path / "whole")
    assert_frame_equal(read_labels(tmp_path / "resumed"), read_labels(tmp_path / "whole"))


@pytest.fixture
def quick_beats(monkeypatch):
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.3)


@pytest.mark.usefixtures("quick_beats")
def test_a_second_run_is_turned_away(fit, cli, tmp_path):
    with publisher.claim(Location.of(tmp_path / "out")):
        code, printed = fit()
        assert (code, "Another run is writing" in printed) == (1, True)
        assert ": running: " in cli("status", tmp_path / "out")[1]
    assert fit()[0] == 0


@pytest.mark.usefixtures("quick_beats")
def test_a_stalled_run_is_taken_over_and_then_publishes_nothing(fit, cli, tmp_path):
    with pytest.raises(RunError, match="taken over"), publisher.claim(Location.of(tmp_path / "out")) as stalled:
        stalled.lease._ended.set()
        stalled.lease._beating.join()
        beat = tmp_path / "out/.bigclust/run-1.json"
        beat.write_text(json.dumps({**json.loads(beat.read_text()), "host": "elsewhere", "time": time.time() - 100}))
        assert ": failed: " in cli("status", tmp_path / "out")[1]
        assert fit()[0] == 0
        before = contents(tmp_path / "out")
        stalled.publish({"fingerprint": "other"})
    assert {name: content for name, content in contents(tmp_path / "out").items() if name[0] != "."} == before


def test_a_lease_is_given_up_while_the_store_cannot_be_read(tmp_path, monkeypatch):
    place = Location.of(tmp_path)
    held = lease.Lease(place, "here")
    monkeypatch.setattr(type(place.fs), "cat_file", lambda *_: (_ for _ in ()).throw(ConnectionError()))
    held.confirm()
    held.release()
    assert not place.names()
