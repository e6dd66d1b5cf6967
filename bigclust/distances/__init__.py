"""Distances, similarities and nearest neighbours between rows.

`metrics` holds the one table of distance metrics, and `kernel_functions` the table of similarity kernels. An entry of
either names a map of each row (`maps`) and a formula for each pair of mapped rows (`formulas`). `neighbours` searches
rows in memory, and `reductions` reduces matrices that do not fit there. The Numba loops are in `compiled`.
"""
