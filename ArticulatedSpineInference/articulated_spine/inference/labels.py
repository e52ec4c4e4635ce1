"""Fitted parts as voxels."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from ..geometry.arrays import Array, apply_affine
from ..geometry.mesh import Mesh
from ..geometry.raster import Box, box_matrix, rasterise
from ..inference.state import FittedPart
from ..io.volumes.volume import Volume, empty_grid

RESECTED = "resected"  # the flag of a part whose unseen vertices are where bone was removed


class Region(NamedTuple):
    """The voxels of one part: `mask` fills `box`, its slices of the grid."""

    box: Box
    mask: Array

    def placed_in(self, grid: Volume) -> Array:
        """The 4 x 4 matrix from the mask's own (i, j, k) to LPS."""
        return box_matrix(grid.lps_from_ijk, self.box)

    def within(self, box: Box) -> Array:
        """A view of the mask, on the voxels that the two boxes share."""
        starts = [max(a.start, b.start) for a, b in zip(self.box, box, strict=True)]
        return self.mask[
            tuple(
                slice(start - own.start, max(min(own.stop, other.stop), start) - own.start)
                for start, own, other in zip(starts, self.box, box, strict=True)
            )
        ]


def grid_around(meshes: Iterable[Mesh], spacing: float | Array, margin: float) -> Volume:
    points = np.concatenate([mesh.vertices for mesh in meshes])
    lps_from_ijk = np.diag([*np.broadcast_to(spacing, 3), 1.0])
    lps_from_ijk[:3, 3] = points.min(0) - margin
    extent = np.ptp(points, axis=0) + 2 * margin
    return empty_grid((extent / spacing + 1).astype(int)[::-1], lps_from_ijk)


def regions(parts: Iterable[FittedPart], grid: Volume) -> dict[str, Region]:
    """A voxel that two surfaces enclose goes to the first."""
    found: dict[str, Region] = {}
    for part in parts:
        mesh = part.bone or part.surface
        draw = partial(rasterise, mesh, grid.lps_from_ijk, grid.voxels.shape)
        box, mask = mesh.once((rasterise, grid.key), draw)
        region = Region(box, mask.copy())
        if RESECTED in part.flags:
            _drop_unseen(region, part, grid)
        for earlier in found.values():
            region.within(earlier.box)[earlier.within(region.box)] = False
        found[part.level] = region
    return found


def _drop_unseen(region: Region, part: FittedPart, grid: Volume) -> None:
    """The mesh spans bone that a surgeon removed, but the label must not."""
    points = apply_affine(region.placed_in(grid), np.argwhere(region.mask)[:, ::-1])
    region.mask[region.mask.copy()] = part.seen[cKDTree(part.surface.vertices).query(points)[1]]


def paint(found: Mapping[str, Region], numbers: Mapping[str, int], grid: Volume) -> Volume:
    voxels = np.zeros(grid.voxels.shape, np.min_scalar_type(max(numbers.values())))
    for level, (box, mask) in found.items():
        voxels[box][mask] = numbers[level]
    return Volume(voxels, grid.lps_from_ijk)
