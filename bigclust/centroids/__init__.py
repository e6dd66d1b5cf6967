"""What the centroid methods share: Lloyd's algorithm, seeding, coresets, local search and the k-means tree.

`kmeans.fit_kmeans` is the default k-means fit, and the best place to start reading.
"""
