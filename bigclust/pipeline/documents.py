"""Reads YAML 1.2 settings files, and applies variables and overrides to them."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from bigclust.core.errors import InputError, SettingError, suggestion
from bigclust.io.locations import Location
from bigclust.io.retries import redact
from bigclust.io.settings import plain

_MAX_DEPTH = 4
_VARIABLE = re.compile(r"\$\{(\w+)\}")


class Document(dict[str, Any]):
    """A parsed YAML mapping that records the line number of each key."""

    name: str
    lines: dict[tuple[str, ...], int]


@contextmanager
def locating_errors(document: Mapping[str, Any], *scope: object) -> Iterator[None]:
    """Add the file and line to a `SettingError`. If several keys have its name, the one under `scope` is preferred."""
    try:
        yield
    except SettingError as error:
        if isinstance(document, Document):
            within = tuple(map(str, scope))
            if paths := [path for path in document.lines if path[-1] == str(error.key).split()[0]]:
                path = min(paths, key=lambda path: path[: len(within)] != within)
                raise InputError(f"{document.name}, line {document.lines[path]} ({'.'.join(path)}): {error}") from None
        raise


def check_keys(place: str, given: Mapping[str, Any], known: Collection[str]) -> None:
    for key in given:
        if key not in known:
            raise SettingError(key, f"{place} has no key {key!r}. {suggestion(key, known)}")


def parse(text: str | bytes, name: str) -> Any:
    from ruamel.yaml import YAML, YAMLError

    try:
        content = YAML(typ="safe", pure=True).load(text)
        plain(content)  # It refuses a list as a key, and an alias within itself.
        return content
    except (LookupError, TypeError, AttributeError, AssertionError, RecursionError):
        raise InputError(f"{name} is not valid YAML: a tag, a key or the nesting is wrong.") from None
    except (YAMLError, ValueError) as error:
        # The library's own message quotes the line, which may hold a secret.
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        raise InputError(f"{name}{place} is not valid YAML: {getattr(error, 'problem', None) or error}") from None


def load(path: str) -> Document:
    from ruamel.yaml import YAML

    location = Location.of(path)
    text = location.read()
    if not isinstance(content := parse(text, location.shown), dict):
        raise InputError(f"{location.shown} must hold keys and values.")
    document = Document(content)
    document.name, document.lines = location.shown, dict(_lines(YAML(typ="safe", pure=True).compose(text), ()))
    return document


def _lines(node: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], int]]:
    for key, value in node.value if node.id == "mapping" and len(path) < _MAX_DEPTH else ():
        yield (*path, str(key.value)), key.start_mark.line + 1
        yield from _lines(value, (*path, str(key.value)))


def substitute(value: Any, variables: Mapping[str, Any]) -> Any:
    """Fill in each `${name}`. Values are put into the parsed document, so they cannot change its structure."""
    if isinstance(value, dict):
        return {key: substitute(item, variables) for key, item in value.items()}
    if isinstance(value, list):
        return [substitute(item, variables) for item in value]
    if not isinstance(value, str):
        return value
    for name in _VARIABLE.findall(value):
        if name not in variables:
            raise InputError(f"The pipeline needs the variable {name!r}. Give it with --var {name}=VALUE.")
    if (whole := _VARIABLE.fullmatch(value)) and re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?", str(variables[whole[1]])):
        return parse(str(variables[whole[1]]), whole[0])
    return _VARIABLE.sub(lambda match: str(variables[match[1]]), value)


def filled(document: dict[str, Any], given: Mapping[str, Any], also_used: Collection[str] = ()) -> dict[str, Any]:
    """Fill in the document's variables, from those `given` or else from its `vars`. It is changed in place."""
    if not isinstance(defaults := document.pop("vars", None) or {}, Mapping):
        raise InputError("vars must hold names and values.")
    if unused := given.keys() - variables_in(document) - set(also_used):
        raise InputError(f"The variable {min(unused)!r} would have no effect, since the pipeline does not use it.")
    document.update(substitute(dict(document), {**defaults, **given}))
    return document


def variables_in(document: Mapping[str, Any]) -> set[str]:
    return set(_VARIABLE.findall(repr(dict(document))))


def split_assignment(text: str, flag: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise InputError(f"{flag} takes NAME=VALUE, not {redact(text)!r}.")
    return key, value


def assign(document: dict[str, Any], dotted_key: str, value: Any) -> None:
    """Set a nested key such as `model.n_clusters`, creating its parents as needed."""
    *parents, last = dotted_key.split(".")
    if isinstance(document, Document):  # An error in the new value must not point to the file's line.
        document.lines.pop((*parents, last), None)
    for key in parents:
        if key in ("input", "output") and isinstance(document.get(key), str):
            document[key] = {"path": document[key]}
        if key == "curves" and isinstance(document.get(key), str):
            document[key] = {"basis": document[key]}
        if key == "cluster" and isinstance(document.get(key), str):
            raise InputError(f"{dotted_key} cannot be set beside a cluster file or address. Put it in a cluster file.")
        if not isinstance(document.get(key), dict):
            document[key] = {}
        document = document[key]
    document[last] = value
