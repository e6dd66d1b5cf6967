"""Refuses the settings that a command would have to ignore."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from bigclust.core.errors import SettingError


def refuse_unused(document: Mapping[str, Any], unused: Collection[str], work: str) -> None:
    """Raise if the document sets one of the `unused` dotted keys, or any key under one. `work` names the command."""
    for key in _dotted_keys(document):
        if key in unused or key.partition(".")[0] in unused:
            raise SettingError(key.rpartition(".")[2], f"{key} would have no effect on {work}. Leave it out.")


def _dotted_keys(document: Mapping[str, Any]) -> Iterator[str]:
    for name, section in document.items():
        if isinstance(section, Mapping):
            yield from (f"{name}.{key}" for key, value in section.items() if value is not None)
        elif section is not None:
            yield str(name)
