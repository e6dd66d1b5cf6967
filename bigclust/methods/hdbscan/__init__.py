"""HDBSCAN, on the rows themselves or on micro-clusters that summarise them."""
