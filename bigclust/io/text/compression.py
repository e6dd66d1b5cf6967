"""Opens a text file that may be compressed."""

from contextlib import suppress
from typing import Any

import pyarrow as pa
from fsspec.compression import compr
from fsspec.utils import infer_compression

from bigclust.io.files import File


def decompressed(file: File, stream: Any) -> Any:
    """Wrap the open file in the decompressor that its name calls for."""
    name = file.name.lower()
    with suppress(TypeError, ValueError):  # It is not one of Arrow's codecs.
        return pa.CompressedInputStream(stream, pa.Codec.detect(name).name)
    return compr[infer_compression(name)](stream, mode="rb")


def first_lines(file: File, least: int) -> bytes:
    """Return the start of a file: whole lines of about `least` bytes, and at least two if it has them."""

    def read(stream: Any) -> Any:
        stream, head = decompressed(file, stream), b""
        while more := stream.read(max(least, len(head))):
            head += more
            if len(head) >= least and (head.count(b"\n") > 4 or head.count(b"\r") > 4 or len(head) > 256 * least):
                yield head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1 or None]
                return
        yield head

    [head] = file.read(read)
    return head
