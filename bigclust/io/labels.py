"""Writes labels as a Parquet dataset that is partitioned like the input."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bigclust.core.block import Array, Block
from bigclust.io.arrow import row_numbers
from bigclust.io.columns.types import from_numpy
from bigclust.io.files import File
from bigclust.io.locations import Location


class LabelFile(NamedTuple):
    name: str
    labelled: str
    """The input file whose rows it labels."""
    n_rows: int


def write_labels(folder: Location, block: Block, labels: Mapping[str, Array]) -> list[LabelFile]:
    """Write one label file for each input file in the block. Writing the same block again gives the same files."""
    taken, written, first = {"file", "row", *labels}, [], 0
    for file, rows in block.runs:
        partitions = [step.split("=", 1) for step in file.split("/")[:-1] if "=" in step]
        count = len(rows)
        columns = {"file": _repeated(file, count), "row": from_numpy(row_numbers(rows))}
        for name in block.ids.column_names if block.ids is not None else ():
            if name not in dict(partitions):  # Readers get a partition column from the folder's name.
                columns[_output_name(name, taken)] = block.ids[name].slice(first, count)
        columns.update({name: from_numpy(values[first : first + count]) for name, values in labels.items()})
        name = (
            "".join(f"{_output_name(key, taken)}={value}/" for key, value in partitions)
            + f"{file_stem(file, rows[0])}.parquet"
        )
        _write(folder / name, pa.Table.from_arrays(list(columns.values()), list(columns)))
        written.append(LabelFile(name, file, count))
        first += count
    return written


def id_types_in(file: Location, ids: Sequence[str]) -> dict[str, pa.DataType]:
    """Return the types that the id columns have in one file of labels."""
    [schema] = File.at((file, file.name)).read(lambda stream: iter([pq.read_schema(stream)]))
    written = {name: f"input_{name}" if f"input_{name}" in schema.names else name for name in ids}
    return {name: schema.field(own).type for name, own in written.items() if own in schema.names}


def _output_name(name: str, taken: set[str]) -> str:
    """Return the output name of an input column, with a prefix if it would clash with a label column."""
    return f"input_{name}" if name in taken else name


def file_stem(file: str, first_row: int) -> str:
    """Return a name for what is written about the rows of an input file from `first_row` on."""
    stem = quote(file.rpartition("/")[2].partition(".")[0], safe="").replace("%", "")[:64].lstrip("_") or "part"
    return f"{stem}-{hashlib.sha256(file.encode()).hexdigest()[:12]}-{first_row:012d}"


def _repeated(text: str, count: int) -> pa.Array:
    """Return a dictionary-encoded column that holds `text` in each of `count` rows."""
    encoded = text.encode()
    buffers = [None, pa.py_buffer(np.array([0, len(encoded)], np.int32)), pa.py_buffer(encoded)]
    return pa.DictionaryArray.from_arrays(
        from_numpy(np.zeros(count, np.int32)), pa.Array.from_buffers(pa.string(), 1, buffers), safe=False
    )


def _write(location: Location, table: pa.Table) -> None:
    options = {
        "use_dictionary": ["file", "cluster"],
        "column_encoding": {"row": "DELTA_BINARY_PACKED"},
        "write_statistics": ["cluster"],
        "write_page_checksum": True,
        "store_schema": False,  # This makes `file` read back as plain text.
    }
    location.write_with(partial(pq.write_table, table, **options))
