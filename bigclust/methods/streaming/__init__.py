"""k-means in one pass and constant memory, with clusters that come and go."""
