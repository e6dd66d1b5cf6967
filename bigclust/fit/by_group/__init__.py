"""Fits one preparation and model for each group of rows."""
