"""The mathematics of the cluster validity scores that `bigclust.metrics` offers.

Each is built from statistics that merge across blocks. A weight counts as that many repeats of its row.
"""
