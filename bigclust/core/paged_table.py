"""A table for the part of a model that grows with the number of rows, and so may not fit in memory."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from bigclust.core.block import Matrix, is_sparse

Page = dict[str, Matrix]
"""Columns of equal length. Each is an array of one or two dimensions, or a CSR array."""


class PagedTable:
    """A table that is read a page at a time. As a field of a stored model, it is saved as one Parquet file."""

    def __init__(self, title: str, pages: Sequence[Callable[[], Page]], digest: str | None = None) -> None:
        """Each of `pages` is a picklable function that loads one page, which must not be empty."""
        self.title, self.pages, self._digest = title, pages, digest

    def __iter__(self) -> Iterator[Page]:
        return (page() for page in self.pages)

    @property
    def name(self) -> str:
        """A name derived from the content, so that equal tables have equal names."""
        if self._digest is None:
            digest = hashlib.sha256()
            for column in (column for page in self for column in page.values()):
                for array in (column.data, column.indices, column.indptr) if is_sparse(column) else (column,):
                    digest.update(array.tobytes())
            self._digest = digest.hexdigest()[:16]
        return f"bulk-{self.title}-{self._digest}"

    def in_memory(self) -> "PagedTable":
        """Return a copy that is held in memory and does not depend on any file."""
        return PagedTable(self.title, [partial(dict, page) for page in self], self._digest)
