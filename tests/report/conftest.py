import pytest

from tests.support import write_lake


@pytest.fixture
def fit(cli, tmp_path):
    """Runs `bigclust fit` on a table, and returns the result folder, its page if it has one, and what was printed."""

    def run(table, *flags):
        lake, out = write_lake(tmp_path / "lake", table, [len(table) // 3, len(table)]), tmp_path / "out"
        code, printed = cli("fit", lake, *flags, "--out", out, "--overwrite")
        assert code == 0, printed
        return out, "" if "--no-report" in flags else (out / "report.html").read_text(), printed

    return run
