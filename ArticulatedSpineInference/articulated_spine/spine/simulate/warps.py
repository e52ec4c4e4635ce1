"""Smooth warps of space, which change a spine and keep its joints together."""

from collections.abc import Callable

import numpy as np
from scipy.ndimage import gaussian_filter1d

from ...geometry.arrays import Array
from ...geometry.similarity import Similarity
from ..levels import BORROWED, USUAL, body_pitch_mm
from .real_curves import AXIAL_DEG_PER_MM, LEVELS

Warp = Callable[[Array], Array]
HEIGHTS_MM = np.linspace(-1000, 1000, 2001)


def bent(axis_point: Array, heights: Array, tilts: Array, turns: Array) -> Warp:
    """Give an upright column these sideways tilts and axial turns, in rad, at these heights.

    The concave side is pressed together, so bodies and discs come out wedged.
    """
    steps = np.gradient(heights)
    across, along = (np.cumsum(part(tilts) * steps) for part in (np.sin, np.cos))
    across, along = (line - np.interp(0, heights, line) for line in (across, along))

    def warp(points: Array) -> Array:
        x, y, z = np.moveaxis(points - axis_point, -1, 0)
        tilt, turn = np.interp(z, heights, tilts), np.interp(z, heights, turns)
        x, y = x * np.cos(turn) - y * np.sin(turn), x * np.sin(turn) + y * np.cos(turn)
        side = np.interp(z, heights, across) + x * np.cos(tilt)
        height = np.interp(z, heights, along) - x * np.sin(tilt)
        return axis_point + np.stack([side, y, height], axis=-1)

    return warp


def curve(axis_point: Array, cobb_rad: float, length_mm: float, twist: float = 0.35) -> Warp:
    """Bend an upright column sideways about its apex at `axis_point`.

    The tilt swings through `cobb_rad` over `length_mm`, and bodies turn toward the convex side.
    """
    phase = np.pi * HEIGHTS_MM / length_mm
    tilts, turns = cobb_rad / 2 * np.sin(phase), -twist * cobb_rad * np.cos(phase)
    return bent(axis_point, HEIGHTS_MM, tilts, turns)


def real_curve(axis_point: Array, level: str, angles: Array, twist: float = 1.0) -> Warp:
    """Bend an upright column, whose `level` is at `axis_point`, as one of `read_curves`."""
    depths = np.cumsum([body_pitch_mm(name) for name in USUAL])
    heights = depths[USUAL.index(BORROWED.get(level, level))] - depths
    heights = heights[[USUAL.index(name) for name in LEVELS[::-1]]]
    tilts = gaussian_filter1d(np.interp(HEIGHTS_MM, heights, angles.mean(0)[::-1]), 8)
    across, ends = np.cumsum(np.sin(tilts)), heights[[0, -1]]
    chord = np.interp(HEIGHTS_MM, ends, np.interp(ends, HEIGHTS_MM, across))
    aside = (across - chord) * (ends[0] < HEIGHTS_MM) * (ends[1] > HEIGHTS_MM)
    return bent(axis_point, HEIGHTS_MM, tilts, np.radians(twist * AXIAL_DEG_PER_MM * aside))


def slip(disc: Similarity, shift: Array) -> Warp:
    """Shift all that lies above a disc, by (left, back) mm in its frame."""

    def warp(points: Array) -> Array:
        _, y, z = np.moveaxis((points - disc.translation) @ disc.rotation, -1, 0)
        behind = np.clip(y / 20 - 0.7, 0, 1)  # the facets give way over their whole height
        share = np.clip((z + 4 * behind) / (7 + 22 * behind) + 0.5, 0, 1)
        return points + share[..., None] * (disc.rotation[:, :2] @ shift)

    return warp


def another_build(centre: Array, rng: np.random.Generator) -> Warp:
    """Other proportions and other sagittal curves, at times a kyphosis."""
    sizes = rng.uniform(0.87, 1.1) * np.exp(rng.normal(0, 0.055, 3))
    waves, phases = rng.normal(0, 0.045, (3, 8)), rng.uniform(0, 7, 8)
    heights = rng.normal(0, 0.8, (8, 3))
    apex, swap = centre + np.array([0, 20, rng.uniform(-100, 100)]), [1, 0, 2]
    stoop = rng.normal(0, 0.2) - rng.uniform(0.2, 0.6) * (rng.random() < 0.15)
    forward = curve(apex[swap], stoop, rng.uniform(150, 300), 0)

    def warp(points: Array) -> Array:
        points = centre + (points - centre) * sizes + np.sin(points @ waves + phases) @ heights
        return forward(points[:, swap])[:, swap]

    return warp
