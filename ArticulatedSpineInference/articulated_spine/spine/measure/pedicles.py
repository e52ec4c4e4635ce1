"""A pedicle on a fitted surface: its axis, and its narrowest section across that axis."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...geometry.arrays import Array, dot, ranges, unit
from ...geometry.mesh import Mesh
from ...geometry.section import cut, cut_many, hits, outward, swept
from ...geometry.similarity import frame_from_axes
from ...inference.state import FittedPart

SIDES = ("left", "right")
NEAR_MM = 20.0  # no pedicle's outline is farther than this from its landmarks' middle
OFFSETS_MM = np.arange(-4.0, 4.1, 1.0)  # the sections along the axis
BAND_MM = 2.0  # the spread, along the axis, of the wall that gives its direction
# A short neck is ringed only by planes that nearly face along it, so try these turns in order.
FIRST_TURNS_DEG = (0, 15, -15, 30)
LEAST_AREA_MM2 = 4.0  # a smaller outline is a bump that the plane grazes
WIDEST_CERVICAL = 1.25  # of its height: a wider outline has taken in the transverse process
MOST_GROWTH = (
    1.15  # of the least area or width by a turn; beyond it the planes have missed the neck
)
NECK_SPREAD = 0.1  # of the least area: a section that much larger counts 1/e as much
ROUNDS = 2
WALL_COSINE = 0.5
CANAL_PROBES_MM = np.arange(1.0, 10.0)  # behind the back wall
CHORDS = np.linspace(0.04, 0.96, 24)  # where an outline is crossed, as shares of its extent


@dataclass(frozen=True, eq=False)
class Pedicle:
    centre: Array  # of the isthmus, LPS mm
    axis: Array  # forward
    frame: Array  # columns: across, up, and the normal of the sections; if it can be, the axis
    width: float
    height: float
    vertices: Array  # the mesh's vertices around the isthmus


@dataclass(frozen=True, eq=False)
class _Rings:
    """The closed outlines of a pedicle, in the planes at OFFSETS_MM along a frame's third axis."""

    segments: Array  # (S, 2, 2)
    plane: Array  # (S,)
    face: Array  # (S,): of the whole mesh

    @cached_property
    def areas(self) -> Array:
        """By plane; infinite where there is no ring."""
        areas = np.bincount(self.plane, swept(self.segments))
        return np.where(areas > 0, areas, np.inf)

    def isthmus(self) -> tuple[Array, Array]:
        """The middle (3,) and half sizes (2,) of the outlines, weighted toward the least.

        A neck is often as narrow in several planes, and the least alone would jump among them.
        """
        planes, firsts = np.unique(self.plane, return_index=True)
        areas, corners = self.areas[planes], self.segments[:, 0]
        weights = np.exp(-(areas / areas.min() - 1) / NECK_SPREAD)
        moments = np.add.reduceat(swept(self.segments)[:, None] * self.segments.sum(1), firsts)
        middles = np.column_stack([moments / (3 * areas[:, None]), OFFSETS_MM[planes]])
        sizes = np.maximum.reduceat(corners, firsts) - np.minimum.reduceat(corners, firsts)
        return np.average(middles, 0, weights), np.average(sizes, 0, weights) / 2

    @cached_property
    def width(self) -> float:
        return self.narrowest(0)

    def narrowest(self, axis: int) -> float:
        """The least, over the outlines, of an outline's longest chord along u (0) or v (1)."""
        (start, end), aside = self.segments[..., axis].T, self.segments[..., 1 - axis].T
        _, firsts, ring = np.unique(self.plane, return_index=True, return_inverse=True)
        low, high = (limit.reduceat(aside[0], firsts)[ring] for limit in (np.minimum, np.maximum))
        # In shares of its outline's extent. A segment meets the chords between its two ends.
        aside = (aside - low) / (high - low)
        passed = np.searchsorted(CHORDS, aside)
        met, chord = ranges(np.abs(passed[1] - passed[0]))
        chord += passed.min(0)[met]
        spans = (aside[1] - aside[0])[met]
        places = start[met] + (CHORDS[chord] - aside[0][met]) / spans * (end - start)[met]
        shape = len(firsts), len(CHORDS)
        sums = np.bincount(ring[met] * shape[1] + chord, np.sign(spans) * places, math.prod(shape))
        return float(np.abs(sums).reshape(shape).max(1).min())


def find_pedicle(part: FittedPart, side: str, front_wall: Array) -> Pedicle | None:
    """Start between the landmarks, aiming at the body's front wall; None if there is no neck.

    The isthmus is the section of least area, and the axis runs midway between the walls around it.
    """
    mesh, up = part.surface, part.rotation[:, 2]
    centre = (part.landmarks[f"{side}_pedicle_top"] + part.landmarks[f"{side}_pedicle_bottom"]) / 2
    patch, aim = _Patch.around(mesh, centre), front_wall - centre
    aim, inward = aim - (aim @ up) * up, 1 if side == "right" else -1
    for turn in np.radians(FIRST_TURNS_DEG):
        frame = frame_from_axes(up, np.cos(turn) * aim + inward * np.sin(turn) * np.cross(up, aim))
        if rings := patch.rings(centre, frame):
            break
    else:
        return None

    largest, widest = MOST_GROWTH * rings.areas.min(), MOST_GROWTH * rings.width
    for _ in range(ROUNDS):
        middle, half_size = rings.isthmus()
        middle = centre + frame @ middle
        axis = unit(patch.axis(middle, frame, half_size))
        # Where no plane square to the axis rings the neck, go as far toward it as one does.
        for share in (1, 2 / 3, 1 / 3, 0):
            turned = frame_from_axes(up, share * axis + (1 - share) * frame[:, 2])
            across = patch.rings(middle, turned)
            if across and across.areas.min() <= largest and across.width <= widest:
                centre, rings, frame = middle, across, turned
                break
    centre = centre + frame @ rings.isthmus()[0]
    width, height = rings.width, rings.narrowest(1)
    if part.level.startswith("C") and width > WIDEST_CERVICAL * height:
        return None
    vertices = np.unique(mesh.faces[rings.face[rings.plane == rings.areas.argmin()]])
    return Pedicle(centre, axis, frame, width, height, vertices)


def wall(part: FittedPart, pedicle: Pedicle, facing: Array) -> Array:
    """The vertices around the isthmus that face this way."""
    return pedicle.vertices[part.surface.normals[pedicle.vertices] @ unit(facing) > WALL_COSINE]


def canal_width(part: FittedPart, back_wall: Array, left: Pedicle, right: Pedicle) -> float:
    """The widest gap between the pedicles' inner walls, in the plane of their centres."""
    frame = frame_from_axes(part.rotation[:, 2], left.centre - right.centre)[:, [2, 0, 1]]
    middle = (left.centre + right.centre) / 2
    section = cut((part.surface.vertices - middle) @ frame, part.surface.faces)
    origins = np.outer((back_wall - middle) @ frame[:, 1] + CANAL_PROBES_MM, [0, 1])
    gaps, normals = np.zeros(len(origins)), outward(section)
    for way in (-1.0, 1.0):
        distances = hits(section, origins, np.array([way, 0.0]))
        # At this height the wall may bulge past a probe, whose rays then leave bone.
        enters = normals[distances.argmin(0), 0] * way < 0
        gaps += np.where(enters, distances.min(0), np.inf)
    within = gaps < np.linalg.norm(left.centre - right.centre) + BAND_MM
    return float(np.max(gaps, where=within, initial=0)) or np.nan


def _fading(distances: Array, limit: Array) -> Array:
    """One within the limit and zero beyond, but without a step for a vertex to cross."""
    return np.clip((limit - distances) / BAND_MM + 0.5, 0, 1)


@dataclass(frozen=True, eq=False)
class _Patch:
    """The part of a mesh that is near a pedicle."""

    points: Array
    areas: Array  # outward normal times area
    faces: Array  # renumbered
    numbers: Array  # of those faces in the whole mesh

    @staticmethod
    def around(mesh: Mesh, centre: Array) -> _Patch:
        offsets = mesh.vertices - centre
        near = dot(offsets, offsets) < NEAR_MM**2
        a, b, c = (near.take(corner) for corner in mesh.faces.T)
        numbers = np.flatnonzero(a & b & c)
        faces = (np.cumsum(near) - 1)[mesh.faces.take(numbers, axis=0)]
        kept = np.flatnonzero(near)
        points, areas = (rows.take(kept, axis=0) for rows in (mesh.vertices, mesh.vertex_vectors))
        return _Patch(points, areas, faces, numbers)

    def axis(self, centre: Array, frame: Array, half_size: Array) -> Array:
        """The direction that bisects the inner and outer walls, and the upper and lower ones.

        The walls flare at both ends of the neck, but the flare of opposite walls cancels.
        """
        local = (self.points - centre) @ frame
        reach = half_size + 1.5 * BAND_MM  # beyond which the weights have faded
        near = np.flatnonzero((np.abs(local[:, 0]) < reach[0]) & (np.abs(local[:, 1]) < reach[1]))
        local, areas = local.take(near, axis=0), self.areas.take(near, axis=0) @ frame
        weights = np.exp(-((local[:, 2] / BAND_MM) ** 2) / 2)
        weights *= _fading(np.abs(local[:, :2]), half_size + BAND_MM).prod(1)
        crossing, normals = [], unit(areas)
        for axis in (0, 1):
            facing = np.sign(local[:, axis]) * normals[:, axis]
            central = _fading(np.abs(local[:, 1 - axis]), half_size[1 - axis] * 0.7)
            wall = weights * central * facing.clip(0)
            walls = [unit((wall * (way * local[:, axis] > 0)) @ areas) for way in (1, -1)]
            crossing.append(walls[0] - walls[1] + 1e-6 * np.eye(3)[axis])
        return frame @ np.cross(*crossing)

    def rings(self, centre: Array, frame: Array) -> _Rings | None:
        """In each plane, the outline nearest to the axis, if it closes round bone."""
        sections = cut_many((self.points - centre) @ frame, self.faces, OFFSETS_MM)
        segments, plane, loops = sections.segments, sections.plane, sections.loops()
        by_distance = np.lexsort((dot(segments[:, 0], segments[:, 0]), plane))
        nearest = loops[by_distance[np.unique(plane, return_index=True)[1]]]
        # An outline that runs on into the body or the arch leaves the patch, and so has two ends.
        closed = np.bincount(loops, sections.edges[:, 1] - sections.edges[:, 0]) == 0
        good = closed & (np.bincount(loops, swept(segments)) > LEAST_AREA_MM2)
        kept = (good & (np.bincount(nearest, minlength=len(good)) > 0))[loops]
        if not kept.any():
            return None
        return _Rings(segments[kept], plane[kept], self.numbers[sections.face[kept]])
