"""HDBSCAN, run on micro-clusters that summarise the rows."""
