"""Opens a text file that may be compressed."""

import tarfile
import zipfile
from contextlib import suppress
from typing import Any

import pyarrow as pa
from fsspec.compression import compr
from fsspec.utils import infer_compression

from bigclust.core.errors import InputError, listing
from bigclust.io.files import File
from bigclust.io.listing import is_hidden

_TAR_ENDINGS = ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz"


def decompressed(file: File, stream: Any) -> Any:
    """Wrap the open file in the decompressor that its name calls for."""
    name = file.name.lower()
    if name.endswith(".zip"):
        archive = zipfile.ZipFile(stream)
        return archive.open(_only_member(file, [name for name in archive.namelist() if not name.endswith("/")]))
    if name.endswith(_TAR_ENDINGS):
        bundle = tarfile.open(fileobj=stream)  # noqa: SIM115
        return bundle.extractfile(_only_member(file, [member.name for member in bundle if member.isfile()]))
    with suppress(TypeError, ValueError):  # It is not one of Arrow's codecs.
        return pa.CompressedInputStream(stream, pa.Codec.detect(name).name)
    return compr[infer_compression(name)](stream, mode="rb")


def _only_member(file: File, names: list[str]) -> str:
    """Return the one file of an archive, apart from hidden ones such as macOS adds."""
    visible = [name for name in names if not any(map(is_hidden, name.removeprefix("./").split("/")))] or names
    if len(visible) != 1:
        raise InputError(
            f"{file.location.shown} must hold one file, but holds {listing(visible) or 'none'}. Unpack it."
        )
    return visible[0]


def first_lines(file: File, least: int) -> bytes:
    """Return the start of a file: whole lines of about `least` bytes, and at least two if it has them."""

    def read(stream: Any) -> bytes:
        stream, head = decompressed(file, stream), b""
        while more := stream.read(max(least, len(head))):
            head += more
            if len(head) >= least and (head.count(b"\n") > 4 or head.count(b"\r") > 4 or len(head) > 256 * least):
                return head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1 or None]
        return head

    return file.read_one(read)
