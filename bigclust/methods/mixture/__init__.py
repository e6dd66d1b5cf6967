"""Finite mixture models fitted by expectation-maximisation (EM): Gaussian mixtures and latent class models.

`method` runs a fit. It starts from `initialisation`, takes the steps in `em`, and gives the `model`. `schema` assigns
one of the `distributions` to each column, and `semi_supervised` handles rows whose class is known.
"""
