"""Mixtures: `python -m benchmarks.mixture [speed] [defaults] [quality] [memory] [rankings] [prior]`."""

import sys
import warnings
from functools import partial

import numpy as np

from benchmarks.harness import DATA, WORK, best_time, blobs, command_line, isolated, lake, print_header, print_row

N_ROWS, WIDTH, K = 500_000, 16, 16
PLANTED_LOG_WORTHS = 1.5 * np.random.default_rng(0).normal(size=(4, 10))
DEFAULT_CASES = [
    (kind, n_rows, width, k, dtype, is_noise)
    for kind in ("full", "diag")
    for n_rows, width, k in [(1000, 3, 5), (1000, 100, 4), (100_000, 3, 8), (100_000, 100, 6)]
    for dtype, is_noise in [("float64", False), ("float32", True)]
]


def mixture_class(library):
    warnings.simplefilter("ignore")
    if library == "bigclust":
        from bigclust import GaussianMixture
    else:
        from sklearn.mixture import GaussianMixture
    return GaussianMixture


def ten_steps(library, kind):
    """Time ten EM steps from one start. The blobs overlap, so that few rows have negligible responsibilities."""
    x, cls = blobs(N_ROWS, WIDTH, K, dtype="float64")[0], mixture_class(library)
    precisions = np.ones((K, WIDTH)) if kind == "diag" else np.stack([np.eye(WIDTH)] * K)
    settings = {"covariance_type": kind, "max_iter": 10, "tol": 0, "random_state": 0, "reg_covar": 1e-6}
    settings |= {"weights_init": np.full(K, 1 / K), "means_init": x[:K], "precisions_init": precisions}
    cls(K, **settings).fit(x[:2000])
    seconds, model = best_time(lambda: cls(K, **settings).fit(x), 3 if library == "bigclust" else 1)
    return {"seconds": seconds, "score": model.score(x)}


def speed():
    print_header("Covariance", "scikit-learn, s", "bigclust, s", "Ratio", "Mean log-likelihoods")
    for kind in "diag", "full":
        peer, own = (isolated(ten_steps, library, kind) for library in ("scikit-learn", "bigclust"))
        times = peer["seconds"], own["seconds"], peer["seconds"] / own["seconds"]
        print_row(kind, *times, f"{peer['score']:.6f}, {own['score']:.6f}")


def default_fits(library):
    """For each of `DEFAULT_CASES`, return the median seconds and the mean log-likelihood over a few seeds."""
    cls, figures = mixture_class(library), []
    for kind, n_rows, width, k, dtype, is_noise in DEFAULT_CASES:
        x = blobs(n_rows, width, k, 0 if is_noise else 5 * k ** (1 / width) / width**0.5, dtype)[0]
        cls(k, covariance_type=kind, random_state=0).fit(x[:1000])
        models = [cls(k, covariance_type=kind, random_state=seed) for seed in range(5 if n_rows <= 1000 else 1)]
        seconds = [best_time(partial(model.fit, x), 1)[0] for model in models]
        figures.append([np.median(seconds), float(np.mean([model.score(x) for model in models]))])
    return {"figures": figures}


def defaults():
    peers, owns = (isolated(default_fits, library)["figures"] for library in ("scikit-learn", "bigclust"))
    print_header("Covariance", "Rows", "k", "scikit-learn, ms", "bigclust, ms", "Ratio", "Gain in mean log-likelihood")
    for (kind, n_rows, width, k, dtype, is_noise), peer, own in zip(DEFAULT_CASES, peers, owns, strict=True):
        rows = f"{n_rows:,} x {width} {dtype} {'noise' if is_noise else 'blobs'}"
        print_row(kind, rows, k, 1e3 * peer[0], 1e3 * own[0], peer[0] / own[0], f"{own[1] - peer[1]:+.4f}")


def quality():
    import pandas as pd
    from sklearn.metrics import adjusted_rand_score

    import bigclust as bc

    print_header("Data", "Rows labelled", "Parameters", "Log-likelihood", "Cluster differs from stage")
    for name in "prostate_475", "prostate_506":
        path = DATA / f"mixed/{name}.csv"
        model = bc.MixtureModel(2, random_state=0).fit(bc.read(path, exclude="stage"))
        labels = model.labels_.compute()
        against = np.count_nonzero(labels != pd.read_csv(path).stage - 3)
        figures = model.n_parameters_, f"{model.log_likelihood_:.3f}", min(against, len(labels) - against)
        print_row(name, np.count_nonzero(labels >= 0), *figures)
    model = bc.MixtureModel(5, random_state=0).fit(DATA / "mixed/marketing_text.csv")
    print_row("marketing", int((model.labels_ >= 0).sum()), model.n_parameters_, f"{model.log_likelihood_:.3f}", "")

    scores = []
    for path in sorted((DATA / "suite").iterdir()):
        rows = pd.read_parquet(path)
        if len(rows) <= 10_000:
            x, planted = rows.drop(columns="label").to_numpy(float), rows.label.to_numpy()
            for seed in range(4):
                classes = map(mixture_class, ("scikit-learn", "bigclust"))
                fits = [cls(planted.max(), random_state=seed).fit(x) for cls in classes]
                scores.append(
                    [(m.score(x), adjusted_rand_score(planted[planted > 0], m.predict(x)[planted > 0])) for m in fits]
                )
    likelihoods, agreements = np.transpose(scores, (2, 1, 0))
    print_header(f"{len(scores)} fits: the suite, from four seeds", "scikit-learn", "bigclust")
    print_row("Mean ARI", *agreements.mean(axis=1).tolist())
    print_row("Mean log-likelihood higher by over 0.001", *(likelihoods > likelihoods[::-1] + 1e-3).sum(axis=1))


def mixed_rows(number, n_rows=500_000):
    """Return four numbers, a count, an hour and two categories, from eight groups. One value in twenty is missing."""
    import pyarrow as pa

    x, planted, _ = blobs(n_rows, 4, 8, spread=2, dtype="float64", part=number)
    generator = np.random.default_rng([2, number])
    names, strays = np.array(list("abcdefgh")), generator.integers(8, size=(2, n_rows))
    columns = {
        **{f"x{position}": column for position, column in enumerate(x.T)},
        "visits": generator.poisson(1 + 2 * planted),
        "hour": (3 * planted + generator.normal(size=n_rows) * 2) % 24,
        "region": names[np.where(generator.random(n_rows) < 0.5, planted, strays[0])],
        "plan": names[np.where(generator.random(n_rows) < 0.5, planted, strays[1]) % 3],
    }
    table = {name: pa.array(values, mask=generator.random(n_rows) < 0.05) for name, values in columns.items()}
    return pa.table({**table, "planted": planted.astype(np.int8)})


def memory():
    import pandas as pd
    from sklearn.metrics import adjusted_rand_score

    types = "--set=model.distributions={visits: poisson, hour: {type: von_mises, period: 24}}"
    flags = "--method=mixture", "-k8", types, "--id=planted", "--memory=1GB", "--overwrite", "--out", WORK / "mixture"
    result = isolated(command_line, "fit", lake("mixed-40", 40, mixed_rows), *flags)
    labels = pd.read_parquet(WORK / "mixture/labels", columns=["planted", "cluster"])[::20]
    print_header("Rows", "Seconds", "Of them fitting", "Peak, MB", "EM steps", "ARI")
    figures = result["wall"], result["timings"]["fit"], result["peak"] / 1e6, result["n_iter"]
    print_row(f"{result['n_rows']:,}", *figures, adjusted_rand_score(labels.planted, labels.cluster))


def ranked_rows(as_text, part):
    """Return 500,000 rankings of the top 5 to 10 of ten items, from four Plackett-Luce components."""
    import pyarrow as pa
    import pyarrow.compute as pc

    generator, n_rows = np.random.default_rng([1, part]), 500_000
    planted, lengths = generator.integers(4, size=n_rows), generator.integers(5, 11, n_rows)
    orders = np.argsort(-PLANTED_LOG_WORTHS[planted] - generator.gumbel(size=(n_rows, 10)))
    names = pa.array([f"item{number}" for number in range(10)]).take(orders[np.arange(10) < lengths[:, None]])
    lists = pa.ListArray.from_arrays(np.append(0, lengths.cumsum()), names)
    return pa.table({"order": pc.binary_join(lists, " > ") if as_text else lists, "planted": planted})


def rankings():
    import bigclust as bc

    types, out = "--set=model.distributions.order=plackett_luce", WORK / "rankings"
    flags = "--method=mixture", "-k4", types, "--id=planted", "--memory=1GB", "--overwrite", "--out", out
    print_header("Rows", "Cells", "Seconds", "Peak, MB", "Largest error in a log-worth")
    for n_files, cells in (2, "lists"), (2, "text"), (20, "lists"), (20, "text"):
        folder = lake(f"ranked-{cells}-{n_files}", n_files, partial(ranked_rows, cells == "text"))
        result = isolated(command_line, "fit", folder, *flags)
        errors = np.log(bc.load(out).distributions_["order"]["worths"])[:, None] - PLANTED_LOG_WORTHS
        error = np.abs(errors - errors.mean(axis=2, keepdims=True)).max(axis=2).min(axis=0).max()
        print_row(f"{result['n_rows']:,}", cells, result["wall"], result["peak"] / 1e6, error)


def prior():
    from sklearn.metrics import adjusted_rand_score

    import bigclust as bc

    x, planted, _ = blobs(1_000_000, 16, 16)
    generator = np.random.default_rng(0)
    pairs = generator.integers(len(x), size=(100_000, 2))
    same = planted[pairs[:, 0]] == planted[pairs[:, 1]]
    polluted = x.copy()
    polluted[:20_000] = generator.normal(size=(20_000, 16)) * 100
    print_header("1,000,000 x 16, k=16", "Seconds", "ARI")
    for title, data, settings in [
        ("Clean rows", x, {}),
        ("With 100,000 pairs", x, {"must_link": pairs[same], "cannot_link": pairs[~same]}),
        ("2% outliers", polluted, {}),
        ("With trim=0.02", polluted, {"trim": 0.02}),
    ]:
        seconds, model = best_time(lambda: bc.KMeans(16, random_state=0, **settings).fit(data), 2)  # noqa: B023
        print_row(title, seconds, adjusted_rand_score(planted[20_000:], model.labels_[20_000:]))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, defaults, quality, memory, rankings, prior)}
    for part in sys.argv[1:] or parts:
        parts[part]()
