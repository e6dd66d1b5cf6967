"""Spectral clustering through a graph on landmarks.

Each `*_affinity` module builds one kind of graph and extends its clusters to every row. `laplacian` finds the
eigenvectors, `cut` turns them into clusters, and `eigengap` chooses their number.
"""
