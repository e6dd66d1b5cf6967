"""Spectral clustering on generated shapes: python -m benchmarks.shapes [tuning] [held_out]

A family takes a random generator, from which it also draws its sizes, gaps and number of columns. It returns one array
for each cluster, the share of background noise to add, and perhaps more rows of noise. Noise is left out of the scores.
Only the `TUNING` families may guide the defaults, or else the `HELD_OUT` ones stop being a test.
"""

import sys
import warnings
from importlib.util import find_spec

import numpy as np
from scipy.spatial.distance import cdist

from benchmarks.harness import print_header, print_row


def sizes(rng, k, ratio):
    """Split 600 to 6,000 rows among k clusters, of which the largest is up to `ratio` times the smallest."""
    shares = ratio ** rng.random(k)
    return np.maximum(600 * 10 ** rng.random() * shares / shares.sum(), 20).astype(int)


def centres(rng, radii, width, gap):
    """Place each centre `gap` times the sum of their radii from an earlier one, and no nearer to any other."""
    found = np.zeros((1, width))
    while len(found) < len(radii):
        distances, beside = gap * (radii[: len(found)] + radii[len(found)]), rng.integers(len(found))
        centre = found[beside] + distances[beside] * on_sphere(rng, 1, width)
        if (cdist(centre, found) > 0.999 * distances).all():
            found = np.vstack([found, centre])
    return found


def on_sphere(rng, n, width):
    x = rng.normal(size=(n, width))
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def basis(rng, rank, width):
    return np.linalg.qr(rng.normal(size=(width, rank)))[0].T


def arc(rng, n, radius, start, stop, noise):
    angles = rng.uniform(start, stop, n)
    return radius * np.column_stack([np.cos(angles), np.sin(angles)]) + rng.normal(0, noise, (n, 2))


def placed(rng, draw, widths, gaps, size_ratio=3, radius_ratio=1.5):
    """Return clusters that `draw(n, width)` makes at a scale of about 1, resized and set side by side."""
    k, width = rng.integers(2, 9), rng.choice(widths)
    radii = radius_ratio ** rng.random(k)
    places = zip(sizes(rng, k, size_ratio), radii, centres(rng, radii, width, rng.uniform(*gaps)), strict=True)
    return [centre + radius * draw(n, width) for n, radius, centre in places]


def gaussians(rng, *arguments):
    return placed(rng, lambda n, width: rng.normal(size=(n, width)), *arguments)


def unequal_sizes(rng):
    return gaussians(rng, [2, 3, 5, 10, 30], (2, 3), 30), 0


def unequal_densities(rng):
    return gaussians(rng, [2, 3, 5, 10, 30], (1.8, 3), 3, 8), 0


def touching(rng):
    return gaussians(rng, [2, 3, 5, 10, 20, 60], (1.4, 2)), 0


def elongated(rng):
    def draw(n, width):
        return rng.normal(size=(n, width)) * np.geomspace(1.5, 0.15, width) @ basis(rng, width, width)

    return placed(rng, draw, [2, 3, 5, 15, 40], (1.2, 2), 5), 0


def heavy_tails(rng):
    def draw(n, width):
        return rng.normal(size=(n, width)) / np.sqrt(rng.chisquare(3, (n, 1)) / 3)

    return placed(rng, draw, [2, 3, 8, 20, 50], (2, 3.5), 5), 0


def blobs_in_noise(rng):
    return gaussians(rng, [2, 2, 3, 6, 12], (2.5, 4), 6, 3), rng.uniform(0.05, 0.4)


def rings(rng):
    counts, noise = sizes(rng, rng.integers(2, 5), 3), rng.uniform(0.08, 0.18)
    return [arc(rng, n, i + 0.2, 0, 2 * np.pi, noise) for i, n in enumerate(np.sort(counts))], rng.choice([0, 0.1])


def moons(rng):
    counts, noise = sizes(rng, rng.integers(2, 5), 5), rng.uniform(0.06, 0.14)
    halves = [(-1) ** i * arc(rng, n, 1, 0, np.pi, noise) + [1.2 * i, i % 2 * 0.4] for i, n in enumerate(counts)]
    return halves, rng.choice([0, 0.05, 0.2])


def shapes_in_many_columns(rng):
    flat, width = (rings, moons)[rng.integers(2)](rng)[0], rng.choice([5, 10, 30, 60])
    plane, noise = basis(rng, 2, width), rng.uniform(0.2, 0.6) / width**0.5
    return [x @ plane + rng.normal(0, noise, (len(x), width)) for x in flat], 0


def stripes(rng):
    counts, length, noise = sizes(rng, rng.integers(2, 6), 4), rng.uniform(3, 10), rng.uniform(0.1, 0.22)
    return [np.column_stack([rng.uniform(0, length, n), rng.normal(i, noise, n)]) for i, n in enumerate(counts)], 0


def spirals(rng):
    counts, turn, noise = sizes(rng, rng.integers(2, 4), 2), rng.uniform(4, 8), rng.uniform(0.2, 0.4)
    arms = []
    for i, n in enumerate(counts):
        t = np.sqrt(rng.uniform(4, (2 + turn) ** 2, n))
        points = t * np.exp(1j * (t + 2 * np.pi * i / len(counts)))
        arms.append(np.column_stack([points.real, points.imag]) + rng.normal(0, noise, (n, 2)))
    return arms, rng.choice([0, 0.1])


def subspaces(rng):
    def draw(n, width):
        rank = rng.integers(1, 6)
        return rng.normal(size=(n, rank)) @ basis(rng, rank, width) + rng.normal(0, 0.3, (n, width))

    return placed(rng, draw, [6, 12, 25, 60], (0.7, 1.4), 10), 0


def skewed(rng):
    def draw(n, width):
        return (rng.lognormal(0, 0.6, (n, width)) - 1) @ basis(rng, width, width)

    return placed(rng, draw, [2, 5, 10, 40], (1.4, 2.4), 10, 3), 0


def balls(rng):
    def draw(n, width):
        return on_sphere(rng, n, width) * rng.random((n, 1)) ** (1 / width)

    return placed(rng, draw, [2, 3, 5], (0.9, 1.15), 15, 4), rng.choice([0, 0.1])


def warped(rng):
    latent, width = gaussians(rng, [2, 3, 4], (1.7, 2.6), 10, 2), rng.choice([5, 15, 60])
    mix, phases = rng.normal(0, 0.2, (latent[0].shape[1], width)), rng.uniform(0, 2 * np.pi, width)
    return [np.sin(x @ mix + phases) + rng.normal(0, 0.1, (len(x), width)) for x in latent], 0


def shells(rng):
    counts, width, noise = np.sort(sizes(rng, rng.integers(2, 4), 6)), rng.choice([3, 4, 5]), rng.uniform(0.08, 0.16)
    return [on_sphere(rng, n, width) * rng.normal(i + 0.4, noise, (n, 1)) for i, n in enumerate(counts)], 0


def wide_in_noise(rng):
    def draw(n, width):
        return rng.laplace(0, 0.7, (n, width))

    return placed(rng, draw, [5, 10, 25, 60], (2, 3.5), 15, 3), rng.uniform(0.05, 0.3)


def assorted(rng):
    def draw(n, _):
        bar, blob = rng.uniform(-1, 1, (n, 2)) * [1, 0.15], rng.normal(0, 0.35, (n, 2))
        return (arc(rng, n, 0.9, 0, rng.uniform(3, 6), 0.07), bar, blob)[rng.integers(3)] @ basis(rng, 2, 2)

    return placed(rng, draw, [2], (0.9, 1.2), 10, 3), rng.choice([0, 0.05, 0.2])


def few_rows(rng):
    family = (unequal_sizes, unequal_densities, touching, elongated, moons, balls)[rng.integers(6)]
    clusters, keep = family(rng)[0], rng.integers(100, 400)
    return [x[: max(8, len(x) * keep // sum(map(len, clusters)))] for x in clusters], 0


def bridged(rng):
    """Solid shapes in background noise, which a streak of more noise crosses."""

    def draw(n, _):
        x = rng.uniform(-1, 1, (8 * n, 2))
        radii = np.hypot(*x.T)
        masks = radii < 0.9, (radii > 0.6) & (radii < 1), abs(x[:, 1]) < 0.3, (x > -0.5).sum(axis=1) < 2
        return x[masks[rng.integers(4)]][:n] @ basis(rng, 2, 2)

    clusters = placed(rng, draw, [2], (1, 1.2), 5, 2)
    (left, low), (right, high) = np.percentile(x := np.vstack(clusters), [0, 100], axis=0)
    t = rng.random(len(x) // 25)
    streak = np.column_stack([left + t * (right - left), low + (0.5 + 0.3 * np.sin(9 * t)) * (high - low)])
    return clusters, 0.08, streak + rng.normal(0, 0.02, streak.shape)


def crossing(rng):
    """Thin Gaussian strokes at any angle, which may touch or cross."""

    def draw(n, width):
        return rng.normal(size=(n, width)) * [1, rng.uniform(0.05, 0.4)] @ basis(rng, 2, 2)

    return placed(rng, draw, [2], (0.8, 1.6), 3), 0


def measurements(rng):
    """A few hundred rows of correlated, skewed columns in different units."""
    width, rank = rng.choice([5, 8, 13, 30, 60]), rng.integers(3, 6)
    mix, units = rng.normal(size=(rank, width)) / rank**0.5, rng.lognormal(0, 0.8, width)
    latent = gaussians(rng, [rank], (1.2, 2.2), 10, 2)
    step = max(1, sum(map(len, latent)) // rng.integers(150, 1200))
    return [units * np.exp(0.15 * (x @ mix + rng.normal(0, 0.5, (len(x), width))))[::step] for x in latent], 0


def dense_beside_sparse(rng):
    return gaussians(rng, [2, 2, 3], (1.2, 1.9), 4, 10), 0


def frames(rng):
    """Squares, each inside a square frame."""
    k, gap, clusters = rng.integers(1, 4), rng.uniform(0.1, 0.25), []
    for i, (inner, outer) in enumerate(sizes(rng, 2 * k, 4).reshape(k, 2)):
        x, shift = rng.uniform(-1, 1, (6 * outer, 2)), [(2 + gap) * i, 0]
        clusters += [x[abs(x).max(axis=1) > 0.8][:outer] + shift, rng.uniform(gap - 0.8, 0.8 - gap, (inner, 2)) + shift]
    return clusters, rng.choice([0, 0.05])


def waves(rng):
    counts, height, noise = sizes(rng, rng.integers(2, 6), 8), rng.uniform(0.3, 1), rng.uniform(0.07, 0.15)
    ts = [rng.beta(1.5, 1.5, n) * 10 for n in counts]
    return [np.column_stack([t, i + height * np.sin(t) + rng.normal(0, noise, len(t))]) for i, t in enumerate(ts)], 0


def chain_links(rng):
    counts, noise = sizes(rng, rng.integers(2, 6), 5), rng.uniform(0.06, 0.15)
    axes = [np.eye(3)[[0, 1 + i % 2]] for i in range(len(counts))]
    links = [arc(rng, n, 1, 0, 2 * np.pi, 0) @ axes[i] + [1.35 * i, 0, 0] for i, n in enumerate(counts)]
    return [x + rng.normal(0, noise, x.shape) for x in links], rng.choice([0, 0.1, 0.3])


def idle_columns(rng):
    clusters, extra = gaussians(rng, [2, 3, 5], (1.6, 2.6), 10, 2), rng.choice([3, 15, 55])
    return [np.hstack([x, rng.normal(0, 1.3, (len(x), extra))]) for x in clusters], 0


def counts(rng):
    width, k = rng.choice([6, 20, 50]), rng.integers(2, 8)
    rates = rng.gamma(2, 3, width) * rng.lognormal(0, 2 / width**0.5, (k, width))
    return [rng.poisson(own, (n, width)) * 1.0 for own, n in zip(rates, sizes(rng, k, 15), strict=True)], 0


def bananas(rng):
    def draw(n, width):
        t = rng.normal(size=n)
        return np.column_stack([t, t**2 / 2 - 0.5]) @ basis(rng, 2, width) + rng.normal(0, 0.2, (n, width))

    return placed(rng, draw, [2, 3, 5, 20], (0.8, 1.5), 8, 2), rng.choice([0, 0.1])


def many_small(rng):
    k, width = rng.integers(10, 30), rng.choice([2, 5, 16])
    radii = 3 ** rng.random(k)
    places = zip(sizes(rng, k, 8), radii, centres(rng, radii, width, rng.uniform(1.7, 2.5)), strict=True)
    return [rng.normal(centre, radius, (n, width)) for n, radius, centre in places], rng.choice([0, 0.1])


def cones(rng):
    """A few hundred rows that spread as they move out along rays from the origin."""
    width, k, spread = rng.choice([5, 10, 40]), rng.integers(2, 6), rng.uniform(0.12, 0.25)
    rays = zip(sizes(rng, k, 6) // 6 + 8, on_sphere(rng, k, width), strict=True)
    return [rng.gamma(4, 1, (n, 1)) * rng.normal(ray, spread, (n, width)) for n, ray in rays], 0


TUNING = [unequal_sizes, unequal_densities, touching, elongated, heavy_tails, blobs_in_noise, rings, moons]
TUNING += [shapes_in_many_columns, stripes, spirals, subspaces, skewed, balls, warped, shells, wide_in_noise, assorted]
TUNING += [few_rows, bridged, crossing, measurements, dense_beside_sparse]
HELD_OUT = [frames, waves, chain_links, idle_columns, counts, bananas, many_small, cones]


def generate(family, seed):
    """Return shuffled rows and their labels, in which -1 marks noise."""
    rng = np.random.default_rng([seed, *family.__name__.encode()])
    clusters, noise_share, *more_noise = family(rng)
    x = np.vstack(clusters)
    noise = rng.uniform(x.min(axis=0), x.max(axis=0), (int(noise_share * len(x)), x.shape[1]))
    noise = np.vstack([noise, *more_noise])
    labels = np.repeat([*range(len(clusters)), -1], [*map(len, clusters), len(noise)])
    order = rng.permutation(len(labels))
    return np.vstack([x, noise])[order], labels[order]


def contenders():
    import sklearn.cluster

    import bigclust as bc

    found = {
        "bigclust": lambda k: bc.SpectralClustering(k, random_state=0),
        "scikit-learn": lambda k: sklearn.cluster.SpectralClustering(k, affinity="nearest_neighbors", random_state=0),
    }
    if find_spec("genieclust"):
        from genieclust import Genie

        found["Genie"] = Genie
    return found


def score(make, family, seed):
    from sklearn.metrics import adjusted_rand_score

    x, truth = generate(family, seed)
    with warnings.catch_warnings(action="ignore"):
        labels = make(int(truth.max()) + 1).fit_predict(x)
    return adjusted_rand_score(truth[truth >= 0], labels[truth >= 0])


def compare(families, seeds):
    makers, rows = contenders(), []
    print_header(f"Mean ARI of {len(seeds)} sets", *makers)
    for family in families:
        rows.append([np.mean([score(make, family, seed) for seed in seeds]) for make in makers.values()])
        print_row(family.__name__, *(f"{value:.3f}" for value in rows[-1]))
    print_row("All", *(f"{value:.3f}" for value in np.mean(rows, axis=0)))


if __name__ == "__main__":
    sections = {"tuning": (TUNING, range(8)), "held_out": (HELD_OUT, range(100, 116))}
    for name in sys.argv[1:] or sections:
        compare(*sections[name])
