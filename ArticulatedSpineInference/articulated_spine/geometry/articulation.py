"""Articulated poses over a tree, their geodesic metric and their mean (paper, 2.1 and 2.2)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from .arrays import Array, dot, unit
from .similarity import Similarity

ROOT = -1  # the parent of a part that has none
FRECHET_STEPS = 4


def exp(vectors: Array) -> Array:
    """Rotations (..., 3, 3) from rotation vectors (..., 3)."""
    flat = np.array(vectors, float).reshape(-1, 3)
    if not len(flat):  # SciPy 1.13 refuses an empty stack
        return np.zeros((*vectors.shape, 3))
    return Rotation.from_rotvec(flat).as_matrix().reshape(*vectors.shape, 3)


def log(rotations: Array) -> Array:
    """Rotation vectors (..., 3) from rotations (..., 3, 3). SciPy's checks take far longer."""
    (a, b, c), (d, e, f), (g, h, i) = rotations.reshape(-1, 3, 3).astype(float).transpose(1, 2, 0)
    # Each row is a multiple of the quaternion, and that with the largest diagonal is the surest.
    rows = np.array(
        [
            [1 + a + e + i, h - f, c - g, d - b],
            [h - f, 1 + a - e - i, b + d, c + g],
            [c - g, b + d, 1 - a + e - i, f + h],
            [d - b, c + g, f + h, 1 - a - e + i],
        ]
    )
    quaternions = rows[rows.diagonal().argmax(1), :, np.arange(len(a))]
    cosines, axes = quaternions[:, 0], quaternions[:, 1:]
    angles = 2 * np.arctan2(np.sqrt(dot(axes, axes)), np.abs(cosines))
    return (unit(axes) * np.copysign(angles, cosines)[:, None]).reshape(rotations.shape[:-1])


def skew(vectors: Array) -> Array:
    """(..., 3, 3): the matrices that take the cross product with these vectors, from the left."""
    matrices = np.zeros((*vectors.shape, 3), vectors.dtype)
    matrices[..., [2, 0, 1], [1, 2, 0]] = vectors
    return matrices - matrices.mT


def turn(rotations: Array, vectors: Array) -> Array:
    return np.einsum("...ij,...j->...i", rotations, vectors)


def nearest_rotation(matrices: Array) -> Array:
    u, _, vt = np.linalg.svd(matrices)
    u[..., 2] *= np.sign(np.linalg.det(u @ vt))[..., None]
    return u @ vt


@dataclass(frozen=True, eq=False)
class Articulation:
    """The poses of P parts, for one object or a stack of them. `parents` (P,) come first.

    In the absolute form a pose is in the world, and in the relative form in its parent's frame.
    A scale is its part's own size and is not handed down, so translations stay in millimetres.
    """

    rotations: Array  # (..., P, 3, 3)
    translations: Array  # (..., P, 3)
    scales: Array  # (..., P)

    @staticmethod
    def of(poses: Sequence[Similarity]) -> Articulation:
        return Articulation(
            np.array([pose.rotation for pose in poses], float),
            np.array([pose.translation for pose in poses], float),
            np.array([pose.scale for pose in poses], float),
        )

    def poses(self) -> list[Similarity]:
        parts = zip(self.rotations, self.translations, self.scales.tolist(), strict=True)
        return [Similarity(*pose) for pose in parts]

    def __getitem__(self, index: Any) -> Articulation:
        return Articulation(self.rotations[index], self.translations[index], self.scales[index])

    def relative(self, parents: Array) -> Articulation:
        """The relative form of this absolute one. A root keeps its pose."""
        linked = (parents != ROOT)[:, None]
        back = np.where(linked[..., None], self.rotations[..., parents, :, :].mT, np.eye(3))
        offsets = self.translations - linked * self.translations[..., parents, :]
        return Articulation(back @ self.rotations, turn(back, offsets), self.scales)

    def absolute(self, parents: Array) -> Articulation:
        """The absolute form of this relative one (eq. 1)."""
        rotations, translations = self.rotations.copy(), self.translations.copy()
        for part in np.flatnonzero(parents != ROOT):
            above, origin = rotations[..., parents[part], :, :], translations[..., parents[part], :]
            translations[..., part, :] = origin + turn(above, translations[..., part, :])
            rotations[..., part, :, :] = above @ rotations[..., part, :, :]
        return Articulation(rotations, translations, self.scales)

    def stepped(self, steps: Array) -> Articulation:
        """Each part turned (rad), moved (mm) and grown by its step (P, 7), in its own frame."""
        return Articulation(
            self.rotations @ exp(steps[..., :3]),
            self.translations + turn(self.rotations, steps[..., 3:6]),
            # No step may turn a part inside out.
            np.maximum(self.scales + steps[..., 6], self.scales / 2),
        )

    def aligned(self, target: Articulation, lever_mm: float) -> Articulation:
        """Each object moved rigidly as near to `target` as it goes, axes counting as well."""
        centre = target.translations.mean(-2, keepdims=True)
        offsets = self.translations - self.translations.mean(-2, keepdims=True)
        axes = (target.rotations @ self.rotations.mT).sum(-3)
        rotation = nearest_rotation(
            (target.translations - centre).mT @ offsets + lever_mm**2 / 2 * axes
        )
        rotations = rotation[..., None, :, :] @ self.rotations
        return Articulation(rotations, offsets @ rotation.mT + centre, self.scales)


def geodesic_distance(a: Articulation, b: Articulation, lever_mm: float) -> Array:
    """Eq. 3 as a root of summed squares, in mm. A radian counts as `lever_mm`."""
    traces = np.einsum("...ij,...ij->...", a.rotations, b.rotations)
    angles = np.arccos(np.clip((traces - 1) / 2, -1, 1))
    offsets = a.translations - b.translations
    return np.sqrt((dot(offsets, offsets) + (lever_mm * angles) ** 2).sum(-1))


def mean_rotation(rotations: Array, weights: Array) -> Array:
    """The Fréchet mean over the first axis of (N, ..., 3, 3). Weights (N,) sum to one."""
    mean = nearest_rotation(np.tensordot(weights, rotations, 1))
    for _ in range(FRECHET_STEPS):
        mean = mean @ exp(np.tensordot(weights, log(mean.mT @ rotations), 1))
    return mean


def frechet_mean(objects: Articulation, weights: Array) -> Articulation:
    """The object whose weighted sum of squared distances to these N is least (eq. 10)."""
    share = weights / weights.sum()
    return Articulation(
        mean_rotation(objects.rotations, share),
        np.tensordot(share, objects.translations, 1),
        share @ objects.scales,
    )
