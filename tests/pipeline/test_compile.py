"""`bigclust compile`. The manual's examples are checked against its listing as they run, in test_docs.py."""

import inspect

import numpy as np
import pytest

from bigclust.pipeline import compiling
from bigclust.simd import kernel_cache
from bigclust.simd.jit import frozen, kernel
from bigclust.simd.signatures import listed_signatures, parse_signature, signature_line
from tests.kernel_signatures import ADVICE, all_kernels


def test_every_kernel_is_listed_with_its_arguments():
    listed = set()
    for line in listed_signatures():
        compiled, arguments = parse_signature(line)
        assert len(arguments) == len(inspect.signature(compiled.py_func).parameters), ADVICE
        assert signature_line(compiled._cache.name, arguments) == line
        listed.add(compiled._cache.name)
    assert not all_kernels().keys() - listed, ADVICE


@pytest.fixture
def one_kernel(monkeypatch):
    lines = [line for line in listed_signatures() if "simd.columns.all_finite" in line and "float32" in line]
    monkeypatch.setattr(compiling, "listed_signatures", lambda: lines[:1])
    return parse_signature(lines[0])[0]


def test_a_later_process_compiles_nothing(cli, one_kernel, tmp_path, monkeypatch):
    monkeypatch.setattr(kernel_cache, "cache_folders", lambda: [tmp_path])
    assert "and 1 had to be compiled" in cli("compile")[1]
    assert "and 0 had to be compiled" in cli("compile")[1]
    later = kernel(one_kernel.py_func)
    assert later(frozen(np.ones((2, 3), np.float32))) and not later.stats.cache_misses


def test_a_cache_that_cannot_be_written_is_an_error(cli, one_kernel, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(kernel_cache, "cache_folders", lambda: [tmp_path / "file"])
    code, printed = cli("compile")
    assert code == 1 and "NUMBA_CACHE_DIR" in printed
