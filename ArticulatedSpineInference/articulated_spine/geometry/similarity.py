"""Similarity transforms, y = s R x + t (paper, 2.1)."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from scipy.spatial.transform import Rotation

from .arrays import Array, cross, unit

MIRROR = np.array([-1, 1, 1], np.float32)  # negates x, and keeps any array's precision


@dataclass(frozen=True, eq=False)
class Similarity:
    """`a @ b` applies b first. Calling it maps points (..., 3), in mm."""

    rotation: Array = field(default_factory=lambda: np.eye(3))
    translation: Array = field(default_factory=lambda: np.zeros(3))
    scale: float = 1.0

    def __call__(self, points: Array) -> Array:
        return points @ (self.scale * self.rotation.T) + self.translation

    def __matmul__(self, other: Similarity) -> Similarity:
        rotation = self.rotation @ other.rotation
        return Similarity(rotation, self(other.translation), self.scale * other.scale)

    def inverse(self) -> Similarity:
        back = self.rotation.T
        return Similarity(back, -back @ self.translation / self.scale, 1 / self.scale)

    @property
    def matrix(self) -> Array:
        """The 4 x 4 homogeneous form."""
        matrix = np.eye(4)
        matrix[:3] = np.column_stack([self.scale * self.rotation, self.translation])
        return matrix

    def vector(self) -> Array:
        """Seven coordinates: rotation vector (rad), translation (mm), log scale."""
        turn = Rotation.from_matrix(self.rotation).as_rotvec()
        return np.concatenate([turn, self.translation, [np.log(self.scale)]])

    @staticmethod
    def from_vector(vector: Array) -> Similarity:
        rotation = Rotation.from_rotvec(np.array(vector[:3], float)).as_matrix()
        return Similarity(rotation, np.array(vector[3:6], float), float(np.exp(vector[6])))

    def mirrored(self) -> Similarity:
        """The pose of the mirror image: x is negated in the world and in the part's own frame."""
        rotation = self.rotation * np.outer(MIRROR, MIRROR)
        return Similarity(rotation, self.translation * MIRROR, self.scale)


def procrustes(
    source: Array, target: Array, weights: Array | None = None, scaling: bool = True
) -> Similarity:
    """The transform that takes source (N, 3) nearest to target (N, 3), in least squares."""
    share = np.ones(len(source)) if weights is None else np.asarray(weights, float)
    share = share / share.sum()
    source_mean, target_mean = share @ source, share @ target
    centred = source - source_mean
    u, singular, vt = np.linalg.svd(((target - target_mean) * share[:, None]).T @ centred)
    signs = np.array([1.0, 1.0, np.sign(np.linalg.det(u @ vt))])
    rotation = (u * signs) @ vt
    scale = float(singular @ signs / (share @ centred**2).sum()) if scaling else 1.0
    return Similarity(rotation, target_mean - scale * rotation @ source_mean, scale)


def frame_from_axes(y: Array, z: Array) -> Array:
    """Rotations (..., 3, 3) whose third column is along z and whose second is nearest to y."""
    z = unit(z)
    x = unit(cross(y, z))
    return np.stack([x, cross(z, x), z], axis=-1)
