"""HDBSCAN on a summary of the rows."""
