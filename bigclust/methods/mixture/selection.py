"""Chooses the number of components of a mixture by BIC or ICL."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from bigclust.core.method import Model
from bigclust.methods.mixture.em import Likelihood
from bigclust.methods.mixture.model import FittedMixture
from bigclust.methods.mixture.semi_supervised import assign_classes, count_known
from bigclust.selection.family import Columns, ModelFamily
from bigclust.selection.sweep import with_n_clusters

# Both were simply chosen.
_MAX_COMPONENTS = 100
_SHARED_STEPS = 5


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

    def finish(self, k: int, candidate: FittedMixture) -> tuple[Model, Columns]:
        if candidate.converged:
            return candidate, {}
        model = with_n_clusters(self.method, k).train_from(self.engine, self.blocks, self.seed, candidate)
        return model, self.measure([k], [model])

    def _scores(self, model: FittedMixture) -> dict[str, float]:
        """Score a model as if the rows' mean weight were 1, because BIC takes the total weight for the sample size."""
        sums, n_parameters = np.array(model.training_likelihood), model.mixture.n_parameters
        likelihood = Likelihood(*(sums * (self.blocks.profile.n_usable / self.blocks.profile.weight)).tolist())
        return {"log_likelihood": likelihood.log_likelihood, "n_parameters": n_parameters} | likelihood.criteria(
            n_parameters
        )
