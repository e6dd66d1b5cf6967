"""The settings that all mixtures share, and the fit: draw a coreset, initialise on it, then run EM on all rows."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import chain, islice
from typing import Any, ClassVar

import numpy as np

from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks, check_ranges
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError, check_choice, check_count, check_number
from bigclust.core.method import Method, Model, check_enough_rows
from bigclust.core.random import Seed
from bigclust.methods.mixture.distributions.base import ComponentDistribution
from bigclust.methods.mixture.distributions.censored import midpoints
from bigclust.methods.mixture.distributions.gaussian import initial_gaussian
from bigclust.methods.mixture.em import EM, Likelihood, MixtureParameters
from bigclust.methods.mixture.initialisation import MixtureInitialiser, draw_coreset
from bigclust.methods.mixture.model import FittedMixture
from bigclust.methods.mixture.partitions import INITS
from bigclust.methods.mixture.schema import FAMILIES, MixtureSchema
from bigclust.methods.mixture.selection import MixtureFamily
from bigclust.methods.mixture.semi_supervised import KnownClasses, assign_classes, count_known
from bigclust.prepare.categories import fit_categories

_FAST_TOL = 1e-3  # scikit-learn's default.
_THOROUGH_TOL = 1e-5  # Simply chosen.
_BYTES_PER_PARAMETER = 160  # An allowance for twenty float64 copies, in statistics, factors and restarts.


@dataclass(eq=False, repr=False)
class EMParameters:
    """The parameters that all mixtures share. `bigclust.GaussianMixture` describes them."""

    n_components: int | None = None
    _: KW_ONLY
    covariance_type: str = "full"
    tol: float | None = None
    reg_covar: float | None = None
    max_iter: int = 100
    n_init: int | str = "auto"
    init_params: str = "kmeans"
    weight_concentration_prior: float | None = None
    random_state: Any = None


class EMMethod(EMParameters, Method):
    takes_known: ClassVar[bool] = True
    may_have_rule: ClassVar[bool] = True
    warm_start_parameters = (
        "covariance_type",
        "tol",
        "reg_covar",
        "max_iter",
        "weight_concentration_prior",
        "random_state",
    )

    def model_family(self) -> Any:
        return MixtureFamily

    def check(self) -> None:
        check_count("max_iter", self.max_iter, 0)
        check_choice("init_params", self.init_params, INITS)
        if self.n_components is not None:
            check_count("n_components", self.n_components)
        if self.n_init != "auto":
            check_count("n_init", self.n_init)
        for name in "tol", "reg_covar", "weight_concentration_prior":
            if (value := getattr(self, name)) is not None:
                check_number(name, value, strictly=name == "weight_concentration_prior")

    def keeps_units(self) -> bool:
        return True

    def is_scale_invariant(self) -> bool:
        return self.takes_text or self.covariance_type != "spherical"

    def train(self, engine: Engine, blocks: Blocks, seed: Seed) -> FittedMixture:
        return self.train_each(engine, blocks, seed, [self.n_components], may_be_fast=True)[0]

    def train_from(self, engine: Engine, blocks: Blocks, seed: Seed, earlier: Model) -> FittedMixture:
        """Start from the clusters that `earlier` gives these rows, so that each component keeps its number."""
        if not isinstance(earlier, FittedMixture):
            raise InputError("A mixture can start only from an earlier mixture.")
        self._check_continues(blocks, earlier)
        return self.train_each(engine, blocks, seed, [earlier.n_clusters], earlier=earlier.mixture)[0]

    def resume(self, engine: Engine, blocks: Blocks, earlier: FittedMixture) -> FittedMixture:
        """Take further EM steps from exactly where `earlier` stopped."""
        self._check_continues(blocks, earlier)
        profile, concentration = blocks.profile, self.weight_concentration_prior or 1
        em = EM(engine, earlier.schema.encode_all(engine, blocks), concentration, profile.weight / profile.n_usable)
        before, tol = earlier.history[-1:], _FAST_TOL if self.tol is None else self.tol
        [(state, _, converged)] = em.run([earlier.mixture], self.max_iter, tol, before)
        [likelihood], history = em.likelihoods([state.mixture]), state.history[len(before) :]
        return FittedMixture(earlier.schema, state.mixture, tuple(likelihood), history, converged, concentration < 1)

    def _check_continues(self, blocks: Blocks, earlier: FittedMixture) -> None:
        if self.n_components not in (None, earlier.n_clusters):
            raise InputError(f"The earlier mixture has {earlier.n_clusters} components, not {self.n_components}.")
        if _signature(self._schema(blocks)) != _signature(earlier.schema):
            raise InputError("The earlier mixture has other columns, or other distributions for them.")

    def train_each(
        self,
        engine: Engine,
        blocks: Blocks,
        seed: Seed,
        ks: Sequence[int | None],
        earlier: MixtureParameters | None = None,
        may_be_fast: bool = False,
    ) -> list[FittedMixture]:
        """Fit a mixture for each number of components in `ks`. They share one coreset and every pass over the rows.

        `may_be_fast` allows fast initialisation, which is too rough where the likelihoods will be compared.
        """
        known = count_known(engine, blocks)
        assignments = [assign_classes(known, k) for k in ks]
        check_enough_rows(blocks, max_k := max(map(len, assignments)))
        check_ranges(blocks.profile, blocks.names)
        schema = self._schema(blocks)
        blocks = schema.encode_all(engine, blocks)
        coreset = draw_coreset(engine, blocks, max_k, known, seed.child("summary"))
        concentration = self.weight_concentration_prior or 1
        # k-means starts Gaussians well. Categories have many more optima, and a prior or a few labels act slowly.
        fast = may_be_fast and not schema.univariate and not known and concentration >= 1
        tol = (_FAST_TOL if fast or self._has_given_start() else _THOROUGH_TOL) if self.tol is None else self.tol
        low_floor = self._has_given_start() or sum(known.values()) >= (1 - 1e-9) * blocks.profile.weight
        initialisers, starts = [], []
        for classes in assignments:
            template = self._template(engine, blocks, schema, coreset, classes, low_floor)
            initialiser = MixtureInitialiser(engine, coreset, template, concentration, blocks.profile.n_usable, fast)
            initialisers.append(initialiser)
            starts.append([initialiser.from_earlier(earlier)] if earlier else self._initialise(initialiser, seed))
        em = EM(engine, blocks, concentration, blocks.profile.weight / blocks.profile.n_usable)
        outcomes = em.run(list(chain(*starts)), self.max_iter, tol)
        likelihoods = em.likelihoods([outcome.state.mixture for outcome in outcomes])
        models = (
            FittedMixture(schema, state.mixture, tuple(likelihood), state.history, converged, concentration < 1)
            for (state, _, converged), likelihood in zip(outcomes, likelihoods, strict=True)
        )
        return [_best(list(islice(models, len(own))), by) for own, by in zip(starts, initialisers, strict=True)]

    def _schema(self, blocks: Blocks) -> MixtureSchema:
        return MixtureSchema.of(blocks, {}, ())

    def _covariance_type(self, schema: MixtureSchema, n_rows: int, n_components: int) -> str:
        return self.covariance_type

    def _initialise(self, initialiser: MixtureInitialiser, seed: Seed) -> list[MixtureParameters]:
        """Return the starts from which EM runs on all the rows."""
        return initialiser.finalists(self.init_params, None if self.n_init == "auto" else int(self.n_init), seed)

    def _has_given_start(self) -> bool:
        """Return whether the user gave the initial parameters, which asks for plain EM."""
        return False

    def _template(
        self,
        engine: Engine,
        blocks: Blocks,
        schema: MixtureSchema,
        coreset: Block,
        classes: KnownClasses,
        low_floor: bool,
    ) -> MixtureParameters:
        """Return a mixture with identical components, which fixes the shapes, the levels and the variance floors."""
        k, distributions = len(classes), list[ComponentDistribution]()
        if positions := [column.position for column in schema.gaussian]:
            kind = self._covariance_type(schema, blocks.profile.n_usable, k)
            size = k * len(positions) ** (2 if kind in ("full", "tied") else 1)
            engine.reserve(_BYTES_PER_PARAMETER * size, f"{k:,} {kind} covariances of {len(positions):,} columns")
            sample = coreset.x.take(positions, axis=1)
            low_floor = low_floor or (not schema.univariate and _has_at_most_k_distinct(sample, k))
            distributions.append(initial_gaussian(np.array(positions), k, kind, self.reg_covar, sample, low_floor))
        categories = fit_categories(engine, blocks)
        n_levels = sum(len(column.levels) for column in categories)
        engine.reserve(_BYTES_PER_PARAMETER * k * n_levels, f"{k:,} components over {n_levels:,} categories")
        for column in schema.univariate:
            family, position = FAMILIES[column.family], column.position
            if family.is_discrete:
                observed: Any = dict(zip(categories[position].levels, categories[position].weights, strict=True))
            else:
                observed = midpoints(*coreset.x[:, [position, position + column.uncertain]].T.astype(np.float64))
            distributions.append(family.initial(column, k, observed))
        template = MixtureParameters(np.full(k, 1 / k), tuple(distributions), classes)
        if not template.row_weights(coreset).any():
            raise InputError("No row has both a value and a weight above zero.")
        return template


def _best(models: Sequence[FittedMixture], initialiser: MixtureInitialiser) -> FittedMixture:
    """Return the likeliest model. A prior that empties components also counts, as it did in the initialisation."""
    if len(models) > 1 and models[0].has_sparse_prior:
        return max(models, key=lambda model: initialiser.log_evidence(model.mixture))
    return max(models, key=lambda model: Likelihood(*model.training_likelihood).log_likelihood)


def _has_at_most_k_distinct(rows: Array, k: int) -> bool:
    # The first rows usually settle it, which saves sorting them all.
    return len({row.tobytes() for row in rows[: 4 * k]}) <= k and len(np.unique(rows, axis=0)) <= k


def _signature(schema: MixtureSchema) -> list[tuple[Any, ...]]:
    return [(column.name, column.family, column.position, column.uncertain) for column in schema.columns]
