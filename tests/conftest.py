import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that start an S3 server or measure the memory of a whole process take seconds each."""
    for item in items:
        if "s3" in item.fixturenames or "peak_memory" in item.function.__code__.co_names:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def shared():
    """The folder of public data sets, which is kept outside the project."""
    folder = Path(os.environ.get("BIGCLUST_DATA", ROOT.parent / "shared/data"))
    if not folder.is_dir():
        pytest.skip("the public data sets are absent; set BIGCLUST_DATA to their folder")
    return folder


@pytest.fixture(scope="session")
def cluster():
    """Three worker processes. Use `with on(cluster):` from tests.support to run on them."""
    from distributed import LocalCluster

    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=3, threads_per_worker=1, memory_limit="2GB", **loopback) as started:
        yield started


@pytest.fixture
def no_verdicts():
    """For modules that run many jobs, and never look at how good their clusters are."""
    from tests.support import without_verdicts

    with without_verdicts():
        yield


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process, and returns its exit code and all that it printed."""
    from bigclust.cli import main

    def run(*arguments):
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            code = stop.code
        printed = capsys.readouterr()
        return code, printed.out + printed.err

    return run


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """A server with the bucket `lake`."""
    from tests.servers import S3Server

    if not S3Server.is_installed():
        pytest.skip("SeaweedFS's `weed` is not on PATH")
    server = S3Server(tmp_path_factory.mktemp("s3"))
    try:
        yield server.wait()
    finally:
        server.stop()
