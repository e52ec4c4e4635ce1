"""Finding one part in a point cloud, at any orientation.

Thousands of poses are tried on a few points around one place, and the best of them on more.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from ...geometry.arrays import Array
from ...geometry.plane_field import Poses, closeness, normal_equations
from ...geometry.points import is_crisp, one_per_cell, principal_axes
from .skeleton import LOOSE_TURN, Skeleton

# What the thinned cloud keeps within one part's radius. A noisy point says less.
BALL_POINTS, NOISY_BALL_POINTS = 150, 500
ROLLS = 10
# A cloud that is this many times longer than wide runs along its longest axis.
ELONGATED = 1.45
# Each round: points used, each step's reach in grains, and poses kept.
ROUNDS = ((40, (5, 4, 3), 600), (100, (3, 2.5, 2, 2), 100), (320, (2, 1.5, 1.5, 1.5), 100))
# Poses nearer than this in turn (a trace) and in grains are the same pose.
SAME_TRACE, SAME_GRAINS = 2.85, 3.0
# Residuals of neighbouring points are alike, so a part's points count as this many at most.
INDEPENDENT_POINTS = 120
# The share of the usual points on hidden surface, and on what is in sight beyond a view's piece.
UNSEEN, DEEP = 0.03, 0.6


@dataclass(frozen=True, eq=False)
class View:
    """The piece of each part that a cloud may show: the vertices at least `least` along `axis`."""

    axis: tuple[float, float, float] = (0.0, 0.0, 0.0)
    least: float = 0.0  # as a share of the part's reach along that axis
    shadowed: bool = False  # whether it is seen along the axis, so that near surface hides far

    def visibility(self, sites: Array, normals: Array, own: int, grain: float) -> Array:
        """How likely each site is to be seen. The first `own` are the part's, not a neighbour's."""
        along = sites @ np.array(self.axis)
        shares = np.where(along >= self.least * along[:own].max(), 1.0, UNSEEN)
        if not self.shadowed:
            return shares
        rays = np.floor((sites - np.outer(along, self.axis)) / grain).astype(int)
        rays = np.unique(rays @ [1, 1 << 16, 1 << 32], return_inverse=True)[1]
        nearest = np.full(len(sites), -np.inf)
        np.maximum.at(nearest, rays, along)
        lit = (along > nearest[rays] - 2 * grain) & (normals @ np.array(self.axis) > 0)
        return np.where(lit, np.maximum(shares, DEEP), UNSEEN * (1 + shares))

    def centroid(self, vertices: Array) -> Array:
        along = vertices @ np.array(self.axis)
        return vertices[along >= self.least * along.max()].mean(0)


WHOLE, BEHIND, FRONT = View(), View((0, 1, 0), 0.5, True), View((0, -1, 0), -0.9)
WHOLE_OR_BEHIND = (WHOLE, BEHIND)


class Sample:
    """A cloud thinned to what the search needs, in random order, about its own middle."""

    def __init__(self, points: Array, skeleton: Skeleton) -> None:
        self.middle, self.radius = np.median(points, axis=0), skeleton.radius
        rows = np.random.default_rng(0).permutation(len(points))[:200_000]
        self.crisp = crisp = is_crisp(points[rows])
        # Within this of a mean shape's surface, in mm, a point counts toward it.
        self.reach = skeleton.grain * (1.0 if crisp else 1.5)
        self.least_grain = 0.0 if crisp else skeleton.grain  # noise hides a small part's details
        # Repeats would outvote the rest.
        rows = rows[one_per_cell(points[rows], skeleton.grain / 2)]
        some = points[rows[:4000]]
        ball = np.median(cKDTree(some).query_ball_point(some[:50], self.radius, return_length=True))
        self.rows = rows[: int(len(some) * (BALL_POINTS if crisp else NOISY_BALL_POINTS) / ball)]
        self.points = (points[self.rows] - self.middle).astype(np.float32)
        self.tree = cKDTree(self.points)
        self._halved = cKDTree(self.points[: len(self.points) // 2 + 1])
        self.ball = int(min(ball * len(self.points) / len(some), len(self.points)))

    def within(self, centre: Array, radii: float) -> Array:
        return self.points[
            self.tree.query_ball_point(centre, radii * self.radius, return_sorted=True)
        ]

    def around(self, centres: Array, halved: bool = False) -> Array:
        """(H, M): the numbers of enough points near each centre to cover a large part."""
        count = min(2 * self.ball + 10, len(self.points))
        if halved and count > BALL_POINTS:
            return self._halved.query(centres, count // 2)[1]
        return self.tree.query(centres, count)[1]

    def places(self, count: int, least: float = 1.0) -> list[Array]:
        """Centres of crowded balls, far apart; the first is near the cloud's middle.

        `least` is the share of the usual ball's points that makes a crowd.
        """
        probes = self.points[:150]
        crowds = self.tree.query_ball_point(probes, self.radius, return_length=True)
        probes = probes[crowds >= least * np.median(crowds)]
        places: list[Array] = []
        free = -np.linalg.norm(probes - probes.mean(0), axis=1)
        for _ in range(count):
            centre = probes[free.argmax()]
            gaps = np.linalg.norm(probes - centre, axis=1)
            free = np.minimum(free, gaps) if places else gaps
            for _ in range(3):
                centre = self.within(centre, 1.3).mean(0)
            places.append(centre)
        return places


def align(
    skeleton: Skeleton,
    poses: Poses,
    points: Array,
    reaches: Sequence[float],
    stiffness: Array,
    neighbours: float = 1.0,
    free: Array | float = 1.0,
    least_grain: float = 0.0,
) -> Poses:
    """Robust point-to-plane steps.

    `stiffness` (H, 7) holds each pose to its start. Points nearest to a neighbour of the part
    count `neighbours` times as much as its own. `free` (H, M) weighs the points.
    """
    gone = np.zeros((len(poses), 7))
    grains = np.maximum(skeleton.grains[poses.shapes, None], least_grain)
    for reach in np.multiply.outer(reaches, grains):
        own, planes, heights = skeleton.fields.look_up(poses, points)
        weights = closeness(heights, reach) * np.where(planes[:, 4], free, np.float32(neighbours))
        weights *= 4 / reach**2 / np.maximum(weights.sum(1, keepdims=True) / INDEPENDENT_POINTS, 1)
        matrices, pulls = normal_equations(own, planes, heights, weights)
        matrices = matrices + stiffness[..., None] * np.eye(7)
        steps = np.linalg.solve(matrices, (pulls - stiffness * gone)[..., None])[..., 0]
        poses, gone = poses.stepped(steps), gone + steps
    return poses


def free_stiffness(skeleton: Skeleton) -> Array:
    """For a pose of which little is known."""
    turn, shift = 0.5, skeleton.radius / 2
    return np.array([*[turn] * 3, *[shift] * 3, skeleton.size_sd / 3]) ** -2.0


def any_rotations(attempt: int) -> Array:
    """The icosahedron's sixty turns, twice. Once leaves no rotation over 45 degrees away."""
    group, rng = Rotation.create_group("I"), np.random.default_rng(attempt)
    return np.vstack([(Rotation(rng.normal(size=4)) * group).as_matrix() for _ in range(2)])


def _orientations(sample: Sample, centre: Array, along: Array | None, attempt: int) -> Array:
    """Rotations to try. `along` is the direction in which a part's neighbours lie, if any does."""
    spreads, axes = principal_axes(sample.within(centre, 3.0))
    if along is None or spreads[0] < ELONGATED * spreads[1]:
        return axes @ any_rotations(attempt)
    rolls = (np.arange(ROLLS) + attempt / 2) * 2 * np.pi / ROLLS
    turns = Rotation.from_rotvec(rolls[:, None] * [1, 0, 0]).as_matrix()
    onto_axis = Rotation.align_vectors([[1, 0, 0]], [along])[0].as_matrix()
    return axes @ np.vstack([turns, turns * [[-1], [-1], [1]]]) @ onto_axis


def starts_at(
    skeleton: Skeleton,
    sample: Sample,
    centre: Array,
    parts: Sequence[int],
    views: Sequence[View],
    rotations: Array | None,
    attempt: int,
) -> Poses:
    links = np.flatnonzero(skeleton.parents >= 0)
    shapes, anchors, along = [], [], np.zeros(3)
    for part in parts:
        joint = skeleton.joints[links[np.abs(links - part).argmin()]] if len(links) else None
        stride = joint.mean.translation if joint and joint.turn < LOOSE_TURN else np.zeros(3)
        along = along + stride
        for view in views:
            middle = view.centroid(skeleton.meshes[part].vertices[:500])
            phases = (-1 / 3, 0, 1 / 3) if stride.any() else (0,)
            anchors += [middle + phase * stride for phase in phases]
            shapes += [part] * len(phases)
    if rotations is None:
        rotations = _orientations(sample, centre, along if along.any() else None, attempt)
    return Poses.anchored(np.array(shapes), np.array(anchors), rotations, centre)


def distinct(skeleton: Skeleton, poses: Poses, count: int) -> Array:
    """The numbers of the first `count` poses that differ from all before them."""
    turns = np.einsum("aij,bij->ab", poses.rotations, poses.rotations) > SAME_TRACE
    gaps = np.linalg.norm(poses.origins[:, None] - poses.origins, axis=2)
    same = turns & (gaps < SAME_GRAINS * skeleton.grain)
    return np.flatnonzero(~np.tril(same, -1).any(1))[:count]


def find_seeds(
    skeleton: Skeleton,
    sample: Sample,
    centre: Array,
    parts: Sequence[int],
    views: Sequence[View] = (WHOLE,),
    rotations: Array | None = None,
    attempt: int = 0,
) -> Poses:
    """Poses of any of `parts` near `centre`, best first. Each attempt tries other rotations."""
    poses = starts_at(skeleton, sample, centre, parts, views, rotations, attempt)
    ball, stiffness = sample.within(centre, 1.3), free_stiffness(skeleton)
    for used, reaches, kept in ROUNDS:
        poses = align(
            skeleton, poses, ball[:used], reaches, stiffness, least_grain=sample.least_grain
        )
        heights = skeleton.fields.look_up(poses, ball[: 2 * used])[2]
        poses = poses[np.argsort(-closeness(heights, reaches[-1] * skeleton.grain).sum(1))]
        # Small parts fill space more densely and so score well anywhere: each part keeps a share.
        ranks = np.cumsum(poses.shapes[:, None] == np.array(parts), axis=0)
        ranks = ranks[np.arange(len(poses)), np.searchsorted(parts, poses.shapes)]
        poses = poses[(ranks <= kept / len(parts) / 2) | (np.arange(len(poses)) < kept / 2)]
    return poses
