"""Plane sections of a mesh, and rays within them."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from .arrays import Array, cross_columns, ranges, unit

# By the corners that are above the plane, as three bits: the corner that is alone on its side, then
# those toward which the segment's start and its end lie.
_CORNERS = np.array([[0, 1, 2], [0, 1, 2], [1, 2, 0], [2, 1, 0], [2, 0, 1], [1, 0, 2], [0, 2, 1]])


class Sections(NamedTuple):
    """If the axes are right-handed, the segments run counter-clockwise about the inside."""

    segments: Array  # (S, 2, 2), in (u, v)
    plane: Array  # (S,), rising
    face: Array  # (S,)
    edges: Array  # (S, 2): a number for each end, shared by the segments that meet there

    def loops(self) -> Array:
        """(S,): a number shared by the segments of one connected outline."""
        nodes, ends = np.unique(self.edges.ravel(), return_inverse=True)
        # Each end starts one segment at most, so the links are the rows of a matrix as they stand.
        onward = np.arange(len(nodes) + 1, dtype=np.int32)
        rows = onward.copy()
        onward[ends[::2]] = ends[1::2]
        graph = sparse.csr_array((np.ones(len(nodes)), onward[:-1], rows), (len(nodes),) * 2)
        return connected_components(graph, directed=False)[1][ends[::2]]


def cut_many(points: Array, faces: Array, depths: Array) -> Sections:
    """Cut a mesh with vertices (u, v, w) at each w in `depths`."""
    heights = points[:, 2].take(faces.T)
    near = np.flatnonzero((heights.max(0) > depths.min()) & (heights.min(0) <= depths.max()))
    a, b, c = (heights[:, None].take(near, axis=2) > depths[:, None]).view(np.uint8)
    codes = a + 2 * b + 4 * c
    plane, face = np.nonzero((codes > 0) & (codes < 7))
    codes, face = codes[plane, face], near[face]
    corners = faces.ravel().take(3 * face[:, None] + _CORNERS.take(codes, axis=0))
    lone, others, places = corners[:, :1], corners[:, 1:], points.T.take(corners, axis=1)
    starts, steps = places[..., :1], places[..., 1:] - places[..., :1]
    shares = (depths[plane, None] - starts[2]) / steps[2]
    low, high = np.minimum(lone, others), np.maximum(lone, others)
    edges = (plane[:, None] * len(points) + low) * len(points) + high
    return Sections(np.stack([*(starts[:2] + shares * steps[:2])], -1), plane, face, edges)


def cut(points: Array, faces: Array, depth: float = 0.0) -> Array:
    """The segments (S, 2, 2) of one plane."""
    return cut_many(points, faces, np.array([depth])).segments


def outward(segments: Array) -> Array:
    """(S, 2): each segment's outward normal."""
    return unit((segments[:, 1] - segments[:, 0])[:, ::-1] * [1, -1])


def swept(segments: Array) -> Array:
    """(S,): the signed area between each segment and the origin. A loop's add up to its own."""
    (u, v), (next_u, next_v) = segments.transpose(1, 2, 0)
    return (u * next_v - next_u * v) / 2


def hits(segments: Array, origins: Array, directions: Array) -> Array:
    """(S, R): how far each ray runs to each segment; infinite where it misses.

    `origins` and unit `directions` broadcast to (R, 2).
    """
    du, dv = np.atleast_2d(directions).T
    ou, ov = np.atleast_2d(origins).T
    u, v = segments[..., 0, None] - ou, segments[..., 1, None] - ov
    aside, ahead = u * dv - v * du, u * du + v * dv
    crosses = (aside[:, 0] > 0) != (aside[:, 1] > 0)
    share = aside[:, 0] / np.where(crosses, aside[:, 0] - aside[:, 1], 1)
    distances = ahead[:, 0] + share * (ahead[:, 1] - ahead[:, 0])
    return np.where(crosses & (distances >= 0), distances, np.inf)


def reach(segments: Array, origins: Array, directions: Array) -> Array:
    """(R,): how far each ray runs to the first segment that it meets."""
    return hits(segments, origins, directions).min(axis=0, initial=np.inf)


def fan(count: int) -> Array:
    """(count, 2): evenly spread unit directions, counter-clockwise from +u."""
    angles = np.arange(count) * 2 * np.pi / count
    return np.column_stack([np.cos(angles), np.sin(angles)])


def pierce(points: Array, faces: Array, shape: tuple[int, int]) -> tuple[Array, Array, Array]:
    """Where the rays along w through a grid's whole (u, v) meet a mesh with vertices (u, v, w).

    Returns, for each meeting, the face, the flat index in a grid [v, u] of `shape`, and the
    barycentric weights (3, N).
    """
    u, v = (points[:, axis].astype(np.float32)[faces.T] for axis in (0, 1))
    first_u, first_v = (np.maximum(np.ceil(c.min(0)), 0).astype(np.int32) for c in (u, v))
    wide = np.maximum(np.minimum(np.floor(u.max(0)), shape[1] - 1).astype(int) - first_u + 1, 0)
    high = np.maximum(np.minimum(np.floor(v.max(0)), shape[0] - 1).astype(int) - first_v + 1, 0)
    face, place = ranges(wide * high)
    row, column = np.divmod(place, wide[face])
    row, column = row + first_v[face], column + first_u[face]
    weights = cross_columns(
        u.take(face, axis=1) - column.astype(np.float32),
        v.take(face, axis=1) - row.astype(np.float32),
    )
    total = weights.sum(0)
    met = np.flatnonzero((weights * total >= 0).all(0) & (total != 0))
    return face[met], (row * shape[1] + column)[met], weights.take(met, axis=1) / total[met]
