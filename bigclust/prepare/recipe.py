"""What is asked of a preparation: the user's settings, and the needs of the clustering method."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from bigclust.core.blocks import Blocks
from bigclust.core.errors import InputError, SettingError, check_choice, check_count, check_flag
from bigclust.core.method import Declared
from bigclust.prepare.choice import Chooser
from bigclust.prepare.column_weights import check_column_weights
from bigclust.prepare.curves import CurveSettings
from bigclust.prepare.scaling import SCALES


@dataclass(eq=False, repr=False)
class Recipe:
    """The preparation settings. They are the parameters of `bigclust.Prepare`, and a pipeline's `prepare` keys."""

    scale: str = "auto"
    pca: float | None = None
    whiten: bool = False
    normalize: bool = False
    steps: Sequence[Any] = ()
    column_weights: Mapping[Any, float] | None = None
    curves: Any = None


def check_recipe(recipe: Recipe) -> None:
    """Raise for settings that are invalid or that contradict each other, before any data is read."""
    check_choice("scale", recipe.scale, SCALES)
    check_flag("whiten", recipe.whiten)
    check_flag("normalize", recipe.normalize)
    if recipe.pca is not None and not (isinstance(recipe.pca, float) and 0 < recipe.pca < 1):
        check_count("pca (or else a fraction between 0 and 1)", recipe.pca)
    check_column_weights(recipe.column_weights)
    if recipe.curves is not None:
        CurveSettings.of(recipe.curves)
        if recipe.column_weights or recipe.scale not in ("auto", "none"):
            raise SettingError("curves", "Scaling or weighting single points would distort curves. See z_normalize.")
    if recipe.column_weights and recipe.whiten and recipe.pca is None and not recipe.steps:
        raise SettingError("column_weights", "column_weights would have no effect, since whiten undoes them.")
    names = [step.get("name") if isinstance(step, Mapping) else step for step in recipe.steps]
    if recipe.column_weights and names and str(names[0]).endswith("Scaler"):
        raise SettingError("column_weights", f"column_weights would have no effect, since {names[0]} undoes them.")


class Needs(NamedTuple):
    """What a clustering method requires of the preparation."""

    chooser: Chooser = "judge"
    keeps_units: bool = False
    takes_text: bool = False
    declared: Declared = Declared()
    refuses_sparse: str = ""
    """The name of the method if it does not accept sparse input, and otherwise empty."""
    ignores_scale: str = ""
    """What makes the result independent of the columns' scales, such as a metric, if anything does."""

    def check_takes_curves(self) -> None:
        """Raise if the method's metric makes no sense for the coefficients of curves."""
        if self.declared.correlates:
            raise SettingError(
                "curves",
                "The correlation of two curves' coefficients says nothing about their shapes. Leave the metric out and "
                "set curves.z_normalize, under which the nearest curves are the most correlated.",
            )

    def check_takes_weights(self, *, is_projected: bool) -> None:
        """Raise if column weights could have no effect. They always have one on a projection of all the columns."""
        if self.ignores_scale and (self.takes_text or not is_projected):
            raise SettingError(
                "column_weights",
                f"column_weights would have no effect, since {self.ignores_scale} ignores the scale of each column.",
            )

    def check_suits(self, blocks: Blocks) -> None:
        """Raise if the blocks are sparse and the method needs dense ones."""
        if blocks.sparse and self.refuses_sparse:
            raise InputError(f"The {self.refuses_sparse} method does not take sparse input.")
