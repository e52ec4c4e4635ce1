"""Bending a column into a made-up scoliosis of a chosen angle, for the demo."""

import numpy as np
from scipy.spatial.transform import Rotation

from ...geometry.similarity import Similarity
from ..levels import ORDER

HALF_CURVE_LEVELS = (2.2, 3.6)  # from the apex to an end vertebra
APEX_RANGE = ("T5", "L3")
DOUBLE_CURVE_CHANCE = 0.5
SECOND_CURVE_SHARE = (0.4, 1.0)
AXIAL_SHARE = (0.2, 0.5)  # the apex's axial rotation, as a share of the Cobb angle


def bend(
    poses: dict[str, Similarity], cobb_deg: float, rng: np.random.Generator
) -> dict[str, Similarity]:
    """The poses with one or two curves added, to either side; the greater has `cobb_deg`.

    Bodies turn toward the convex side. Disc heights and the column's centre are kept. A run too
    short to hold both end vertebrae shows only its part of the curve.
    """
    names = sorted(poses, key=ORDER.index)
    places = np.array([ORDER.index(name) for name in names], float)
    if "T13" not in poses:
        places -= places > ORDER.index("T13")
    tilt, axial = np.radians(cobb_deg) * _curves(places, rng)

    rotations = np.array([poses[name].rotation for name in names])
    centres = np.array([poses[name].translation for name in names])
    back = Rotation.from_matrix(rotations).mean().as_matrix()[:, 1]
    tilts = Rotation.from_rotvec(np.outer(tilt, back)).as_matrix()
    turns = Rotation.from_rotvec(np.outer(axial, [0.0, 0.0, 1.0])).as_matrix()
    between = Rotation.from_rotvec(np.outer(tilt[1:] + tilt[:-1], back / 2))
    bent = np.vstack([np.zeros(3), np.cumsum(between.apply(np.diff(centres, axis=0)), axis=0)])
    bent += centres.mean(0) - bent.mean(0)
    return {
        name: Similarity(tilts[n] @ rotations[n] @ turns[n], bent[n], poses[name].scale)
        for n, name in enumerate(names)
    }


def _curves(places: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(2, P): coronal tilt and axial rotation at each place, for a Cobb angle of one."""
    half = rng.uniform(*HALF_CURVE_LEVELS)
    first, last = places[0] + half, places[-1] - half
    if first > last:
        first = last = places.mean()
    apex = rng.uniform(*np.clip([ORDER.index(name) for name in APEX_RANGE], first, last))
    curves = [(apex, 1.0)]
    if rng.random() < DOUBLE_CURVE_CHANCE:
        # A thoracic curve is balanced from below, and a lumbar one from above.
        toward = 1 if apex < ORDER.index("T11") else -1
        curves.append((apex + toward * 2 * half, -rng.uniform(*SECOND_CURVE_SHARE)))

    def profile(at: np.ndarray) -> np.ndarray:
        """Each curve is a Gaussian bump to the side. The tilt is its slope."""
        offsets = np.array([(at - centre) / half for centre, _ in curves])
        bumps = np.array([[size] for _, size in curves]) * np.exp(-(offsets**2) / 2)
        return np.array([(offsets * bumps).sum(0), bumps.sum(0)])

    tilt, side = profile(places[0] + np.arange(-len(ORDER), 2.0 * len(ORDER)))
    scales = np.array([[1 / np.ptp(tilt)], [rng.uniform(*AXIAL_SHARE) / np.abs(side).max()]])
    return rng.choice([-1, 1]) * scales * profile(places)
