"""The argument types with which each kernel is called, so that it can be compiled before its first call.

They are recorded from the tests, because many kernels run only on large or unusual inputs.
"""

import json
import pkgutil
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from numba import types

LISTING = Path(__file__).parent.parent / "kernel_signatures.jsonl"
"""Each line has a kernel's name within the package, and then the types of its arguments."""
_ARRAY = re.compile(r"(readonly )?array\((\w+), (\d)d, (\w)\)")


def listed_signatures() -> list[str]:
    return LISTING.read_text().splitlines()


def signature_line(name: str, arguments: Sequence[Any]) -> str:
    """Return the line of the listing for the kernel that has this dotted `name`."""
    return json.dumps([name.removeprefix("bigclust."), *map(_encoded, arguments)])


def parse_signature(line: str) -> tuple[Any, tuple[Any, ...]]:
    """Return the kernel and the argument types that a line of the listing names."""
    name, *arguments = json.loads(line)
    return _resolved(name), tuple(map(_decoded, arguments))


def _encoded(kind: Any) -> Any:
    if isinstance(kind, types.BaseNamedTuple):
        name = f"{kind.instance_class.__module__}.{kind.instance_class.__name__}"
        return {name.removeprefix("bigclust."): list(map(_encoded, kind))}
    return list(map(_encoded, kind)) if isinstance(kind, types.BaseTuple) else str(types.unliteral(kind))


def _decoded(kind: Any) -> Any:
    if isinstance(kind, dict):
        [(name, fields)] = kind.items()
        return types.BaseTuple.from_types(list(map(_decoded, fields)), _resolved(name))
    if isinstance(kind, list):
        return types.BaseTuple.from_types(list(map(_decoded, kind)))
    if array := _ARRAY.fullmatch(kind):
        return types.Array(_decoded(array[2]), int(array[3]), array[4], readonly=bool(array[1]))
    return types.boolean if kind == "bool" else getattr(types, kind)


def _resolved(name: str) -> Any:
    module, _, member = name.rpartition(".")
    return pkgutil.resolve_name(f"bigclust.{module}:{member}")
