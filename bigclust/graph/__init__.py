"""Graphs, and the algorithms on them that several methods share.

`adjacency` holds a graph of any size in blocks, which `edge_lists` and `affinities` read and `multilevel` coarsens.
`radius` searches for neighbours at any size. The other algorithms work in memory, most of them on a `weighted` graph.
"""
