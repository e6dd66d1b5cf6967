"""Brings a model that an earlier release stored up to the present format."""

from dataclasses import replace

from bigclust.core.schema import ColumnSchema, InputSchema
from bigclust.prepare.preparation import Preparation


def with_schema(preparation: Preparation) -> Preparation:
    """Give a version 1 preparation the input schema that follows from it.

    It knows which columns are categories, so those are no longer guessed at. It does not know how numbers and dates
    were spelled, so that is still inferred from each input, and no number is taken for a missing value.
    """
    selection = preparation.selection
    widths = zip(selection.numbers, selection.widths, strict=True)
    columns = {name: ColumnSchema(None, width=width) for name, width in widths}
    for name, known in zip(selection.text, preparation.categories, strict=True):
        columns[name] = ColumnSchema("text", "string", missing_text=known.unseen_null_words())
    return replace(preparation, schema=InputSchema(columns, is_migrated=True))
