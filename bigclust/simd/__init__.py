"""The SIMD vector type for Numba, and the compiled loops that several packages share.

A loop that serves one package only lives in that package. This layer imports nothing but Numba and NumPy.
"""
