"""The connected components of the graph that links rows within a radius, for any number of rows. No edge is stored.

DBSCAN finds them among its core points, and single linkage among all the rows.
"""
