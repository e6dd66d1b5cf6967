"""Groups the files to label, so that the drift of each new partition is scored on its own."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

OTHERS = "the other new rows"
_MAX_GROUPS = 1000  # This bounds the labelling pass's statistics.


def partition_groups(files: Sequence[str], known: Iterable[str]) -> dict[str, str]:
    """Name the group of each file that is in a new partition. `known` files were trained on or labelled before.

    A key such as a region or an hour recurs with most of its values in every batch, and each value may well differ from
    the training data as a whole. Partitions that differ only in such keys are therefore scored together.
    """
    known_folders = {_steps(name) for name in known}
    new = {name: steps for name in files if (steps := _steps(name)) and steps not in known_folders}
    before, now = _values_by_key(known_folders), _values_by_key(new.values())
    recurring = {key for key, values in before.items() if 2 * len(values & now[key]) > max(len(values), 2)}
    groups = {name: "/".join(step for key, step in steps if key not in recurring) for name, steps in new.items()}
    latest = set(list(dict.fromkeys(groups.values()))[-_MAX_GROUPS:]) - {""}
    return {name: group for name, group in groups.items() if group in latest}


def _steps(name: str) -> tuple[tuple[str | int, str], ...]:
    """Return the folders of a file, each with its partition key or else its depth."""
    return tuple(
        (step.partition("=")[0] if "=" in step else depth, step) for depth, step in enumerate(name.split("/")[:-1])
    )


def _values_by_key(folders: Iterable[tuple[tuple[str | int, str], ...]]) -> dict[str | int, set[str]]:
    values = defaultdict(set)
    for steps in folders:
        for key, step in steps:
            values[key].add(step)
    return values
