"""Pictures of a result, as arrays and outlines. They need no OpenGL."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from ...evidence.sampling import interpolate
from ...geometry.arrays import Array, apply_affine
from ...geometry.mesh import Mesh
from ...geometry.section import cut, pierce
from ...io.volumes.segmentation import Segmentation
from ...io.volumes.volume import Volume

ROWS = 760  # the most that the parts may take up
MARGIN_PIXELS = 20
BONE_WINDOW_HU = (-250, 1050)
SMOOTHING_MM = 10.0  # of the centre line that a curved view follows
SLAB_MM = 2.5  # points this near to a curved view show in it
BACKGROUND = 16
PAPER, INK = 244, 110  # the greys of a picture that shows no scan
OWN_WINDOW_PERCENT = (1, 99.5)  # of the values of an image that is not CT

# Rows: the picture's rightward, its upward, and toward the viewer, in (left, back, up).
FROM_FRONT = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])
FROM_LEFT = np.array([[0.0, 1, 0], [0, 0, 1], [1, 0, 0]])
FROM_BELOW = np.array([[1.0, 0, 0], [0, -1, 0], [0, 0, -1]])


@dataclass(frozen=True, eq=False)
class Canvas:
    """A parallel view. Its coordinates are pixels: u rightward, v upward, w toward the viewer."""

    pixels_from_lps: Array
    shape: tuple[int, int]  # rows, columns

    @staticmethod
    def around(points: Array, axes: Array, view: Array, gutter: float, width: int = ROWS) -> Canvas:
        """Views of the same points share one scale. `gutter` and `width` are in pixels."""
        turned = points @ axes
        scale = (np.array([width, width, ROWS]) / np.ptp(turned, axis=0)).min()
        seen, margin = turned @ view.T, MARGIN_PIXELS / scale
        low, high = seen.min(0) - margin, seen.max(0) + margin
        high[0] += gutter / scale
        matrix = np.eye(4)
        matrix[:3] = scale * np.column_stack([view @ axes.T, -low])
        columns, rows = np.ceil(scale * (high - low)[:2]).astype(int)
        return Canvas(matrix, (int(rows), int(columns)))

    @staticmethod
    def square(centre: Array, view: Array, side_mm: float, pixels: int) -> Canvas:
        """`view` has the rows rightward, upward and toward the viewer, in LPS."""
        matrix = np.eye(4)
        matrix[:3] = pixels / side_mm * np.column_stack([view, -view @ centre])
        matrix[:2, 3] += (pixels - 1) / 2
        return Canvas(matrix, (pixels, pixels))

    @property
    def pixels_per_mm(self) -> float:
        return float(np.linalg.norm(self.pixels_from_lps[0, :3]))

    def __call__(self, points: Array) -> Array:
        return apply_affine(self.pixels_from_lps, points)


@dataclass(frozen=True, eq=False)
class CurvedView:
    """The sheet that holds the centre line, and runs straight from left to right of a canvas.

    With one centre it is a plane.
    """

    canvas: Canvas
    centres: Array  # (N, 3) LPS

    @cached_property
    def depths(self) -> Array:
        """(rows,): the sheet's w."""
        _, v, w = self.canvas(self.centres).T
        if len(w) == 1:
            return np.full(self.canvas.shape[0], w[0])
        depths = np.interp(np.arange(self.canvas.shape[0]), np.sort(v), w[np.argsort(v)])
        spread = SMOOTHING_MM * self.canvas.pixels_per_mm
        return ndimage.gaussian_filter1d(depths, spread, mode="nearest")

    def flattened(self, points: Array) -> Array:
        """Canvas coordinates, with w counted from the sheet."""
        placed = self.canvas(points)
        flat, rows = len(self.centres) == 1, np.arange(len(self.depths))
        placed[:, 2] -= self.depths[0] if flat else np.interp(placed[:, 1], rows, self.depths)
        return placed

    def outline(self, mesh: Mesh) -> Array:
        return cut(self.flattened(mesh.vertices), mesh.faces)

    def of_image(self, image: Volume) -> Array:
        """(rows, columns) of grey."""
        low, high = _window(image)
        ijk = self._indices(image.lps_from_ijk)
        if image.voxels.flags.c_contiguous:
            values = interpolate(image.voxels, ijk)
        else:  # `interpolate` would copy the whole scan for each picture
            values = ndimage.map_coordinates(image.voxels, ijk[::-1], np.float32, order=1, cval=low)
        grey = np.clip(np.nan_to_num(values - low) / (high - low), 0, 1)
        return (BACKGROUND + grey * (255 - BACKGROUND)).astype(np.uint8)

    def of_mask(self, mask: Segmentation) -> Array:
        """Its voxels as they are, with neighbouring segments in different greys."""
        kji = np.rint(self._indices(mask.lps_from_ijk)[::-1]).astype(np.int32)
        picture = np.full(self.canvas.shape, PAPER, np.uint8)
        low, high = np.sort(kji[..., [0, -1]]).T  # of each row, which is straight
        for n, segment in enumerate(mask.segments):
            start, stop = np.array([[side.start, side.stop] for side in segment.box], np.int32).T
            if len(met := np.flatnonzero(((start <= high) & (stop > low)).all(1))):
                rows, sizes = slice(met[0], met[-1] + 1), (stop - start).view(np.uint32)
                own = kji[:, rows] - start[:, None, None]  # as unsigned, below zero is huge
                inside = (own.view(np.uint32) < sizes[:, None, None]).all(0)
                inside[inside] = segment.mask[tuple(own[:, inside])]
                picture[rows][inside] = 170 + 25 * (n % 2)
        return picture

    def of_points(self, points: Array) -> Array:
        picture = np.full(self.canvas.shape, PAPER, np.uint8)
        u, v, w = np.rint(self.flattened(points)).astype(int).T
        shown = np.abs(w) <= SLAB_MM * self.canvas.pixels_per_mm
        shown &= (u >= 0) & (u < picture.shape[1]) & (v >= 0) & (v < picture.shape[0])
        picture[v[shown], u[shown]] = INK
        return ndimage.minimum_filter(picture, 2)

    def _indices(self, lps_from_ijk: Array) -> Array:
        """(3, rows, columns): i, j and k at each pixel."""
        to_ijk = np.linalg.inv(self.canvas.pixels_from_lps @ lps_from_ijk)
        rows, columns = self.canvas.shape
        starts = apply_affine(to_ijk, np.column_stack([np.zeros(rows), range(rows), self.depths]))
        steps = to_ijk[:3, 0, None, None] * np.arange(columns)
        return starts.T[:, :, None].astype(np.float32) + steps.astype(np.float32)


def _window(image: Volume) -> tuple[float, float]:
    if image.is_ct:
        return BONE_WINDOW_HU
    sample = image.voxels[tuple(slice(None, None, 1 + size // 24) for size in image.voxels.shape)]
    low, high = np.nanpercentile(sample, OWN_WINDOW_PERCENT)
    return float(low), float(high if high > low else low + 1)


def shaded(
    canvas: Canvas, meshes: Sequence[Mesh], colours: Iterable[Array], ground: int = BACKGROUND
) -> Array:
    """(rows, columns, 3): the meshes, lit from the viewer. A colour is (3,), or (V, 3)."""
    toward = canvas.pixels_from_lps[2, :3] / canvas.pixels_per_mm
    nearest = np.full(canvas.shape[0] * canvas.shape[1], -np.inf, np.float32)
    picture = np.full((len(nearest), 3), ground, np.uint8)
    for mesh, colour in zip(meshes, colours, strict=True):
        placed = canvas(mesh.vertices).astype(np.float32)
        faces = mesh.faces[mesh.face_vectors @ toward > 0]
        face, pixel, weights = pierce(placed, faces, canvas.shape)
        corners = faces[face].T
        depths = (weights * placed[:, 2][corners]).sum(0)
        np.maximum.at(nearest, pixel, depths)
        front = np.flatnonzero(depths == nearest[pixel])
        light = (weights[:, front] * (mesh.normals @ toward)[corners[:, front]]).sum(0)
        if colour.ndim > 1:
            colour = (weights[:, front, None] * colour[corners[:, front]]).sum(0)
        picture[pixel[front]] = (0.25 + 0.75 * light.clip(0, 1))[:, None] * colour
    return picture.reshape(*canvas.shape, 3)
