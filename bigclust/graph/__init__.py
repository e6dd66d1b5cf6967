"""Graphs that fit in the driver's memory, and the algorithms on them that several methods share.

`edge_lists` and `affinities` read a graph, and `weighted` holds one as a sparse matrix. `components`, `spanning_tree`,
`boruvka`, `coarsening`, `local_moves` and `leiden` are the algorithms. `radius` alone works on graphs of any size.
"""
