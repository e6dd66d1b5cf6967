"""Chooses the number of clusters."""
