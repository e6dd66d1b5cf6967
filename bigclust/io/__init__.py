"""Reads and writes data: files through PyArrow, Zarr and fsspec, and in-memory arrays and data frames."""
