"""Chooses the number of components of a mixture by BIC or ICL."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from bigclust.core.block import ratio
from bigclust.core.method import Model
from bigclust.core.rows import as_block
from bigclust.methods.mixture.em import Likelihood
from bigclust.methods.mixture.model import FittedMixture
from bigclust.methods.mixture.semi_supervised import assign_classes, count_known
from bigclust.prepare.categories import fit_categories
from bigclust.selection.criteria import Table, accepts
from bigclust.selection.family import Columns, ModelFamily
from bigclust.selection.search import choose_by_kmeans, fallback_sample
from bigclust.selection.sweep import Choice, with_n_clusters

# Both were simply chosen.
_MAX_COMPONENTS = 100
_SHARED_STEPS = 5
# These were chosen on labelled sets, which include those of benchmarks/choosing.py.
_SPARE_GAIN = 0.6  # A spare component of a true mixture earns back less than this share of its charge in BIC.
_NEEDED_GAIN, _FEW = 2, 4  # The last real components earn this multiple of it, unless they are few and distinct.
_ROWS_PER_PARAMETER = 5  # With fewer, the charge for full covariances hides real clusters.
_FIT_AND_SIZE = "log_likelihood", "n_parameters"


class MixtureFamily(ModelFamily):
    """Initialises every candidate on one coreset, after which they share a few EM steps over all the rows.

    A component costs far more than a centre, so an open-ended search starts small and doubles while the scores improve.
    """

    first_max_k = 10
    edge_fraction = 0.7

    @classmethod
    def criteria(cls, method: Any) -> tuple[list[str], list[str]]:
        """Euclidean scores are not offered for mixed data, because they would ignore the categories."""
        return ["bic", "icl"], ["stability"] + ([] if method.takes_text else ["calinski_harabasz", "silhouette"])

    @cached_property
    def possible_ks(self) -> range:
        return range(len(assign_classes(count_known(self.engine, self.blocks), None)), _MAX_COMPONENTS + 1)

    def candidates(self, ks: Sequence[int]) -> Sequence[Model]:
        method = with_n_clusters(self.method, ks[-1], max_iter=min(self.method.max_iter, _SHARED_STEPS))
        return method.train_each(self.engine, self.blocks, self.seed, ks)

    def measure(self, ks: Sequence[int], models: Sequence[FittedMixture]) -> Columns:
        columns = super().measure(ks, models) if self.criterion == "calinski_harabasz" else {}
        weights, facts = [model.mixture.weights for model in models], list(map(self._scores, models))
        return {
            **columns,
            "n_occupied": [int(np.count_nonzero(each)) for each in weights],
            "largest_share": [float(each.max()) for each in weights],
            **{name: [each[name] for each in facts] for name in ("log_likelihood", "n_parameters", "bic", "icl")},
        }

    def is_conclusive(self, table: Table, best: FittedMixture) -> bool:
        """Return whether the rows look like a mixture of so many components, with enough rows to pay for one more.

        BIC keeps adding components to clusters of any other shape, each gaining about as much as it is charged.
        """
        n_rows, k = self.blocks.profile.n_usable, best.n_clusters

        def gain(fewer: float, more: float) -> float:
            """Return what the components in between add to the fit, as a multiple of their charge in BIC."""
            fits, sizes = (np.interp([fewer, more], table["k"], table[name]) for name in _FIT_AND_SIZE)
            return float(ratio(2 * np.diff(fits), np.diff(sizes) * np.log(n_rows), np.inf)[0])

        is_full = best.gaussian is not None and best.gaussian.covariance_type == "full"
        if is_full and n_rows < _ROWS_PER_PARAMETER * best.mixture.n_parameters * (k + 1) / k:
            return False
        is_needed = (k <= _FEW and accepts(table, "icl", k)) or k == 2 or gain(2 * k / 3, k) > _NEEDED_GAIN
        return is_needed and gain(k, 2 * k) < _SPARE_GAIN

    @cached_property
    def fallback(self) -> Choice | None:
        """k-means on standardised numbers and one-hot categories. It cannot judge other columns, or known classes."""
        rows = fallback_sample(self)
        if self.method.declared().names or rows.known:
            return None
        profile, categories = self.blocks.profile, fit_categories(self.engine, self.in_memory(rows))
        columns = [ratio(rows.x - profile.mean, np.sqrt(profile.variance), 0)]
        for known, codes in zip(categories, rows.text, strict=True):
            slots = known.slots(codes, 0)[:, None]
            columns.append(slots == np.arange(len(known.one_hot_levels)))
        encoded = as_block(np.hstack(columns, dtype=np.float32))._replace(weights=rows.weights)
        return choose_by_kmeans(self, encoded, self.possible_ks)

    def finish(self, k: int, candidate: FittedMixture) -> tuple[Model, Columns]:
        if candidate.converged:
            return candidate, {}
        model = with_n_clusters(self.method, k).train_from(self.engine, self.blocks, self.seed, candidate)
        return model, self.measure([k], [model])

    def _scores(self, model: FittedMixture) -> dict[str, float]:
        """Score a model as if the rows' mean weight were 1, because BIC takes the total weight for the sample size."""
        sums, n_parameters = np.array(model.training_likelihood), model.mixture.n_parameters
        likelihood = Likelihood(*(sums * (self.blocks.profile.n_usable / self.blocks.profile.weight)).tolist())
        fit = {"log_likelihood": likelihood.log_likelihood, "n_parameters": n_parameters}
        return fit | likelihood.criteria(n_parameters)
