"""Takes two inputs through a metric, to a matrix or an edge list."""
