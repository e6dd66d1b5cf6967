"""Exact DBSCAN, over pages of rows."""
