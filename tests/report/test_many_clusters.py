import numpy as np
from numpy.testing import assert_allclose

import bigclust as bc
from bigclust.report import statistics


def test_the_statistics_of_many_wide_clusters_stay_within_their_limits(monkeypatch):
    monkeypatch.setattr(statistics, "_MAX_SHORTLIST_CELLS", 2**12)
    monkeypatch.setattr(statistics, "_MAX_PRECISE_SUMS", 2**8)
    x = np.random.default_rng(0).normal(size=(4000, 32)).astype("float32")
    model = bc.KMeans(100, init=x[:100], max_iter=1).fit(x)
    fitted, dataset = model._open(x)
    raw = fitted.blocks(dataset)
    [block] = raw.parts[0].load(*raw.parts[0].inputs)
    found = statistics.StatisticsCollector.of(fitted, raw).label_and_collect(block._replace(start=0))
    assert 0 < found.shortlists.members.rows.x.size <= 2**12
    assert found.shortlists.central.rows.x.size == 0
    assert set(found.shortlists.central.rows.clusters) == set(range(100))
    assert found.sums.sums.dtype == np.float32
    assert_allclose(found.sums.sums[:-1], [x[model.labels_ == c].sum(axis=0) for c in range(100)], atol=1e-4)
