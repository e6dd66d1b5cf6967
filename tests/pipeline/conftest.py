import pytest

from tests.support import blobs, frame, write_lake


@pytest.fixture
def lake(tmp_path):
    return write_lake(tmp_path / "lake", frame(blobs(900, 3, 4, spread=3)[0]), [300] * 3)


@pytest.fixture
def fit(cli, lake, tmp_path):
    """Fits the lake into tmp_path/out."""
    return lambda *more: cli("fit", lake, "-k", 4, "--no-report", "--out", tmp_path / "out", *more)
