"""The settings of a Gaussian mixture, which may include its start."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

import numpy as np

from bigclust.core.block import Array
from bigclust.core.blocks import Blocks
from bigclust.core.errors import InputError, check_choice
from bigclust.core.points import Points
from bigclust.core.random import Seed
from bigclust.methods.mixture.em import Mixture
from bigclust.methods.mixture.layout import Layout
from bigclust.methods.mixture.method import EMMethod
from bigclust.methods.mixture.normal import COVARIANCE_TYPES, Normal
from bigclust.methods.mixture.search import Search

_STARTS = "weights_init", "means_init", "precisions_init"


@dataclass(eq=False, repr=False)
class GaussianMethod(EMMethod):
    name: ClassVar[str] = "gaussian"
    one_hot_warning: ClassVar[str] = "A Gaussian fits categories badly. --method mixture treats them as categories."

    _: KW_ONLY
    weights_init: Any = None
    means_init: Any = None
    precisions_init: Any = None

    def check(self) -> None:
        super().check()
        check_choice("covariance_type", self.covariance_type, COVARIANCE_TYPES)
        given = {name: self._given(name) for name in _STARTS if getattr(self, name) is not None}
        if (weights := given.get("weights_init")) is not None and (weights.min() < 0 or abs(weights.sum() - 1) > 1e-6):
            raise InputError(f"weights_init must be at least 0 and add up to 1, not {weights.tolist()}.")
        if (precisions := given.get("precisions_init")) is not None and not self._is_positive(precisions):
            raise InputError("precisions_init must be positive, and any matrices symmetric and positive definite.")

    def _layout(self, blocks: Blocks) -> Layout:
        return Layout.of(blocks, {}, ())

    def _has_start(self) -> bool:
        return self.means_init is not None

    def _start(self, search: Search, seed: Seed) -> Mixture:
        """Whatever is not given comes from the rows nearest to the given means, or else from the usual search."""
        [normal] = search.blank.parts
        assert isinstance(normal, Normal)
        count, width = normal.means.shape
        spread = {"full": (count, width, width), "tied": (width, width), "diag": (count, width), "spherical": (count,)}
        shapes = (count,), (count, width), spread[self.covariance_type]
        weights, means, precisions = (
            None if getattr(self, name) is None else self._given(name, shape)
            for name, shape in zip(_STARTS, shapes, strict=True)
        )
        if means is None:
            start = super()._start(search, seed)
        elif weights is None or precisions is None:
            start = search.from_partition(Points(means.astype(search.summary.x.dtype)).nearest(search.summary)[0])
            start = replace(start, weights=np.maximum(start.weights, 1e-9))
        else:
            start = search.blank
        changes: dict[str, Any] = {} if means is None else {"means": means}
        if precisions is not None:
            inverse = np.linalg.inv(precisions) if normal.covariances.ndim == 3 else 1 / precisions.reshape(count, -1)
            changes["covariances"] = np.broadcast_to(inverse, normal.covariances.shape).copy()
        parts = (replace(start.parts[0], **changes),)  # type: ignore[type-var]
        return replace(start, weights=start.weights if weights is None else weights, parts=parts)

    def _given(self, name: str, shape: tuple[int, ...] | None = None) -> Array:
        try:
            values = np.array(getattr(self, name), np.float64, order="C")
        except (TypeError, ValueError):
            raise InputError(f"{name} must be an array of numbers, not {getattr(self, name)!r}.") from None
        if not values.size or not np.isfinite(values).all():
            raise InputError(f"{name} is empty, or holds NaN or infinity.")
        if shape is not None and values.shape != shape:
            raise InputError(f"{name} has shape {values.shape}, but these components and columns need {shape}.")
        return values

    def _is_positive(self, precisions: Array) -> bool:
        if self.covariance_type in ("diag", "spherical"):
            return bool(precisions.min() > 0)
        try:
            root = np.linalg.cholesky(precisions)
        except np.linalg.LinAlgError:
            return False
        return bool(np.abs(root @ root.mT - precisions).max() <= 1e-5 * precisions.max())
