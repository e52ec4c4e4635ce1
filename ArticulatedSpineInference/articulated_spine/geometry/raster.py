"""The voxels inside a closed mesh."""

import numpy as np

from .arrays import Array, apply_affine, cross_columns, dot_columns, ranges
from .mesh import Mesh

Box = tuple[slice, slice, slice]

# Irrational-looking shifts, in voxels, so that no ray passes exactly through an edge or a vertex.
_NUDGE = np.array([0.0, 1.3171e-5, 2.7183e-5])


def box_matrix(world_from_ijk: Array, box: Box, padding: int = 0) -> Array:
    """From the (i, j, k) of a box of the grid, padded by so many voxels all round, to the world."""
    own = world_from_ijk.copy()
    own[:3, 3] = apply_affine(own, np.array([side.start for side in box[::-1]]) - padding)
    return own


def rasterise(mesh: Mesh, world_from_ijk: Array, shape: tuple[int, ...]) -> tuple[Box, Array]:
    """The mesh's box in a grid indexed [k, j, i], and which voxel centres of that box are inside.

    Counts signed crossings along each row, so a fold in the surface leaves no hole.
    """
    ijk = apply_affine(np.linalg.inv(world_from_ijk), mesh.vertices) + _NUDGE
    size = np.array(shape[::-1])
    low = np.clip(np.ceil(ijk.min(0)).astype(int), 0, size)
    high = np.clip(np.floor(ijk.max(0)).astype(int) + 1, low, size)
    box = (slice(low[2], high[2]), slice(low[1], high[1]), slice(low[0], high[0]))
    columns, rows, slices = high - low

    corners = (ijk - low).T.take(mesh.faces.T, axis=1)  # (axis, corner, face)
    first = np.maximum(np.ceil(corners[1:].min(1)), 0).astype(int)
    last = np.minimum(np.floor(corners[1:].max(1)), [[rows - 1], [slices - 1]]).astype(int)
    wide, high = np.maximum(last - first + 1, 0)
    face, place = ranges(wide * high)
    k, j = np.divmod(place, wide[face])
    j, k = j + first[0][face], k + first[1][face]

    corners = corners.take(face, axis=2)
    shares = cross_columns(corners[1] - j, corners[2] - k)
    hit = np.flatnonzero((shares > 0).all(0) | (shares < 0).all(0))
    total = shares.sum(0)[hit]
    i = np.ceil(dot_columns(shares, corners[0])[hit] / total).astype(int).clip(0, columns)
    crossings = np.zeros((slices, rows, columns + 1), np.int8)
    cells = (k[hit] * rows + j[hit]) * (columns + 1) + i
    np.add.at(crossings.ravel(), cells, np.sign(total).astype(np.int8))
    winding = np.cumsum(crossings[..., :-1], axis=2, dtype=np.int8)
    return box, winding < 0 if np.linalg.det(world_from_ijk) > 0 else winding > 0
