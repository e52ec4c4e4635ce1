"""Vertebrae built from solids of known size, and columns of them at known angles."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from articulated_spine.geometry.polydata import isosurface
from articulated_spine.geometry.similarity import Similarity
from articulated_spine.inference.findings import Finding
from articulated_spine.inference.labels import grid_around, regions
from articulated_spine.inference.state import Fit, FittedPart, PartState
from articulated_spine.io.volumes.volume import Volume
from articulated_spine.results.result import Result

PEDICLE = np.array([15.0, 21.0, 2.0])  # the centre of the left one's isthmus
LAMINA_FRONT = 33.0
PITCH = 34.0  # from one body's centre to the next
SPONGY_HU = 150


@dataclass(frozen=True)
class Solid:
    """An elliptic body, two waisted pedicles and a bar for a lamina, in mm and degrees."""

    width: float = 44.0
    depth: float = 32.0
    front: float = 26.0
    back: float = 26.0
    hollow: float = 0.0  # of each endplate's middle
    pedicle_width: float = 8.0
    pedicle_height: float = 14.0
    convergence: float = 15.0
    step: float = 1.1


@cache
def surface_of(solid):
    low = np.array([-30.0, -20.0, -18.0]) + 0.123
    z, y, x = np.meshgrid(
        *(np.arange(a, b, solid.step) for a, b in zip(low[::-1], (19, 44, 31), strict=True)),
        indexing="ij",
    )
    radius = np.hypot(2 * x / solid.width, 2 * y / solid.depth)
    half = (solid.front + (solid.back - solid.front) * (y / solid.depth + 0.5)) / 2
    half = half - solid.hollow * np.clip(1 - (radius / 0.7) ** 2, 0, None)
    body = np.minimum((1 - radius) * solid.depth / 2, half - np.abs(z))
    sine, cosine = np.sin(np.radians(solid.convergence)), np.cos(np.radians(solid.convergence))
    out, behind = np.abs(x) - PEDICLE[0], y - PEDICLE[1]
    across, along = out * cosine - behind * sine, out * sine + behind * cosine
    oval = np.hypot(2 * across / solid.pedicle_width, 2 * (z - PEDICLE[2]) / solid.pedicle_height)
    pedicles = np.minimum(4 * (1 + (along / 26) ** 2 - oval), 15 - np.abs(along))
    lamina = np.minimum.reduce([4 - np.abs(y - LAMINA_FRONT - 4), 24 - np.abs(x), 9 - np.abs(z)])
    grid = np.diag([solid.step] * 3 + [1])
    grid[:3, 3] = low
    return isosurface(np.maximum.reduce([body, pedicles, lamina]), 0, grid)


def vertebra(level, centre=(0, 0, 0), rotation=None, solid=None, **changes):
    solid = solid or Solid()
    pose = Similarity(np.eye(3) if rotation is None else rotation, np.array(centre, float))
    mesh, up = surface_of(solid), np.array([0.0, 0.0, 1.0])
    half = (solid.front + solid.back) / 4 - solid.hollow
    landmarks = {"upper_endplate": half * up, "lower_endplate": -half * up}
    for side, mirror in (("left", 1), ("right", [-1, 1, 1])):
        # A little off the isthmus, as a template's landmarks are in any one patient.
        middle = (PEDICLE + np.array([1.0, 1.5, 0.5])) * mirror
        landmarks[f"{side}_pedicle_top"] = middle + solid.pedicle_height / 2 * up
        landmarks[f"{side}_pedicle_bottom"] = middle - solid.pedicle_height / 2 * up
    count = len(mesh.vertices)
    part = FittedPart(
        level,
        mesh.moved(pose(mesh.vertices)),
        pose.translation,
        pose.rotation,
        1.0,
        {name: pose(point) for name, point in landmarks.items()},
        confidence=0.99,
        fit_quality=0.9,
        support="observed",
        uncertainty=np.full(count, 0.3, np.float32),
        seen=np.ones(count, bool),
        state=PartState(level, pose, np.arange(4.0)),
    )
    return replace(part, **changes)


def turn(axis, degrees):
    return Rotation.from_euler(axis, degrees, degrees=True).as_matrix()


def column(levels, coronal=0.0, sagittal=0.0, solid=None, **fit_fields):
    """A stack, head to foot, whose vertebrae lean to the left and forward by these degrees."""
    parts, centre = [], np.array([10.0, -20.0, 300.0])
    for level, left, forward in zip(*np.broadcast_arrays(levels, coronal, sagittal), strict=True):
        rotation = turn("y", left) @ turn("x", forward)
        centre = centre - PITCH / 2 * rotation[:, 2]
        parts.append(vertebra(str(level), centre, rotation, solid))
        centre = centre - PITCH / 2 * rotation[:, 2]
    sacrum = parts.pop() if parts[-1].level == "S1" else None
    return Fit(tuple(parts), sacrum, **fit_fields)


def changed(fit, level, **changes):
    parts = (replace(part, **changes) if part.level == level else part for part in fit.parts)
    return replace(fit, parts=tuple(parts))


def doubting(doubt, *levels, **fields):
    return Finding(doubt, f"Check the {doubt}.", levels, (doubt,), f"{doubt} in doubt", **fields)


def scan_of(fit, spacing=(1.5, 1.5, 1.5)):
    """A noisy CT in which bone is SPONGY_HU inside a denser cortex."""
    around = grid_around([part.surface for part in fit.parts], 1.0, 8.0)
    lps_from_ijk = around.lps_from_ijk @ np.diag([*spacing, 1.0])
    shape = (np.array(around.voxels.shape) / spacing[::-1]).astype(int)
    scan = Volume(np.random.default_rng(0).normal(0, 20, shape).astype(np.int16), lps_from_ijk)
    for box, mask in regions(fit.parts, scan).values():
        cortex = mask & ~ndimage.binary_erosion(mask)
        scan.voxels[box] += (SPONGY_HU * mask + 500 * cortex).astype(np.int16)
    return scan


def scanned(fit, **fields):
    scan = scan_of(fit)
    return Result(fit, None, image=scan, grid=scan, **fields)
