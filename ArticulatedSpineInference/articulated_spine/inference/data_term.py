"""One part's matches as a quadratic in its step: 7 pose coordinates, then n shape weights."""

from dataclasses import dataclass

import numpy as np

from ..evidence.protocol import Matches
from ..geometry.arrays import Array, cross_columns, dot
from ..geometry.articulation import skew
from ..model.linkage import WIDTH
from ..model.state import Surface


@dataclass(frozen=True, eq=False)
class Quadratic:
    """E(x) = gradient . x + x . hessian x / 2, a negative log-likelihood."""

    gradient: Array
    hessian: Array


def vertex_jacobian(points: Array, modes: Array, scale: float) -> Array:
    """(M, 3, 7 + n): how vertices (M, 3) of the own frame, in mm, move with the step."""
    jacobian = np.empty((len(points), 3, WIDTH + modes.shape[2]), np.float32)
    jacobian[..., :3], jacobian[..., 3:6] = -skew(points), np.eye(3)
    jacobian[..., 6] = points / scale
    np.multiply(modes, np.float32(scale), out=jacobian[..., WIDTH:])
    return jacobian


def normal_jacobian(points: Array, normals: Array, modes: Array, scale: float) -> Array:
    """(M, 7 + n): how far they move along their normals. It spares building the whole Jacobian."""
    rows = np.empty((len(points), WIDTH + modes.shape[2]), np.float32)
    rows[:, :WIDTH] = np.vstack(
        [cross_columns(points.T, normals.T), normals.T, dot(points, normals) / scale]
    ).T
    rows[:, WIDTH:] = ((scale * normals).astype(np.float32)[:, None] @ modes)[:, 0]
    return rows


class DataTerm:
    """The residuals of one surface's matches, and their derivatives, in the part's own frame."""

    def __init__(self, surface: Surface, modes: Array, matches: Matches) -> None:
        used = np.flatnonzero((matches.normal_weights > 0) | (matches.tangent_weights > 0))
        self.sites, pose = matches.sites[used], surface.pose
        vertices = surface.mesh.vertices[self.sites]
        self.normals = matches.normals[used] @ pose.rotation
        self.residuals = (vertices - matches.targets[used]) @ pose.rotation
        self.gaps = dot(self.residuals, self.normals)
        self.normal_weights = matches.normal_weights[used]
        self.tangent_weights = matches.tangent_weights[used]
        self.points = (vertices - pose.translation) @ pose.rotation
        self.modes, self.scale = modes, pose.scale
        own = modes.take(self.sites, axis=0)
        self.normal_rows = normal_jacobian(self.points, self.normals, own, self.scale)

    @property
    def whole(self) -> Quadratic:
        return self.quadratic(np.ones(len(self.sites)))

    def quadratic(self, trust: Array) -> Quadratic:
        """Gauss-Newton's, with each match's weights multiplied by its `trust` (M,)."""
        # The tangent weight is applied in all directions, and taken back along the normal.
        weights = (trust * (self.normal_weights - self.tangent_weights)).astype(np.float32)
        weighted = self.normal_rows.T * weights
        gradient, hessian = weighted @ self.gaps.astype(np.float32), weighted @ self.normal_rows
        if len(held := np.flatnonzero(self.tangent_weights)):
            roots = np.sqrt(trust * self.tangent_weights)[held, None].astype(np.float32)
            modes = self.modes.take(self.sites[held], axis=0)
            jacobian = vertex_jacobian(self.points[held], modes, self.scale)
            jacobian *= roots[..., None]
            rows = jacobian.reshape(-1, len(gradient))
            gradient += (self.residuals[held] * roots).astype(np.float32).ravel() @ rows
            hessian += rows.T @ rows
        return Quadratic(gradient.astype(float), hessian.astype(float))
