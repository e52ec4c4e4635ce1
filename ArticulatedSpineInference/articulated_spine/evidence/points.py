"""The data term of a point cloud.

Each point is shared among the sites near it, and pulls them along their normals only. A site in a
region without points feels nothing, so a surface does not shrink toward the side that was seen.
"""

from collections.abc import Collection, Sequence
from copy import copy
from dataclasses import replace

import numpy as np
from scipy.spatial import cKDTree

from ..geometry.arrays import Array, dot, unit
from ..geometry.mesh import Mesh
from ..geometry.points import is_crisp, spacing_of
from ..parallel import thread_map, threads
from .field_of_view import FieldOfView
from .noise import REACH_MM, Noise
from .protocol import Matches, Surface

# From fineness 0 to fineness 1, for each part.
SITES, POINTS = (500, 8000), (250, 3000)
AMPLE_FINENESS = 0.55  # crisp points and sites beyond this tell a shape model nothing more
SHARERS = (3, 32)  # sites a point: enough to reach 2.5 deviations over both faces of a plate
# How far off a surface is taken to be at fineness 0, whatever the points say.
COARSE_MM = 1.8
# Detail finer than the gaps between points is noise: this share of their spacing.
UNRESOLVED_SHARE = 0.05
# What a shape model cannot express is no independent noise: it is shared by a patch of points.
MODEL_ERROR_MM, MODEL_ERROR_PATCH_MM2 = 0.45, 25.0
ONE_SIDED_CAUTION = 5.0  # there the model would bend its hidden side to fit that error
# Crisp points have little noise, so until the fit is near, large heights are taken
# for other bones close by, which would otherwise pass for noise and drag the parts away.
CRISP_MM, CRISP_FINENESS = 0.8, 0.7
DETAIL_MM = 4.0  # between points
# How far apart opposite normals set a point and a site.
NORMAL_REACH_MM = 4.0
# Normals are used if this share agree with the surface, after one change of sign at most.
NORMALS_AGREE = 0.8
# Points lie on one side if the mean of their sites' normals is this long.
ONE_SIDED = 0.25
# Only in a cloud this dense, and this near, is a site without points evidence.
TRIM_SPACING_MM, TRIM_FINENESS = 3.0, 0.75


class PointEvidence:
    """Points (N, 3), with the names of their parts and their normals where those are known.

    It learns as it goes: the noise, the normals' sign, and the side from which it sees.
    """

    def __init__(
        self,
        points: Array,
        normals: Array | None = None,
        owners: Array | None = None,
        field: FieldOfView | None = None,
    ) -> None:
        self.field = field or FieldOfView()
        order = np.random.default_rng(0).permutation(len(points))
        self.points = points[order]
        self.normals = None if normals is None else unit(normals[order])
        self.owners = None if owners is None else owners[order]
        self.spacing = spacing_of(self.points)
        self.crisp = is_crisp(self.points)
        self.noise = Noise(CRISP_MM if self.crisp else np.inf)
        self.normal_sign = 0.0
        self.view = np.zeros(3)  # the mean normal of what is seen, in the parts' own frames
        self.absent: Collection[str] = ()  # parts known to have no points
        self.free = False  # whether surfaces may leave the shape model, as in stage 5
        # For a part that is only a piece of its bone: which of its vertices lie where it was cut.
        self.cuts: dict[str, Array] = {}
        self.claimed: dict[
            str, float
        ] = {}  # the share of the points on each part, when last matched

    def within(self, low: Array, high: Array) -> "PointEvidence":
        """What this has learned, with only the points of a box."""
        part, rows = copy(self), ((self.points > low) & (self.points < high)).all(1)
        part.points, part.noise = self.points[rows], copy(self.noise)
        part.normals = None if self.normals is None else self.normals[rows]
        part.owners = None if self.owners is None else self.owners[rows]
        return part

    @property
    def detailed(self) -> bool:
        """Whether the points show the surface's planes. A sparse sheet is crisp, but shows none."""
        return self.crisp and self.spacing < DETAIL_MM

    @property
    def one_sided(self) -> bool:
        return bool(np.linalg.norm(self.view) > ONE_SIDED)

    def confirms(self, mesh: Mesh) -> Array:
        """(V,): the vertices of a finished surface that may count as seen."""
        return ~self.field.at_cut(mesh.vertices)

    def match(self, surfaces: Sequence[Surface], fineness: float) -> list[Matches]:
        matches = self._match(surfaces, fineness)
        # There are no points beyond a cut, but there may well be bone.
        for n, (found, surface) in enumerate(zip(matches, surfaces, strict=True)):
            cut = self.field.at_cut(surface.mesh.vertices[found.sites])
            matches[n] = replace(found, normal_weights=found.normal_weights * ~cut)
        return matches

    def _match(self, surfaces: Sequence[Surface], fineness: float) -> list[Matches]:
        least = COARSE_MM * (1 - fineness) + UNRESOLVED_SHARE * self.spacing
        blur = max(self.noise.blur, least)
        detail = min(fineness, AMPLE_FINENESS) if self._few_suffice else fineness
        areas = np.array([surface.mesh.vertex_areas.sum() for surface in surfaces])
        # Sites much closer together than the noise add only work.
        counts = np.clip(areas / (1.3 * blur) ** 2, SITES[0], np.interp(detail**2, (0, 1), SITES))
        counts = np.minimum(counts, [len(s.mesh.vertices) for s in surfaces]).astype(int)
        sites = np.vstack([s.mesh.vertices[:n] for s, n in zip(surfaces, counts, strict=True)])
        normals = np.vstack([s.mesh.normals[:n] for s, n in zip(surfaces, counts, strict=True)])
        parts = np.repeat(np.arange(len(surfaces)), counts)
        site_gap = float(np.sqrt(areas.sum() / len(sites)))

        wanted = int(len(surfaces) * np.interp(detail**3, (0, 1), POINTS))
        points = self.points[: int(wanted / max(sum(self.claimed.values()) or 1, 0.25))]
        sharers = int(np.clip(SHARERS[0] + 45 * (self.noise.blur / site_gap) ** 2, *SHARERS))
        gaps, nearest = self._nearest(surfaces, sites, normals, parts, len(points), sharers)
        cuts = (
            self.cuts.get(s.name, np.zeros(n, bool))[:n]
            for s, n in zip(surfaces, counts, strict=True)
        )
        cut = np.concatenate(list(cuts))
        gaps[cut[nearest]] = np.inf
        reached = np.isfinite(gaps[:, 0])
        gaps, nearest = gaps[reached], nearest[reached]
        nearest = np.where(np.isfinite(gaps), nearest, nearest[:, :1])
        further = (gaps**2 - gaps[:, :1] ** 2).astype(np.float32)
        heights = dot(points[reached, None], normals.take(nearest, axis=0))
        heights -= dot(sites, normals).take(nearest)

        self.noise.learn(heights, further, site_gap, parts[nearest], len(surfaces), least)
        if self.crisp and fineness < CRISP_FINENESS:
            self.noise.limit(least)
        shares = self.noise.shared(further, site_gap, least)
        precision, inlier, costs = self.noise.weigh(heights, parts[nearest])
        self._learn_sides(surfaces, normals, parts, nearest[:, 0], inlier[:, 0], reached)
        claims = np.bincount(parts[nearest[:, 0]], inlier[:, 0], len(surfaces)) / len(points)
        self.claimed = {
            surface.name: claim for surface, claim in zip(surfaces, claims, strict=True)
        }
        trust = self._trust(len(points))
        pulls = (shares * precision * trust).ravel()
        weights = np.bincount(nearest.ravel(), pulls, len(sites))
        moves = np.bincount(nearest.ravel(), pulls * heights.ravel(), len(sites))
        targets = sites + normals * (moves / np.maximum(weights, 1e-12))[:, None]
        # A site that only outliers reach has seen nothing.
        weights *= np.bincount(nearest.ravel(), (shares * inlier).ravel(), len(sites)) > 0.02
        cost = np.bincount(parts[nearest].ravel(), (shares * costs).ravel(), len(surfaces)) * trust

        ends = np.cumsum(counts)[:-1]
        each = zip(*(np.split(a, ends) for a in (targets, normals, weights)), cost, strict=True)
        matches = [Matches(np.arange(len(w)), t, n, w, w * 0, float(c)) for t, n, w, c in each]
        dense = blur < self.spacing < TRIM_SPACING_MM
        if dense and fineness >= TRIM_FINENESS and not (self.one_sided and self.free):
            view = self.view if self.one_sided else None
            spacing = self.spacing * np.sqrt(len(self.points) / len(points))
            weight = trust / (blur**2 + spacing**2 / 20)
            makers = np.where(inlier[:, 0] > 0.5, parts[nearest[:, 0]], -1)
            points = points[reached]

            def trimmed(n: int) -> Matches:
                if surfaces[n].name in self.cuts:
                    return matches[n]
                return trim(matches[n], surfaces[n], points[makers == n], spacing, weight, view)

            return thread_map(trimmed, range(len(surfaces)))
        return matches

    @property
    def _few_suffice(self) -> bool:
        return self.detailed and not (self.free or self.one_sided)

    def _trust(self, used: int) -> float:
        """What one point is worth, as a share of an independent one."""
        if self.free:
            return 1.0
        patch = MODEL_ERROR_PATCH_MM2 / self.spacing**2 * used / len(self.points)
        patch *= ONE_SIDED_CAUTION if self.one_sided else 1
        return 1 / (1 + patch * MODEL_ERROR_MM**2 / max(self.noise.deviation, MODEL_ERROR_MM) ** 2)

    def _nearest(
        self,
        surfaces: Sequence[Surface],
        sites: Array,
        normals: Array,
        parts: Array,
        used: int,
        sharers: int,
    ) -> tuple[Array, Array]:
        """Distances and numbers (used, sharers) of the sites that may have made each point."""
        names = [surface.name for surface in surfaces]
        allowed = ~np.isin(names, list(self.absent))[parts]
        if self.one_sided:
            views = np.array([surface.pose.rotation @ unit(self.view) for surface in surfaces])
            allowed &= dot(normals, views[parts]) > -0.3
        points = self.points[:used]
        if self.normals is not None and self.normal_sign:
            points = np.hstack(
                [points, self.normals[:used] * self.normal_sign * NORMAL_REACH_MM / 2]
            )
            sites = np.hstack([sites, normals * NORMAL_REACH_MM / 2])
        groups = [(np.ones(used, bool), allowed)]
        if self.owners is not None:
            owners = self.owners[:used]
            groups = [(owners == name, allowed & (parts == n)) for n, name in enumerate(names)]
            groups.append((owners == "", allowed))
        gaps, nearest = np.full((used, sharers), np.inf), np.zeros((used, sharers), int)
        groups = [group for group in groups if group[0].any() and group[1].any()]
        workers = threads() if len(groups) == 1 else 1

        def search(group: tuple[Array, Array]) -> None:
            asking, offered = group
            tree = cKDTree(sites[offered], balanced_tree=False, compact_nodes=False)
            gaps[asking], found = tree.query(points[asking], sharers, 0.1, 2, REACH_MM, workers)
            nearest[asking] = np.flatnonzero(offered).take(found, mode="clip")

        thread_map(search, groups)
        return gaps, nearest

    def _learn_sides(
        self,
        surfaces: Sequence[Surface],
        normals: Array,
        parts: Array,
        nearest: Array,
        inlier: Array,
        reached: Array,
    ) -> None:
        total = max(inlier.sum(), 1e-9)
        facing = np.bincount(nearest, inlier, len(normals))[:, None] * normals
        own = (facing[parts == n].sum(0) @ s.pose.rotation for n, s in enumerate(surfaces))
        self.view = sum(own, np.zeros(3)) / total
        if self.normals is not None and not self.normal_sign:
            signs = np.sign(dot(self.normals[: len(reached)][reached], normals[nearest]))
            agreement = inlier @ signs / total
            self.normal_sign = float(np.sign(agreement) * (abs(agreement) > 2 * NORMALS_AGREE - 1))


TRIM_SITES = 1500
BARE_SPACINGS = 0.8  # a site with no point this near is bare
# A part has a hole in its cover if this share of its sites lie this far from any point.
HOLE_SHARE, HOLE_MM = 0.005, 9.0
# From one side, only the outline is known to be bare: sites this near to points, and not turned
# further away than this cosine.
OUTLINE_MM, OUTLINE_FACING = 5.0, -0.25


def trim(
    found: Matches,
    surface: Surface,
    points: Array,
    spacing: float,
    weight: float,
    view: Array | None = None,
) -> Matches:
    """Draw in what sticks out of the part's own points into empty space.

    The points must cover the part all round, or be seen from `view`, a direction in its frame.
    """
    if not len(points):
        return found
    sites, normals = surface.mesh.vertices[found.sites[:TRIM_SITES]], found.normals[:TRIM_SITES]
    tree = cKDTree(points, balanced_tree=False, compact_nodes=False)
    gaps, nearest = tree.query(sites, eps=0.2, distance_upper_bound=HOLE_MM)
    depths = dot(sites - points.take(nearest, axis=0, mode="clip"), normals)
    bare = (gaps > BARE_SPACINGS * spacing) & (depths > gaps / 2)
    if view is not None:
        bare &= (gaps < OUTLINE_MM) & (
            normals @ surface.pose.rotation @ unit(view) > OUTLINE_FACING
        )
    elif np.isinf(gaps).mean() > HOLE_SHARE:
        return found
    rows, weights, targets = np.flatnonzero(bare), found.normal_weights.copy(), found.targets.copy()
    weights[rows] += weight
    drawn = sites[rows] - normals[rows] * depths[rows, None]
    targets[rows] += (drawn - targets[rows]) * (weight / weights[rows])[:, None]
    return replace(found, targets=targets, normal_weights=weights)
