"""The part of a model that grows with the rows, and so stays out of memory."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from bigclust.core.block import Matrix, is_sparse

Page = dict[str, Matrix]
"""Columns of one length: arrays of one or two dimensions, or CSR arrays."""


class PagedTable:
    """A table that is read a page at a time. As a field of a stored model, it is saved as one Parquet file."""

    def __init__(self, title: str, pages: Sequence[Callable[[], Page]], digest: str | None = None) -> None:
        """`pages` are picklable, and none gives an empty page."""
        self.title, self.pages, self._digest = title, pages, digest

    def __iter__(self) -> Iterator[Page]:
        return (page() for page in self.pages)

    @property
    def name(self) -> str:
        """Equal for equal tables."""
        if self._digest is None:
            digest = hashlib.sha256()
            for column in (column for page in self for column in page.values()):
                for array in (column.data, column.indices, column.indptr) if is_sparse(column) else (column,):
                    digest.update(array.tobytes())
            self._digest = digest.hexdigest()[:16]
        return f"bulk-{self.title}-{self._digest}"

    def in_memory(self) -> "PagedTable":
        """A copy that depends on no file."""
        return PagedTable(self.title, [partial(dict, page) for page in self], self._digest)
