"""Exact DBSCAN on data of any size. `passes` holds the algorithm, and `radius_search` the searches that it needs."""
