"""A fitted mixture: labels, probabilities, likelihoods and imputation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bigclust.core.block import Array, Block
from bigclust.core.cluster_ids import ClusterIds
from bigclust.core.method import CircularColumn, Model
from bigclust.core.rules import MostProbable, NoRuleError, own_method
from bigclust.core.stored import stored
from bigclust.methods.mixture.distributions.base import ComponentDistribution, MixtureColumn
from bigclust.methods.mixture.distributions.discrete import Discrete
from bigclust.methods.mixture.distributions.gaussian import Gaussian
from bigclust.methods.mixture.distributions.plackett_luce import PlackettLuce
from bigclust.methods.mixture.distributions.von_mises import TimeOfDay, VonMises
from bigclust.methods.mixture.em import Likelihood, MixtureParameters, Posterior
from bigclust.methods.mixture.schema import FAMILIES, MixtureSchema


@stored("mixture", schema="layout", training_likelihood="figures", has_sparse_prior="may_empty")
@dataclass(frozen=True)
class FittedMixture(Model):
    schema: MixtureSchema
    mixture: MixtureParameters
    training_likelihood: tuple[float, ...]
    """The fields of the `Likelihood` of all the training rows."""
    history: tuple[float, ...]
    """The mean log-likelihood before each step over all rows."""
    converged: bool
    has_sparse_prior: bool
    """Whether the prior on the weights was meant to empty components."""

    is_scale_invariant = True

    @property
    def n_clusters(self) -> int:
        return len(self.mixture.weights)

    @property
    def gaussian(self) -> Gaussian | None:
        """The joint distribution of the Gaussian columns with exact values, if there are any."""
        return self.mixture.distributions[0] if self.schema.gaussian else None  # type: ignore[return-value]

    def column_distributions(self) -> list[tuple[MixtureColumn, ComponentDistribution]]:
        """Return each column with its distribution. The exact Gaussian columns come first, and share one."""
        shared, distributions = self.schema.gaussian, self.mixture.distributions
        each = [distributions[0]] * len(shared) + list(distributions[bool(shared) :])
        return list(zip(shared + self.schema.univariate, each, strict=True))

    def cluster_weights(self) -> Array:
        return self.mixture.weights

    def circular_columns(self) -> dict[int, CircularColumn]:
        return {
            column.source: CircularColumn(each.period, isinstance(each, TimeOfDay), each.means)
            for column, each in self.column_distributions()
            if isinstance(each, VonMises) and not column.is_text
        }

    def label(self, block: Block) -> dict[str, Array]:
        """A row with a known class, if the block has them, gets a component of that class."""
        clusters, probabilities = self.mixture.predict(self.schema.encode(block))
        return {"cluster": clusters, "probability": probabilities.astype(block.x.dtype, copy=False)}

    def labelling_rule(self) -> MostProbable:
        for column in self.schema.columns:
            if column.uncertain or (column.is_text and not FAMILIES[column.family].is_discrete):
                raise NoRuleError(f"the sets, intervals or numbers of {column.name!r} are parsed from text")
        first_columns = self.schema.gaussian[:1] + self.schema.univariate
        terms = [
            own_method(each, "term", f"the {column.family} distribution of {column.name!r} has no SQL form")(column)
            for column, each in zip(first_columns, self.mixture.distributions, strict=True)
        ]
        return MostProbable(self.mixture.weights, np.arange(self.n_clusters), terms)

    def responsibilities(self, block: Block) -> Array:
        return self._for_each_row(block, lambda posterior: posterior.responsibilities.T)

    def log_densities(self, block: Block) -> Array:
        return self._for_each_row(block, lambda posterior: posterior.log_densities)

    def likelihood(self, block: Block) -> Likelihood:
        return self.mixture.likelihood(self.schema.encode(block))

    def imputed_dtype(self) -> np.dtype[Any]:
        text = {one.name for one, each in self.column_distributions() if isinstance(each, Discrete) and one.is_text}
        text |= {one.name for one, each in self.column_distributions() if isinstance(each, PlackettLuce)}
        return np.dtype([(str(one.name), object if one.name in text else np.float64) for one in self.schema.columns])

    def impute(self, block: Block, raw: Block) -> Array:
        """Cells that are neither missing nor uncertain are copied from `raw`, even if their category is unknown."""
        records, estimates = np.empty(raw.n_rows, self.imputed_dtype()), self._for_each_row(block, self._estimates)
        each_estimate = iter(estimates.T)
        for column, distribution in self.column_distributions():
            if isinstance(distribution, PlackettLuce):
                items = np.array(distribution.items, object)
                places = [items[next(each_estimate).astype(np.intp)] for _ in items]
                records[str(column.name)] = list(map(" > ".join, zip(*places, strict=True)))
                continue
            values = next(each_estimate)
            if isinstance(distribution, Discrete):
                codes = np.nan_to_num(values, nan=-1).astype(np.intp)
                values = np.array([*distribution.levels, None if column.is_text else np.nan], object)[codes]
                if column.is_text:
                    given = raw.text[column.source]
                    values = np.where(codes >= 0, values, np.array([*given.levels, None], object)[given.codes])
            if not (column.is_text or column.uncertain):
                values = np.where(np.isnan(raw.x[:, column.source]), values, raw.x[:, column.source])
            records[str(column.name)] = values
        return records

    def facts(self) -> dict[str, Any]:
        likelihood, n_parameters = Likelihood(*self.training_likelihood), self.mixture.n_parameters
        facts = {
            "log_likelihood": likelihood.log_likelihood,
            "n_parameters": n_parameters,
            **likelihood.criteria(n_parameters),
            "n_iter": len(self.history),
            "converged": self.converged,
            "convergence": {"the mean log-likelihood": list(self.history)},
        }
        if self.gaussian:
            facts["covariance_type"] = self.gaussian.covariance_type
        if self.schema.univariate:
            facts["distributions"] = {str(column.name): column.family for column in self.schema.columns}
        return facts | self.facts_by_id(ClusterIds(np.arange(self.n_clusters), self.n_clusters))

    def facts_by_id(self, ids: ClusterIds) -> dict[str, Any]:
        facts: dict[str, Any] = {"proportions": ids.table(self.mixture.weights, 0).tolist()}
        if self.mixture.has_class.any():
            facts["classes"] = classes = ids.table(np.array(self.mixture.classes, object), None).tolist()
            facts["known_classes"] = ", ".join(
                f"{k} is {classes[k]}" for k in ids.of(self.mixture.has_class.nonzero()[0])
            )
        return facts

    def cautions(self) -> list[str]:
        used = np.count_nonzero(self.mixture.weights)
        if used == self.n_clusters or self.has_sparse_prior:
            return []
        return [f"The rows have only {used} distinct groups, so {self.n_clusters - used} of the components are empty."]

    def _estimates(self, posterior: Posterior) -> Array:
        pairs = zip(self.mixture.distributions, posterior.cells, strict=True)
        return np.concatenate([each.impute(cells, posterior.responsibilities) for each, cells in pairs]).T

    def _for_each_row(self, block: Block, function: Callable[[Posterior], Array]) -> Array:
        posteriors = self.mixture.e_step(self.schema.encode(block))
        return np.concatenate([function(posterior)[: posterior.strip.n_rows] for posterior in posteriors])
