"""The Gaussian mixture method, whose initial parameters the user may give."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

import numpy as np

from bigclust.core.block import Array
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError, check_choice
from bigclust.core.points import Points
from bigclust.core.random import Seed
from bigclust.core.rules import NoRuleError
from bigclust.methods.mixture.distributions.gaussian import COVARIANCE_TYPES, NOT_DIAGONAL, Gaussian
from bigclust.methods.mixture.em import MixtureParameters
from bigclust.methods.mixture.initialisation import MixtureInitialiser
from bigclust.methods.mixture.method import EMMethod, EMParameters
from bigclust.methods.mixture.model import FittedMixture

_STARTS = "weights_init", "means_init", "precisions_init"


@dataclass(eq=False, repr=False)
class GaussianParameters(EMParameters):
    """The parameters of `bigclust.GaussianMixture`, which describes them."""

    _: KW_ONLY
    weights_init: Any = None
    means_init: Any = None
    precisions_init: Any = None


class GaussianMethod(GaussianParameters, EMMethod):
    name: ClassVar[str] = "gaussian"
    one_hot_warning: ClassVar[str] = "A Gaussian fits categories badly. --method mixture treats them as categories."
    resumed: FittedMixture | None = None
    """The fit that `train` continues, for the estimator's `warm_start`."""

    def check_has_rule(self) -> None:
        if self.covariance_type in ("full", "tied"):
            raise NoRuleError(NOT_DIAGONAL.format(self.covariance_type))

    def train(self, engine: Engine, blocks: Blocks, seed: Seed) -> FittedMixture:
        if self.resumed is None:
            return super().train(engine, blocks, seed)
        if self.resumed.gaussian and (earlier := self.resumed.gaussian.covariance_type) != self.covariance_type:
            raise InputError(f"A warm start cannot change covariance_type from {earlier!r}.")
        return self.resume(engine, blocks, self.resumed)

    def check(self) -> None:
        super().check()
        check_choice("covariance_type", self.covariance_type, COVARIANCE_TYPES)
        given = {name: self._given(name) for name in _STARTS if getattr(self, name) is not None}
        if (weights := given.get("weights_init")) is not None and (weights.min() < 0 or abs(weights.sum() - 1) > 1e-6):
            raise InputError(f"weights_init must be at least 0 and add up to 1, not {weights.tolist()}.")
        if (precisions := given.get("precisions_init")) is not None and not self._is_positive_definite(precisions):
            raise InputError("precisions_init must be positive, and any matrices symmetric and positive definite.")

    def _has_given_start(self) -> bool:
        return self.means_init is not None

    def _initialise(self, initialiser: MixtureInitialiser, seed: Seed) -> list[MixtureParameters]:
        """Estimate what is not given from the rows nearest to the given means, or else by the usual restarts."""
        [gaussian] = initialiser.template.distributions
        assert isinstance(gaussian, Gaussian)
        weights, means, precisions = self._checked_starts(gaussian)
        if means is None:
            starts = super()._initialise(initialiser, seed)
        elif weights is None or precisions is None:
            coreset = initialiser.coreset
            start = initialiser.from_partition(Points(means.astype(coreset.x.dtype)).nearest(coreset)[0])
            starts = [replace(start, weights=np.maximum(start.weights, 1e-9))]
        else:
            starts = [initialiser.template]
        return [self.with_given(start) for start in starts]

    def with_given(self, mixture: MixtureParameters) -> MixtureParameters:
        """Return the mixture with those of the initial parameters that were given."""
        [gaussian] = mixture.distributions
        assert isinstance(gaussian, Gaussian)
        weights, means, precisions = self._checked_starts(gaussian)
        if means is not None:
            gaussian = replace(gaussian, means=means)
        if precisions is not None:
            shape = gaussian.covariances.shape
            inverse = np.linalg.inv(precisions) if len(shape) == 3 else 1 / precisions.reshape(shape[0], -1)
            gaussian = replace(gaussian, covariances=np.broadcast_to(inverse, shape).copy())
        return replace(mixture, weights=mixture.weights if weights is None else weights, distributions=(gaussian,))

    def _checked_starts(self, gaussian: Gaussian) -> list[Array | None]:
        """Return the given weights, means and precisions, which must suit the shape of `gaussian`."""
        k, width = gaussian.means.shape
        precision_shapes = {"full": (k, width, width), "tied": (width, width), "diag": (k, width), "spherical": (k,)}
        shapes = (k,), (k, width), precision_shapes[self.covariance_type]
        return [
            None if getattr(self, name) is None else self._given(name, shape)
            for name, shape in zip(_STARTS, shapes, strict=True)
        ]

    def _given(self, name: str, shape: tuple[int, ...] | None = None) -> Array:
        """Return one of the initial parameters as a checked array."""
        try:
            values = np.array(getattr(self, name), np.float64, order="C")
        except (TypeError, ValueError):
            raise InputError(f"{name} must be an array of numbers, not {getattr(self, name)!r}.") from None
        if not values.size or not np.isfinite(values).all():
            raise InputError(f"{name} is empty, or holds NaN or infinity.")
        if shape is not None and values.shape != shape:
            raise InputError(f"{name} has shape {values.shape}, but these components and columns need {shape}.")
        return values

    def _is_positive_definite(self, precisions: Array) -> bool:
        if self.covariance_type in ("diag", "spherical"):
            return bool(precisions.min() > 0)
        try:
            root = np.linalg.cholesky(precisions)
        except np.linalg.LinAlgError:
            return False
        return bool(np.abs(root @ root.mT - precisions).max() <= 1e-5 * precisions.max())
