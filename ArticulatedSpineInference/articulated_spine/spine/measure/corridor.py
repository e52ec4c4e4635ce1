"""The room along straight lines through a pedicle, and the search for the line with the most."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

import numpy as np

from ...geometry.arrays import Array, dot, unit
from ...inference.state import FittedPart
from ..levels import SACRUM
from .body import Body

ENTRY_MM = 8.0  # the stretch in which a screw may still cross the slanted back cortex
LEAST_REACH = 0.5  # of the body's depth, from its back wall
FRONT_MM = 2.0  # the margin grows by this from there to the front wall, where the vessels lie
MIDLINE_MM = 0.5  # so that a vertebra's two screws never meet
# The hip's crest is in the way of a screw that converges by over 30 degrees, and one that converges
# less soon meets the front of the wing.
SACRAL_SLOPE, SACRAL_REACH = 0.58, 0.4

# A line is two offsets at the pedicle, outward and upward in mm, and its two slopes.
AIM = 1 / 3  # the usual line meets the front wall at this share of the pedicle's offset
FIRST_STEPS = np.array([1.5, 2.0, 0.14, 0.17])
SHRINKING = (1, 1, 0.6, 0.4, 0.25, 0.12, 0.06)
TURNS = ((0, 0), (-1, 0), (1, 0), (0, -1), (0, 1))  # of the lines from which the search starts
NEAR_MM, NEAR_STEP_MM = 8.0, 9.0  # the surface this near to a line, and per step, is looked at
PATCH_AREAS = 0.8  # a line crosses the surface within a circle of this many times pi vertex areas
PAST_REACH_MM = 2.5  # half a step between catalogue lengths
# What the search gives, in mm of room, for: a mm of room that no screw needs, a mm of depth, a
# squared slope against the usual line, and a mm that the approach cuts into the facet above.
SPARE_WORTH, DEPTH_WORTH, TURN_COST, FACET_COST = 0.3, 0.04, 3.0, 0.1
_MOVES = np.array(list(product((0, -1, 1), repeat=4)))


def isthmus(part: FittedPart, side: str = "") -> Array:
    """The middle of one pedicle's landmarks, or of both pedicles'."""
    return np.mean([p for name, p in part.landmarks.items() if f"{side}_pedicle" in name], axis=0)


def against(starts: Array, axes: Array, points: Array) -> tuple[Array, Array]:
    """(L, N): how far along each line each point lies, and its squared distance from the line."""
    along = axes @ points.T - dot(starts, axes)[:, None]
    squared = dot(points, points) - 2 * starts @ points.T + dot(starts, starts)[:, None] - along**2
    return along, np.maximum(squared, 0)


@dataclass(frozen=True, eq=False)
class Corridor:
    """One side of a vertebra, in a frame at its pedicle: outward, forward and up, in mm."""

    origin: Array
    axes: Array
    points: Array  # (V, 3): the vertices
    margins: Array  # (V,): how far to stay from each
    patches: Array  # (V,): the squared radius of the surface that each stands for
    above: Array  # (N, 3): the vertebra above, whose lower facet may cover the entry
    midline: float  # its first coordinate
    reach: float  # the second coordinate that a tip must pass
    front: float  # that of the front wall
    steepest: float  # the most by which a line may converge

    @staticmethod
    def of(part: FittedPart, body: Body, side: str, margins: Array, above: Array) -> Corridor:
        origin, axes = isthmus(part, side), part.rotation * [1 if side == "left" else -1, -1, 1]
        (midline, front, _), (_, back, _) = ((body.walls - origin) @ axes).tolist()
        points, above = ((some - origin) @ axes for some in (part.surface.vertices, above))
        reach = back + (SACRAL_REACH if part.level == SACRUM else LEAST_REACH) * (front - back)
        margins = margins + np.interp(points[:, 1], [reach, front], [0, FRONT_MM])
        above = above[(above[:, 1] < 0) & (np.abs(above[:, ::2]) < 2 * NEAR_MM).all(1)]
        arrays = (points, margins, PATCH_AREAS * part.surface.vertex_areas, above)
        points, margins, patches, above = (array.astype(np.float32) for array in arrays)
        steepest = SACRAL_SLOPE if part.level == SACRUM else np.inf
        limits = midline, reach, front, steepest
        return Corridor(origin, axes, points, margins, patches, above, *limits)

    def world(self, points: Array) -> Array:
        return self.origin + points @ self.axes.T

    def best_line(self, widest: float, taste: float) -> tuple[Array, Array]:
        """A point at the pedicle, and the forward direction.

        No screw needs a greater radius than `widest`. `taste` weighs all that is not room.
        """
        usual = np.array([0, 0, (1 - AIM) * self.midline / self.front, 0])
        best = usual
        for n, share in enumerate(SHRINKING):
            centres = best + 2 * FIRST_STEPS * np.pad(
                TURNS if n == 0 else TURNS[:1], ((0, 0), (2, 0))
            )
            lines = centres[:, None] + share * FIRST_STEPS * _MOVES
            lines[..., 2] = np.maximum(lines[..., 2], -self.steepest)
            near = NEAR_MM + share * NEAR_STEP_MM
            radii, merits = np.stack([self._judge(some, near, widest) for some in lines], axis=1)
            turns = ((lines - usual)[..., 2:] ** 2).sum(-1)
            best = lines.reshape(-1, 4)[np.argmax(radii + taste * (merits - TURN_COST * turns))]
        starts, axes = _rays(best[None])
        return starts[0], axes[0]

    def _judge(self, lines: Array, near_mm: float, widest: float) -> Array:
        """(2, L): the radius that fits along each line, and its other merits."""
        starts, axes = _rays(lines.astype(np.float32))
        near = against(starts[:1], axes[:1], self.points)[1][0] < near_mm**2
        along, squared = against(starts, axes, self.points[near])
        margins = self.margins[near]
        entries = (along * (squared < self.patches[near])).min(1, keepdims=True, initial=0)
        # The room is the radius that fits from the entry's stretch to just past the least reach.
        first = np.minimum(entries + ENTRY_MM - 1, 0)
        last = (self.reach + PAST_REACH_MM) / axes[:, 1:2]
        beyond = along - np.minimum(np.maximum(along, first), last)
        room = (np.sqrt(squared + beyond**2) - margins).min(1, initial=near_mm)
        out = starts[:, 0] - self.midline - MIDLINE_MM
        room = np.minimum(room, out + last[:, 0] * axes[:, 0])
        radius = np.minimum(room, widest)
        # How far a tip of that radius goes on, before it meets the front wall or the midline.
        ahead = self.points[near, 1] > self.reach
        chords = (radius[:, None] + margins[ahead]) ** 2 - squared[:, ahead]
        stops = np.where(chords > 0, along[:, ahead] - np.sqrt(np.abs(chords)), self.front)
        to_midline = (radius - out) / np.minimum(axes[:, 0], -1e-6)
        depth = np.minimum(stops.min(1, initial=self.front), to_midline).clip(last[:, 0])
        gap = np.sqrt(against(starts, axes, self.above)[1].min(1, initial=np.inf))
        merits = (
            SPARE_WORTH * (room - radius)
            + DEPTH_WORTH * depth
            - FACET_COST * (radius - gap).clip(0)
        )
        return np.array([np.where(entries[:, 0] < 0, radius, -np.inf), merits])


def _rays(lines: Array) -> tuple[Array, Array]:
    """Starts and unit directions (L, 3)."""
    starts = np.insert(lines[:, :2], 1, 0, axis=1)
    return starts, unit(np.insert(lines[:, 2:], 1, 1, axis=1))
