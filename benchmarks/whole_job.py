"""From process start to labels on disk: 10M x 32 float32 in 20 Parquet files, 64 blobs.

python -m benchmarks.whole_job [ours] [tenfold] [thousand] [faiss] [sklearn] [dask_ml] [spark]
"""

import os
import sys

import numpy as np
import psutil

from benchmarks.harness import ROOT, WORK, blob_lake, blobs, command_line, high_water, isolated, print_header, print_row
from benchmarks.scaling import two_workers

K = 64
OUT = WORK / "whole-job"


def faiss(lake):
    import faiss
    import pandas as pd

    x = np.ascontiguousarray(pd.read_parquet(lake))
    model = faiss.Kmeans(x.shape[1], K)
    model.train(x)
    squares, labels = model.index.search(x, 1)
    pd.DataFrame({"cluster": labels[:, 0], "distance": np.sqrt(squares[:, 0])}).to_parquet(WORK / "labels.parquet")
    return {"centres": model.centroids.tolist()}


def sklearn(lake):
    import pandas as pd
    from sklearn.cluster import KMeans

    model = KMeans(K, random_state=0).fit(pd.read_parquet(lake))
    pd.DataFrame({"cluster": model.labels_}).to_parquet(WORK / "labels.parquet")
    return {"centres": model.cluster_centers_.tolist()}


def dask_ml(lake):
    """With a fair start, and stopped after 35 steps, which is about where scikit-learn stops."""
    import dask.dataframe as dd
    from dask_ml.cluster import KMeans

    x = dd.read_parquet(lake).to_dask_array(lengths=True).persist()
    model = KMeans(K, oversampling_factor=2 * K, init_max_iter=5, max_iter=35, random_state=0).fit(x)
    dd.from_dask_array(model.labels_, columns="cluster").to_frame().to_parquet(WORK / "labels", overwrite=True)
    return {"centres": model.cluster_centers_.tolist()}


def spark(lake):
    """MLlib with its defaults, in local mode on loopback. The peak is that of the Java process."""
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    from pyspark.ml.clustering import KMeans
    from pyspark.ml.feature import VectorAssembler
    from pyspark.sql import SparkSession

    settings = {"spark.driver.host": "127.0.0.1", "spark.driver.memory": "12g", "spark.ui.enabled": "false"}
    with SparkSession.builder.master("local[*]").config(map=settings).getOrCreate() as session:
        table = session.read.parquet(str(lake))
        rows = VectorAssembler(inputCols=table.columns, outputCol="features").transform(table).select("features")
        model = KMeans(k=K, seed=0).fit(rows)
        model.transform(rows).select("prediction").write.parquet(str(WORK / "labels"), mode="overwrite")
        peak = max(high_water(child.pid) for child in psutil.Process().children(recursive=True))
        return {"centres": np.array(model.clusterCenters()).tolist(), "peak": peak}


def cost(lake, centres):
    """By NumPy alone."""
    import pyarrow.parquet as pq

    centres, total = np.array(centres, np.float32), 0.0
    for path in lake.glob("*.parquet"):
        for batch in pq.ParquetFile(path).iter_batches(8192):
            x = np.asarray(batch.to_tensor())
            total += np.square(x - centres[(x @ centres.T - (centres**2).sum(1) / 2).argmax(1)], dtype=float).sum()
    return total


def ours(lake, *flags, k=K):
    return isolated(command_line, "fit", lake, "-k", k, "--scale", "none", "--overwrite", "--out", OUT, *flags)


def on_started_workers(lake):
    """The second run's timings: by then the workers have imported their libraries and loaded their kernels."""
    with two_workers("1GB") as client:
        flags = "--cluster", client.scheduler.address, "--overwrite", "--out", OUT
        return [command_line("fit", lake, "-k", K, "--scale", "none", *flags)["timings"] for _ in range(2)][1]


if __name__ == "__main__":
    chosen = sys.argv[1:] or ["ours", "tenfold", "thousand", "faiss", "sklearn", "dask_ml", "spark"]
    lake = blob_lake()
    planted = cost(lake, blobs(1, 32, K)[2])
    print_header("Job", "Seconds", "Peak MB", "Cost / the planted centres'")

    def show(title, result, baseline=planted):
        ratio = (result["inertia"] if "inertia" in result else cost(lake, result["centres"])) / baseline
        print_row(title, result["wall"], round(result["peak"] / 1e6), f"{ratio:.5f}")

    if "ours" in chosen:
        ours(lake)  # So that the kernels are compiled and the files are in the page cache, as they are for the peers.
        show("bigclust", ours(lake))
        show("bigclust --no-report", ours(lake, "--no-report"))
        show("bigclust --memory 1GB", threads := ours(lake, "--memory", "1GB"))
        show(
            "bigclust --memory 1GB, two workers",
            spread := ours(lake, "--memory", "1GB", "--cluster", ROOT / "cluster_configs/local.yaml"),
        )
        for title, result in ("threads", threads), ("two workers", spread):
            print_row(
                f"fitting and labelling alone, {title}", result["timings"]["fit"] + result["timings"]["label"], "", ""
            )
        warm = isolated(on_started_workers, lake)
        print_row("fitting and labelling alone, two workers that have run before", warm["fit"] + warm["label"], "", "")
    if "tenfold" in chosen:
        show("bigclust --memory 1GB, 100M rows", ours(blob_lake(200), "--memory", "1GB"), 10 * planted)
    if "thousand" in chosen:
        show("bigclust -k 1000", ours(lake, k=1000))
    for peer in faiss, sklearn, dask_ml, spark:
        if peer.__name__ in chosen:
            show(peer.__name__, isolated(peer, lake))
