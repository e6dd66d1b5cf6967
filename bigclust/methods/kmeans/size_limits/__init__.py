"""k-means with limits on each cluster's total weight (Bradley, Bennett and Demiriz 2000).

Assigning the rows within the limits is a transportation problem, whose dual is one price for each cluster. Given the
prices, each row goes where its cost plus the price is least, so a pass is a fold. The prices come from a sample.
"""
