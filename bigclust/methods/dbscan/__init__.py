"""Exact DBSCAN on data of any size. The passes and the radius searches that it runs are in `graph.radius`."""
