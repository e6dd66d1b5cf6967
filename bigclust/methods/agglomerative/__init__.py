"""Agglomerative clustering of a summary of the rows."""
