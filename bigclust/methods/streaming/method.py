"""The settings of streaming k-means, and its single pass over the blocks."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from bigclust.core.block import Block
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError, NoCompleteRowError, NoRowsError, check_count, check_number
from bigclust.core.method import Method
from bigclust.core.random import Seed
from bigclust.core.summary import join, part
from bigclust.methods.streaming.model import StreamingModel
from bigclust.methods.streaming.settings import StreamSettings
from bigclust.selection.kmeans_family import KMeansProxyFamily

_StreamPosition = tuple[StreamingModel, Block | None]
"""A model, and any leftover rows that do not yet fill a batch."""


@dataclass(eq=False, repr=False)
class StreamingMethod(Method):
    """The parameters are described in `bigclust.StreamingKMeans`."""

    name: ClassVar[str] = "streaming"

    n_clusters: int = 8
    _: KW_ONLY
    half_life: float | None = None
    summary_size: int | None = None
    batch_size: int = 2**14
    random_state: Any = None

    def model_family(self) -> Any:
        return KMeansProxyFamily

    def check(self) -> None:
        check_count("n_clusters", self.n_clusters)
        check_count("batch_size", self.batch_size)
        if self.half_life is not None:
            check_number("half_life, in rows,", self.half_life, least=1)
        if self.summary_size is not None:
            check_count("summary_size", self.summary_size, max(2 * self.n_clusters, 8))

    def check_continues(self, stream: StreamingModel) -> None:
        settings = stream.state.settings
        for name, value in (
            ("n_clusters", self.n_clusters),
            ("half_life", self.half_life),
            ("summary_size", self._summary_size),
        ):
            if value != getattr(settings, name):
                raise InputError(f"{name} cannot change in the middle of a stream. Fit afresh to start another.")

    def train_from(self, engine: Engine, blocks: Blocks, seed: Seed, earlier: StreamingModel) -> StreamingModel:
        self.check_continues(earlier)
        return continue_stream(engine, blocks, earlier)

    def train(self, engine: Engine, blocks: Blocks, seed: Seed) -> StreamingModel:
        return self._begin(engine, blocks, seed).finished()

    def _begin(self, engine: Engine, blocks: Blocks, seed: Seed) -> StreamingModel:
        size, row_bytes = self._summary_size, blocks.width * blocks.dtype.itemsize + 32
        settings = StreamSettings(self.n_clusters, size, self.half_life, self.batch_size, seed.key, blocks.dtype.name)
        engine.plan.require(6 * min(size, blocks.profile.n_rows) * row_bytes, f"a summary of {size:,} rows")
        stream = _scan(engine, blocks, StreamingModel.empty(settings, blocks.width))
        if not stream.n_in_use:
            raise NoCompleteRowError
        return stream

    @property
    def _summary_size(self) -> int:
        return self.summary_size or max(128 * self.n_clusters, min(512 * self.n_clusters, 2**14), 2**13)


class FirstBatchMethod(StreamingMethod):
    """Trains on the first input of `partial_fit`. More will follow, so it skips the final reclustering."""

    def train(self, engine: Engine, blocks: Blocks, seed: Seed) -> StreamingModel:
        return self._begin(engine, blocks, seed)


def continue_stream(engine: Engine, blocks: Blocks, stream: StreamingModel) -> StreamingModel:
    """Feed all the rows to `stream`, and end with a final reclustering."""
    return _scan(engine, blocks, stream).finished()


def _scan(engine: Engine, blocks: Blocks, stream: StreamingModel) -> StreamingModel:
    start: _StreamPosition = stream, None
    last, rest = engine.scan(blocks, _advance, start, "Streaming")
    last = last if rest is None else last.advance(rest)
    if last.n_rows == stream.n_rows:
        raise NoRowsError("The input has no rows.")
    return last


def _advance(position: _StreamPosition, block: Block) -> _StreamPosition:
    """Feed a block to the stream, in batches that ignore the borders between blocks."""
    stream, rest = position
    size, first = stream.state.settings.batch_size, 0
    while first < block.n_rows:
        cut = slice(first, first + size - (0 if rest is None else rest.n_rows))
        piece = part(block._replace(known=None), cut)
        first, rest = cut.stop, piece if rest is None else join([rest, piece])
        if rest.n_rows == size:
            stream, rest = stream.advance(rest), None
    return stream, rest
