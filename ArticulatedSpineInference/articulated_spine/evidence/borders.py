"""What a segmentation tells beyond the points on its surface: which side of it a vertex is on."""

from collections.abc import Sequence

import numpy as np

from ..geometry.arrays import Array, apply_affine
from ..geometry.mesh import Mesh
from ..geometry.raster import box_matrix
from ..io.points.cloud import Cloud
from ..io.volumes.segmentation import Segmentation
from ..io.volumes.volume import Volume
from ..parallel import thread_map
from .bone import on_endplates
from .field_of_view import FieldOfView
from .points import PointEvidence
from .protocol import Matches, Surface
from .sampling import exits, profiles

# Where a normal is searched, in mm. A fractured endplate may lie far under the model's.
NEAR_MM, STEP_MM, SUNKEN_MM = 2.0, 0.5, np.linspace(-12, 0, 13)
SUNKEN_DOUBT = 0.1  # of the distance: so far off, a normal may meet another part of the bone
# A border's deviation. A voxel's steps alone would give 0.29, but a segmentation is the user's
# word, and its lengths should be the meshes' too.
PLACING_MM, PLACING_VOXELS = 0.1, 0.14
# Thicker slices do not say where, between two of them, the bone ends. A whole step of the staircase
# errs alike, so its deviation counts several times over. Even a wall may lean this much.
THIN_SLICE_MM, STEP_DOUBT, LEAST_LEAN = 1.5, 4.0, 0.3
PATCH_MM2 = 2.5  # vertices closer together than this share their error
ON_BORDER_MM, ON_BORDER_VOXELS = 0.75, 0.5  # the larger of them holds
# A surface owns each segment that holds this share of some points just under it.
OWN_SHARE, PROBES, PROBE_DEPTH_MM = 0.1, 200, 1.0


def _shares(masks: Sequence[Volume], points: Array, directions: Array, steps: Array) -> Array:
    """(N, S): how far inside the masks, from 0 to 1, each step along each direction lies."""
    values = np.zeros((len(points), len(steps)), np.float32)
    for mask in masks:
        values += profiles(mask, points, directions, steps).clip(0)
    return values


class Borders:
    """The borders of segments, as found along the normals of the surfaces that follow them."""

    def __init__(self, segmentation: Segmentation, field: FieldOfView) -> None:
        self.field, self._axes = field, segmentation.lps_from_ijk[:3, :3]
        self._ijk_from_lps = np.linalg.inv(segmentation.lps_from_ijk)
        self._spacing = np.linalg.norm(self._axes, axis=0)
        steps = int(max(NEAR_MM, self._spacing.max() / 2 + 2 * STEP_MM) / STEP_MM)
        self._near = np.arange(-steps, steps + 1) * STEP_MM
        segments = segmentation.segments
        self._masks = [
            Volume(np.pad(s.mask, 1), box_matrix(segmentation.lps_from_ijk, s.box, 1))
            for s in segments
        ]
        self._corners = np.array([[side.start - 1 for side in s.box[::-1]] for s in segments])
        self._sizes = np.array([mask.voxels.shape[::-1] for mask in self._masks])

    def nearest(self, mesh: Mesh, sites: Array, sinking: Array) -> tuple[Array, Array]:
        """How far out each site's normal leaves its segment, and the precision of that, or zero.

        Vertices that are `sinking` (V,) also look deep under themselves.
        """
        points, normals, masks = mesh.vertices[sites], mesh.normals[sites], self._owned(mesh)
        values = _shares(masks, points, normals, self._near)
        offsets, afloat = exits(values - 0.5, self._near)[0], (values < 0.5).all(1) & sinking[sites]
        values = _shares(masks, points[afloat], normals[afloat], SUNKEN_MM)
        offsets[afloat] = exits(values - 0.5, SUNKEN_MM)[0]
        borders = points + offsets[:, None] * normals
        found = self.field.holds(borders)
        variances = PLACING_MM**2 + (PLACING_VOXELS * self._voxel_along(normals)) ** 2
        variances[afloat] += (SUNKEN_DOUBT * offsets[afloat]) ** 2
        worth = min(mesh.vertex_areas.mean() / PATCH_MM2, 1.0)
        # Within its slack a vertex is barely drawn to the border; beyond it, firmly to its end.
        slack = self._slack(borders, normals)
        excess = offsets - offsets.clip(-slack, slack)
        weak = 1 / (variances + (STEP_DOUBT * slack) ** 2)
        precisions = np.where(excess == 0, weak, 1 / variances)
        offsets = excess + (offsets - excess) * weak / precisions
        return np.where(found, offsets, 0), np.where(found, worth * precisions, 0)

    def _slack(self, borders: Array, normals: Array) -> Array:
        """How far the bone may end from each border point: nothing on a slice, most between."""
        axis, thickness = self._spacing.argmax(), self._spacing.max()
        slices = apply_affine(self._ijk_from_lps, borders)[:, axis]
        lean = np.maximum(np.abs(normals @ self._axes[:, axis]) / thickness, LEAST_LEAN)
        unseen = max(thickness - max(self._spacing.min(), THIN_SLICE_MM), 0)
        return np.abs(slices - slices.round()) * unseen * lean

    def touched(self, mesh: Mesh) -> Array:
        """(V,): which vertices lie on a border, and are neither buried in a segment nor afloat."""
        reach = np.maximum(ON_BORDER_MM, ON_BORDER_VOXELS * self._voxel_along(mesh.normals))
        rays = mesh.normals * reach[:, None]
        inside = _shares(self._owned(mesh), mesh.vertices, rays, np.linspace(-1, 1, 5)) > 0.5
        return inside.any(1) & ~inside.all(1) & ~self.field.at_cut(mesh.vertices, reach)

    def _voxel_along(self, directions: Array) -> Array:
        return np.linalg.norm(directions @ self._axes, axis=1)

    def _owned(self, mesh: Mesh) -> list[Volume]:
        probes = mesh.vertices[:PROBES] - PROBE_DEPTH_MM * mesh.normals[:PROBES]
        ijk = apply_affine(self._ijk_from_lps, probes).round().astype(int)
        ijk = ijk - self._corners[:, None]
        boxed = ((ijk >= 0) & (ijk < self._sizes[:, None])).all(2)
        held = {
            n: self._masks[n].voxels[tuple(ijk[n, boxed[n]].T[::-1])].sum()
            for n in np.flatnonzero(boxed.any(1))
        }
        least = max(OWN_SHARE * sum(held.values()), 1)
        return [self._masks[n] for n, count in held.items() if count >= least]


class MaskEvidence(PointEvidence):
    """Points on the segments draw a surface from afar; near them, the borders place each vertex."""

    def __init__(self, cloud: Cloud, owners: Array | None, borders: Borders) -> None:
        super().__init__(cloud.points, cloud.normals, owners, borders.field)
        self.borders = borders

    def match(self, surfaces: Sequence[Surface], fineness: float) -> list[Matches]:
        pairs = zip(super().match(surfaces, fineness), surfaces, strict=True)
        return thread_map(lambda pair: self._settled(*pair), pairs)

    def confirms(self, mesh: Mesh) -> Array:
        """Where a label fills a foramen or takes in the canal, the wall inside it is not seen."""
        return self.borders.touched(mesh)

    @property
    def _few_suffice(self) -> bool:
        return self.free or super()._few_suffice

    def _settled(self, found: Matches, surface: Surface) -> Matches:
        if not self.free or surface.name in (*self.absent, *self.cuts):
            return found
        mesh, sites = surface.mesh, np.arange(len(surface.mesh.vertices))
        offsets, weights = self.borders.nearest(
            mesh, sites, on_endplates(surface.template, len(sites))
        )
        targets, far = mesh.vertices + offsets[:, None] * mesh.normals, weights[found.sites] == 0
        targets[found.sites[far]] = found.targets[far]
        weights[found.sites[far]] = found.normal_weights[far]
        return Matches(sites, targets, mesh.normals, weights, 0 * weights, found.cost)
