"""Triangle meshes as arrays."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from .arrays import Array, cross_columns, dot, unit


@dataclass(frozen=True, eq=False)
class Mesh:
    """Vertices (V, 3) in mm, and faces (F, 3) wound counter-clockwise when seen from outside."""

    vertices: Array
    faces: Array

    @cached_property
    def face_vectors(self) -> Array:
        """(F, 3): each face's outward normal times its area."""
        a, b, c = self.vertices.T.take(self.faces.T, axis=1).swapaxes(0, 1)
        return (cross_columns(b - a, c - a) / 2).T

    @cached_property
    def vertex_vectors(self) -> Array:
        """(V, 3): each vertex's outward normal times its share of the area."""
        corners, shape = self.faces.ravel(), (len(self.vertices), len(self.faces))
        shares = np.full(len(corners), 1 / 3), corners, np.arange(0, len(corners) + 1, 3)
        return sparse.csc_array(shares, shape) @ self.face_vectors

    @cached_property
    def normals(self) -> Array:
        return unit(self.vertex_vectors)

    @property
    def vertex_areas(self) -> Array:
        return np.sqrt(dot(self.vertex_vectors, self.vertex_vectors))

    @property
    def volume(self) -> float:
        """Enclosed volume in mm^3; negative if the mesh is inside out."""
        corner = self.vertices[self.faces[:, 0]] - self.vertices.mean(0)
        return float(dot(corner, self.face_vectors).sum() / 3)

    @cached_property
    def _found(self) -> dict[Hashable, Any]:
        return {}

    def once[Found](self, key: Hashable, find: Callable[[], Found]) -> Found:
        """A correction leaves most surfaces as they were, so what is found on them is kept."""
        if key not in self._found:
            self._found[key] = find()
        return self._found[key]

    def moved(self, vertices: Array) -> Mesh:
        return Mesh(vertices, self.faces)

    def sample(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Points spread evenly over the area, and their normals."""
        areas = np.linalg.norm(self.face_vectors, axis=1).astype(float)
        faces = rng.choice(len(areas), count, p=areas / areas.sum())
        shares = rng.dirichlet(np.ones(3), count)
        points = np.einsum("nc,nci->ni", shares, self.vertices[self.faces[faces]])
        return points, unit(self.face_vectors[faces])


def adjacency(faces: Array) -> sparse.csr_array:
    """(V, V): one where an edge joins two vertices."""
    starts, ends = faces.ravel(), np.roll(faces, 1, axis=1).ravel()
    size = int(faces.max()) + 1
    edges = sparse.csr_array((np.ones(len(starts), np.float32), (starts, ends)), (size, size))
    return ((edges + edges.T) > 0).astype(np.float32)


def neighbour_mean(faces: Array) -> sparse.csr_array:
    """(V, V): the operator that averages each vertex's neighbours."""
    edges = adjacency(faces)
    return sparse.csr_array(edges.multiply(1 / np.maximum(edges.sum(axis=1), 1)[:, None]))


def join(meshes: list[Mesh]) -> Mesh:
    starts = np.cumsum([0] + [len(mesh.vertices) for mesh in meshes[:-1]])
    faces = [mesh.faces + start for mesh, start in zip(meshes, starts, strict=True)]
    return Mesh(np.concatenate([mesh.vertices for mesh in meshes]), np.concatenate(faces))
