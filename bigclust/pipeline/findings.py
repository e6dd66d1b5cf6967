"""What a run tells its user: the figures in run.json, and the notes and warnings that it prints."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bigclust import registry
from bigclust.core.cautions import cautions_of, size_cautions
from bigclust.core.errors import listing
from bigclust.core.grid import Grid
from bigclust.core.method import Model
from bigclust.core.profile import Profile
from bigclust.core.sphere import angle_named
from bigclust.fit.fitted import Fitted
from bigclust.prepare.fitting import Prepared
from bigclust.prepare.preparation import Preparation
from bigclust.report.formatting import by_reason, percent
from bigclust.report.statistics import ClusterStatistics


def result_record(
    fitted: Fitted, statistics: ClusterStatistics, facts: dict[str, Any], warnings: list[str]
) -> dict[str, Any]:
    """Return the part of run.json that describes the rows just labelled."""
    preparation = fitted.preparation
    new = zip(preparation.selection.text, statistics.n_new.tolist(), strict=True)
    return {
        "method": fitted.method,
        "n_rows": statistics.n_rows,
        "n_clusters": fitted.model.n_in_use,
        "n_new_rows": statistics.n_rows,
        "cluster_sizes": statistics.sizes.tolist(),
        "n_unlabelled": statistics.n_rows - int(statistics.sizes.sum()),
        "n_rows_with_missing": statistics.n_with_missing,
        "new_categories": {name: count for name, count in new if count and name not in preparation.verbatim},
        **preparation_record(preparation, facts, warnings),
    }


def preparation_record(preparation: Preparation, facts: dict[str, Any], warnings: list[str]) -> dict[str, Any]:
    """Return the part of run.json that tells of the columns, followed by the `facts` and all the warnings."""
    return {
        "columns": dict(preparation.treatments),
        "missing_markers": preparation.schema.markers_found(preparation.selection.numbers),
        "left_out": dict(preparation.left_out),
        **facts,
        "warnings": [*preparation.warnings, *warnings, *facts.get("drift", {}).get("findings", [])],
    }


def grid_record(grid: Grid, statistics: ClusterStatistics) -> dict[str, Any]:
    """Return the part of run.json that describes a cube's grid. Masked cells are not among the rows."""
    return {"grid": dict(zip(grid.dims, grid.shape, strict=True)), "n_masked_cells": grid.size - statistics.n_rows}


def damage_warning(files: set[str]) -> str:
    return f"Warning: these files of the earlier result are missing or damaged: {listing(sorted(files))}."


def column_notes(preparation: Preparation) -> list[str]:
    """Say how each column is used, or why it is left out."""
    left_out = {name: why for name, why in preparation.left_out.items() if "among the columns" not in why}
    return [
        *(f"Using {listing(names)}: {how}." for how, names in by_reason(preparation.treatments).items()),
        *(
            f"Leaving out {listing(names)}: {'each' if names[1:] else 'it'} {why}."
            for why, names in by_reason(left_out).items()
        ),
    ]


def row_notes(record: Mapping[str, Any]) -> list[str]:
    """Say, from run.json, how a warm start changed the clusters, and how many rows are out of the ordinary."""
    counts = {
        "that were only rewritten, and are not new": record["changes"]["n_rewritten"],
        "that were corrected": record["changes"]["n_corrected"],
        "with missing values": record["n_rows_with_missing"],
        "in no cluster (-1)": record["n_unlabelled"],
        **{f"with a new category in {name!r}": count for name, count in record.get("new_categories", {}).items()},
    }
    notes = [f"Rows {what}: {count:,}." for what, count in counts.items() if count]
    changes = [f"{how}: {', '.join(map(str, ids)) or 'none'}" for how, ids in record.get("warm_start", {}).items()]
    if n_masked := record.get("n_masked_cells"):
        notes.append(f"Masked cells, which are -1 in labels.zarr: {n_masked:,}.")
    return ([f"Clusters {'; '.join(changes)}."] if changes else []) + notes


def warnings_of(fitted: Fitted, prepared: Prepared) -> list[str]:
    """Return the warnings about a fit that need no labels."""
    warnings = cautions_of(fitted.model) + (fitted.choice.notes if fitted.choice else [])
    if fitted.preparation.categories and (warning := registry.method_class(fitted.method).one_hot_warning):
        warnings.append(warning)
    if fitted.model.coordinates():
        return warnings
    if _is_map_taken_for_plane(fitted, prepared.profile):
        warnings.append(
            "Latitude and longitude were clustered as if the Earth were flat. To measure on the sphere, set "
            "model.metric=haversine_km with k-means, DBSCAN, HDBSCAN or hierarchical clustering."
        )
    profile = None if fitted.model.is_scale_invariant else prepared.profile_after
    if profile and (dominant := dominant_column(fitted.preparation, profile)):
        name, share = dominant
        warnings.append(f"Column {name!r} dominates the distance, with {share:.0%} of all variance.")
    return warnings


def _is_map_taken_for_plane(fitted: Fitted, raw: Profile) -> bool:
    """Return whether the only columns are named as a latitude and a longitude, and could be these in degrees."""
    selection = fitted.preparation.selection
    angles = [angle_named(name) for name in selection.names or ()]
    if selection.text or len(angles) != 2 or set(angles) != {"latitude", "longitude"}:
        return False
    return bool(np.maximum(-raw.low, raw.high)[angles.index("latitude")] <= 90)


def size_warnings(statistics: ClusterStatistics, model: Model) -> list[str]:
    """Warn of tiny clusters and, unless the model's cautions do, of a giant cluster or of most rows being in none."""
    warnings, sizes, count = [], statistics.sizes, int(np.count_nonzero(statistics.sizes))
    shares = statistics.weights / (statistics.weights.sum() or 1)
    is_said = bool(size_cautions(model))
    if count and not is_said and shares[-1] > 0.5:
        warnings.append(f"Most rows, {percent(shares[-1])}, are in no cluster.")
    if count > 1 and not is_said and shares[giant := shares[:-1].argmax()] > max(0.5, 1 - 0.05 * count):
        warnings.append(
            f"Cluster {giant} is a giant, with {percent(shares[giant])} of the rows. {model.remedies().giant}"
        )
    tiny = np.flatnonzero(statistics.tiny())
    if len(tiny) == 1:
        rows = f"{sizes[tiny[0]]:,} rows" if sizes[tiny[0]] > 1 else "one row"
        warnings.append(f"Cluster {tiny[0]} is tiny, with {rows}. It may hold outliers or errors.")
    elif len(tiny):
        warnings.append(
            f"Clusters {listing(tiny.tolist())} are tiny, with {sizes[tiny].sum():,} rows in all. "
            "They may hold outliers or errors."
        )
    return warnings


def dominant_column(preparation: Preparation, prepared: Profile) -> tuple[str, float] | None:
    """Return the input column with most of the prepared variance, and its share, if it far exceeds all the others."""
    selection = preparation.selection
    names, widths = list(selection.numbers), list(selection.widths)
    if preparation.one_hot_value is not None:
        names += selection.text
        widths += preparation.one_hot_widths
    if len(names) < 2 or preparation.affine or not prepared.scatter.any():
        return None
    shares = np.bincount(np.repeat(np.arange(len(names)), widths), prepared.scatter) / prepared.scatter.sum()
    first, second = np.sort(shares)[:-3:-1]
    dominates = first > 0.5 and first > (20 if len(names) == 2 else 3) * second  # These limits were simply chosen.
    return (names[shares.argmax()], float(first)) if dominates else None
