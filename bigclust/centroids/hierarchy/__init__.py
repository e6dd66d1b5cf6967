"""Hierarchical clustering: a tree over micro-clusters, built upwards by linkage or downwards by bisection."""
