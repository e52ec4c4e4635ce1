"""Where an input shows the bone. It ends at a grid's border, and also inside the grid: at padding,
at missing slices, and where labels or a surface stop flat.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.spatial import ConvexHull

from ..geometry.arrays import Array, unit
from ..geometry.points import principal_axes, quick_tree, spacing_of
from ..io.volumes.segmentation import Segmentation
from ..io.volumes.volume import AIR_HU, Volume
from ..parallel import threads

# Bone tapers off. Labels that reach this area within two slices, and then grow by less than this
# share a slice, were cut: resampling leaves empty slices beyond a scan's end, as does a crop.
FLAT_MM2, FLAT_RISE, FOLLOWING_SLICES = 150.0, 0.18, 3
TAPER_MM2 = 230.0  # the most by which a column's natural end widens in a millimetre
RIM_VOXELS = 0.1  # how far beyond the last slice's middle a surface is still taken as real
GAP_RIM_MM = 1.5  # this near to a real slice, an interpolated one is as good as a thick one
# A cut's face holds this many times the surface that lies in a layer as thick below it.
FACE_OVER_WALLS, LEAST_LAYER_MM, MOST_BEYOND = 3.0, 1.0, 0.01
ARCH_RISE_MM = 10.0  # of the articular processes above the upper endplate
LEAST_POINTS, FACE_POINTS, HULL_POINTS, FACE_TRIES = 300, 20_000, 6000, 4
MOST_FACES = 6  # of a crop
PADDING_SHARE = 0.05  # of the voxels on a volume's faces, with one value


class Slab(NamedTuple):
    """The places x without data: low < normal . x < high, in mm."""

    normal: Array
    low: float
    high: float
    rim: float = 0.0  # how deep into it a surface is still real
    cut: bool = True  # whether the bone is known to go on into it

    @staticmethod
    def of_slices(
        lps_from_ijk: Array, axis: int, low: float, high: float, cut: bool = True
    ) -> Slab:
        """Between two indices along a grid's axis."""
        row = np.linalg.inv(lps_from_ijk)[axis]
        mm = 1 / np.linalg.norm(row[:3])
        return Slab(row[:3] * mm, (low - row[3]) * mm, (high - row[3]) * mm, RIM_VOXELS * mm, cut)

    def depth(self, points: Array) -> Array:
        heights = points @ self.normal
        return np.minimum(heights - self.low, self.high - heights)


@dataclass(frozen=True, eq=False)
class FieldOfView:
    """All of space but the slabs."""

    slabs: tuple[Slab, ...] = ()

    def holds(self, points: Array) -> Array:
        """Which points (N, 3) can lie on real surface."""
        held = np.ones(len(points), bool)
        for slab in self.slabs:
            held &= slab.depth(points) < slab.rim
        return held

    def at_cut(self, points: Array, within_mm: Array | float = 0.0) -> Array:
        """Which points lie beyond a cut, or this near to it."""
        near = np.zeros(len(points), bool)
        for slab in self.slabs:
            near |= slab.cut & (slab.depth(points) + within_mm > 0)
        return near

    @staticmethod
    def of_scan(scan: Volume) -> FieldOfView:
        """Less its missing slices. Its border and its padding show in the values."""
        slabs = (Slab.of_slices(scan.lps_from_ijk, 2, *gap) for gap in scan.gaps)
        return FieldOfView(tuple(slab._replace(rim=GAP_RIM_MM) for slab in slabs))

    @staticmethod
    def of_grid(segmentation: Segmentation) -> FieldOfView:
        ends = (
            Slab.of_slices(segmentation.lps_from_ijk, axis, low, high, cut=False)
            for axis, size in enumerate(segmentation.shape[::-1])
            for low, high in ((-np.inf, 0), (size - 1, np.inf))
        )
        return FieldOfView(tuple(ends))

    @staticmethod
    def of_bones(segmentation: Segmentation) -> FieldOfView:
        """Less the slices beyond a flat stop. Other objects may really end in a flat face."""
        grid, slabs = segmentation.lps_from_ijk, [*FieldOfView.of_grid(segmentation).slabs]
        for axis, size in enumerate(segmentation.shape[::-1]):
            areas = np.zeros(size)
            for segment in segmentation.segments:
                others = tuple(n for n in range(3) if n != 2 - axis)
                areas[segment.box[2 - axis]] += np.count_nonzero(segment.mask, others)
            areas *= abs(np.linalg.det(grid[:3, :3])) / np.linalg.norm(grid[:3, axis])
            along = np.abs(unit(grid[:3, :3].T)[:, 2]).argmax() == axis
            taper = TAPER_MM2 * np.linalg.norm(grid[:3, axis]) if along else np.inf
            slabs += [Slab.of_slices(grid, axis, *gap) for gap in _cut_slices(areas, taper)]
        return FieldOfView(tuple(slabs))

    def less_flat_faces(self, points: Array, axes: Array) -> FieldOfView:
        """Less what lies beyond each flat face, at any angle, that closes a surface's points.

        The columns of `axes` are the edges of the voxels that the surface came from, or zeros.
        """
        field = self
        for _ in range(MOST_FACES):
            held = points[field.holds(points)]
            if len(held) < LEAST_POINTS or not (slab := _flat_face(held, axes, field)):
                break
            field = FieldOfView((*field.slabs, slab))
        return field


def _cut_slices(areas: Array, taper: float) -> list[tuple[float, float]]:
    """The runs of empty slices at which labels stop flat, each from the whole slice before it to
    the one after. Between labels, both sides must be flat: a disc may be as empty.
    """
    filled = np.flatnonzero(areas)
    breaks = np.flatnonzero(np.diff(filled) > 1)
    gaps = []
    for last, first in zip(
        [None, *filled[breaks], filled[-1]], [filled[0], *filled[breaks + 1], None], strict=True
    ):
        low = (
            -np.inf
            if last is None
            else last - _flat_depth(areas[last::-1], taper if first is None else np.inf)
        )
        high = (
            np.inf
            if first is None
            else first + _flat_depth(areas[first:], taper if last is None else np.inf)
        )
        if not np.isnan([low, high]).any():
            gaps.append((low, high))
    return gaps


def _flat_depth(areas: Array, taper: float) -> float:
    """How many part-full slices come before labels begin abruptly: 0 or 1. NaN if they taper."""
    for depth in range(min(2, len(areas) - 1)):
        rise = np.diff(areas[depth : depth + 1 + FOLLOWING_SLICES]).max()
        if areas[depth] >= max(FLAT_MM2, min(rise / FLAT_RISE, (depth + 0.5) * taper)):
            return depth
    return np.nan


def _flat_face(points: Array, axes: Array, field: FieldOfView) -> Slab | None:
    """A plane on which much of the surface lies, with none beyond it and only walls below it."""
    order = np.random.default_rng(0).permutation(len(points))
    spacing, some = spacing_of(points), points[order[:FACE_POINTS]]
    area = spacing**2 * len(points)
    gaps = quick_tree(some).query(some, [5], eps=0.5, workers=threads())[0][:, 0]
    hull = ConvexHull(some[gaps < 2 * np.median(gaps)], qhull_options="QJ")  # less outliers
    planes = hull.equations.astype(np.float32)
    layers = np.maximum(np.linalg.norm(planes[:, :3] @ axes, axis=1), LEAST_LAYER_MM)
    probes = np.pad(some[:HULL_POINTS].astype(np.float32).T, [(0, 1), (0, 0)], constant_values=1)
    promise = []
    for scaled in np.array_split(
        (-planes / layers[:, None]).astype(np.float32), len(planes) // 32 + 1
    ):
        under = scaled @ probes  # a few planes at a time, which stay in the cache
        promise += [2 * np.count_nonzero(row < 1.3) - np.count_nonzero(row < 2.6) for row in under]
    for n in np.argsort(-np.array(promise))[:FACE_TRIES]:
        normal, layer = hull.equations[n, :3], layers[n]
        centre = hull.points[hull.simplices[n]].mean(0) - normal * layer / 2
        for reach in (0.8, 0.6, 0.5):
            face = some[np.abs((some - centre) @ normal) < reach * layer]
            if len(face) > 3:
                normal, centre = principal_axes(face)[1][:, 2], face.mean(0)
        normal = normal * np.sign((centre - some.mean(0)) @ normal)
        depths = (centre - some) @ normal / layer
        on, *below = np.histogram(depths, [-0.5, 0.5, 1.5, 2.5])[0] * area / len(some)
        # Close under another cut, a real endplate has nothing beyond it either.
        alone = (depths < -1).mean() < MOST_BEYOND and not field.at_cut(centre[None], ARCH_RISE_MM)[
            0
        ]
        alone &= ((depths < -1) & (depths > -ARCH_RISE_MM / layer)).sum() < 0.1 * len(face)
        if alone and area / 2 > on > FLAT_MM2 + min(
            FACE_OVER_WALLS * max(below), FLAT_MM2 + max(below)
        ):
            return Slab(normal, centre @ normal - 0.75 * layer, np.inf)
    return None


def without_padding(scan: Volume) -> Volume:
    """With `AIR_HU`, which the networks know as the end of the data, for any other padding.

    A scan has noise, so voxels in whole blocks of one value are none of its own.
    """
    voxels = scan.voxels
    faces = np.concatenate([voxels.take([0, -1], axis) for axis in range(3)], axis=None)
    values, counts = np.unique(faces[faces > AIR_HU], return_counts=True)
    if not len(values) or counts.max() < PADDING_SHARE * len(faces):
        return scan
    flat = voxels == values[counts.argmax()]
    views = [np.moveaxis(flat, axis, 0) for axis in range(3)]
    for view in views:  # an opening by a block of 2 x 2 x 2
        view[:-1] &= view[1:]
        view[-1] = False
    for view in views:
        view[1:] |= view[:-1]
    return replace(scan, voxels=np.where(flat, voxels.dtype.type(AIR_HU), voxels))
