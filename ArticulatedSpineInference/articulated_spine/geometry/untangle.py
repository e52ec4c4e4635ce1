"""Freeing closed meshes of themselves and of each other.

First the surfaces give way where they cross, by as little as will do. What is left after that is
drawn toward a state that is known to be free, which cannot fail.
"""

from collections.abc import Sequence

import numpy as np

from ..parallel import threads
from .arrays import Array, dot, unit
from .crossings import crossing_faces
from .mesh import Mesh, join, neighbour_mean
from .points import quick_tree

ROUNDS = 24
# How far around a crossing the surface is looked at, and may move.
REACH_MM = 4.0
# What each of two touching surfaces gives way, beyond its half of the overlap, at first.
CLEARANCE_MM = 0.08
CARRY_MM, LEAST_MOVE_MM = 1.8, 0.02  # a lesser move is not worth checking again
# The last resort. A clean shape that crosses another shrinks by the first factor, or by the second
# if it is the later one, so that even two copies in one place part.
SHRINKING, MOST_SHRINKINGS = (0.96, 0.88), 100
RETREAT_MM, RETREAT_GROWTH, RETREAT_RINGS = 0.15, 1.25, 6  # the first step; each next; their spread

_TABLE, _STRIDES = 1 << 20, np.array([1, 101, 101**2])
_BESIDE = (np.indices((3, 3, 3)).reshape(3, -1).T - 1) @ _STRIDES


def _affine_fit(reference: Array, vertices: Array) -> Array:
    """The reference stretched onto the vertices. An affine map makes no crossing."""
    design = np.column_stack([reference, np.ones(len(reference))])
    return design @ np.linalg.solve(design.T @ design, design.T @ vertices)


def _faces_near(vertices: Array, faces: Array, crossed: Array) -> Array:
    """The faces that start in or beside a cube, REACH_MM wide, that holds a crossed vertex."""
    # A hash of each cube. A collision only adds a little work.
    cubes = (np.floor(vertices / REACH_MM) @ _STRIDES).astype(np.int64) & _TABLE - 1
    marked = np.zeros(_TABLE, bool)
    marked[np.unique(cubes[crossed])[:, None] + _BESIDE & _TABLE - 1] = True
    return faces.compress(marked[cubes][faces[:, 0]], axis=0)


def _patch(vertices: Array, faces: Array) -> tuple[Mesh, Array, Array]:
    """Some faces as a mesh of their own; its vertices' old numbers, and the old ones' new."""
    kept = np.zeros(len(vertices), bool)
    kept[faces] = True
    used, local = np.flatnonzero(kept), np.zeros(len(vertices), int)
    local[used] = np.arange(len(used))
    return Mesh(vertices[used], local[faces]), used, local


def _unfold(vertices: Array, clean: Array, owners: Array, tangled: Array, tries: int) -> Array:
    """Moves that even out the displacement from the clean shape, around the tangled vertices.

    Where that displacement is constant the surface is a shifted copy of the clean one. The
    neighbourhood takes in both crossing sheets, and widens with each try.
    """
    apart = _kept_apart(vertices, owners)
    tree, count = quick_tree(apart), min(8 + 3 * tries, len(vertices))
    region = np.unique(tree.query(apart[tangled], min(1 + tries, count))[1])
    around = tree.query(apart[region], count)[1]
    displacement, moves = vertices - clean, np.zeros_like(vertices)
    moves[region] = (displacement[around].mean(1) - displacement[region]) * 0.7
    return moves


def _give_way(mesh: Mesh, owners: Array, touching: Array, tries: int) -> Array:
    """Moves by which each of two surfaces gives up half of their overlap."""
    vertices, normals = mesh.vertices, mesh.normals
    moves = np.zeros_like(vertices)
    for pair in {*map(tuple, owners[touching[:, :, 0]].tolist())}:
        for own, other in (pair, pair[::-1]):
            mine, theirs = np.flatnonzero(owners == own), np.flatnonzero(owners == other)
            tree = quick_tree(vertices[theirs])
            gaps, nearest = tree.query(vertices[mine], distance_upper_bound=REACH_MM)
            mine, nearest = mine[gaps < REACH_MM], theirs[nearest[gaps < REACH_MM]]
            towards = vertices[nearest] - vertices[mine]
            depth, lead = dot(towards, normals[nearest]), -dot(towards, normals[mine])
            # Each must be behind the other: one sign alone misleads at a rim or a thin plate.
            depth = np.where((depth > 0) & (lead > 0), depth, 0)
            moves[mine] += unit(normals[nearest] - normals[mine]) * depth[:, None] / 2
    # Crossing faces part along one line, whichever way each of them happens to look.
    sides = normals[touching].sum(2)
    apart = np.zeros_like(vertices)
    np.add.at(apart, touching, (sides[:, ::-1] - sides)[:, :, None])
    moves += unit(apart) * CLEARANCE_MM * (1 + tries / 4)
    return _carried(_kept_apart(vertices, owners), moves)


def _carried(places: Array, moves: Array) -> Array:
    """Each vertex goes with the moves around it, so a thin plate bends and is not crushed."""
    moving = np.flatnonzero(moves.any(1))
    if not len(moving):
        return moves
    tree = quick_tree(places[moving])
    gaps, nearest = tree.query(places, 4, distance_upper_bound=REACH_MM, workers=threads())
    offers, shares = moving.take(nearest, mode="clip"), np.exp(-((gaps / CARRY_MM) ** 2))
    best = np.arange(len(offers)), (dot(moves, moves)[offers] * shares**2).argmax(1)
    return moves[offers[best]] * shares[best][:, None]


def _kept_apart(vertices: Array, owners: Array) -> Array:
    """Coordinates in which only vertices of one mesh are near each other."""
    return np.column_stack([vertices, owners * 1e4])


def _crossed(vertices: Array, faces: Array, moved: Array | None = None) -> Array:
    """(n, 2, 3): the vertices of the faces that cross."""
    return faces[crossing_faces(Mesh(vertices, faces), moved is None, moved)]


def _eased(vertices: Array, clean: Array, faces: Array, owners: Array) -> tuple[Array, Array]:
    """The vertices once the surfaces have given way, and what still crosses."""
    vertices = vertices.copy()
    crossed = _crossed(vertices, faces)
    for tries in range(ROUNDS):
        if not len(crossed):
            break
        patch, used, local = _patch(vertices, _faces_near(vertices, faces, crossed))
        alone = owners[crossed[:, 0, 0]] == owners[crossed[:, 1, 0]]
        moves, moved = np.zeros_like(patch.vertices), np.zeros(len(vertices), bool)
        if alone.any():
            tangled = local[np.unique(crossed[alone])]
            moves += _unfold(patch.vertices, clean[used], owners[used], tangled, tries)
        if not alone.all():
            moves += _give_way(patch, owners[used], local[crossed[~alone]], tries)
        felt = dot(moves, moves) > LEAST_MOVE_MM**2
        vertices[used[felt]] += moves[felt]
        moved[used[felt]] = moved[crossed] = True
        crossed = _crossed(vertices, faces, moved)
    return vertices, crossed


def _parted(clean: Array, faces: Array, owners: Array) -> Array:
    """The clean shapes, each shrunk about its middle until it crosses no other."""
    clean, moved = clean.copy(), np.ones(len(clean), bool)
    for _ in range(MOST_SHRINKINGS):
        pairs = owners[_crossed(clean, faces, moved)[:, :, 0]]
        if not len(pairs := pairs[pairs[:, 0] != pairs[:, 1]]):
            break
        for side, factor in zip(pairs.T, SHRINKING, strict=True):
            for owner in np.unique(side):
                own = clean[owners == owner]
                clean[owners == owner] = factor * own + (1 - factor) * own.mean(0)
        moved = np.isin(owners, pairs)
    return clean


def _retreated(start: Array, free: Array, faces: Array, crossed: Array) -> Array:
    """The vertices, each moved along its line to `free` until no faces cross.

    Those that cross only ever go on, and faces that have arrived cannot cross. So it ends.
    """
    lengths = np.linalg.norm(free - start, axis=1) + 1e-9
    shares, around, vertices = np.zeros(len(start)), neighbour_mean(faces), start
    step = RETREAT_MM
    while (shares[crossed] < 1).any():
        wanted, longest = np.zeros(len(start)), lengths[crossed].max((1, 2), keepdims=True)
        np.maximum.at(wanted, crossed, shares[crossed] + np.minimum(step / longest, 1))
        for _ in range(RETREAT_RINGS):
            wanted = np.maximum(wanted, around @ wanted)
        moved, shares = wanted > shares, np.clip(wanted, shares, 1)
        vertices = start + shares[:, None] * (free - start)
        crossed, step = _crossed(vertices, faces, moved), step * RETREAT_GROWTH
    return vertices


def untangle(meshes: Sequence[Mesh], references: Sequence[Array]) -> tuple[list[Mesh], list[Array]]:
    """The meshes without crossings, and how far the last resort moved each vertex, in mm.

    Each reference (V, 3) is a shape with the mesh's faces and no crossing, in any pose.
    """
    whole = join(list(meshes))
    vertices, faces = whole.vertices.astype(float, order="C"), whole.faces
    counts = [len(mesh.vertices) for mesh in meshes]
    owners = np.repeat(np.arange(len(meshes)), counts)
    clean = np.vstack([_affine_fit(r, m.vertices) for r, m in zip(references, meshes, strict=True)])
    vertices, crossed = _eased(vertices, clean, faces, owners)
    forced = np.zeros(len(vertices))
    if len(crossed):
        free, left = _eased(clean, clean, faces, owners)
        free = _parted(clean, faces, owners) if len(left) else free
        freed = _retreated(vertices, free, faces, crossed)
        vertices, forced = freed, np.linalg.norm(freed - vertices, axis=1)
    splits = np.cumsum(counts)[:-1]
    parts = zip(meshes, np.split(vertices, splits), strict=True)
    return [mesh.moved(part) for mesh, part in parts], np.split(forced, splits)
