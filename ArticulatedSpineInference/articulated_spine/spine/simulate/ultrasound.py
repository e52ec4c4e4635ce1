"""What a tracked ultrasound probe on the back sees of a spine, as a compounded cloud of points."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from scipy.spatial import cKDTree

from ...geometry.arrays import Array, unit
from ...geometry.mesh import Mesh, join
from ...geometry.points import one_per_cell

SITES_PER_MM2, RAY_MM, VOXEL_MM = 4.0, 1.0, 1.0
TILT_SD = 0.12  # rad, of the beam from straight forward
SHADOW_MM = 2.0  # bone this far behind the first along a ray is dark
DEPTH_MM = (35.0, 55.0)  # under the spinous tips, at which half the echoes are lost
SPECULAR = (1.0, 3.0)  # the power of the incidence's cosine by which an echo fades
LATERAL_SHARE = 0.6  # the beam's width, against its echo's length
SOUND_SPEED_SD = 0.02  # a wrong speed stretches depths
PATCH_MM, LOST_SHARE = 7.0, (0.1, 0.35)
FALSE_SHARE, FALSE_ABOVE_MM, FALSE_SPREAD_MM = (0.03, 0.15), (4.0, 18.0), (4.0, 1.2, 5.0)


def ultrasound_sweep(
    meshes: Sequence[Mesh], rng: np.random.Generator, thickness_mm: float = 1.5
) -> Array:
    """A thick, patchy shell on the bone that faces the probe, with false echoes over it.

    The meshes are in the patient's axes. `thickness_mm` is one SD of an echo along the beam.
    """
    whole = join(list(meshes))
    points, normals = whole.sample(int(SITES_PER_MM2 * whole.vertex_areas.sum()), rng)
    back = unit(np.array([0, 1, 0]) + rng.normal(0, TILT_SD, 3))
    depths = (points @ back).max() - points @ back
    rays = np.floor((points + np.outer(depths, back))[:, [0, 2]] / RAY_MM) @ [1, 1 << 20]
    rays = np.unique(rays, return_inverse=True)[1]
    lit = depths < ndimage.minimum(depths, rays, np.arange(rays.max() + 1))[rays] + SHADOW_MM
    echo = (normals @ back).clip(0) ** rng.uniform(*SPECULAR)
    echo /= 1 + np.exp((depths - rng.uniform(*DEPTH_MM)) / 4)
    heard = lit & (rng.random(len(points)) < echo)
    points = points[heard] - np.outer(depths[heard] * rng.normal(0, SOUND_SPEED_SD), back)

    patches = cKDTree(points[one_per_cell(points, PATCH_MM)])
    kept = rng.random(patches.n) > rng.uniform(*LOST_SHARE)
    points = points[kept[patches.query(points)[1]]]
    # Fascia and ligaments echo as small sheets.
    sheets = rng.choice(points, 2 * len(meshes))
    sheets += np.outer(rng.uniform(*FALSE_ABOVE_MM, len(sheets)), back)
    count = int(rng.uniform(*FALSE_SHARE) * len(points))
    false = rng.choice(sheets, count) + rng.normal(0, FALSE_SPREAD_MM, (count, 3))
    points = np.vstack([points, false]).repeat(2, axis=0)
    # An echo starts at the surface and trails off into the bone.
    points -= np.outer(rng.exponential(0.6 * thickness_mm, len(points)), back)
    points += rng.normal(
        0, thickness_mm * np.array([LATERAL_SHARE, 0.8, LATERAL_SHARE]), points.shape
    )
    points = rng.permutation(points)
    return points[one_per_cell(points, VOXEL_MM)]
