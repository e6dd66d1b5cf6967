"""Runs the installed scikit-learn's own tests with bigclust's estimators in place of its own.

    python -m benchmarks.compatibility [--failures] [--any-wording] [pytest's options, such as -k dbscan]

A test counts if it makes one of the estimators. Tests of private members are
left out. With `--any-wording`, an error or a warning need only be of the expected class.
This module is also the pytest plugin that does the swap.
"""

import importlib
import inspect
import re
import sys
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from benchmarks.harness import print_header, print_row

MODULES = {
    "KMeans": "cluster.tests.test_k_means",
    "BisectingKMeans": "cluster.tests.test_bisect_k_means",
    "DBSCAN": "cluster.tests.test_dbscan",
    "HDBSCAN": "cluster.tests.test_hdbscan",
    "SpectralClustering": "cluster.tests.test_spectral",
    "AgglomerativeClustering": "cluster.tests.test_hierarchical",
    "GaussianMixture": "mixture.tests.test_gaussian_mixture",
}
FLAGS = "--failures", "--any-wording"
PRIVATE_MEMBER = re.compile(r"\w\._[a-z]\w*")


class Swap:
    """Replaces the classes before the tests import them, and counts the outcomes of the tests that use them."""

    def __init__(self):
        self.counts, self.failures = defaultdict(Counter), []

    def pytest_configure(self):
        import sklearn.cluster
        import sklearn.mixture

        import bigclust as bc

        for name in MODULES:
            setattr(sklearn.mixture if name == "GaussianMixture" else sklearn.cluster, name, getattr(bc, name))

    def pytest_collection_modifyitems(self, items):
        items[:] = [item for item in items if uses_an_estimator(item) and not PRIVATE_MEMBER.search(source_of(item))]

    def pytest_runtest_logreport(self, report):
        if report.skipped or (report.when != "call" and not report.failed):
            return
        [estimator] = (name for name, module in MODULES.items() if f"{module.rpartition('.')[2]}.py" in report.nodeid)
        self.counts[estimator][report.outcome] += 1
        if report.failed:
            self.failures.append((report.nodeid.rpartition("/")[2], report.longrepr.reprcrash.message.strip()))


def source_of(item):
    return inspect.getsource(item.function)


def uses_an_estimator(item):
    """Go by the test's parameters if they choose the class, and otherwise by the names in its body."""
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    classes = [each if isinstance(each, type) else type(each) for each in parameters]
    if chosen := [each for each in classes if hasattr(each, "fit")]:
        return any(each.__module__.startswith("bigclust") for each in chosen)
    return re.search(rf"\b({'|'.join(MODULES)})\(", source_of(item)) is not None


def ignoring_match(expect):
    return lambda *arguments, match=None, **options: expect(*arguments, **options)


def main(arguments):
    root, swap = Path(importlib.import_module("sklearn").__file__).parent, Swap()
    files = [str(root / f"{module.replace('.', '/')}.py") for module in MODULES.values()]
    options = ["-q", "--tb=no", "--no-summary", "-p", "no:cacheprovider", "-c", "/dev/null", f"--rootdir={root}"]
    if "--any-wording" in arguments:
        pytest.raises, pytest.warns = ignoring_match(pytest.raises), ignoring_match(pytest.warns)
    pytest.main([*files, *options, *(each for each in arguments if each not in FLAGS)], plugins=[swap])
    for test, message in swap.failures if "--failures" in arguments else ():
        print(f"{test}: {' '.join(message.split())[:200]}")
    print_header("Tests of", "Passed", "Failed", "Share")
    for name, counts in {**swap.counts, "All": sum(swap.counts.values(), Counter())}.items():
        print_row(name, counts["passed"], counts["failed"], f"{counts['passed'] / max(counts.total(), 1):.0%}")


if __name__ == "__main__":
    main(sys.argv[1:])
