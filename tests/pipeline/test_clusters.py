"""Against a real scheduler with separate workers, over TLS, and a real S3 server."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time

import dask
import dask.array as da
import numpy as np
import pandas as pd
import psutil
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

import bigclust as bc
from bigclust.core.engine import Progress, call, collect
from bigclust.engine import cache, open_engine
from bigclust.fit.dataset import read
from bigclust.pipeline.clusters import connect, describe_cluster
from bigclust.prepare.recipe import Needs, Recipe
from tests.conftest import ROOT
from tests.servers import SECRET, DaskProcesses
from tests.support import blobs, contents, frame, matrix, on, read_labels, wait_until, write_lake

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("servers")]
SLOW = {"n_clusters": 30, "refine": False, "tol": 0, "max_iter": 40}


@pytest.fixture(scope="module")
def processes(tmp_path_factory):
    if not shutil.which("openssl"):
        pytest.skip("openssl is not on PATH")
    started = DaskProcesses(tmp_path_factory.mktemp("dask"))
    try:
        with started.client() as client:
            client.wait_for_workers(2, timeout=120)
        yield started
    finally:
        started.stop()


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """A pipeline of some dozens of passes, and the labels that it gives when undisturbed."""
    from bigclust.cli import main

    folder = tmp_path_factory.mktemp("job")
    write_lake(folder / "lake", frame(blobs(200_000, 4, 30, spread=1)[0]), [50_000] * 4)
    pipeline = {"input": str(folder / "lake"), "model": SLOW, "output": {"path": str(folder / "out"), "report": False}}
    (folder / "job.yaml").write_text(json.dumps(pipeline))
    assert main(["run", str(folder / "job.yaml")]) == 0
    return folder / "job.yaml", read_labels(folder / "out")


def start(*arguments, until):
    """A driver that has just printed `until`."""
    command = [sys.executable, "-m", "bigclust", *map(str, arguments)]
    driver = subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True)
    assert any(until in line for line in driver.stderr)
    return driver


def test_from_s3_to_s3_on_a_tls_cluster(cli, s3, processes, fit, lake, tmp_path):
    s3.upload(lake, "lake/in")
    flags = [f"--set={side}.storage_options={json.dumps(s3.options)}" for side in ("input", "output")]
    flags += ["--cluster", processes.cluster_file()]
    logs = [cli("fit", "s3://lake/in", "-k", k, "--out", "s3://lake/out", "--overwrite", *flags) for k in (9, 4)]
    logs.append(cli("predict", "s3://lake/out", "s3://lake/in", "--no-report", "--out", "s3://lake/more", *flags))
    assert [code for code, _ in logs] == [0, 0, 0], logs
    fit()
    for name in "out", "more":
        s3.fs.get(f"lake/{name}", str(tmp_path / f"got-{name}"), recursive=True)
        assert_frame_equal(read_labels(tmp_path / f"got-{name}"), read_labels(tmp_path / "out"))
        files = contents(tmp_path / f"got-{name}")
        assert set(files) == {"run.json", *json.loads(files["run.json"])["files"]}
        assert SECRET not in str([logs, files])
    wrong = f"--set=input.storage_options={json.dumps({**s3.options, 'secret': 'wrong-' + SECRET})}"
    code, printed = cli("fit", "s3://lake/in", wrong, "--out", tmp_path / "refused")
    assert (code, SECRET in printed) == (2, False)
    assert "No such file" not in printed


def test_every_format_on_s3(cli, s3, tmp_path):
    table = frame(blobs(50, 2, 2)[0])
    table.to_csv("s3://lake/formats/a.csv.gz", index=False, storage_options=s3.options)
    flags = [f"--set={side}.storage_options={json.dumps(s3.options)}" for side in ("input", "output")]
    for name in "a.zarr", "a.parquet":
        code, printed = cli(
            "convert", "s3://lake/formats/a.csv.gz", f"s3://lake/formats/{name}", "--scale=none", *flags
        )
        assert code == 0, printed
    pytest.importorskip("deltalake").write_deltalake(tmp_path, table)
    s3.upload(tmp_path, "lake/formats/delta")
    for name in "a.csv.gz", "a.zarr", "a.parquet", "delta":
        assert_array_equal(matrix(f"s3://lake/formats/{name}", storage_options=s3.options), table)


def test_the_s3_server_listens_on_loopback_alone(s3):
    listening = [c for c in psutil.Process(s3.process.pid).net_connections() if c.status == "LISTEN"]
    assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}


def test_a_killed_worker_changes_nothing(processes, job, tmp_path):
    driver = start("run", job[0], "--cluster", processes.cluster_file(), "--out", tmp_path, until="Lloyd step")
    (victim := processes.workers.pop(0)).kill()
    victim.wait()
    processes.add_worker()
    assert driver.communicate()[1] is not None
    assert driver.returncode == 0
    assert_frame_equal(read_labels(tmp_path), job[1])


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_stopped_driver_leaves_no_result_and_no_cache(cli, processes, job, tmp_path, how):
    command = "run", job[0], "--cluster", processes.cluster_file(), "--out", tmp_path
    driver = start(*command, until="Lloyd step")
    driver.send_signal(how)
    driver.communicate()
    assert not (tmp_path / "run.json").exists()
    assert ": failed: " in cli("status", tmp_path)[1]
    with processes.client() as client:
        wait_until(
            lambda: not any(client.run(eval, "len(__import__('bigclust.engine.cache', fromlist='_')._CACHES)").values())
        )
    code, printed = cli(*command)
    assert (code, "Resumed" in printed) == (0, how == signal.SIGTERM)
    assert_frame_equal(read_labels(tmp_path), job[1])
    assert not (tmp_path / ".bigclust").exists()


def test_submit_returns_and_the_job_goes_on(cli, job, tmp_path):
    code, printed = cli("submit", job[0], "--set", "input.exclude=nothing", "--out", tmp_path / "out")
    assert (code, "no column 'nothing'" in printed) == (2, True)
    code, printed = cli("submit", job[0], "--out", tmp_path / "out")
    assert (code, cli("status", tmp_path / "out")[0]) == (0, 0)
    driver = int(printed.split("process ")[1].partition(".")[0])
    assert os.getsid(driver) != os.getsid(0)
    os.waitpid(driver, 0)
    assert ": finished: 200,000 rows" in cli("status", tmp_path / "out")[1]
    assert_frame_equal(read_labels(tmp_path / "out"), job[1])


def test_workers_are_vetted_before_any_work(cli, processes, fit, lake, monkeypatch):
    on_cluster = "--cluster", processes.cluster_file()
    with monkeypatch.context() as patch:
        patch.setattr("bigclust.engine.cluster.__version__", "99")
        assert f"has bigclust {bc.__version__}, but this driver has 99" in fit(*on_cluster)[1]
    pd.read_parquet(lake).to_parquet("memory://only-here/a.parquet")
    assert "cannot see the input" in cli("fit", "memory://only-here", *on_cluster, "--out", lake.parent / "out")[1]
    assert "cannot see the output" in cli("fit", lake, *on_cluster, "--out", "memory://only-here-too")[1]


def test_no_workers_and_small_ones_are_errors(fit, tmp_path):
    def on_local(**options):
        (tmp_path / "c.yaml").write_text(json.dumps({"kind": "local", "options": options, "timeout": "0.3 s"}))
        return fit("--cluster", tmp_path / "c.yaml")

    code, printed = on_local(n_workers=0)
    assert (code, "has had no workers" in printed) == (1, True)
    code, printed = on_local(n_workers=1, memory_limit="240MB")
    assert (code, "too little memory" in printed) == (2, True)


def test_a_local_cluster_listens_on_loopback_alone():
    before = {connection.laddr for connection in psutil.Process().net_connections()}
    children = set(psutil.Process().children(recursive=True))
    with connect(describe_cluster(str(ROOT / "cluster_configs/local.yaml")), None):
        started = psutil.Process(), *set(psutil.Process().children(recursive=True)) - children
        opened = {c.laddr for process in started for c in process.net_connections() if c.status == "LISTEN"} - before
    assert {address.ip for address in opened} == {"127.0.0.1"}


@pytest.mark.parametrize("path", sorted((ROOT / "cluster_configs").glob("*.yaml")), ids=lambda path: path.stem)
def test_cluster_files_are_valid(path):
    try:
        assert describe_cluster(str(path)).kind in path.stem
    except bc.InputError as error:
        assert "` extra" in str(error)
        pytest.skip(str(error))


def test_a_lost_cache_costs_only_time(cluster):
    from bigclust.fit.training import prepare

    x = blobs(1000, 2, 2)[0]
    with on(cluster) as client, open_engine(progress=Progress()) as engine:
        raw = prepare(engine, read(da.from_array(x, chunks=(100, 2))), Recipe(), Needs()).raw
        client.run(cache.close_cache, engine._cache_address.run)
        assert sum(collect(engine, raw, call, lambda block: block.x.sum())) == pytest.approx(x.sum())


def test_a_worker_that_stays_paused_is_an_error_and_no_hang(cluster):
    def limit(nbytes, dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = nbytes / dask_worker.memory_manager.memory_limit

    with on(cluster) as client, dask.config.set({"bigclust.worker-timeout": "0.5 s"}):
        x = da.ones((100, 2), chunks=10).map_blocks(lambda rows: (time.sleep(0.5), rows)[1], meta=np.ones((0, 2)))
        pausing = threading.Timer(0.4, client.run, (limit, 1))
        pausing.start()
        try:
            with pytest.raises(bc.RunError, match="has been paused"):
                bc.KMeans(1).fit(x)
        finally:
            pausing.join()
            client.run(limit, 1.6e9)
