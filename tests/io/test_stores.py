"""Each kind of storage works, or is refused."""

import json
from contextlib import nullcontext
from types import SimpleNamespace

import fsspec
import numpy as np
import pyarrow.fs
import pytest
import zarr
from fsspec.implementations.arrow import ArrowFSWrapper
from fsspec.implementations.memory import MemoryFileSystem

import bigclust as bc
from bigclust.io import locations
from bigclust.io.locations import Location
from bigclust.store import lease
from tests.servers import WebServer
from tests.support import blobs, frame, write_lake

pytestmark = pytest.mark.usefixtures("no_verdicts")

X = blobs(200, 3, 2)[0]


class LikeHdfs(ArrowFSWrapper):
    """fsspec reaches HDFS through this wrapper, which here wraps the local disk."""

    protocol = "likehdfs"

    def __init__(self):
        super().__init__(pyarrow.fs.LocalFileSystem())


def test_hdfs_is_read_and_holds_models_but_is_refused_as_an_output(cli, tmp_path):
    fsspec.register_implementation("likehdfs", LikeHdfs, clobber=True)
    write_lake(tmp_path / "lake", frame(X), [120, 80])
    root = f"likehdfs://{tmp_path}"
    (model := bc.KMeans(2, random_state=0).fit(f"{root}/lake")).save(f"{root}/models/first")
    assert (bc.load(f"{root}/models/first").predict(frame(X)) == np.asarray(model.labels_)).all()
    code, printed = cli("fit", f"{root}/lake", "--out", f"{root}/out")
    assert code == 2 and "cannot keep two runs apart" in printed and not (tmp_path / "out").exists()


def test_zarr_over_http_needs_no_index_page_and_is_never_taken_as_unchanged(cli, tmp_path, monkeypatch):
    pytest.importorskip("aiohttp")
    zarr.create_array(tmp_path / "a.zarr", data=X, chunks=(64, 3))
    with WebServer(tmp_path) as web:
        fit = "fit", f"{web.url}/a.zarr", "-k", 1, "--no-report", "--out", tmp_path / "out"
        assert cli(*fit)[0] == 0
        monkeypatch.setattr("bigclust.io.files._THIS_RUN", "next")
        assert "already holds" not in cli(*fit)[1]
    np.testing.assert_allclose(bc.load(tmp_path / "out").cluster_centers_[0], X.mean(axis=0))


def test_a_mistyped_bucket_is_not_created(cli, tmp_path):
    pytest.importorskip("s3fs")
    write_lake(tmp_path / "lake", frame(X), [200])
    with WebServer(tmp_path / "nothing") as web:
        paths = []
        web.fault = lambda request: paths.append(request.path) if request.command == "PUT" else None
        options = json.dumps({"key": "dummy", "secret": "dummy", "endpoint_url": web.url})
        code, printed = cli("fit", tmp_path / "lake", "--out=s3://lkae/out", f"--set=output.storage_options={options}")
    assert code == 2 and "s3://lkae/out" in printed
    assert paths and all(path.startswith("/lkae/out/") for path in paths)


@pytest.mark.parametrize("outcome", ["success", "failed"])
def test_a_copy_on_azure_is_waited_for(monkeypatch, outcome):
    async def properties():
        return SimpleNamespace(copy=SimpleNamespace(status=statuses.pop(0)))

    class LikeAzure(MemoryFileSystem):
        """What adlfs 2026.8 offers."""

        protocol, loop, cachable = ("abfs", "az"), fsspec.asyn.get_loop(), False
        service_client = SimpleNamespace(get_blob_client=lambda *_: SimpleNamespace(get_blob_properties=properties))
        split_path, cp_file, makedirs = (lambda *_: ("lake", "b", None)), (lambda *_: None), (lambda *_, **__: None)

    statuses, root = ["pending", "pending", outcome], Location(LikeAzure(), "lake", "az://lake")
    monkeypatch.setattr(locations, "_COPY_POLL_SECONDS", 0)
    monkeypatch.setattr("bigclust.io.retries._RETRY_DELAYS", ())
    with pytest.raises(bc.RunError, match="az://lake/b") if outcome == "failed" else nullcontext():
        (root / "a").copy_to(root / "b")
    assert not statuses


def test_a_file_is_not_looked_up_in_an_old_listing():
    class LikeAzure(fsspec.AbstractFileSystem):
        """Like adlfs, this answers from its listing of the parent, and forgets only the path that it is given."""

        def invalidate_cache(self, path=None):
            self.dircache.clear() if path is None else self.dircache.pop(path, None)

        def info(self, path):
            return (self._ls_from_cache(path) or [{"size": 2}])[0]

    (fs := LikeAzure()).dircache["lake"] = [{"name": "lake/a", "type": "file", "size": 1}]
    assert Location(fs, "lake/a", "az://lake/a").info()["size"] == 2


def test_a_run_in_another_container_with_this_host_name_is_not_taken_for_dead():
    ended = {**lease._whereabouts(), "state": "running", "pid": 2**22 + 1, "birth": 0}
    assert lease.Heartbeat(1, ended).is_dead()
    assert not lease.Heartbeat(1, {**ended, "namespace": "another container's"}).is_dead()
