"""What a source has decided about a column, and what a file can add to that."""

from typing import NamedTuple

import pyarrow as pa

from bigclust.core.schema import ColumnSchema
from bigclust.core.source import Column


class Reading(NamedTuple):
    """How one column of a source is read."""

    column: Column
    schema: ColumnSchema
    type: pa.DataType
    """The type of its values once they are converted."""

    @staticmethod
    def of(column: Column, arrow_type: pa.DataType) -> "Reading":
        """Return the reading of a column that needs no parsing."""
        return Reading(column, ColumnSchema(column.kind, column.type, column.width), arrow_type)


class Hints(NamedTuple):
    """What settles a spelling that the cells of a file leave in doubt."""

    decimal: str | None = None
    day_first: bool | None = None
    delimiter: str = ","
    distrusted: tuple[str, ...] = ()
    """Stored spellings that do not bind this file, because of an option or because it has another delimiter."""
