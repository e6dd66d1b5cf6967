"""Distances, kernels and neighbours between rows."""
