"""The settings of streaming k-means, and its single pass over the blocks."""

from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError, NoCompleteRowError, NoRowsError, check_count, check_number
from bigclust.core.method import Method
from bigclust.core.random import Seed
from bigclust.methods.streaming.model import StreamingModel
from bigclust.methods.streaming.settings import StreamSettings
from bigclust.selection.kmeans_family import KMeansProxyFamily


@dataclass(eq=False, repr=False)
class StreamingParameters:
    """The parameters of `bigclust.StreamingKMeans`, which describes them."""

    n_clusters: int = 8
    _: KW_ONLY
    half_life: float | None = None
    summary_size: int | None = None
    batch_size: int = 2**14
    random_state: Any = None


class StreamingMethod(StreamingParameters, Method):
    name: ClassVar[str] = "streaming"
    may_have_rule: ClassVar[bool] = True
    is_incremental: ClassVar[bool] = True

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
        fixed = {"n_clusters": self.n_clusters, "half_life": self.half_life, "summary_size": self._summary_size}
        for name, value in fixed.items():
            if value != getattr(stream.state.settings, name):
                raise InputError(f"{name} cannot change in the middle of a stream. Fit afresh to start another.")

    def train_from(self, engine: Engine, blocks: Blocks, seed: Seed, earlier: StreamingModel) -> StreamingModel:
        self.check_continues(earlier)
        with suppress(NoRowsError):  # It has seen them all.
            return earlier.updated(engine, blocks)
        return earlier

    def train(self, engine: Engine, blocks: Blocks, seed: Seed) -> StreamingModel:
        return self._begin(engine, blocks, seed).finished()

    def _begin(self, engine: Engine, blocks: Blocks, seed: Seed) -> StreamingModel:
        size, row_bytes = self._summary_size, blocks.width * blocks.dtype.itemsize + 32
        settings = StreamSettings(self.n_clusters, size, self.half_life, self.batch_size, seed.key, blocks.dtype.name)
        engine.reserve(6 * min(size, blocks.profile.n_rows) * row_bytes, f"a summary of {size:,} rows")
        stream = StreamingModel.empty(settings, blocks.width).fed(engine, blocks)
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
