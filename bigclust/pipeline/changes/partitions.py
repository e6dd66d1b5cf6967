"""What a file's path says of its partition and its date, and the groups in which new files are scored for drift."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

OTHERS = "the other new rows"
_MAX_GROUPS = 1000  # This bounds the labelling pass's statistics.
_CALENDAR_KEY = re.compile(r"(.*_)?(?<!of_)(year|month|week|day|date)", re.IGNORECASE)
_DATE = re.compile(r"(?<![^\W_])(19|20)\d\d([-_.]?)(0[1-9]|1[0-2])\2([0-2]\d|3[01])(?![\da-f])")
_NUMBERED_FOLDERS = re.compile(r"(.*/)?(19|20)\d\d(/\d\d?){0,2}")


class _Step(NamedTuple):
    key: str | int
    """The partition key, or else the depth."""
    text: str
    is_dated: bool


def partition_groups(files: Sequence[str], known: Iterable[str]) -> dict[str, str]:
    """Name the group of each file that is in a new partition. `known` files were trained on or labelled before.

    A key such as a region or an hour recurs in every batch, and each value may well differ from the training data as a
    whole. Partitions that differ only in such keys are therefore scored together.
    """
    known_partitions = set(map(_partition, known))
    new = {name: steps for name in files if (steps := _partition(name)) and steps not in known_partitions}
    before, now = _values_by_key(known_partitions), _values_by_key(set(new.values()))
    recurring = {key for key, values in now.items() if _recurs(values, set(before[key]))}
    groups = {
        name: "/".join(step.text for step in steps if step.is_dated or step.key not in recurring)
        for name, steps in new.items()
    }
    latest = set(list(dict.fromkeys(groups.values()))[-_MAX_GROUPS:]) - {""}
    return {name: group for name, group in groups.items() if group in latest}


def folder_of(name: str) -> str:
    return name.rpartition("/")[0]


def date_of(name: str) -> tuple[str, ...]:
    """Return those of a file's folders that give its date."""
    return tuple(step.text for step in _folders(name) if step.is_dated)


def is_dated(name: str) -> bool:
    """Return whether a file's folders, or its own name, give a date."""
    return any(step.is_dated for step in _partition(name))


def aged_out(gone: Iterable[str], fresh: Collection[str], present: Collection[str]) -> set[str]:
    """Return the `gone` files whose whole date has left a lake that keeps other dates and gains only new ones."""
    dates, depths = set(map(date_of, present)), {len(date_of(name)) for name in fresh}
    if len(fresh) == len(present):  # One full copy of a table may have replaced another.
        return set()
    return {name for name in gone if (date := date_of(name)) and date not in dates and depths == {len(date)}}


def _recurs(values: Sequence[str], known: set[str]) -> bool:
    if known:
        return 2 * len(known.intersection(values)) > len(set(values))
    return len(set(values)) < len(values) or not any(re.search(r"\d", value) for value in values)


def _partition(name: str) -> tuple[_Step, ...]:
    """Return a file's folders. If they give no date, one in the file's own name counts as a further folder."""
    date = not date_of(name) and _DATE.search(name.rpartition("/")[2])
    return _folders(name) + ((_Step("", date[0], True),) if date else ())


def _folders(name: str) -> tuple[_Step, ...]:
    steps, folders = [], name.split("/")[:-1]
    for depth, text in enumerate(folders):
        key, is_named, _ = text.partition("=")
        is_dated = (
            _CALENDAR_KEY.fullmatch(key) if is_named else _NUMBERED_FOLDERS.fullmatch("/".join(folders[: depth + 1]))
        )
        steps.append(_Step(key if is_named else depth, text, bool(is_dated or _DATE.search(text))))
    return tuple(steps)


def _values_by_key(partitions: Iterable[tuple[_Step, ...]]) -> dict[str | int, list[str]]:
    values = defaultdict(list)
    for steps in partitions:
        for step in steps:
            values[step.key].append(step.text)
    return values
