"""The types that every method is written with: blocks, folds, steps and samples. This layer imports no Dask."""
