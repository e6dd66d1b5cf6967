"""A fault that may pass is retried, and then exits with 1 and names its place. One that would recur exits with 2."""

import errno
import itertools
import json
import os
import tempfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import zarr

import bigclust as bc
from bigclust.io import parquet, retries
from bigclust.io.transient import is_transient
from tests.servers import WebServer
from tests.support import blobs, frame, free_ports, matrix

pytestmark = pytest.mark.usefixtures("no_verdicts")

TABLE = frame(blobs(200, 3, 2)[0])
WRITERS = {
    "a.parquet": TABLE.to_parquet,
    "a.arrow": TABLE.to_feather,
    "a.csv": lambda path: TABLE.to_csv(path, index=False),
    "a.csv.gz": lambda path: TABLE.to_csv(path, index=False),
    "a.csv.zip": lambda path: TABLE.to_csv(path, index=False),
    "a.jsonl": lambda path: TABLE.to_json(path, orient="records", lines=True, double_precision=15),
    "a.npy": lambda path: np.save(path, TABLE),
}


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(retries, "_RETRY_DELAYS", (0.001, 0.001))


@pytest.fixture
def fit(cli, tmp_path):
    return lambda data, *flags: cli("fit", data, "-k", 2, "--no-report", "--out", tmp_path / "out", *flags)


@pytest.fixture
def web(tmp_path):
    pytest.importorskip("aiohttp")
    with WebServer(tmp_path) as server:
        yield server


@pytest.mark.parametrize("name", WRITERS)
def test_a_half_written_file_exits_1_until_it_is_old(fit, tmp_path, name):
    WRITERS[name](file := tmp_path / name)
    file.write_bytes(file.read_bytes()[:-30])
    for age, expected in (None, 1), ((0, 0), 2):
        os.utime(file, age)
        code, printed = fit(file)
        assert code == expected and f"{name} is truncated" in printed


def test_a_file_that_is_finished_in_time_is_read(tmp_path, monkeypatch):
    (file := tmp_path / "a.parquet").write_bytes((whole := TABLE.to_parquet())[:100])
    monkeypatch.setattr("bigclust.io.opening.time.sleep", lambda _: file.write_bytes(whole))
    assert bc.read(file).source.n_rows == len(TABLE)


@pytest.mark.parametrize("name", ["a.parquet", "a.csv", "a.zarr"])
def test_http_is_read_through_an_outage_at_any_request(web, tmp_path, name):
    WRITERS.get(name, lambda path: zarr.create_array(path, data=TABLE.to_numpy(), chunks=(100, 3)))(tmp_path / name)
    failures = itertools.repeat(503, 100)
    for first in range(0, 40, 5):
        requests = itertools.count()
        # fsspec follows a failed HEAD with a GET, so an outage takes two requests.
        web.fault = lambda _, n=requests, first=first: next(failures) if 0 <= next(n) - first < 2 else None
        np.testing.assert_allclose(matrix(f"{web.url}/{name}"), TABLE)
    assert len(list(failures)) < 92


@pytest.mark.parametrize(("status", "expected"), [(503, 1), (429, 1), (403, 2), (404, 2)])
def test_http_statuses(fit, web, tmp_path, status, expected):
    TABLE.to_parquet(tmp_path / "a.parquet")
    web.fault = lambda request: status if "Range" in request.headers else None
    code, printed = fit(f"{web.url}/a.parquet")
    assert code == expected and "a.parquet" in printed and "removed" not in printed


@pytest.mark.parametrize(("status", "expected"), [(503, 1), (403, 2)])
def test_s3_statuses(fit, cli, web, tmp_path, monkeypatch, status, expected):
    monkeypatch.setattr(pytest.importorskip("s3fs").S3FileSystem, "retries", 1)
    TABLE.to_parquet(tmp_path / "a.parquet")
    web.fault = lambda _: status
    once = {"retries": {"total_max_attempts": 1}}
    options = json.dumps({"key": "dummy", "secret": "dummy", "endpoint_url": web.url, "config_kwargs": once})
    reading = fit("s3://lake/rows", "--set", f"input.storage_options={options}")
    writing = fit(tmp_path / "a.parquet", "--out", "s3://lake/rows", "--set", f"output.storage_options={options}")
    for code, printed in reading, writing:
        assert code == expected and "s3://lake/rows" in printed


@pytest.mark.parametrize(("status", "expected"), [(503, True), (None, True), (403, False)])
def test_the_errors_of_deltalake(web, status, expected):
    deltalake = pytest.importorskip("deltalake")
    web.fault = lambda _: status
    options = dict.fromkeys(["aws_access_key_id", "aws_secret_access_key", "aws_region"], "dummy")
    url = web.url if status else f"http://127.0.0.1:{free_ports(1)[0]}"
    options |= {"aws_endpoint_url": url, "aws_allow_http": "true", "max_retries": "0"}
    with pytest.raises(Exception) as caught:
        deltalake.DeltaTable("s3://lake/table", storage_options=options)
    assert is_transient(caught.value) == expected


def error_of(module, name, base=Exception, **attributes):
    """An error as an optional library defines it. These follow gcsfs 2026.12, adlfs 2026.8 and azure-core 1.41."""
    return type(name, (base,), {"__module__": module, **attributes})()


def caused_by(error, cause):
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (error_of("gcsfs.retry", "HttpError", code=429), True),
        (error_of("gcsfs.retry", "HttpError", code="503"), True),
        (error_of("gcsfs.retry", "HttpError", code=401), False),
        (error_of("requests.exceptions", "ConnectionError", OSError), True),
        (OSError("Forbidden: b/lake"), False),
        (error_of("azure.core.exceptions", "ServiceRequestError"), True),
        (error_of("azure.core.exceptions", "HttpResponseError", status_code=403), False),
        (caused_by(RuntimeError("Failed to upload"), error_of("azure", "HttpResponseError", status_code=500)), True),
        (pa.ArrowInvalid("Row #503: Expected 2 columns, got 3: 1,2,timed out"), False),
    ],
)
def test_the_errors_of_other_libraries(error, expected):
    assert is_transient(error) == expected


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="only Linux has a device that is always full")
def test_a_full_scratch_disk_is_not_blamed_on_the_input(fit, tmp_path, monkeypatch):
    pd.DataFrame(np.random.default_rng(0).random((9000, 60))).add_prefix("x").to_parquet(tmp_path / "wide.parquet")
    monkeypatch.setattr(parquet, "BLOCK_BYTES", 2**16)
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: open("/dev/full", "r+b"))  # noqa: SIM115
    code, printed = fit(tmp_path / "wide.parquet")
    assert code == 1 and f"scratch files in {tempfile.gettempdir()}" in printed and "wide.parquet" not in printed


@pytest.mark.parametrize("command", ["fit -k 2 --out out", "convert out.zarr", "distances --neighbors 2 --out out"])
def test_a_full_output_disk_is_named(cli, tmp_path, monkeypatch, command):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.chdir(tmp_path)
    TABLE.to_parquet("a.parquet")
    monkeypatch.setattr("pyarrow.parquet.write_table", full)
    monkeypatch.setattr("zarr.storage._local._put", full)
    code, printed = cli(command.split()[0], "a.parquet", *command.split()[1:])
    assert code == 1 and "Cannot write out" in printed and "No space left" in printed
