"""Joins inputs, an engine and a method. The estimators and the command line are both thin over this."""
