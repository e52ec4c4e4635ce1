"""The array type of the package, and small operations on stacks of vectors."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
_NEXT, _LAST = np.array([[1, 2, 0], [2, 0, 1]])


def dot(a: Array, b: Array) -> Array:
    """Dot products along the last axis."""
    return np.einsum("...i,...i->...", a, b)


def unit(vectors: Array) -> Array:
    """Scale vectors along the last axis to length one. A zero vector stays zero."""
    return vectors / np.maximum(np.sqrt(dot(vectors, vectors)), 1e-12)[..., None]


def dot_columns(a: Array, b: Array) -> Array:
    """Dot products along the first axis: on many vectors, several times faster than `dot`."""
    return np.einsum("i...,i...->...", a, b)


def cross_columns(a: Array, b: Array) -> Array:
    """Cross products along the first axis."""
    return np.array([a[j] * b[k] - a[k] * b[j] for j, k in ((1, 2), (2, 0), (0, 1))])


def cross(a: Array, b: Array) -> Array:
    """As `np.cross`, in a third of the time on a few vectors."""
    a, b = np.asarray(a), np.asarray(b)
    return a[..., _NEXT] * b[..., _LAST] - a[..., _LAST] * b[..., _NEXT]


def apply_affine(matrix: Array, points: Array) -> Array:
    """Map points (..., 3) through a 4 x 4 matrix. Each coordinate of the result lies together in
    memory, which speeds what is done with it next."""
    columns = matrix[:3, :3] @ np.reshape(points, (-1, 3)).T + matrix[:3, 3:]
    return columns.T.reshape(np.shape(points))


def ranges(counts: Array) -> tuple[Array, Array]:
    """Every (i, j) with j < counts[i]."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]
