"""The errors that are shown to users, and the parameter checks that raise them."""

import difflib
import math
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any


class InputError(ValueError):
    """The data or the settings are invalid. The command line exits with 2."""


class SettingError(InputError):
    """One setting is invalid. Its `key` lets a pipeline report the line that holds it."""

    def __init__(self, key: object, message: str) -> None:
        super().__init__(key, message)
        self.key = key

    def __str__(self) -> str:
        return str(self.args[1])


class BudgetError(InputError):
    """The memory budget is too small for the work."""


class NoRowsError(InputError):
    """A pass found no rows. A caller that knows the input can catch this and give the reason."""


class NoCompleteRowError(InputError):
    """Every row has a missing value, and the method needs some that have none."""

    def __str__(self) -> str:
        return "This method is fitted on rows that have no missing value, and it found none."


class RunError(RuntimeError):
    """The input is valid, but the run failed. The command line exits with 1."""


class UnfinishedInputError(InputError, RunError):
    """A file of the input is still being written, or has just changed. The command line exits with 1."""


def listing(names: Iterable[object], most: int = 12) -> str:
    """Join the first `most` names for a message, and say how many others there are."""
    shown = [repr(name) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")


def suggestion(word: object, choices: Collection[str]) -> str:
    """Return a sentence that suggests the choice closest to a mistyped `word`, or lists the choices."""
    folded = {choice.casefold(): choice for choice in choices}
    close = difflib.get_close_matches(str(word).casefold(), folded, n=1)
    return f"Did you mean {folded[close[0]]!r}?" if close else f"Choose from {listing(choices)}."


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    """Raise unless the setting `name` is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise SettingError(name, f"{name} cannot be {value!r}. {suggestion(value, choices)}")


def check_count(name: str, value: Any, least: int = 1) -> None:
    """Raise unless the setting `name` is a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise SettingError(name, f"{name} must be a whole number of at least {least}, not {value!r}.")


def check_number(name: str, value: Any, least: float = 0, *, strictly: bool = False) -> None:
    """Raise unless the setting `name` is a finite number of at least `least`, or `strictly` above it."""
    is_number = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    if not is_number or value < least or (strictly and value == least):
        raise SettingError(
            name, f"{name} must be a number {'above' if strictly else 'of at least'} {least}, not {value!r}."
        )


def check_flag(name: str, value: Any) -> None:
    """Raise unless the setting `name` is true or false."""
    if isinstance(value, str) or value not in (True, False):
        raise SettingError(name, f"{name} must be true or false, not {value!r}.")
