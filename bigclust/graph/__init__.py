"""Graphs: edge lists, connected components, spanning trees, coarsening and local moves."""
