"""Places on a sphere: which column is the latitude, and the conversion to unit vectors and back."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array
from bigclust.core.errors import InputError, listing

EARTH_RADIUS_KM = 6371.0088
"""The mean radius of the Earth."""

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


class Coordinates(NamedTuple):
    """Says that the two columns of a matrix are a latitude and a longitude."""

    in_degrees: bool
    """If true, distances are in kilometres on the Earth. Otherwise both angles and distances are in radians."""
    longitude_first: bool = False

    @property
    def latitude(self) -> int:
        """The position of the latitude's column."""
        return int(self.longitude_first)

    @property
    def longitude(self) -> int:
        """The position of the longitude's column."""
        return 1 - self.latitude

    @property
    def radius(self) -> float:
        return EARTH_RADIUS_KM if self.in_degrees else 1.0

    @property
    def full_turn(self) -> float:
        return 360.0 if self.in_degrees else 2 * np.pi

    def to_vectors(self, x: Array) -> Array:
        """Return a float64 unit vector for each place. A row that lacks either angle becomes all NaN."""
        angles = np.radians(x, dtype=np.float64) if self.in_degrees else x.astype(np.float64)
        latitude, longitude = angles[:, self.latitude], angles[:, self.longitude]
        height, ring = np.where(np.isnan(longitude), np.nan, np.sin(latitude)), np.cos(latitude)
        return np.column_stack([ring * np.cos(longitude), ring * np.sin(longitude), height])

    def from_vectors(self, vectors: Array) -> Array:
        """Return the place at which each vector points, or NaN for a vector of zeros.

        A sum of unit vectors thus gives their spherical mean. Longitudes are within half a turn of 0.
        """
        x, y, z = vectors.T
        angles = np.column_stack([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)])[:, [self.latitude, self.longitude]]
        return np.where(vectors.any(axis=1, keepdims=True), np.degrees(angles) if self.in_degrees else angles, np.nan)


def is_longitude_first(names: Sequence[str] | None) -> bool | None:
    """Return what the names of two columns say of their order, or None if they say nothing."""
    if names is None or len(names) != 2:
        return None
    if sorted(name.lower() for name in names) == ["x", "y"]:  # As in geographic information systems.
        return names[0].lower() == "x"
    first, second = map(angle_named, names)
    if first and first == second:
        raise InputError(f"A place needs a latitude and a longitude, but {listing(names)} are both {first}s.")
    return (first == "longitude" or second == "latitude") if (first or second) else None


def angle_named(name: str) -> str | None:
    """Return "latitude" or "longitude" if a column's name, such as `pickup_lng` or `decimalLatitude`, says which."""
    words = {word.lower() for word in _WORD.findall(name)}
    is_latitude = "latitude" in name.lower() or not words.isdisjoint({"lat", "lats"})
    is_longitude = "longitude" in name.lower() or not words.isdisjoint({"lon", "lons", "long", "lng"})
    if is_latitude == is_longitude:
        return None
    return "latitude" if is_latitude else "longitude"
