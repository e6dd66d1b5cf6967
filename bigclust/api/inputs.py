"""What the estimators and `Prepare` make of their inputs, and tell users about them."""

import os
import warnings
from typing import Any

import numpy as np

from bigclust.core.errors import InputError
from bigclust.core.source import Source
from bigclust.fit.dataset import Dataset
from bigclust.fit.fitted import Fitted
from bigclust.io.locations import Location
from bigclust.prepare.preparation import Preparation

_ADVICE = "For a model that prepares raw rows itself, fit it on bigclust.read(X, prepare=...)."


def warn_of_reading(source: Source, preparation: Preparation) -> None:
    """Pass on what the command line would print about how the input was read."""
    for note in *source.all_notes(), *preparation.notes, *preparation.warnings:
        warnings.warn(note, stacklevel=4)


def warn_of_doubtful_input(fitted: Fitted, dataset: Dataset, *, is_raw: bool, is_loaded: bool) -> None:
    """Warn if raw rows may be taken for prepared ones, or the reverse. `is_raw` says that they are taken as raw."""
    source, own = dataset.source, fitted.preparation
    if is_raw:
        if not is_loaded and own.has_names and own.is_in(source):
            message = "X is taken to be raw, and is prepared first, since it is not what Prepare.transform returned."
            warnings.warn(f"{message} {_ADVICE}", stacklevel=6)
    elif own.selection.names is None and source.has_names:
        message = "X has feature names, but the model was fitted on an array, so the columns are taken by position"
        warnings.warn(f"{message}. If that array was scaled or encoded, X must be too. {_ADVICE}", stacklevel=6)
    elif fitted.origin and is_loaded and not (dataset.is_prepared or source.has_names):
        warnings.warn(
            f"This model takes an array to be prepared already, as it was in training. {_ADVICE}", stacklevel=6
        )


def warn_of_lost_preparation(fitted: Fitted, *, had_prepared_rows: bool) -> None:
    """Warn if a model that was fitted on prepared rows will not prepare raw ones."""
    if fitted.origin and not fitted.origin.preparation.has_names:
        warnings.warn(f"The saved model will not apply Prepare to a raw array. {_ADVICE}", stacklevel=3)
    elif had_prepared_rows and not fitted.origin:
        message = "The saved model will not apply Prepare, since it was fitted on a part or a copy of the result."
        warnings.warn(f"{message} {_ADVICE}", stacklevel=3)


def describe_input(estimator: Any, preparation: Preparation) -> None:
    selection = preparation.selection
    estimator.n_features_in_ = selection.width + len(selection.text)
    vars(estimator).pop("feature_names_in_", None)
    if preparation.has_names:
        estimator.feature_names_in_ = np.array([*(selection.names or ()), *selection.text], object)


def fitted_of(model: Any) -> Fitted:
    """Return the model of a fitted estimator, or the one that is saved at a path."""
    if isinstance(model, str | os.PathLike):
        return Fitted.load(Location.of(model))
    if not hasattr(model, "_fitted"):
        raise InputError(f"Give a path, or an estimator of bigclust that has been fitted, not {model!r}.")
    return model._fitted
