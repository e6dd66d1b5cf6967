"""k-means with hundreds to many thousands of clusters, at a cost for each step that does not grow with their number.

The clusters are grown by splitting, and improved by merging some to split others. In between come Lloyd steps in which
a row is compared only with the centres near its own. Start reading at `search`.
"""
