"""The centroids and medoids of HDBSCAN's clusters, in which each row counts by its weight times its strength."""

import numpy as np

from bigclust.core.block import Array, Block, dense, grouped, ratio
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine, add_fields
from bigclust.core.random import Seed
from bigclust.core.rows import complete, take
from bigclust.core.summary import sample
from bigclust.core.sums import Sums
from bigclust.methods.hdbscan.model import HDBSCANModel


def centroids(engine: Engine, blocks: Blocks, model: HDBSCANModel) -> Array:
    """Return each cluster's mean over all its rows, which for places is their spherical mean."""
    sums = engine.fold(blocks, _sums, add_fields, model, "Computing the centroids")
    coordinates = model.coordinates()
    return coordinates.from_vectors(sums.sums) if coordinates else ratio(sums.sums, sums.weights, np.nan)


def medoids(engine: Engine, blocks: Blocks, model: HDBSCANModel, sample_size: int, seed: Seed) -> Array:
    """Return the row of each cluster with the least sum of distances to the others, among a sample."""
    rows = complete(sample(engine, blocks, sample_size, seed))
    clusters, strengths = model.label(rows).values()
    embedded, weights = model.metric.embed(rows), rows.weighted(strengths)
    found = np.full((model.n_clusters, blocks.width), np.nan)
    for cluster, members in enumerate(grouped(np.arange(rows.n_rows), clusters + 1, model.n_clusters + 1)[1:]):
        own, totals = take(embedded, members, None), np.zeros(len(members))
        for some, others, distances in model.metric.pieces(own, own):
            totals[some] += distances @ weights[members[others]]
        if len(members):
            found[cluster] = dense(rows.x[members[[totals.argmin()]]])[0]
    return found


def _sums(model: HDBSCANModel, block: Block) -> Sums:
    clusters, strengths = model.label(block).values()
    if coordinates := model.coordinates():
        block = block.with_x(coordinates.to_vectors(block.x))
    return Sums.of(block._replace(weights=block.weighted(strengths)), clusters, max(model.n_clusters, 1))
