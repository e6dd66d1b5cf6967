"""Distances, kernels and nearest neighbours between the rows of any inputs.

Results are NumPy arrays if every input is in memory, and otherwise lazy Dask arrays. They are float32 if every input
is. `docs/distances.md` lists the metrics and kernels with their parameters.
"""
