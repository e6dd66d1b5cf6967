"""Columns of lists that differ in length, with the times of their values."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigclust.core.block import Array, Locate
from bigclust.core.errors import InputError
from bigclust.core.source import Lists, Selection
from bigclust.io.columns.types import decoded, is_date, is_list, kind_of, to_numpy


def read_lists(selection: Selection, rows: pa.RecordBatch, locate: Locate) -> Array:
    """Return the numbers that `selection.lists` makes of each row. Without times, a value's time is its position."""
    assert selection.lists is not None
    [name], times_name = selection.numbers, selection.lists.times
    values, lengths, _ = _items(name, rows[name], locate)
    offsets = np.append(0, lengths.cumsum())
    if markers := [value for _, own in selection.markers for value in own]:
        values = np.where(np.isin(values, np.array(markers, np.result_type(values, np.float32))), np.nan, values)
    if times_name is None:
        times, has_dates = np.arange(len(values)) - offsets[:-1].repeat(lengths), False
    else:
        times, counts, has_dates = _items(times_name, rows[times_name], locate)
        for row in np.flatnonzero((counts != lengths) & (lengths > 0)).tolist():
            raise InputError(
                f"Column {name!r} of {locate(row)} has {lengths[row]} values, but {times_name!r} has {counts[row]}."
            )
        times = times if len(times) == len(values) else times[(lengths > 0).repeat(counts)]
    return selection.lists(Lists(np.asarray(values, float), np.asarray(times, float), offsets, has_dates), locate)


def _items(name: str, lists: pa.Array, locate: Locate) -> tuple[Array, Array, bool]:
    """Return the items of all the lists, each list's length, and whether the items are dates."""
    if (lists := decoded(lists)).null_count == len(lists):
        return np.empty(0), np.zeros(len(lists), np.int64), False
    items = lists.flatten() if is_list(lists.type) else None
    if items is not None and kind_of(items.type) == "text":
        for zone in None, "UTC":
            with suppress(pa.ArrowInvalid):
                items = items.cast(pa.timestamp("ns", zone))
                break
    if items is None or kind_of(items.type) not in ("float", "integer", "boolean", "time"):
        raise InputError(f"Column {name!r} must hold lists of numbers or of times, but has type {lists.type}.")
    lengths, values = np.nan_to_num(to_numpy(pc.list_value_length(lists))).astype(np.int64), to_numpy(items)
    for item in np.flatnonzero(np.isinf(values)):
        row = int(lengths.cumsum().searchsorted(item, "right"))
        raise InputError(f"Column {name!r} of {locate(row)} holds infinity. Correct it, or filter the row out.")
    return values, lengths, is_date(items.type)
