"""What the estimators and `Prepare` tell users about the input that they were fitted on."""

import warnings
from typing import Any

import numpy as np

from bigclust.core.source import Source
from bigclust.prepare.preparation import Preparation


def warn_of_reading(source: Source, preparation: Preparation) -> None:
    """Pass on what the command line would print about how the input was read."""
    for note in *source.all_notes(), *preparation.notes, *preparation.warnings:
        warnings.warn(note, stacklevel=4)


def describe_input(estimator: Any, preparation: Preparation) -> None:
    selection = preparation.selection
    estimator.n_features_in_ = selection.width + len(selection.text)
    vars(estimator).pop("feature_names_in_", None)
    if preparation.has_names:
        estimator.feature_names_in_ = np.array([*(selection.names or ()), *selection.text], object)
