"""Vectorised `log2` and `exp2` for float64. LLVM would otherwise call the C library once for each lane."""

import math
from typing import Any

import numpy as np

from bigclust.simd.jit import inline
from bigclust.simd.vector import convert, fma, maximum, minimum, reinterpret

_ONE, _EXPONENT = 1023 << 52, 2047 << 52
_CARRY = _ONE - int(np.sqrt(0.5).view(np.int64))  # Adding it raises the exponent if the mantissa exceeds sqrt(2).
_ROUNDER = 1.5 * 2**52 + 1023  # Adding it leaves the nearest integer, biased as an exponent, in the low bits.
# The coefficients of two Taylor series, with the highest power first.
_ATANH = tuple(2 / math.log(2) / (2 * power + 1) for power in range(9, -1, -1))
_EXP = tuple(math.log(2) ** power / math.factorial(power) for power in range(13, -1, -1))


@inline
def _polynomial(x: Any, terms: tuple[float, ...]) -> Any:
    value = fma(x, terms[0], terms[1])
    for term in terms[2:]:
        value = fma(value, x, term)
    return value


@inline
def log2(x: Any) -> Any:
    """Return the base-2 logarithm of each lane. The lanes must be positive and not subnormal."""
    word = reinterpret(x, np.int64)
    exponent = (word + _CARRY) & _EXPONENT
    fraction = reinterpret(word - exponent + _ONE, np.float64)
    ratio = (fraction - 1) / (fraction + 1)
    return fma(ratio, _polynomial(ratio * ratio, _ATANH), fma(convert(exponent, np.float64), 2.0**-52, -1023))


@inline
def exp2(x: Any) -> Any:
    """Return 2 to the power of each lane."""
    x = minimum(maximum(x, -1023), 1024)
    rounded = x + _ROUNDER
    return _polynomial(x - (rounded - _ROUNDER), _EXP) * reinterpret(reinterpret(rounded, np.int64) << 52, np.float64)
