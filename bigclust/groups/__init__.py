"""One preparation and model for each group of rows: the groups' keys, their shuffle, and the model of them all."""
