"""What the hierarchical methods share: the dendrogram, its drawing, and the fitted model."""
