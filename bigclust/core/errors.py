"""The errors that users are meant to read, and the checks that raise them."""

import difflib
import math
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any


class InputError(ValueError):
    """The data or the settings are at fault. The command line exits with 2."""


class SettingError(InputError):
    """One setting is at fault. Its `key` lets a pipeline point to the line."""

    def __init__(self, key: object, message: str) -> None:
        super().__init__(key, message)
        self.key = key

    def __str__(self) -> str:
        return str(self.args[1])


class NoRowsError(InputError):
    """A pass found no rows. Whoever knows the input can say why."""


class NoCompleteRowError(InputError):
    def __str__(self) -> str:
        return "This method is fitted on rows that have no missing value, and it found none."


class RunError(RuntimeError):
    """Sound input could not be processed. The command line exits with 1."""


def listing(names: Iterable[object], most: int = 12) -> str:
    shown = [repr(name) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")


def suggestion(word: object, choices: Collection[str]) -> str:
    """A sentence that points from a mistyped `word` to the closest choice, or to all of them."""
    folded = {choice.casefold(): choice for choice in choices}
    close = difflib.get_close_matches(str(word).casefold(), folded, n=1)
    return f"Did you mean {folded[close[0]]!r}?" if close else f"Choose from {listing(choices)}."


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise SettingError(name, f"{name} cannot be {value!r}. {suggestion(value, choices)}")


def check_count(name: str, value: Any, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise SettingError(name, f"{name} must be a whole number of at least {least}, not {value!r}.")


def check_number(name: str, value: Any, least: float = 0, *, strictly: bool = False) -> None:
    is_number = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    if not is_number or value < least or (strictly and value == least):
        raise SettingError(
            name, f"{name} must be a number {'above' if strictly else 'of at least'} {least}, not {value!r}."
        )


def check_flag(name: str, value: Any) -> None:
    if isinstance(value, str) or value not in (True, False):
        raise SettingError(name, f"{name} must be true or false, not {value!r}.")
