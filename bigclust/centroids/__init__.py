"""What every centroid method shares: Lloyd's algorithm, seeding, coresets, local search and the k-means tree."""
