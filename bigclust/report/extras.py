"""What the columns that were not clustered say of each cluster: medians and rates, keywords and examples."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bigclust.core.block import Array, Block, ratio
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError
from bigclust.core.method import Model
from bigclust.core.rows import whole
from bigclust.engine import open_engine
from bigclust.fit.dataset import Dataset
from bigclust.fit.fitted import Fitted
from bigclust.fit.training import prepare
from bigclust.io.arrow_tables import ArrowTableSource
from bigclust.io.options import ReadOptions
from bigclust.prepare.recipe import Needs, Recipe
from bigclust.prepare.roles import Roles
from bigclust.report.described import MAX_TEXT_LENGTH, DescribedColumns, read_rows
from bigclust.report.keywords import keywords_of
from bigclust.report.samples import ClusterSamples
from bigclust.report.shortlist import KeptRows
from bigclust.report.statistics import StatisticsCollector

# These are heuristics, which bound the time that counting words takes.
_TEXT_CHARACTERS, _TEXTS_EACH = 2**21, (16, 512)
_N_EXAMPLES = 3


class Texts(NamedTuple):
    """The first two fields have an entry for each of `ClusterSamples.clusters`."""

    keywords: list[list[str]]
    examples: list[list[str]]
    of_outliers: dict[tuple[str, int], str]
    """The texts of the rows farthest from their centres, by file and position."""


class Extras(NamedTuple):
    samples: ClusterSamples | None = None
    """The samples of the profiled columns. They have the same `clusters` as those of the clustered columns."""
    texts: Texts | None = None
    warnings: tuple[str, ...] = ()


def read_extras(engine: Engine, dataset: Dataset, columns: DescribedColumns, samples: ClusterSamples) -> Extras:
    """Read and summarise the described columns. A fault in them costs only their description, and not the result."""
    if not columns.names or not len(samples.clusters):
        return Extras()
    shortlists = samples.statistics.shortlists
    drawn, no_rows = _rows_for_keywords(samples, columns.text_length), shortlists.described.rows.pick(np.arange(0))
    profiled = shortlists.described.rows if columns.profiled else no_rows
    with_text = (*drawn, *samples.typical_rows, shortlists.outliers.rows) if columns.texts else (no_rows,)
    quoted = KeptRows.joined([rows.locations() for rows in with_text])
    try:
        table, texts = read_rows(engine, dataset.source, columns, profiled, quoted)
        table = table.select([name for name in columns.profiled if table[name].null_count < len(table)])
        return Extras(
            _samples_of(table, columns.categorical, samples) if table.num_columns else None,
            _texts_of(iter(texts), drawn, samples) if columns.texts else None,
        )
    except InputError as error:
        return Extras(warnings=(f"The columns that were not clustered could not be described. {error}",))


@dataclass(frozen=True)
class _GivenLabels(Model):
    """A placeholder for the model, with which statistics can be collected of columns that the model never saw."""

    count: int

    measures_from_centres = True

    @property
    def n_clusters(self) -> int:
        return self.count

    def label(self, block: Block) -> dict[str, Array]:
        raise NotImplementedError


def _samples_of(table: pa.Table, categorical: Sequence[str], samples: ClusterSamples) -> ClusterSamples:
    """Collect the same statistics as for the clustered columns, with weights that undo the sampling."""
    statistics, described = samples.statistics, samples.statistics.shortlists.described
    weights = np.zeros(table.num_rows)
    for cluster, positions in described.by_cluster().items():
        own = described.reweighted(positions, statistics.counts[cluster]).weights
        weights[positions] = ratio(own, own.sum()) * statistics.weights[cluster]
    roles = Roles.of(
        columns=table.column_names, categorical=[name for name in table.column_names if name in categorical]
    )
    dataset = Dataset(ArrowTableSource("the sample", table, ReadOptions()), roles)
    with open_engine(task_bytes=dataset.task_bytes, local=True) as engine:
        preparation, raw, *_ = prepare(engine, dataset, Recipe(scale="none"), Needs("numbers and text"))
        block = whole(engine, raw)._replace(weights=weights)
    fitted = Fitted(samples.fitted.method, {}, preparation, _GivenLabels(samples.fitted.model.n_clusters))
    labels = {"cluster": described.rows.clusters, "distance": np.zeros(table.num_rows)}
    collected = StatisticsCollector(fitted, None, 1, table.num_rows, 1).collect(block, labels)
    return ClusterSamples(fitted, dataset.source.columns, collected._replace(counts=statistics.counts), samples.most)


def _rows_for_keywords(samples: ClusterSamples, text_length: int) -> list[KeptRows]:
    described = samples.statistics.shortlists.described
    count = _TEXT_CHARACTERS // (len(samples.clusters) * min(text_length + 1, MAX_TEXT_LENGTH))
    by_cluster, count = described.by_cluster(), int(np.clip(count, *_TEXTS_EACH))
    return [described.rows.pick(by_cluster.get(cluster, np.arange(0))[:count]) for cluster in samples.clusters.tolist()]


def _texts_of(texts: Iterator[str], drawn: list[KeptRows], samples: ClusterSamples) -> Texts:
    """Find the keywords and examples. `texts` are those of the `drawn` rows, the typical rows and the outliers."""
    sampled, typical = (
        [list(filter(None, islice(texts, rows.n_rows))) for rows in lists] for lists in (drawn, samples.typical_rows)
    )
    examples = [list(dict.fromkeys(best + rest))[:_N_EXAMPLES] for best, rest in zip(typical, sampled, strict=True)]
    outliers = samples.statistics.shortlists.outliers.rows
    places = zip(outliers.files, outliers.positions.tolist(), strict=True)
    return Texts(keywords_of(sampled, samples.shares.tolist()), examples, dict(zip(places, texts, strict=True)))
