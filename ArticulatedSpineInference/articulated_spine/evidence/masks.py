"""Surfaces and masks as points with normals."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import ndimage
from scipy.spatial import cKDTree

from ..geometry.arrays import Array
from ..geometry.mesh import Mesh
from ..geometry.polydata import isosurface
from ..geometry.raster import box_matrix
from ..io.points.cloud import Cloud
from ..io.volumes.segmentation import Segment, Segmentation
from ..parallel import thread_map
from .field_of_view import FieldOfView

POINTS_PER_MM2, LEAST_POINTS, MOST_POINTS = 0.5, 1500, 300_000
# Enough blur to hide the voxels' steps: in mm, and in voxels.
BLUR_MM, BLUR_VOXELS = 0.5, 0.45


def _point_count(mesh: Mesh) -> int:
    area = np.linalg.norm(mesh.face_vectors, axis=1).sum()
    return int(np.clip(area * POINTS_PER_MM2, LEAST_POINTS, MOST_POINTS)) if area > 0 else 0


def sampled(cloud: Cloud) -> Cloud:
    """A surface's points, spread evenly whatever its triangles. A bare cloud stays as it is."""
    if cloud.faces is None or not (count := _point_count(Mesh(cloud.points, cloud.faces))):
        return cloud
    mesh = Mesh(cloud.points, cloud.faces)
    closed = np.linalg.norm(mesh.face_vectors.sum(0)) < 1e-3 * np.abs(mesh.face_vectors).sum()
    if closed and mesh.volume < 0:
        mesh = Mesh(cloud.points, cloud.faces[:, ::-1])
    points, normals = mesh.sample(count, np.random.default_rng(0))
    levels = cloud.levels
    if levels is not None:
        levels = levels[cKDTree(cloud.points).query(points)[1]]
    return replace(cloud, points=points, normals=normals, faces=None, levels=levels, names=None)


def mask_shells(mask: Array, world_from_ijk: Array) -> Mesh:
    """The closed surfaces of a mask [k, j, i], without its voxel steps."""
    spacing = np.linalg.norm(world_from_ijk[:3, :3], axis=0)[::-1]
    sigma = np.maximum(BLUR_MM / spacing, BLUR_VOXELS)
    margin = int(2 * sigma.max()) + 1
    soft = ndimage.gaussian_filter(np.pad(mask, margin).astype(np.float32), sigma, truncate=2.5)
    if soft.max() <= 0.49:
        return Mesh(np.zeros((0, 3)), np.zeros((0, 3), int))
    corner = np.eye(4)
    corner[:3, 3] = -margin
    return isosurface(soft, 0.49, world_from_ijk @ corner)


def _segment_points(segmentation: Segmentation, segment: Segment) -> tuple[Array, Array]:
    mesh = mask_shells(segment.mask, box_matrix(segmentation.lps_from_ijk, segment.box))
    if not (count := _point_count(mesh)):
        return np.zeros((0, 3)), np.zeros((0, 3))
    return mesh.sample(count, np.random.default_rng(0))


def cloud_of(
    segmentation: Segmentation,
    labels: Sequence[str] | None = None,
    field: FieldOfView | None = None,
) -> Cloud:
    """Points on every segment's surface. Their `levels` are `labels`, or the segments' names."""
    pieces = thread_map(partial(_segment_points, segmentation), segmentation.segments)
    labels = [segment.name for segment in segmentation.segments] if labels is None else labels
    points, normals = (np.vstack(arrays) for arrays in zip(*pieces, strict=True))
    levels = np.repeat(labels, [len(piece[0]) for piece in pieces])
    kept = (field or FieldOfView.of_grid(segmentation)).holds(points)  # a cut is no surface
    return Cloud(points[kept], normals[kept], levels=levels[kept], notes=segmentation.notes)
