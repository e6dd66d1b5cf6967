"""Writes labels as Parquet files: partitioned like the input, or in the one folder of a Delta table."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bigclust.core.block import Array, Block, FileRows
from bigclust.core.rows import places_among
from bigclust.io.arrow import row_numbers
from bigclust.io.columns.types import from_numpy, kind_of
from bigclust.io.files import File
from bigclust.io.locations import Location
from bigclust.io.logs.delta_writing import delta_type

NO_LABEL = -2
"""What an absent chunk of labels.zarr reads as."""


class LabelFile(NamedTuple):
    name: str
    labelled: str
    """The input file whose rows it labels."""
    n_rows: int


class LabelWriter(NamedTuple):
    """Writes the labels of blocks whose `ids` hold the columns to copy."""

    folder: Location
    kept: Collection[str] = ()
    """The copied columns that keep their names even if a column of the labels has the same one."""
    delta_token: str = ""
    """For a Delta table, what makes this run's file names differ from any other run's."""

    def write(self, block: Block, labels: Mapping[str, Array]) -> list[LabelFile]:
        """Write one file for each input file in the block. Writing the same block again gives the same files."""
        own, written = self._own_names(["file", "row", *labels]), []
        copied = {name: self._copied_name(name, own) for name in getattr(block.ids, "column_names", ())}
        for (file, rows), span in block.file_spans():
            steps, count = [] if self.delta_token else file.split("/")[:-1], len(rows)
            partitions = dict(step.split("=", 1) for step in steps if "=" in step)
            columns = {own["file"]: _repeated(file, count), own["row"]: from_numpy(row_numbers(rows))}
            # Readers get a partition column from the folder's name.
            columns |= {new: block.ids[old][span] for old, new in copied.items() if old not in partitions}
            columns |= {own[name]: from_numpy(values[span]) for name, values in labels.items()}
            folders = "".join(f"{self._copied_name(key, own)}={value}/" for key, value in partitions.items())
            name = f"{folders}{file_stem(file, rows[0])}{self.delta_token and '-'}{self.delta_token}.parquet"
            self._write(self.folder / name, pa.Table.from_arrays(list(columns.values()), list(columns)), own)
            written.append(LabelFile(name, file, count))
        return written

    def _own_names(self, names: Sequence[str]) -> dict[str, str]:
        """Prefix each column of the labels until no kept column has its name. SQL engines ignore letter case."""
        taken, own = {name.casefold() for name in self.kept}, {name: name for name in names}
        for name in names:
            while own[name].casefold() in taken:
                own[name] = f"cluster_{own[name]}"
        return own

    def _copied_name(self, name: str, own: Mapping[str, str]) -> str:
        return f"input_{name}" if name in own.values() else name

    def _write(self, location: Location, table: pa.Table, own: Mapping[str, str]) -> None:
        options = {
            "use_dictionary": [own["file"], own["cluster"], *(name for name in self.kept if _is_text(table, name))],
            "column_encoding": {own["row"]: "DELTA_BINARY_PACKED"},
            "write_statistics": True if self.delta_token else [own["cluster"], *self.kept],
            "write_page_checksum": True,
            "store_schema": False,  # This makes `file` read back as plain text.
        }
        if self.delta_token:
            table = table.cast(pa.schema((field.name, delta_type(field.type)) for field in table.schema), safe=False)
        location.write_with(partial(pq.write_table, table, **options))


def identities_among(positions: Array, block: Block) -> pa.Table:
    """Return the file, the row number and the ids of the block's rows that are among the sorted `positions`."""
    own = places_among(positions, block)
    runs = block.runs or (FileRows("", range(block.start, block.start + block.n_rows)),)
    run_numbers = np.searchsorted(np.cumsum([len(run.rows) for run in runs]), own, "right")
    files = pa.array([run.file for run in runs], pa.string()).take(run_numbers)
    table = pa.table({"file": files, "row": np.concatenate([row_numbers(run.rows) for run in runs])[own]})
    for name in () if block.ids is None else block.ids.column_names:
        table = table.append_column(name, block.ids[name].take(own))
    return table


def id_types_in(file: Location, ids: Sequence[str], kept: Collection[str] = ()) -> dict[str, pa.DataType]:
    """Return the types that the copied columns have in one file of labels."""
    schema = File.at((file, file.name)).read_one(pq.read_schema)
    written = {name: f"input_{name}" if f"input_{name}" in schema.names and name not in kept else name for name in ids}
    return {name: schema.field(own).type for name, own in written.items() if own in schema.names}


def _is_text(table: pa.Table, name: str) -> bool:
    return name in table.column_names and kind_of(table.schema.field(name).type) == "text"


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
