"""The Numba loops behind the metrics, the kernel functions and the neighbour search."""
