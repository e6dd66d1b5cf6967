"""Partition columns, which have one value in each file."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

from bigclust.io.columns.inference import Evidence, infer
from bigclust.io.columns.readings import Hints, Reading
from bigclust.io.columns.types import describe
from bigclust.io.files import File


class Partitions(NamedTuple):
    keys: Collection[str] = ()
    """Every column by which the table is partitioned, including those that the files also hold."""
    constants: Mapping[str, pa.Array] = {}
    """For each column that the files do not hold, its value in each file."""
    files: Sequence[File] = ()
    """The files, if the values are text from the names of their folders."""

    @staticmethod
    def from_folders(files: Sequence[File], schemas: Iterable[pa.Schema]) -> "Partitions":
        """Read Hive's `key=value` folders. Polars also writes those columns into the files, where they have types."""
        folders = [file.partitions for file in files]
        keys = dict.fromkeys(key for values in folders for key in values)
        distinct = {id(schema): schema for schema in schemas}.values()
        absent = [key for key in keys if not all(key in schema.names for schema in distinct)]
        return Partitions(
            keys, {key: pa.array([one.get(key) for one in folders], pa.string()) for key in absent}, files
        )

    def of_file(self, number: int) -> dict[str, pa.Array]:
        return {key: values.slice(number, 1) for key, values in self.constants.items()}

    def locate(self, number: int) -> str:
        return self.files[number].location.shown if self.files else f"file {number}"

    def infer(self, key: str) -> Reading:
        """Infer the type of a partition column from the folders' names. Padding, as in `month=07`, means nothing."""
        (evidence := Evidence(keeps_codes=False)).see(self.constants[key], self.locate)
        reading = infer(key, [(evidence, Hints())])
        return Reading.of(describe(key, pa.string()), pa.string()) if reading.column.fault else reading
