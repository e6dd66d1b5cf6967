"""The cache runs only code that was compiled from these sources for this processor."""

import importlib
import io
import pickle
import sys

import numba
import numpy as np
import pytest

import bigclust as bc
from bigclust.simd import kernel_cache
from bigclust.simd.vector import LANES
from tests.support import blobs

SOURCES = {
    "__init__": "",
    "constants": "STEP = 1\n",
    "inner": "from bigclust.simd.jit import inline\nfrom toy import (\n    constants,\n)\n"
    "step = inline(lambda x: x + constants.STEP)\n",
    "outer": "from bigclust.simd.jit import kernel\nfrom toy.inner import step\n@kernel\ndef run(x): return step(x)\n",
    "report": "TITLE = 1\n",
}


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """Edits a small package, and calls its kernel as a new process would. Gives the result and whether it compiled."""
    (tmp_path / "toy").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(kernel_cache, "cache_folders", lambda: [tmp_path / "first", tmp_path / "second"])

    def call(**edits):
        for name, source in (SOURCES | edits).items():
            (tmp_path / f"toy/{name}.py").write_text(source)
        for name in [name for name in sys.modules if name.partition(".")[0] == "toy"]:
            del sys.modules[name]
        kernel_cache._source.cache_clear()
        kernel_cache._sources_digest.cache_clear()
        importlib.import_module("toy.report")
        run = importlib.import_module("toy.outer").run
        return run(10), bool(run.stats.cache_misses)

    return call


def test_only_an_edit_to_what_a_kernel_can_inline_compiles_it_again(toy):
    assert toy() == (11, True)
    assert toy(report="TITLE = 2\n") == (11, False)
    assert toy(constants="STEP = 2\n") == (12, True)


def test_each_processor_has_its_own_code(toy, monkeypatch):
    toy()
    with monkeypatch.context() as other:
        other.setattr(numba.core.codegen.CPUCodegen, "magic_tuple", lambda _: ("x86_64", "another", "+avx2"))
        assert toy() == (11, True)
    assert toy() == (11, False)


def test_a_damaged_or_swapped_entry_heals(toy, tmp_path):
    toy(constants="STEP = 2\n")
    [foreign] = (tmp_path / "first").iterdir()
    toy()
    [entry] = set((tmp_path / "first").iterdir()) - {foreign}
    whole = entry.read_bytes()
    for damaged in b"", whole[:500] + b"\xff" * 64 + whole[564:], foreign.read_bytes():
        entry.write_bytes(damaged)
        assert [toy(), toy()] == [(11, True), (11, False)]


def test_a_folder_that_cannot_be_written_is_still_read_and_stops_nothing(toy, tmp_path, monkeypatch):
    (tmp_path / "first").write_text("This file is in the way.")
    assert toy() == (11, True)
    monkeypatch.setattr(kernel_cache, "_write_atomically", lambda *_: open(tmp_path))  # noqa: SIM115
    assert toy() == (11, False)
    assert toy(constants="STEP = 3\n") == (13, True)


def test_a_pickled_stream_holds_nothing_that_is_padded_for_this_processor():
    class Shapes(pickle.Pickler):
        def persistent_id(self, value):
            shapes.update(value.shape if isinstance(value, np.ndarray) and value.dtype.kind == "f" else ())

    x, shapes = blobs(30_000, 3, 3)[0], set()
    stream = bc.StreamingKMeans(3, random_state=0).partial_fit(x[:10_000]).partial_fit(x[10_000:20_000])
    assert len(stream._model.state.micro.moments[0]) == LANES
    Shapes(io.BytesIO()).dump(stream)
    assert 3 in shapes and LANES not in shapes
    copy = pickle.loads(pickle.dumps(stream))
    assert (copy.partial_fit(x[20_000:]).cluster_centers_ == stream.partial_fit(x[20_000:]).cluster_centers_).all()
