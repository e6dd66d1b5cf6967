"""A job leaves the settings of its process as it found them, even if other jobs run at the same time."""

import csv
import os
import warnings
from concurrent.futures import ThreadPoolExecutor

import dask
import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_info, threadpool_limits

import bigclust as bc
from bigclust.core.blas import one_blas_thread
from tests.support import blobs, frame


def blas_threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def test_blas_is_restored_by_the_last_fit_to_end():
    with threadpool_limits(2, "blas"):
        first, second = one_blas_thread(), one_blas_thread()
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        assert blas_threads() == {1}
        second.__exit__(None, None, None)
        assert blas_threads() == {2}


def test_concurrent_jobs_change_no_setting(tmp_path):
    def settings():
        libraries = dict(dask.config.config), np.geterr(), np.random.get_state()[1].tolist(), pa.cpu_count()  # noqa: NPY002
        return blas_threads(), csv.field_size_limit(), list(warnings.filters), dict(os.environ), libraries

    def job(number):
        bc.SpectralClustering(3, random_state=number).fit(tmp_path / "rows.csv")

    frame(blobs(300, 3, 3)[0]).to_csv(tmp_path / "rows.csv", index=False)
    job(0)  # Libraries add settings of their own as they are imported.
    limit = csv.field_size_limit(1234)
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(2) as pool:
        before = settings()
        list(pool.map(job, [1, 2]))
        after = settings()
    csv.field_size_limit(limit)
    assert after == before
