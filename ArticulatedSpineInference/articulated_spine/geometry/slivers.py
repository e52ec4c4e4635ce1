"""Sliding a few vertices along their surface, until no triangle is a sliver."""

from collections.abc import Sequence

import numpy as np

from .arrays import Array, cross_columns, dot_columns
from .crossings import crossing_faces
from .mesh import Mesh, join

LEAST_ANGLE_DEG = 12.0
TRIES, ROUNDS = 3, 18
# Where a vertex may go in a round: nowhere, or this share of its edges' length in eight directions.
_TURNS = np.exp(2j * np.pi * np.arange(8) / 8)
_STEPS = np.r_[0, 0.06 * _TURNS, 0.2 * _TURNS][:, None]
RINGS = 2  # of vertices around a sliver, which may move too


def least_angles(corners: Array) -> Array:
    """The smallest angle, in degrees, of triangles (..., 3 corners, 3)."""
    cosines = _greatest_cosines(*np.moveaxis(corners, (-2, -1), (0, 1)))
    return np.degrees(np.arccos(cosines.clip(-1, 1)))


def _greatest_cosines(a: Array, b: Array, c: Array) -> Array:
    """Of triangles with corners (3, ...). Like all below, it has the axis first, for speed."""
    x, y, z = (dot_columns(side, side) + 1e-12 for side in (a - b, b - c, c - a))
    short = np.minimum(np.minimum(x, y), z)
    return (x + y + z - 2 * short) / (2 * np.sqrt(x * (y * z / short)))


def _slivers(points: Array, faces: Array) -> Array:
    cosines = _greatest_cosines(*points.take(faces, axis=1).swapaxes(0, 1))
    return faces[:, cosines > np.cos(np.radians(LEAST_ANGLE_DEG))]


def without_slivers(meshes: Sequence[Mesh]) -> list[Mesh]:
    """The same faces, with no new crossing. A sliver stays only where mending it would make one."""
    whole = join(list(meshes))
    points, faces = whole.vertices.T.astype(float, order="C"), np.ascontiguousarray(whole.faces.T)
    slivers = _slivers(points, faces)
    if not slivers.size:
        return list(meshes)
    free = _marked(points, slivers)
    for _ in range(RINGS):
        free[_touching(faces, free)] = True
    faces = _touching(faces, free)
    for _ in range(TRIES):
        before, idle = points.copy(), 0
        for done in range(ROUNDS):
            near = _touching(faces, _marked(points, slivers))
            slid = _slide(points, near, free & _marked(points, slivers[done % 3]))
            slivers, idle = _slivers(points, near), 0 if slid else idle + 1
            if idle == 3:  # no corner can do better
                break
        # A vertex that made a crossing goes back, and the next try leaves the work to the others.
        moved = changed = (points != before).any(0)
        were_free = free.copy()
        while changed.any():
            pairs = crossing_faces(whole.moved(points.T), moved=changed)
            changed = moved & _marked(points, whole.faces[pairs])
            points[:, changed], moved, free = before[:, changed], moved & ~changed, free & ~changed
        if np.array_equal(free, were_free):
            break
        slivers = _slivers(points, faces)
    parts = np.split(points.T.copy(), np.cumsum([len(mesh.vertices) for mesh in meshes])[:-1])
    return [mesh.moved(part) for mesh, part in zip(meshes, parts, strict=True)]


def _marked(points: Array, numbers: Array) -> Array:
    marks = np.zeros(points.shape[1], bool)
    marks[numbers] = True
    return marks


def _touching(faces: Array, marks: Array) -> Array:
    return faces.compress(marks[faces].any(0), axis=1)


def _unit(vectors: Array) -> Array:
    return vectors / np.maximum(np.sqrt(dot_columns(vectors, vectors)), 1e-12)


def _slide(points: Array, faces: Array, chosen: Array) -> bool:
    """Move each chosen vertex, in its tangent plane, to where its worst triangle is best.

    False if none moved.
    """
    corner, face = np.nonzero(chosen[faces])
    if not len(face):
        return False
    fans = faces[(corner + np.arange(3)[:, None]) % 3, face]  # the chosen vertex is first
    fans = fans[:, np.argsort(fans[0], kind="stable")]
    starts = np.flatnonzero(np.diff(fans[0], prepend=-1))
    sizes = np.diff(starts, append=len(face))
    a, b = (points[:, fans[n]] - points[:, fans[0]] for n in (1, 2))
    areas = cross_columns(a, b)
    normals = _unit(np.add.reduceat(areas, starts, axis=1))
    lengths = np.add.reduceat(np.sqrt(dot_columns(a, a)), starts) / sizes
    u = _unit(cross_columns(normals, (a - b)[:, starts])) * lengths
    moves = u[:, None] * _STEPS.real + cross_columns(normals, u)[:, None] * _STEPS.imag
    tips = moves.repeat(sizes, axis=2)
    # A triangle's area along its old normal falls in proportion as its tip nears the far side.
    flipped = dot_columns(tips, cross_columns(areas, a - b)[:, None]) > dot_columns(areas, areas)
    cosines = np.where(flipped, 1, _greatest_cosines(tips, a[:, None], b[:, None]))
    best = np.maximum.reduceat(cosines, starts, axis=1).argmin(0)
    points[:, fans[0, starts]] += moves[:, best, np.arange(len(best))]
    return bool(best.any())
