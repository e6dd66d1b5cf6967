"""The settings that all mixtures share, and the order in which their parts run."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError, check_choice, check_count, check_number
from bigclust.core.method import Method, Model, check_enough_rows
from bigclust.core.random import Seed
from bigclust.methods.mixture.distribution import Distribution
from bigclust.methods.mixture.em import EM, Mixture
from bigclust.methods.mixture.intervals import midpoints
from bigclust.methods.mixture.known import Classes, count_known, name_components
from bigclust.methods.mixture.layout import FAMILIES, Layout
from bigclust.methods.mixture.model import FittedMixture, label_encoded
from bigclust.methods.mixture.normal import blank_normal
from bigclust.methods.mixture.partitions import INITS
from bigclust.methods.mixture.search import Search, summarise
from bigclust.methods.mixture.selection import MixtureFamily
from bigclust.prepare.categories import fit_categories

_TOL, _PLAIN_TOL = 1e-5, 1e-3


@dataclass(eq=False, repr=False)
class EMMethod(Method):
    takes_known: ClassVar[bool] = True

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

    def model_family(self) -> Any:
        return MixtureFamily

    def check(self) -> None:
        check_count("max_iter", self.max_iter)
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

    def train(self, engine: Engine, blocks: Blocks, seed: Seed) -> FittedMixture:
        return self._train(
            engine, blocks, seed, lambda search, _: self._start(search, seed), [self.n_components], alone=True
        )[0]

    def train_each(
        self, engine: Engine, blocks: Blocks, seed: Seed, counts: Sequence[int | None]
    ) -> list[FittedMixture]:
        """One for each number of components. They share their summary and their passes."""
        return self._train(engine, blocks, seed, lambda search, _: self._start(search, seed), counts)

    def train_from(self, engine: Engine, blocks: Blocks, seed: Seed, earlier: Model) -> FittedMixture:
        """Start from the clusters that `earlier` gives these rows, so that each component keeps its number."""
        if not isinstance(earlier, FittedMixture):
            raise InputError("A mixture can start only from an earlier mixture.")
        if self.n_components not in (None, earlier.n_clusters):
            raise InputError(f"The earlier mixture has {earlier.n_clusters} components, not {self.n_components}.")

        def start(search: Search, layout: Layout) -> Mixture:
            if _shape(layout) != _shape(earlier.layout):
                raise InputError("The earlier mixture has other columns, or other distributions for them.")
            labels = label_encoded(earlier.mixture, search.summary._replace(known=None))[0]
            return search.settle(search.from_partition(labels))

        return self._train(engine, blocks, seed, start, [earlier.n_clusters])[0]

    @abstractmethod
    def _layout(self, blocks: Blocks) -> Layout: ...

    def _covariance_type(self, layout: Layout, n_rows: int, n_components: int) -> str:
        return self.covariance_type

    def _start(self, search: Search, seed: Seed) -> Mixture:
        return search.best(self.init_params, None if self.n_init == "auto" else int(self.n_init), seed)

    def _has_start(self) -> bool:
        """Whether the user gave one, which asks for plain EM."""
        return False

    def _train(
        self,
        engine: Engine,
        blocks: Blocks,
        seed: Seed,
        start: Callable[[Search, Layout], Mixture],
        counts: Sequence[int | None],
        alone: bool = False,
    ) -> list[FittedMixture]:
        """`alone` says that the likelihood will not be compared with that of other counts."""
        known = count_known(engine, blocks)
        namings = [name_components(known, count) for count in counts]
        check_enough_rows(blocks, most := max(map(len, namings)))
        layout = self._layout(blocks)
        blocks = layout.encode_all(engine, blocks)
        summary = summarise(engine, blocks, most, known, seed.child("summary"))
        concentration, n_rows = self.weight_concentration_prior or 1, blocks.profile.n_usable
        # k-means starts Gaussians well. Categories have many more optima, and a prior or a few labels act slowly.
        brisk = alone and self.tol is None and not layout.single and not known and concentration >= 1
        tol = (_PLAIN_TOL if brisk or self._has_start() else _TOL) if self.tol is None else self.tol
        exact = self._has_start() or sum(known.values()) >= (1 - 1e-9) * blocks.profile.weight
        blanks = (self._blank(engine, blocks, layout, summary, classes, exact) for classes in namings)
        starts = [start(Search(engine, summary, blank, concentration, n_rows, brisk), layout) for blank in blanks]
        em = EM(engine, blocks, concentration)
        outcomes = em.run(starts, self.max_iter, tol)
        scores = em.scores([outcome.state.mixture for outcome in outcomes])
        return [
            FittedMixture(layout, run.mixture, tuple(score), run.history, converged, concentration < 1)  # type: ignore[arg-type]
            for (run, _, converged), score in zip(outcomes, scores, strict=True)
        ]

    def _blank(
        self, engine: Engine, blocks: Blocks, layout: Layout, summary: Block, classes: Classes, exact: bool
    ) -> Mixture:
        count, parts = len(classes), list[Distribution]()
        if places := [field.place for field in layout.normal]:
            kind = self._covariance_type(layout, blocks.profile.n_usable, count)
            size = len(places) ** (2 if kind in ("full", "tied") else 1)
            engine.plan.require(160 * count * size, f"{count:,} {kind} covariances of {len(places):,} columns")
            sample = summary.x if len(places) == summary.x.shape[1] else summary.x[:, places]
            exact = exact or (not layout.single and _are_few(sample, count))
            parts.append(blank_normal(np.array(places), count, kind, self.reg_covar, sample, exact))
        categories = fit_categories(engine, blocks)
        n_levels = sum(len(column.levels) for column in categories)
        engine.plan.require(160 * count * n_levels, f"{count:,} components over {n_levels:,} categories")
        for field in layout.single:
            family = FAMILIES[field.family]
            if family.discrete:
                seen: Any = dict(zip(categories[field.place].levels, categories[field.place].weights, strict=True))
            else:
                seen = midpoints(*summary.x[:, [field.place, field.place + field.uncertain]].T.astype(np.float64))
            parts.append(family.blank(field, count, seen))
        blank = Mixture(np.full(count, 1 / count), tuple(parts), classes)
        if not blank.mass(summary).any():
            raise InputError("No row has both a value and a weight above zero.")
        return blank


def _are_few(rows: Array, count: int) -> bool:
    """Whether each distinct row can have a component to itself. The first rows mostly tell."""
    return len({row.tobytes() for row in rows[: 4 * count]}) <= count and len(np.unique(rows, axis=0)) <= count


def _shape(layout: Layout) -> list[tuple[Any, ...]]:
    return [(field.name, field.family, field.place, field.uncertain) for field in layout.fields]
