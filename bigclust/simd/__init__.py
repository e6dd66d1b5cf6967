"""Compiled inner loops. Numba and NumPy only."""
