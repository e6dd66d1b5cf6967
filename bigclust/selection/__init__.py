"""Choosing the number of clusters: the search over k, its criteria, and the families that methods share."""
