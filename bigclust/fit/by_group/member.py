"""Fits the preparation and the model of one group, on whichever engine it is given."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import BudgetError, RunError
from bigclust.core.method import Method, Model
from bigclust.core.random import Seed
from bigclust.core.rows import whole
from bigclust.core.schema import InputSchema
from bigclust.core.source import spelled_as_in
from bigclust.engine.dask_ml_steps import fit_step
from bigclust.engine.in_task import TooLargeForTaskError
from bigclust.fit.geography import is_geographic
from bigclust.fit.training import ready_to_train, reserve_for
from bigclust.groups.model import Member
from bigclust.prepare.categories import fit_categories
from bigclust.prepare.fitting import Prepared, fit_steps, without_columns
from bigclust.prepare.preparation import Preparation
from bigclust.prepare.recipe import Needs, Recipe
from bigclust.selection.search import choose_k
from bigclust.selection.sweep import Sweep, size_setting

FATAL_ERRORS = BudgetError, RunError, OSError, MemoryError, TooLargeForTaskError
"""These are passed on. Any other error in a group's fit only leaves that group without a model."""

_ROWS_TO_CHOOSE_K = 4  # With fewer, `auto` has no candidate.


class MemberTrainer(NamedTuple):
    """The settings that all groups share. They share the seed too, so a group's name has no effect on its result."""

    method: Method
    recipe: Recipe
    needs: Needs
    sweep: Sweep | None
    seed: Seed
    read: Preparation
    """The columns that are read for all groups, with no steps."""
    scaled: Array

    @property
    def n_wanted(self) -> int:
        """The number of clusters that the settings fix, or 0."""
        k = getattr(self.method, size_setting(self.method), None)
        return int(k) if isinstance(k, int | np.integer) and not self.sweep else 0

    @property
    def min_rows(self) -> int:
        if self.sweep:
            return next(k for k in self.sweep.ks if k > 1) + 1 if self.sweep.ks else _ROWS_TO_CHOOSE_K
        return self.n_wanted or 2

    def too_small(self, n_usable: int) -> str:
        return f"It needs {self.min_rows:,} rows with a value and a weight above zero, and has {n_usable:,}."

    def train(self, engine: Engine, raw: Blocks) -> Member:
        """Fit cached blocks of one group's rows."""
        n_rows, sweep = raw.profile.n_usable, self.sweep
        if sweep and sweep.ks:
            sweep = replace(sweep, ks=tuple(k for k in sweep.ks if k < n_rows))
        reserve_for(engine, self.method, sweep, raw.n_rows)
        prepared, numbers = self._prepare(engine, raw)
        method, prepared, blocks = ready_to_train(engine, self.method, prepared)
        model = choose_k(engine, blocks, method, sweep, self.seed)[0] if sweep else self._model(engine, method, blocks)
        text = [self.read.selection.text.index(name) for name in prepared.preparation.selection.text]
        return Member(replace(prepared.preparation, treatments={}, left_out={}), model, numbers, text)

    def _prepare(self, engine: Engine, raw: Blocks) -> tuple[Prepared, Array]:
        """Fit the steps without the group's constant and empty columns. Also return the other columns' positions."""
        selection, profile, categories = self.read.selection, raw.profile, tuple(fit_categories(engine, raw))
        is_useless = np.where(self.scaled, profile.high <= profile.low, profile.seen == 0)
        useless = {name for name, span in selection.spans if is_useless[span].all()}
        useless |= {name for name, own in zip(selection.text, categories, strict=True) if len(own.levels) < 2}
        useless -= self.needs.declared.names
        weights = self.recipe.column_weights or {}
        weights = dict(zip(spelled_as_in(self.read.treatments, map(str, weights)), weights.values(), strict=True))
        leaves_none = all(name in useless or weights.get(name) == 0 for name in selection.numbers + selection.text)
        if leaves_none or self.read.curves or is_geographic(self.method):
            useless = set()
        read = Prepared(replace(self.read, categories=categories, schema=InputSchema({})), raw, profile)
        numbers = np.flatnonzero(np.repeat([name not in useless for name in selection.numbers], selection.widths))
        recipe = replace(self.recipe, column_weights={name: w for name, w in weights.items() if name not in useless})
        read = without_columns(read, dict.fromkeys(useless, "is constant or empty"))
        return fit_steps(engine, read, self.scaled[numbers], recipe, self.needs, fit_step), numbers

    def _model(self, engine: Engine, method: Method, blocks: Blocks) -> Model:
        trainer, n_rows = method.batch_trainer(), blocks.starts[-1]
        if not (trainer and len(blocks.parts) == 1 and trainer.suits(n_rows, blocks.width)):
            return method.train(engine, blocks, self.seed)
        rows = whole(engine, blocks)
        return trainer.train(rows.with_x(rows.x[:]), np.array([0, n_rows]), np.ones(1, bool), self.seed).model(0)


def reason_of(error: Exception) -> str:
    """Return an error as a sentence for a group's note."""
    text = str(error) if type(error).__module__.startswith("bigclust") else f"{type(error).__name__}: {error}"
    return text if text.endswith((".", "?")) else f"{text}."
