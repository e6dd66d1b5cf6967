"""Runs `bigclust compile`, which fills the kernel cache so that no later job has to compile."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from typing import Any

from dask.system import CPU_COUNT

from bigclust.core.engine import Progress
from bigclust.core.errors import RunError
from bigclust.simd.jit import kernel
from bigclust.simd.kernel_cache import cache_folders
from bigclust.simd.signatures import listed_signatures, parse_signature

_MOST_PROCESSES = 8  # Each takes about 300 MB.


def compile_kernels(progress: Progress) -> str:
    """Compile whatever the cache lacks, and return a line to print."""
    lines = listed_signatures()
    lacking = [line for line in lines if not _is_cached(line)]
    with ExitStack() as stack:
        apply = map
        if (n_processes := min(CPU_COUNT, _MOST_PROCESSES, len(lacking))) > 1:  # Numba compiles under a global lock.
            pool = ProcessPoolExecutor(n_processes, multiprocessing.get_context("spawn"))
            stack.callback(pool.shutdown, cancel_futures=True)
            apply = pool.map  # type: ignore[assignment]
        for done, is_saved in enumerate(apply(_compile, lacking), 1):
            if not is_saved:
                folders = " or ".join(map(str, cache_folders()))
                raise RunError(f"Cannot save compiled kernels in {folders}. NUMBA_CACHE_DIR names another folder.")
            progress.advance("Compiling", done, len(lacking))
    return f"All {len(lines)} kernels are ready for this processor, and {len(lacking)} had to be compiled."


def _is_cached(line: str) -> bool:
    compiled, arguments = parse_signature(line)
    return compiled._cache.read(arguments, compiled.targetctx.codegen()) is not None


def _compile(line: str) -> bool:
    """Compile one signature, and return whether it was saved."""
    compiled, arguments = parse_signature(line)
    copy: Any = kernel(compiled.py_func)  # The kernel itself would not save what it has loaded already.
    copy.compile(arguments)
    return _is_cached(line)
