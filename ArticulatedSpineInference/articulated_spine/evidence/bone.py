"""The bone that the voxel network sees of one vertebra, and its border as a data term."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import ndimage

from ..geometry.arrays import Array, apply_affine
from ..geometry.mesh import Mesh
from ..geometry.raster import box_matrix
from ..io.volumes.volume import Volume
from ..model.template import Template
from .field_of_view import FieldOfView
from .networks import voxel
from .networks.layers import NumpyLayers
from .protocol import Matches, Surface
from .sampling import OUTSIDE_HU, cropped, exits, profiles, resampled, sample

SURE = 6.0  # logits are cut off here, so that a border lies midway between two sure voxels
LEANING = 0.25  # added to the logits: left alone, labels hold 5% less than people draw
NO_DATA_HU, TISSUE_HU = -999, np.float32(20)
LEAST_SHARED = 3  # of every eighth voxel
SAME_PLACE_MM = 4.0
# Where a normal is searched, in mm: close by, then further, and under an endplate far down.
NEAR_MM, FAR_MM = np.arange(-2.25, 2.3, 0.75), np.arange(-5.0, 5.1)
SUNKEN_MM = np.arange(-22.0, 0.1)
ENDPLATE_COSINE = 0.5
# A border's deviation: the least, that for each logit over its slope, and that for each mm away.
PLACING_MM, PLACING_LOGITS, FAR_DOUBT = 0.2, 0.6, 0.08
ALL_SITES_WEIGHT = 3500.0  # vertices share their errors, so a surface counts as so many
DOUBTED, DENSE_HU = 3.0, 250
ASTRAY_MM, ASTRAY_SHARE, SITES_JUDGED = 2.0, 0.08, 2048
# Thicker slices, or streaks from metal, may hide the endplate at which new readings would stop.
DISC_SLICE_MM, METAL_HU = 3.0, 2500
FRACTURED_TEMPLATE, SUNK_MM, SUNK_SHARE = "T1-L6", 1.0, 0.025
SURE_BONE, MOST_READINGS, LEAST_LOST = 2.0, 3, 0.015  # the last as a share of the body
DAMPING = 0.02  # of a vertex's slide along the border


class Bone:
    def __init__(self, layers: NumpyLayers, scan: Volume, surface: Surface) -> None:
        self.surface, grid = surface, voxel.grid_for(surface)
        self.scan = grid = _in_view(resampled(scan, grid.lps_from_ijk, grid.voxels.shape))
        self._slice_mm = scan.spacing.max()
        self._blank = self.scan.voxels <= NO_DATA_HU
        hu, padding = self.scan.voxels, self._blank & (self.scan.voxels > OUTSIDE_HU)
        if padding.any():  # or a rim of tissue between it and the bone would pass for cut bone
            hu = np.where(_grown(padding), np.maximum(hu, TISSUE_HU), hu)
        x, place = voxel.features(Volume(hu, grid.lps_from_ijk), surface)
        self._expected = x[..., 1] > 0
        logits = _read(layers, x, place)
        read = Volume(logits, grid.lps_from_ijk)
        clear = self._slice_mm <= DISC_SLICE_MM and hu.max() < METAL_HU
        if clear and (body := _sunken_body(read, surface, self._blank)):
            logits = _read_again(layers, x, place, logits, body)
        if self._blank.any():  # the last slice may show bone only where the one before leads to it
            logits[self._blank] = -SURE
            led = _grown(np.where(self._unknown, np.float32(-SURE), logits))
            np.minimum(logits, led, out=logits, where=led <= 0)
        self.logits = self._alone = Volume(logits, grid.lps_from_ijk)

    def settle(self, neighbours: Sequence["Bone"]) -> None:
        """Give up what a neighbour claims more surely, so that no bone is two vertebrae's."""
        logits, matrix = self._alone.voxels.copy(), self._alone.lps_from_ijk
        some = apply_affine(matrix, 2 * np.argwhere(logits[::2, ::2, ::2] > 0)[:, ::-1])
        for other in neighbours:
            if len(shared := some[sample(other._alone, some) > 0]) > LEAST_SHARED:
                near = cropped(Volume(logits, matrix), shared, 3 * self._alone.spacing[0])
                own = np.nonzero(near.voxels > 0)
                theirs = sample(other._alone, apply_affine(near.lps_from_ijk, np.c_[own[::-1]]))
                near.voxels[own] -= theirs.clip(0)
        self.logits = Volume(_one_bone(logits.clip(-SURE, SURE), self._expected), matrix)

    def is_of(self, surface: Surface) -> bool:
        """Whether a new reading for this surface would see the same."""
        gap = np.linalg.norm(surface.mesh.vertices[:64] - self.surface.mesh.vertices[:64], axis=1)
        return surface.template is self.surface.template and np.median(gap) < SAME_PLACE_MM

    @cached_property
    def mesh(self) -> Mesh | None:
        """Its closed surface. Where the scan ends, it goes on a little, to fill the last slice."""
        from ..geometry.polydata import isosurface

        logits, beyond = self.logits.voxels, self.scan.voxels == OUTSIDE_HU
        if beyond.any():
            logits = np.where(beyond, _grown(logits), logits)
        if logits.max() <= 0:
            return None
        mesh = isosurface(logits, 0.0, self.logits.lps_from_ijk)
        return mesh.moved(mesh.vertices.astype(np.float32))

    def doubtful(self) -> float:
        """The volume in ml of the lumps of dense bone that were left out, but only just.

        They must hang on the vertebra, as contrast in a vessel does not. What lies within a slice
        of the border does not count: there the scan cannot tell.
        """
        logits = self._known.voxels
        dense = (logits > -DOUBTED) & (logits <= 0) & (self.scan.voxels > DENSE_HU)
        if self._lumps(dense):
            pieces = ndimage.label(dense | (bone := logits > 0))[0]
            dense &= np.bincount(pieces[bone], minlength=pieces.max() + 1)[pieces] > 0
            reach = max(round(self._slice_mm / self.logits.spacing[0]), 1)
            dense &= ~_grown(bone, reach)
        return self._lumps(dense)

    def _lumps(self, mask: Array) -> float:
        """A lump is over a voxel thick, so a mere shift of the border makes none."""
        mask = mask[1:] & mask[:-1]
        mask = mask[:, 1:] & mask[:, :-1]
        return float(
            np.count_nonzero(mask[..., 1:] & mask[..., :-1]) * self.logits.spacing.prod() / 1e3
        )

    def contradicted(self, surface: Surface) -> Array:
        """The vertices of the endplates that float in the disc, or lie deep in the bone."""
        mesh, rows = surface.mesh, np.flatnonzero(on_endplates(surface.template, SITES_JUDGED))
        steps = np.linspace(-ASTRAY_MM, ASTRAY_MM, 5)
        values = profiles(self._known, mesh.vertices[rows], mesh.normals[rows], steps)
        astray = ((values > 0).all(1) | (values < 0).all(1)) & (values >= -SURE).all(1)
        return rows[astray] if astray.mean() > ASTRAY_SHARE else rows[:0]

    @cached_property
    def _unknown(self) -> Array:
        """At and beside the end of the data, which is no border."""
        return _grown(self._blank)

    @cached_property
    def _known(self) -> Volume:
        if not self._blank.any():
            return self.logits
        return Volume(np.where(self._unknown, np.nan, self.logits.voxels), self.logits.lps_from_ijk)

    def matches(self, surface: Surface, count: int, field: FieldOfView) -> Matches:
        points, normals = surface.mesh.vertices[:count], surface.mesh.normals[:count]
        offsets, slopes = np.full((2, len(points)), np.nan)
        sought, sunken = np.arange(len(points)), on_endplates(surface.template, count)
        for steps in (NEAR_MM, FAR_MM, SUNKEN_MM):
            values = profiles(self._known, points[sought], normals[sought], steps)
            values[values < -2 * SURE] = np.nan
            offsets[sought], slopes[sought] = exits(values, steps)
            lost = np.isnan(offsets[sought]) & ~np.isnan(values).all(1)
            sought = sought[lost & (sunken[sought] & ~(values > 0).any(1) | (steps is NEAR_MM))]
        found = np.isfinite(offsets)
        offsets = np.where(found, offsets, 0)
        targets = points + offsets[:, None] * normals
        variances = (PLACING_MM + PLACING_LOGITS / slopes) ** 2 + (FAR_DOUBT * offsets) ** 2
        share = ALL_SITES_WEIGHT / len(points)
        weights = np.where(found & field.holds(targets), share / variances, 0)
        cost = float(np.sqrt(weights) @ np.abs(offsets) + (~found).sum())
        return Matches(np.arange(len(points)), targets, normals, weights, DAMPING * weights, cost)


def _read(layers: NumpyLayers, x: Array, place: Array) -> Array:
    cells, unsure, better = voxel.forward(layers, x[None], place[None])
    cells[unsure] = better
    return layers.unpacked(cells)[0, ..., 0] + np.float32(LEANING)


def _sunken_body(logits: Volume, surface: Surface, blank: Array) -> slice | None:
    """The rows of the box that hold the body, if the bone lies well under the mesh's endplates."""
    if surface.template.name != FRACTURED_TEMPLATE:
        return None
    rows = np.flatnonzero(on_endplates(surface.template, SITES_JUDGED))
    points, normals = surface.mesh.vertices[rows], surface.mesh.normals[rows]
    known = Volume(np.where(blank, np.nan, logits.voxels), logits.lps_from_ijk)
    values = profiles(known, points, normals, np.array([-SUNK_MM, 0]))
    if ((values < 0) & (values > OUTSIDE_HU)).all(1).mean() <= SUNK_SHARE:
        return None
    return slice(int(apply_affine(np.linalg.inv(logits.lps_from_ijk), points)[:, 1].max()) + 3)


def _read_again(layers: NumpyLayers, x: Array, place: Array, logits: Array, body: slice) -> Array:
    """Where the scan is unclear the network leans to the mesh, which was drawn as a sound body.

    So it is shown, in the mesh's place, only what it was sure of, for as long as that loses bone.
    """
    for _ in range(MOST_READINGS):
        x[:, body, :, 1] = logits[:, body] > SURE_BONE
        again = _read(layers, x, place)
        if (again[:, body] > 0).sum() > (1 - LEAST_LOST) * (logits[:, body] > 0).sum():
            break
        logits = again
    return logits


def on_endplates(template: Template, count: int) -> Array:
    """The vertices that a fracture may drive in. An arch that floats is unseen, and must stay."""
    own, normals = template.mesh.vertices[:count], template.mesh.normals[:count]
    return (np.abs(normals[:, 2]) > ENDPLATE_COSINE) & (own[:, 1] < -0.9 * own[:, 1].min())


def _in_view(scan: Volume) -> Volume:
    """Less the blocks that lie far beyond the scan's end."""
    shown, box = scan.voxels > OUTSIDE_HU, []
    for others in ((1, 2), (0, 2), (0, 1)):
        rows = _grown(shown.max(others), voxel.BLOCK // 2).reshape(-1, voxel.BLOCK).any(1)
        first, last = np.flatnonzero(rows | ~rows.any())[[0, -1]]
        box.append(slice(first * voxel.BLOCK, (last + 1) * voxel.BLOCK))
    k, j, i = box
    matrix = box_matrix(scan.lps_from_ijk, (k, j, i))
    return Volume(np.ascontiguousarray(scan.voxels[k, j, i]), matrix)


def _grown(values: Array, steps: int = 1) -> Array:
    """As `ndimage.maximum_filter`, in a fifth of the time."""
    values = values.copy()
    for axis in [*range(values.ndim)] * steps:
        lines = np.moveaxis(values, axis, 0)
        pairs = np.maximum(lines[:-1], lines[1:])
        lines[:-1] = pairs
        np.maximum(lines[1:], pairs, out=lines[1:])
    return values


def _one_bone(logits: Array, expected: Array) -> Array:
    """Less the islands that do not touch the mesh, and with the marrow's cavities filled."""
    bone = logits > 0
    ends = [np.flatnonzero(bone.any(others)) for others in ((1, 2), (0, 2), (0, 1))]
    if not len(ends[0]):
        return logits
    box = tuple(slice(rows[0], rows[-1] + 1) for rows in ends)
    pieces, count = ndimage.label(bone[box])
    if count > 1:
        astray = np.bincount(pieces[expected[box]], minlength=count + 1) == 0
        astray[0] = False
        logits[box][astray[pieces]] = -SURE
    pieces, count = ndimage.label(np.pad(logits[box] <= 0, 1, constant_values=True))
    if count > 1:
        logits[box][pieces[1:-1, 1:-1, 1:-1] > 1] = SURE
    return logits
