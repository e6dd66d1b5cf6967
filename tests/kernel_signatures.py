"""Updates the signatures that `bigclust compile` compiles. Run the tests that call a new or changed kernel, and then:

python -m tests.kernel_signatures

It adds the signatures that are now in the kernel cache, and drops those that no longer compile.
"""

import importlib
import pickle
import sys
from pathlib import Path

from numba.core.errors import NumbaError

import bigclust
from bigclust.simd.kernel_cache import CHECKSUM_BYTES, KernelCache, cache_folders
from bigclust.simd.signatures import LISTING, listed_signatures, parse_signature, signature_line

ADVICE = "run `python -m tests.kernel_signatures`, so that `bigclust compile` compiles these"


def all_kernels():
    """Every kernel of the package, by its dotted name."""
    root = Path(bigclust.__file__).parent
    for file in root.rglob("*.py"):
        if "simd.jit import" in file.read_text():
            importlib.import_module(".".join(file.relative_to(root.parent).with_suffix("").parts))
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("bigclust.")]
    members = (member for module in modules for member in vars(module).values() if hasattr(type(member), "compile"))
    caches = ((getattr(member, "_cache", None), member) for member in members)
    return {cache.name: member for cache, member in caches if isinstance(cache, KernelCache)}


def unlisted_signatures():
    """The signatures that this process has used, and that the listing lacks."""
    used = {signature_line(name, types) for name, kernel in all_kernels().items() for types in kernel.signatures}
    return sorted(used - set(listed_signatures()))


def cached_signatures():
    for name, kernel in all_kernels().items():
        for file in (file for folder in cache_folders() for file in folder.glob(f"{kernel._cache.prefix}-*.nbc")):
            _, description, *_ = pickle.loads(file.read_bytes()[CHECKSUM_BYTES:])
            yield signature_line(name, description.argtypes)


def compiles(line):
    try:
        kernel, arguments = parse_signature(line)
        kernel.compile(arguments)
    except (AttributeError, ImportError, TypeError, NumbaError):
        print(f"Dropped {line}")
        return False
    return True


if __name__ == "__main__":
    lines = sorted(filter(compiles, {*listed_signatures(), *cached_signatures()}))
    LISTING.write_text("".join(f"{line}\n" for line in lines))
