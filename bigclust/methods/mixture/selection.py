"""Mixtures, which BIC and ICL judge."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from bigclust.core.method import Model
from bigclust.methods.mixture.known import count_known, name_components
from bigclust.methods.mixture.model import FittedMixture
from bigclust.selection.family import Columns, ModelFamily
from bigclust.selection.sweep import with_n_clusters

_MOST = 100
_SHARED_STEPS = 5


class MixtureFamily(ModelFamily):
    """All candidates start on one summary, and then share a few EM steps over all the rows.

    A component costs far more than a centre, so an open search starts small and doubles while the scores improve.
    """

    first_max_k = 10
    edge_fraction = 0.7

    @classmethod
    def criteria(cls, method: Any) -> tuple[list[str], list[str]]:
        """Euclidean scores would miss the categories."""
        return ["bic", "icl"], ["stability"] + ([] if method.takes_text else ["calinski_harabasz", "silhouette"])

    @cached_property
    def possible_ks(self) -> range:
        return range(len(name_components(count_known(self.engine, self.blocks), None)), _MOST + 1)

    def candidates(self, ks: Sequence[int]) -> Sequence[Model]:
        hasty = with_n_clusters(self.method, ks[-1], max_iter=min(self.method.max_iter, _SHARED_STEPS))
        return hasty.train_each(self.engine, self.blocks, self.seed, ks)

    def measure(self, ks: Sequence[int], models: Sequence[FittedMixture]) -> Columns:
        columns = super().measure(ks, models) if self.criterion == "calinski_harabasz" else {}
        shares, facts = [model.mixture.weights for model in models], [model.facts() for model in models]
        return {
            **columns,
            "n_occupied": [int(np.count_nonzero(some)) for some in shares],
            "largest_share": [float(some.max()) for some in shares],
            **{name: [some[name] for some in facts] for name in ("log_likelihood", "n_parameters", "bic", "icl")},
        }

    def finish(self, k: int, candidate: FittedMixture) -> tuple[Model, Columns]:
        if candidate.converged:
            return candidate, {}
        model = with_n_clusters(self.method, k).train_from(self.engine, self.blocks, self.seed, candidate)
        return model, self.measure([k], [model])
