"""Says how far a clustering can be trusted, from a sample of its rows.

`rows` puts the sample into coordinates. `structure` compares it with the matched `noise`, `clusters` measures each
cluster's silhouette and stability, and `wording` turns the figures into the verdict that people read.
"""
