"""Approximate neighbour search at any size, by an inverted file (Sivic and Zisserman 2003).

`cells` divides the space by k-means. Each row is compared, exactly, with the rows of the few cells whose centres are
nearest to it, which are its probes. `tuning` finds how many probes reach a recall, `partitions` runs the comparisons
on a shuffle, `scanning` has their kernel, and `findings` merges their results. `search` is the entry point.
"""
