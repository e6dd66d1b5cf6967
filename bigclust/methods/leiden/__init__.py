"""Communities of high modularity, in the neighbour graph of the rows or in a given graph."""
